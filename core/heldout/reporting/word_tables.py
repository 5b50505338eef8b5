"""Word tables that fit the page. They are XML text, since python-docx is slow cell by cell."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import attrs

from heldout.reporting.blocks import CODE_SPAN, Grid, replace_minus_signs
from heldout.reporting.word_styles import (
    CELL_PADDING,
    TABLE_FONT_SIZE,
    TEXT_WIDTH,
    parse_element,
    replace_control_characters,
)

_TWIPS_PER_POINT = 20
_MAX_STRETCH = 1.3  # a narrow table across the whole page would be hard to read
# In points. A longer word may be broken, and a longer label wrapped.
_MAX_WORD_WIDTH, _MAX_LABEL_WIDTH = 95, 70
_MAX_UNBROKEN_ROW_COUNT = 13
_MAX_UNBROKEN_ROW_LENGTH = 1500  # Word clips an unbreakable row that is taller than the page
_NUMBER = re.compile(r"[<(]?-?[\d\u221e]|\u2013?$")
# In em, for DejaVu Sans, which is wider than Arial and replaces it where that is not installed.
_CHARACTER_WIDTHS = {
    **dict.fromkeys(" .,:;ijlI'/\u202f", 0.32),
    **dict.fromkeys("()-frt", 0.41),
    **dict.fromkeys("\u2212<=>+w", 0.84),
    **dict.fromkeys("%mMW", 0.98),
}
_BOLD_WIDTH_RATIO = 1.13
_BEST_MARKER = "*\u202f"


@attrs.frozen
class _Column:
    """A column's header and cells, and its width in points with the most and the least wrapping."""

    cells: list[str]
    is_numeric: bool
    min_width: float
    max_width: float


def build_tables(grid: Grid) -> Iterator[Any]:
    """Yield a table element, or several that repeat the keys if the columns do not fit the page."""
    columns = [_build_column(grid, index, " (") for index in range(len(grid.header))]
    if sum(column.min_width for column in columns) > TEXT_WIDTH:
        columns = [_build_column(grid, index, " \n(") for index in range(len(grid.header))]
    for group in _split_columns(columns, 1 if grid.is_text else grid.key_count):
        yield _build_table(group, grid.is_text)


def _build_column(grid: Grid, index: int, interval_start: str) -> _Column:
    cells = [row[index] for row in grid.rows]
    is_numeric = index >= grid.key_count and all(map(_NUMBER.match, cells))
    for row, cell in enumerate(cells):
        cell = " ".join(replace_control_characters(cell).split())
        if index >= grid.key_count and _NUMBER.match(cell):
            cell = replace_minus_signs(cell).replace(" (", interval_start, 1)
        if (row, index) in grid.best_cells:
            cell = _BEST_MARKER + cell
        cells[row] = "" if not grid.is_text and grid.is_repeated(row, index) else cell
    cells.insert(0, " ".join(replace_control_characters(grid.header[index]).split()))
    widths = [_estimate_width(cells[0], is_bold=True)] + [
        _estimate_width(line, line.startswith(_BEST_MARKER))
        for cell in cells[1:]
        for line in cell.split("\n")
    ]
    word_width = max(
        _estimate_width(word, is_bold=row == 0)
        for row, cell in enumerate(cells)
        for word in re.split(r"\s|(?<=-)", cell)
    )
    cell_width = min(max(widths[1:], default=0), TEXT_WIDTH / 3 if is_numeric else _MAX_LABEL_WIDTH)
    min_width = max(min(word_width, _MAX_WORD_WIDTH), cell_width)
    return _Column(cells, is_numeric, min_width, min(max(widths), TEXT_WIDTH))


def _estimate_width(text: str, is_bold: bool) -> float:
    size = TABLE_FONT_SIZE * (_BOLD_WIDTH_RATIO if is_bold else 1)
    return 2 * CELL_PADDING + 1 + size * sum(map(_get_character_width, text))


def _get_character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1
    return _CHARACTER_WIDTHS.get(character, 0.77 if character.isupper() else 0.64)


def _split_columns(columns: Sequence[_Column], key_count: int) -> list[list[_Column]]:
    """Split into the fewest groups that fit the page, each starting with the keys."""
    keys, values = columns[:key_count], columns[key_count:]
    available_width = max(TEXT_WIDTH - sum(key.min_width for key in keys), TEXT_WIDTH / 3)
    headers = [column.cells[0] for column in values]
    # A repeated header, such as "p", refers to the column before it, so no group starts there.
    starts = [i for i, header in enumerate(headers) if i == 0 or headers.count(header) == 1]
    groups = [values]
    for count in range(2, len(starts) + 1):
        if all(sum(column.min_width for column in group) <= available_width for group in groups):
            break
        bounds = [starts[len(starts) * index // count] for index in range(count)]
        groups = [values[start:stop] for start, stop in itertools.pairwise([*bounds, len(values)])]
    return [[*keys, *group] for group in groups]


def _compute_widths(columns: Sequence[_Column]) -> list[int]:
    """Return widths in twips that fill the page. Spare width first reduces wrapping."""
    spare_width = max(TEXT_WIDTH - sum(column.min_width for column in columns), 0)
    deficit = sum(column.max_width - column.min_width for column in columns)
    proportion = spare_width / deficit if deficit > spare_width else 1
    widths = [c.min_width + proportion * (c.max_width - c.min_width) for c in columns]
    scale = min(TEXT_WIDTH / sum(widths), _MAX_STRETCH)
    return [int(_TWIPS_PER_POINT * scale * width) for width in widths]


def _build_table(columns: Sequence[_Column], marks_code: bool) -> Any:
    widths, rows = _compute_widths(columns), []
    row_count = len(columns[0].cells)
    for index, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        is_kept = row_count <= _MAX_UNBROKEN_ROW_COUNT or not 2 < index < row_count - 3
        properties = "<w:cantSplit/>" * (sum(map(len, cells)) <= _MAX_UNBROKEN_ROW_LENGTH)
        properties += "<w:tblHeader/>" * (index == 0)
        contents = "".join(
            f'<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/></w:tcPr><w:p><w:pPr>'
            f'<w:pStyle w:val="{"TableNumber" if column.is_numeric else "TableText"}"/>'
            f"{'<w:keepNext/>' * is_kept}</w:pPr>{_format_cell(cell, marks_code)}</w:p></w:tc>"
            for cell, column, width in zip(cells, columns, widths, strict=True)
        )
        rows.append(f"<w:tr><w:trPr>{properties}</w:trPr>{contents}</w:tr>")
    grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in widths)
    return parse_element(
        f'<w:tbl><w:tblPr><w:tblStyle w:val="ReportTable"/><w:tblW w:w="{sum(widths)}" '
        'w:type="dxa"/><w:tblLayout w:type="fixed"/><w:tblLook w:val="0620" w:firstRow="1"/>'
        f"</w:tblPr><w:tblGrid>{grid}</w:tblGrid>{''.join(rows)}</w:tbl>"
    )


def _format_cell(cell: str, marks_code: bool) -> str:
    if cell.startswith(_BEST_MARKER):
        estimate, space, interval = cell.partition(" ")
        return _format_run(estimate, "Strong") + _format_run(space + interval)
    spans = CODE_SPAN.split(cell) if marks_code else [cell]
    return "".join(_format_run(span, "Code" * (index % 2)) for index, span in enumerate(spans))


def _format_run(text: str, style: str = "") -> str:
    lines = (f'<w:t xml:space="preserve">{escape(line)}</w:t>' for line in text.split("\n"))
    properties = f'<w:rPr><w:rStyle w:val="{style}"/></w:rPr>' if style else ""
    return f"<w:r>{properties}{'<w:br/>'.join(lines)}</w:r>"
