"""What one analysis contributes to a page, and its rendering for storage."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import attrs
lazy from matplotlib.figure import Figure

from heldout.errors import PluginError
from heldout.progress import show_progress
from heldout.reporting import blocks
from heldout.reporting.blocks import Block, Details, FigureBlock, Heading, Image, ImageFormat
lazy from heldout.reporting.canvas import show_bitmap
lazy from heldout.reporting.encoding import encode_figure

# An alias is evaluated lazily, where a field's annotation would import matplotlib.
type Drawing = Callable[[], Figure]

PROGRESS_DESCRIPTION = "Drawing figures"
_IMAGE_FORMATS: tuple[ImageFormat, ...] = ("svg", "png")
_STORED_BLOCK_TYPES = {
    cls.__name__: cls
    for cls in (Heading, blocks.Bullets, FigureBlock, blocks.Preformatted, Details, blocks.Grid)
}


@attrs.frozen(eq=False)
class Plot:
    """A figure that is drawn when it is needed.

    Attributes:
        caption: What the figure shows.
        draw: A function without arguments that returns a new matplotlib figure.
    """

    caption: str
    draw: Drawing

    def _render(self, name: str, image_format: ImageFormat) -> Image:
        if (figure := self.draw()) is None:
            raise PluginError(f"The function that draws {name!r} must return its figure.")
        return Image(name, self.caption, encode_figure(figure, image_format), figure.get_figwidth())


@attrs.frozen(eq=False)
class StoredPlot(Plot):
    """A figure with its images, which a result shows without the code that drew it."""

    width: float
    contents: Mapping[ImageFormat, bytes]

    def _render(self, name: str, image_format: ImageFormat) -> Image:
        return Image(name, self.caption, self.contents[image_format], self.width)


@attrs.define(eq=False, kw_only=True)
class Section:
    """What an analysis adds to the page and to the printed summary.

    Attributes:
        figures: The figures, by the name that `Result.plot` takes.
        findings: Sentences for the list that opens the page.
        leading_findings: Those that precede every analysis's `findings`, as a caution must.
        blocks: The contents of its part of the page, each part under a `Heading`. A string is a
            paragraph.
        methods: The sentences of its paragraph in Methods.
        checklist: The TRIPOD+AI items that it supplies, such as "12f".
    """

    figures: Mapping[str, Plot] = attrs.field(factory=dict)
    findings: Iterable[str] = ()
    leading_findings: Iterable[str] = ()
    blocks: Iterable[Block] = ()
    methods: Iterable[str] = ()
    checklist: Iterable[str] = ()


@attrs.frozen(eq=False)
class StoredSection:
    """A section as JSON values and image files, by file name."""

    contents: Mapping[str, Any]
    files: Mapping[str, bytes]
    drawings: Mapping[str, Drawing] = attrs.field(factory=dict)

    @classmethod
    def from_section(cls, section: Section) -> Self:
        contents: dict[str, Any] = {"blocks": _encode_blocks(section.blocks), "figures": {}}
        for key in ("findings", "leading_findings", "methods", "checklist"):
            texts = getattr(section, key)
            contents[key] = [texts] if isinstance(texts, str) else list(map(str, texts))
        files: dict[str, bytes] = {}
        for name, plot in section.figures.items():
            figure = plot.draw()
            contents["figures"][name] = str(plot.caption), float(figure.get_figwidth())
            files |= {get_file_name(name, s): encode_figure(figure, s) for s in _IMAGE_FORMATS}
        return cls(contents, files, {name: plot.draw for name, plot in section.figures.items()})

    @classmethod
    def from_files(cls, contents: Mapping[str, Any], read_file: Callable[[str], bytes]) -> Self:
        names = [get_file_name(name, s) for name in contents["figures"] for s in _IMAGE_FORMATS]
        return cls(contents, {name: read_file(name) for name in names})

    def restore(self) -> Section:
        figures = {}
        for name, (caption, width) in self.contents["figures"].items():
            images = {suffix: self.files[get_file_name(name, suffix)] for suffix in _IMAGE_FORMATS}
            draw = self.drawings.get(name, partial(_show_png, images["png"], width))
            figures[name] = StoredPlot(caption, draw, width, images)
        decoded = {"figures": figures, "blocks": _decode_blocks(self.contents["blocks"])}
        return Section(**{**self.contents, **decoded})


def get_file_name(figure_name: str, suffix: str = "svg") -> str:
    return f"figure_{figure_name}.{suffix}"


def render_figures(figures: Mapping[str, Plot], image_format: ImageFormat) -> dict[str, Image]:
    images = {}
    with show_progress(PROGRESS_DESCRIPTION, len(figures)) as advance:
        for name, plot in figures.items():
            images[name] = plot._render(name, image_format)
            advance(1)
    return images


def list_figure_names(contents: Iterable[Block]) -> Iterator[str]:
    """Yield the name of each `FigureBlock` among `contents`, including the collapsed ones."""
    for block in contents:
        if isinstance(block, Details):
            yield from list_figure_names(block.blocks)
        elif isinstance(block, FigureBlock):
            yield block.name


def insert_images(contents: Iterable[Block], images: Mapping[str, Image]) -> Iterator[Block]:
    """Replace each `FigureBlock` with its image. Absent ones are omitted, as is an empty part."""
    heading = None
    for block in contents:
        match block:
            case Heading(level=1):
                heading = block
                continue
            case FigureBlock(name) if name in images:
                block = images[name]
            case Details(title, inner) if inner := list(insert_images(inner, images)):
                block = Details(title, inner)
            case FigureBlock() | Details():
                continue
        yield from [heading, block] if heading else [block]
        heading = None


def _show_png(png: bytes, width: float) -> Figure:
    return show_bitmap(png, width)  # this call, and not `restore`, imports matplotlib


def _encode_blocks(contents: Iterable[Block]) -> list[Any]:
    encoded: list[Any] = []
    for block in contents:
        if isinstance(block, str):
            encoded.append(block)
        elif (name := type(block).__name__) not in _STORED_BLOCK_TYPES:
            raise TypeError(
                f"a block must be text, or one of {list(_STORED_BLOCK_TYPES)}; got {name}"
            )
        elif isinstance(block, Details):
            encoded.append([name, {"title": block.title, "blocks": _encode_blocks(block.blocks)}])
        else:
            encoded.append([name, attrs.asdict(block)])
    return list(json.loads(json.dumps(encoded, default=list, allow_nan=False)))


def _decode_blocks(encoded: Iterable[Any]) -> list[Block]:
    decoded: list[Block] = []
    for item in encoded:
        match item:
            case ["Details", fields]:
                decoded.append(Details(fields["title"], _decode_blocks(fields["blocks"])))
            case [name, fields]:
                decoded.append(_STORED_BLOCK_TYPES[name](**fields))
            case _:
                decoded.append(item)
    return decoded
