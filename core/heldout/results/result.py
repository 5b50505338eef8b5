"""The result of a study or of an evaluation."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import attrs
lazy from matplotlib.figure import Figure

from heldout.analyses.catalog import collect_builtin_columns
from heldout.analyses.diagnostics.analysis import REPORT_COLUMNS
from heldout.analyses.relabelling import relabel_view
from heldout.analyses.scopes import get_prediction_scope
from heldout.analyses.view import ResultView
from heldout.contracts.outcome_type import OutcomeType
from heldout.fitted.fit import Fit
from heldout.outcomes import serialize_outcome
from heldout.reporting.blocks import Block, ImageFormat
from heldout.reporting.section import StoredSection
from heldout.results import page
from heldout.results.container import PAGE_NAME, TableContainer, TableFiles
from heldout.results.deferred import DeferredMapping
from heldout.results.report import Report
from heldout.results.summary import build_summary

# A report's table is stored under its own name, unless a result's table has that name.
REPORT_FILE_STEMS = {
    name: f"report_{name}" if name in ("metrics", "subgroups", "notes", "calibration") else name
    for name in REPORT_COLUMNS
}


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Result(TableContainer):
    """The long tables of a study. An undefined value is NaN, and its `note` gives the reason.

    It has the [tables of every built-in analysis](tables.md), of which those that do not apply to
    the run are empty, and those of the run's other analyses.

    Attributes:
        outcome: The outcome's `name`, `kind` and `event`.
        reports: Each learner's four-table `Report`, computed on first access.
        fits: With `final_fit`, each learner's `Fit` to all the analysed rows. They are not saved
            with the tables: use `Fit.save`.
        notes: The table of what a reader should know.
        failures: The table of the plugins that failed, and why.
    """

    outcome: OutcomeType
    reports: Mapping[str, Report]
    fits: Mapping[str, Fit]
    _view: ResultView
    _worker_count: int = 1

    @classmethod
    def _from_view(
        cls, view: ResultView, fits: Mapping[str, Fit] = frozendict(), worker_count: int = 1
    ) -> Self:
        def build_reports() -> dict[str, Report]:
            return {k: Report(outcomes=[view.outcome], tables=v) for k, v in view.reports.items()}

        return cls(
            tables=view.tables,
            study=view.study,
            provenance=view.provenance,
            outcome=view.outcome,
            reports=DeferredMapping(list(view.reports), build_reports),
            fits=dict(fits),
            view=view,
            worker_count=worker_count,
        )

    def plot(self, kind: str) -> Figure:
        """Draw one of the report's figures.

        Args:
            kind: The figure's name, such as "performance", "calibration", "roc", "decision_curve"
                or "drift". Each horizon or class has its own panels.

        Returns:
            A matplotlib figure. In a loaded result, that of a third party's analysis is a bitmap.

        Raises:
            SettingsError: If the figure does not apply to the run. The message lists those that do.
        """
        return page.draw_figure(page.collect_view_figures(self._view), kind)

    def _collect_files(self) -> TableFiles:
        files = super()._collect_files()
        for label, tables in self._view.reports.items():
            for name, table in tables.items():
                files.setdefault(REPORT_FILE_STEMS[name], {})[label] = table
        return files

    def _get_sections(self) -> Mapping[str, StoredSection]:
        return self._view.sections

    def _describe(self) -> dict[str, Any]:
        return {
            "outcome": serialize_outcome(self.outcome),
            "reports": list(self.reports),
        }

    def _get_title(self) -> str:
        if len(self._view.tables.get("effects", ())):
            return f"Effect of {self.study['exposure']} on {self.outcome.name}"
        subject = (
            "Development of a model"
            if get_prediction_scope(self.study)
            else "Validation of predictions"
        )
        return f"{subject} of {self.outcome.name}"

    def _prepare_summary(self) -> Callable[[int], Iterator[Block]]:
        view = relabel_view(self._view, include_learners=False)
        sections = page.collect_sections(view)
        if "effects" in sections:  # The summary's tables give these estimates.
            sections["effects"] = attrs.evolve(sections["effects"], findings=())
        findings = page.list_findings(view, sections.values())
        return partial(build_summary, view, findings)

    def _build_document(self, image_format: ImageFormat = "svg") -> Iterator[Block]:
        return page.build_page(self._view, image_format, self._worker_count)


def list_result_files() -> list[str]:
    """Return the names of the page and of the built-in tables' files."""
    stems = *collect_builtin_columns(), *REPORT_FILE_STEMS.values()
    return [PAGE_NAME, *(f"{stem}.csv" for stem in stems)]
