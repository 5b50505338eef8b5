"""The four tables of one learner, and their findings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import pandas as pd
lazy from matplotlib.figure import Figure

from heldout.analyses.diagnostics import analysis as diagnostics
from heldout.analyses.diagnostics.blocks import (
    build_report_document,
    build_report_summary,
    name_outcomes,
    rank_outcomes,
)
from heldout.analyses.suppression import SUPPRESSION_TEXT, suppress_small_groups
from heldout.analyses.view import ResultView
from heldout.contracts.outcome_type import OutcomeType
from heldout.data.roles import to_names
from heldout.errors import SettingsError, format_suggestion
from heldout.outcomes import serialize_outcome
from heldout.reporting.blocks import Block, ImageFormat
from heldout.reporting.section import Plot, Section, StoredSection, render_figures
from heldout.results import page
from heldout.results.container import TableContainer, TableFiles
from heldout.results.deferred import Deferred
lazy from heldout.reporting.canvas import add_note

_MAX_PANELS = 12


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Report(TableContainer):
    """How well predictions fit held-out rows. Every table starts with an `outcome` column.

    From `assess` or `crossfit` of one outcome, it also has the other tables, the figures and the
    page of a `Result`. They are computed on first access.

    Attributes:
        outcomes: Each outcome's `name`, `kind` and `event`.
        label: Says so if the rows were not held out. Every table then has it as a column too.
        findings: What is wrong, in plain words. The `kind` is "miscalibration" after Holm's
            adjustment for every test made, or else "possible", "imprecision", "missing" or "none".
        overall: Scores of all the rows.
        marginal: Calibration of all the rows, or of each `by` group.
        conditional: Drift in location and scale, by level and along each number.
        tail: Whether the extremes happen as often as predicted: in all the rows, then in each `by`
            group of 20 rows or more.
        metrics: With a `resampler`, the scores of `overall` and `marginal` with 95% intervals.
        subgroups: The same within each group of each `by` column.
        scores: Each row's scores. `row` is its index in the table, from 0.
        notes: What a reader should know.
        drift: The smooths behind `conditional`.
        calibration: Observed against predicted risk, in up to ten groups.
        calibration_curve: The smooth calibration curve, and the `share` of rows at each risk.
        quantiles: The coordinates of the worm and coverage plots.
        centiles: The coordinates of the centile chart.
    """

    outcomes: Sequence[OutcomeType]
    label: str = ""
    _view: Deferred[ResultView] | None = None

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by name."""
        tables = dict(self._tables)
        for name, table in (self._view.get_value().tables if self._view else {}).items():
            if name not in tables:
                table = table.assign(
                    outcome=self.outcomes[0].name, **{"label": self.label} if self.label else {}
                )
                tables[name] = table[["outcome", *table.columns.drop("outcome")]]
        return tables

    def plot(
        self,
        kind: str,
        outcome: str | Sequence[str] | None = None,
        *,
        centiles: Sequence[float] | None = None,
    ) -> Figure:
        """Draw one of the report's figures.

        Args:
            kind: "calibration", "drift", "centiles", "worm" or "coverage". With one outcome,
                also any other figure of `Result.plot`.
            outcome: The outcomes that each get a panel. By default, up to the twelve worst.
            centiles: For "centiles", the curves to draw, from 0.1 to 99.9, such as [5, 50, 95].

        Returns:
            A matplotlib figure.

        Raises:
            SettingsError: If the figure does not apply, or an outcome is unknown.
        """
        options = {} if centiles is None else {"centiles": centiles}
        if options and kind != "centiles":
            raise SettingsError(f"`centiles` applies only to kind='centiles'; got {kind=}.")
        figures = self._collect_figures(outcome, **options)
        if kind not in figures and self._view is not None:
            figures = page.collect_view_figures(self._view.get_value())
        return page.draw_figure(figures, kind)

    def _collect_figures(
        self, outcome: str | Sequence[str] | None, **options: Any
    ) -> dict[str, Plot]:
        known, tables = (
            [outcome.name for outcome in self.outcomes],
            suppress_small_groups(self._tables)[0],
        )
        names = to_names(outcome) or known
        for name in set(names) - set(known):
            raise SettingsError(
                f"The report has no outcome {name!r}.{format_suggestion(name, known)}"
            )
        if is_truncated := not outcome and len(known) > _MAX_PANELS:
            names = list(rank_outcomes(self._tables).index[:_MAX_PANELS])
        panels = {name: {k: t[t["outcome"] == name] for k, t in tables.items()} for name in names}
        figures = diagnostics.collect_figures(panels, names, **options)
        if is_truncated:
            note = f"The worst {len(names)} of {len(known):,} outcomes."
            figures = {
                k: Plot(v.caption, partial(_draw_noted, v, note)) for k, v in figures.items()
            }
        return page.collect_figures([Section(figures=figures)], self.label)

    def _find_table(self, name: str) -> pd.DataFrame | None:
        return (self._tables if name in self._tables else self.tables).get(name)

    def _collect_files(self) -> TableFiles:
        tables = self._view.get_value().tables if self._view else {}
        return super()._collect_files() | {get_view_stem(k): {"": t} for k, t in tables.items()}

    def _get_sections(self) -> Mapping[str, StoredSection]:
        return self._view.get_value().sections if self._view else {}

    def _describe(self) -> dict[str, Any]:
        manifest = {"outcomes": list(map(serialize_outcome, self.outcomes)), "label": self.label}
        if self._view is None:
            return manifest
        view = self._view.get_value()
        return manifest | {
            "validation": {
                "study": view.study,
                "tables": list(view.tables),
                "learner": view.learners[0],
            }
        }

    def _get_title(self) -> str:
        return f"Validation of predictions of {name_outcomes([o.name for o in self.outcomes])}"

    def _prepare_summary(self) -> Callable[[int], Iterator[Block]]:
        return partial(build_report_summary, self._tables, self.label)

    def _build_document(self, image_format: ImageFormat = "svg") -> Iterator[Block]:
        if self._view is not None:
            yield from page.build_page(self._view.get_value(), image_format)
            return
        tables, is_suppressed = suppress_small_groups(self._tables)
        images = render_figures(self._collect_figures(None), image_format)
        yield from build_report_document(tables, self.label, [*images.values()])
        yield from [SUPPRESSION_TEXT] * is_suppressed


def get_view_stem(name: str) -> str:
    """Return the stem of the file for a table of a report's page."""
    return f"validation_{name}" if name in diagnostics.REPORT_COLUMNS else name


def _draw_noted(plot: Plot, note: str) -> Figure:
    add_note(figure := plot.draw(), note)
    return figure
