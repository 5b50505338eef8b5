"""The table of comparisons in docs/methods.md."""

from pathlib import Path

METHODS_PAGE = Path(__file__).parents[2] / "docs" / "methods.md"
START_MARKER, END_MARKER = "<!-- parity table: start -->\n", "<!-- parity table: end -->\n"
HEADER = "| quantity | R | data | tolerance | deliberate difference |\n|---|---|---|---|---|\n"


def insert_table(page, comparisons):
    """Return `page` with the table of `comparisons` between its markers."""
    start, end = page.index(START_MARKER) + len(START_MARKER), page.index(END_MARKER)
    return page[:start] + HEADER + "".join(map(_format_row, comparisons)) + page[end:]


def _format_row(comparison):
    tolerance = comparison.tolerance
    cells = [
        comparison.name,
        f"`{comparison.r_function}`",
        f"`{comparison.data_set}`",
        f"{100 * tolerance:g}%" if tolerance >= 1e-3 else f"{tolerance:.0e}".replace("e-0", "e-"),
        comparison.reason,
    ]
    return f"| {' | '.join(cells)} |\n"
