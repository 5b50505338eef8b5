"""HTML rendering of document blocks. The templates escape all text."""

import base64
import functools
from collections.abc import Iterable, Iterator

import jinja2
import markupsafe

from heldout.reporting.blocks import CODE_SPAN, Block, Details, Heading, Image, replace_minus_signs


def render_page(title: str, document: Iterable[Block]) -> str:
    """Render `document` as a self-contained HTML page."""
    blocks = list(document)
    return _load_template("page.html").render(
        title=title,
        blocks=blocks,
        sections=[block for block in blocks if isinstance(block, Heading) and block.level == 1],
    )


def render_fragment(blocks: Iterable[Block]) -> str:
    """Render `blocks` as an HTML fragment for notebook display."""
    return _load_template("blocks.html").render(blocks=blocks, sections=[])


def find_images(blocks: Iterable[Block]) -> Iterator[Image]:
    """Yield the figures among `blocks`, including the collapsed ones."""
    for block in blocks:
        if isinstance(block, Details):
            yield from find_images(block.blocks)
        elif isinstance(block, Image):
            yield block


@functools.cache
def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("heldout.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "data_uri": lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode(),
        "code": _mark_code,
        "minus": replace_minus_signs,
    }
    return environment.get_template(name)


def _mark_code(text: str) -> markupsafe.Markup:
    """Escape `text`, then set its backticked spans as code."""
    return markupsafe.Markup(CODE_SPAN.sub(r"<code>\1</code>", markupsafe.escape(text)))
