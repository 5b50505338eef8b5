"""Format-independent document blocks, and number formatting."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import attrs

UNDEFINED = "\u2013"
CODE_SPAN = re.compile(r"`([^`]+)`")

type ImageFormat = Literal["svg", "png"]


@attrs.frozen
class Heading:
    """A section heading; `level` 1 is the outermost."""

    text: str
    level: int = 1


@attrs.frozen
class Bullets:
    """A bulleted list, styled as footnotes if `is_footnote`."""

    items: list[str]
    is_footnote: bool = False


@attrs.frozen
class FigureBlock:
    """The figure of this `name`, from any analysis. It is omitted if the result has none."""

    name: str


@attrs.frozen
class Image:
    """A rendered figure. `content` is its file, and `width` is in inches."""

    name: str
    caption: str
    content: bytes
    width: float


@attrs.frozen
class Preformatted:
    """Text whose line breaks are kept."""

    text: str


@attrs.frozen
class Details:
    """Blocks that are collapsed under a title on screen, and expanded in print."""

    title: str
    blocks: list[Block]


def _to_cells(cells: Iterable[Sequence[int]]) -> frozenset[tuple[int, int]]:
    return frozenset((row, column) for row, column in cells)


@attrs.frozen
class Grid:
    """A table of formatted cells.

    Attributes:
        header: The column names.
        rows: The cells of each row.
        key_count: The number of leading columns that identify a row.
        best_cells: The (row, column) indices of the cells marked as a metric's best value.
    """

    header: list[str]
    rows: list[list[str]]
    key_count: int = 1
    best_cells: frozenset[tuple[int, int]] = attrs.field(default=(), converter=_to_cells)

    @property
    def is_text(self) -> bool:
        """Whether every column is a key, so that the cells are prose."""
        return self.key_count == len(self.header)

    def head(self, row_count: int) -> Self:
        return attrs.evolve(self, rows=self.rows[:row_count])

    def is_repeated(self, row: int, column: int) -> bool:
        """Return whether an outer key equals that of the row above, as do the keys before it."""
        is_outer_key = row > 0 and column < self.key_count - 1
        return is_outer_key and self.rows[row][: column + 1] == self.rows[row - 1][: column + 1]


type Block = Heading | Bullets | FigureBlock | Image | Preformatted | Details | Grid | str


def truncate_list(
    items: list[str], limit: int, location: str, is_footnote: bool = False
) -> Bullets:
    """List up to `limit` items, and say how many more are at `location`."""
    if len(items) > limit:
        items = [*items[:limit], f"{len(items) - limit:,} more {location}."]
    return Bullets(items, is_footnote)


def format_number(value: float, scale: float | None = None) -> str:
    """Format `value` with a precision set by the magnitude of `scale` (default: `value`)."""
    if math.isnan(value):
        return UNDEFINED
    if math.isinf(value):
        return "\u221e" if value > 0 else "-\u221e"
    scale = abs(value if scale is None else scale)
    if not 0 < scale < math.inf:
        return f"{value:g}"
    exponent = math.floor(math.log10(scale))
    if exponent < -5:
        return f"{value:.1e}"
    decimals = max(3 - exponent, 0) if exponent >= 0 else max(1 - exponent, 3)
    return f"{value:z,.{decimals}f}"


def replace_minus_signs(cell: str) -> str:
    """Replace each hyphen with a minus sign, except within a date."""
    return re.sub(r"(?<!\d)-", "\u2212", cell)


def format_threshold(threshold: float) -> str:
    """Format 0.075 as '7.5%'."""
    return f"{100 * threshold:.3g}%"


def format_p_value(p_value: float) -> str:
    """Format `p_value` with three decimals, or as '<0.001'."""
    return "<0.001" if p_value < 0.001 else format_number(p_value, 0.5)


def format_estimate(
    estimate: float,
    lower: float,
    upper: float,
    scale: float | None = None,
    decimals: int | None = None,
) -> str:
    """Format as '0.824 (0.801, 0.846)'. NaN parts are omitted.

    Args:
        estimate: The point estimate.
        lower: The lower limit.
        upper: The upper limit.
        scale: A number whose magnitude sets the precision. By default, each value's own.
        decimals: The number of decimals, in place of `scale`.

    Returns:
        The text.
    """
    point, low, high = (
        f"{value:z,.{decimals}f}"
        if decimals is not None and math.isfinite(value)
        else format_number(value, scale)
        for value in (estimate, lower, upper)
    )
    if math.isnan(lower):
        return point
    return f"({low}, {high})" if math.isnan(estimate) else f"{point} ({low}, {high})"


def format_estimate_in_prose(row: Mapping[Any, Any], scale: float = math.nan) -> str:
    """Format as '0.824 (95% interval 0.801 to 0.846)', no finer than `scale` requires."""
    scale = max(abs(row["estimate"]), 0 if math.isnan(scale) else scale) or 0.5
    point, low, high = (format_number(row[key], scale) for key in ("estimate", "lower", "upper"))
    return point if math.isnan(row["lower"]) else f"{point} (95% interval {low} to {high})"


def join_findings(label: str, findings: Sequence[str], location: str) -> str:
    """Return one learner's first two findings, and say that `location` has the others."""
    suffix = f" {location} {len(findings) - 2} more." if len(findings) > 2 else ""
    return f"{label}: {' '.join(findings[:2])}{suffix}"
