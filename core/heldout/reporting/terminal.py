"""Terminal rendering of document blocks. User-supplied text is never parsed as markup."""

import io
import re
import shutil
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from heldout.reporting.blocks import Block, Bullets, Grid, Heading

_COLUMN_SPACING = 2
# One screen of 60 lines, less those that a command adds.
_MAX_LINES = 56
LIST_LIMITS = (40, 16, 12, 9, 7, 6, 5, 4, 3, 2, 1)


def print_blocks(blocks: Iterable[Block], console: Console) -> None:
    """Print `blocks`, splitting any table that is wider than `console`."""
    for block in blocks:
        if isinstance(block, Heading):
            console.line()
            console.print(_sanitize_text(block.text), style="bold cyan")
        elif isinstance(block, Grid):
            for columns in _partition_columns(block, console.width):
                console.line()
                console.print(_build_rich_table(block, columns))
        elif isinstance(block, Bullets) and block.items:
            items = Table.grid(padding=(0, 1))
            for item in block.items:
                items.add_row("-", _sanitize_text(item))
            console.print(items)
        elif isinstance(block, str):
            console.print(_sanitize_text(block))


def get_terminal_width() -> int:
    return shutil.get_terminal_size((100, 24)).columns


def render_text(blocks: Iterable[Block]) -> str:
    """Render `blocks` as text without ANSI escape codes."""
    buffer, width = io.StringIO(), get_terminal_width()
    print_blocks(blocks, Console(file=buffer, width=width, force_jupyter=False, color_system=None))
    return "\n".join(line.rstrip() for line in buffer.getvalue().strip("\n").splitlines())


def fit_to_screen(build: Callable[[int], Iterable[Block]]) -> list[Block]:
    """Return `build(limit)` for the largest limit at which it fits on one screen."""
    for limit in LIST_LIMITS:
        blocks = list(build(limit))
        if len(render_text(blocks).splitlines()) <= _MAX_LINES:
            break
    return blocks


def _partition_columns(grid: Grid, width: int) -> Iterator[list[int]]:
    widths = [
        max(map(cell_len, cells)) + _COLUMN_SPACING + bool(grid.best_cells)
        for cells in zip(grid.header, *grid.rows, strict=True)
    ]
    key_columns = list(range(grid.key_count))
    partition: list[int] = []
    for column in range(grid.key_count, len(widths)):
        total_width = sum(widths[index] for index in (*key_columns, *partition, column))
        if partition and total_width - _COLUMN_SPACING > width:
            yield key_columns + partition
            partition = []
        partition.append(column)
    yield key_columns + partition


def _build_rich_table(grid: Grid, columns: list[int]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for index in columns:
        justify: JustifyMethod = "left" if index < grid.key_count else "right"
        table.add_column(_sanitize_text(grid.header[index]), justify=justify, overflow="fold")
    for row_index, row in enumerate(grid.rows):
        cells = ("*" * ((row_index, index) in grid.best_cells) + row[index] for index in columns)
        table.add_row(*map(_sanitize_text, cells))
    return table


def _sanitize_text(text: str) -> Text:
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text))
