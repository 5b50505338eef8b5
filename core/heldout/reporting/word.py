"""Word rendering of document blocks."""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import attrs
from docx.document import Document
from docx.image.image import Image as Bitmap
from docx.shared import Inches, Pt
from docx.text.paragraph import Paragraph

from heldout.reporting.blocks import (
    CODE_SPAN,
    Block,
    Bullets,
    Details,
    Grid,
    Heading,
    Image,
    Preformatted,
)
from heldout.reporting.word_package import add_checksum
from heldout.reporting.word_styles import (
    TEXT_HEIGHT,
    TEXT_WIDTH,
    add_field,
    create_document,
    replace_control_characters,
)
from heldout.reporting.word_tables import build_tables

_MAX_HEADING_LEVEL = 3
_FIGURE_SCALE = 0.75
_MAX_FIGURE_HEIGHT = 0.8 * TEXT_HEIGHT  # the heading and the caption share its page


def render_document(title: str, blocks: Iterable[Block]) -> bytes:
    """Render `blocks`, whose images are PNG, as the contents of a .docx file."""
    writer = _DocumentWriter(create_document(title), {0: title})
    writer.add_paragraph("Title", title)
    for block, next_block in itertools.pairwise([*_expand_details(blocks), ""]):
        writer.add_block(block, next_block)
    writer.document.save(buffer := io.BytesIO())
    return add_checksum(buffer.getvalue())


def _expand_details(blocks: Iterable[Block], level: int = 1) -> Iterator[Block]:
    """Replace each `Details` with a heading and its blocks. `level` is the outermost allowed."""
    for block in blocks:
        match block:
            case Details(title, inner):
                yield Heading(title, max(level, 2))
                yield from _expand_details(inner, max(level, 2) + 1)
            case Heading(text, own_level):
                yield Heading(text, max(level, own_level))
            case _:
                yield block


@attrs.define
class _DocumentWriter:
    """Appends blocks to `document`. `headings` has the text of the current one at each level."""

    document: Document
    headings: dict[int, str]
    caption_counts: Counter[str] = attrs.field(factory=Counter)

    def add_block(self, block: Block, next_block: Block) -> None:
        match block:
            case str():
                paragraph = self._add_prose("Normal", block)
                if isinstance(next_block, Grid):
                    paragraph.paragraph_format.keep_with_next = True
            case Heading(text, level):
                self.headings = {k: v for k, v in self.headings.items() if k < level}
                self.headings[level] = text
                # The caption of the table takes the place of a minor heading.
                if level < _MAX_HEADING_LEVEL or not isinstance(next_block, Grid):
                    self.add_paragraph(f"Heading {min(level, _MAX_HEADING_LEVEL)}", text)
            case Bullets(items, is_footnote):
                for item in items:
                    self._add_prose("Table Note" if is_footnote else "List Bullet", item)
            case Preformatted(text):
                self.add_paragraph("Preformatted", text)
            case Image():
                self._add_figure(block)
            case Grid():
                self._add_grid(block, isinstance(next_block, Bullets) and next_block.is_footnote)

    def add_paragraph(self, style: str, text: str = "") -> Paragraph:
        paragraph = self.document.add_paragraph(replace_control_characters(text))
        paragraph._p.style = style.replace(" ", "")  # a lookup by name would scan every style
        return paragraph

    def _add_prose(self, style: str, text: str) -> Paragraph:
        paragraph = self.add_paragraph(style)
        for index, span in enumerate(CODE_SPAN.split(replace_control_characters(text))):
            paragraph.add_run(span, "Code" if index % 2 else None)
        return paragraph

    def _add_caption(self, label: str, text: str, is_continued: bool = False) -> Paragraph:
        paragraph = self.add_paragraph("Caption", f"{label} ")
        self.caption_counts[label] += not is_continued
        switch = r"\c" if is_continued else r"\* ARABIC"  # \c repeats the previous number
        add_field(paragraph, f"SEQ {label} {switch}", self.caption_counts[label])
        paragraph.add_run(" (continued). " if is_continued else ". ")
        for run in paragraph._p.xpath(".//w:r"):
            run.style = "Strong"
        paragraph.add_run(replace_control_characters(text))
        return paragraph

    def _add_figure(self, image: Image) -> None:
        bitmap = Bitmap.from_blob(image.content)
        width = min(
            _FIGURE_SCALE * Inches(image.width).pt,
            TEXT_WIDTH,
            _MAX_FIGURE_HEIGHT * bitmap.px_width / bitmap.px_height,
        )
        run = self.add_paragraph("Figure").add_run()
        run.add_picture(io.BytesIO(image.content), Pt(width))
        run._r.xpath(".//wp:docPr")[0].set("descr", replace_control_characters(image.caption))
        self._add_caption("Figure", image.caption)

    def _add_grid(self, grid: Grid, has_footnotes: bool) -> None:
        headings = list(self.headings.values())
        text = ": ".join(headings[1:] or headings)
        for index, table in enumerate(build_tables(grid) if grid.header else ()):
            caption = self._add_caption("Table", text, is_continued=index > 0)
            caption.paragraph_format.keep_with_next = True
            caption.paragraph_format.space_after = Pt(3)
            caption._p.addnext(table)
            # A table has no spacing of its own, and its last row is kept with this paragraph.
            self.add_paragraph("Table End").paragraph_format.keep_with_next = has_footnotes
