"""The four tables of one learner, and their findings."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from heldout.data.roles import to_names
from heldout.errors import SettingsError, format_suggestion
from heldout.evaluation.diagnostics import Diagnostics
from heldout.evaluation.evaluation import Evaluation
from heldout.evaluation.findings import describe_intervals, select_findings
from heldout.evaluation.record import RunRecord
from heldout.messages import Failure, Note
from heldout.outcomes import serialize_outcome
from heldout.outcomes.base import OutcomeType
from heldout.results.container import TableContainer, declare_table
from heldout.results.display.blocks import Block, FigureBlock
from heldout.results.figures import get_caption, list_report_figures
lazy from heldout.results import plots
lazy from heldout.results.display.four_tables import (
    build_report_document,
    build_report_summary,
    name_outcomes,
    rank_outcomes,
)

_MAX_PANELS = 12


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Report(TableContainer):
    """How well predictions fit held-out rows. Every table starts with an `outcome` column.

    Attributes:
        outcomes: Each outcome's `name`, `kind` and `event`.
        label: Says so if the rows were not held out. Every table then has it as a column too.
        findings: What is wrong, in plain words. The `kind` is "miscalibration" after Holm's
            adjustment for every test made, or else "possible", "imprecision", "missing" or "none".
        overall: Scores of all the rows.
        marginal: Calibration of all the rows, or of each `by` group.
        conditional: Drift in location and scale, by level and along each number.
        tail: Whether the extremes happen as often as predicted.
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
    findings: pd.DataFrame
    overall: pd.DataFrame
    marginal: pd.DataFrame
    conditional: pd.DataFrame
    tail: pd.DataFrame = declare_table("outcome tail_level expected observed n se p_value")
    metrics: pd.DataFrame = declare_table("outcome metric estimate se lower upper n note")
    subgroups: pd.DataFrame = declare_table(
        "outcome by group metric estimate se lower upper n note"
    )
    scores: pd.DataFrame
    notes: pd.DataFrame
    drift: pd.DataFrame = declare_table("outcome covariate part value drift se measure by group")
    calibration: pd.DataFrame = declare_table("outcome group n events predicted observed se")
    calibration_curve: pd.DataFrame = declare_table("outcome predicted observed lower upper share")
    quantiles: pd.DataFrame = declare_table("outcome level z worm worm_se coverage coverage_se")
    centiles: pd.DataFrame = declare_table("outcome covariate value observed")

    @classmethod
    def _from_diagnostics(
        cls,
        parts: Mapping[OutcomeType, Diagnostics],
        failures: Sequence[Failure] = (),
        label: str = "",
        **fields: Any,
    ) -> Self:
        """Combine the diagnostics of each outcome."""
        record = RunRecord()
        record.add_stacked(
            "outcome", {outcome.name: part.tables for outcome, part in parts.items()}
        )
        notes = [("", str(failure), "failure") for failure in failures]
        for outcome, part in parts.items():
            notes += [
                (outcome.name, n.text, n.kind) for n in (*describe_event(outcome), *part.notes)
            ]
            notes += [(outcome.name, str(f), "failure") for f in dict.fromkeys(part.failures)]
        tables: dict[str, Any] = record.tables | {
            "notes": pd.DataFrame(notes, columns=["outcome", "note", "kind"]),
            "findings": select_findings(
                {o.name: p.claims for o, p in parts.items()},
                {o.name: p.imprecision for o, p in parts.items()},
            ),
        }
        if lost := [(o, text, np.nan, kind) for o, text, kind in notes if kind == "missing"]:
            findings = tables["findings"]
            tables["findings"] = pd.DataFrame(
                [*findings.to_numpy().tolist(), *lost], columns=findings.columns
            )
        if label:
            tables = {name: table.assign(label=label) for name, table in tables.items()}
        return cls(outcomes=list(parts), label=label, **tables, **fields)

    def plot(
        self,
        kind: str,
        outcome: str | Sequence[str] | None = None,
        *,
        centiles: Sequence[float] | None = None,
    ) -> Figure:
        """Draw one of the report's figures.

        Args:
            kind: "calibration", "drift", "centiles", "worm" or "coverage".
            outcome: The outcomes that each get a panel. By default, up to the twelve worst.
            centiles: For "centiles", the curves to draw, from 0.1 to 99.9, such as [5, 50, 95].

        Returns:
            A matplotlib figure.

        Raises:
            SettingsError: If the figure does not apply, or an outcome is unknown.
        """
        panels, note = self._select_panels(outcome), ""
        if not outcome and len(panels) < len(self.outcomes):
            note = f"The worst {len(panels)} of {len(self.outcomes):,} outcomes."
        options = {} if centiles is None else {"centiles": centiles}
        if options and kind != "centiles":
            raise SettingsError(f"`centiles` applies only to kind='centiles'; got {kind=}.")
        return plots.plot_reports(kind, panels, self.label, note, **options)

    def _select_panels(self, outcome: str | Sequence[str] | None) -> dict[str, Any]:
        known = [outcome.name for outcome in self.outcomes]
        names = to_names(outcome) or known
        if not outcome and len(known) > _MAX_PANELS:
            names = list(rank_outcomes(self.tables).index[:_MAX_PANELS])
        for name in set(names) - set(known):
            raise SettingsError(
                f"The report has no outcome {name!r}.{format_suggestion(name, known)}"
            )
        return {
            name: {key: table[table["outcome"] == name] for key, table in self.tables.items()}
            for name in names
        }

    def _describe(self) -> dict[str, Any]:
        return {"outcomes": list(map(serialize_outcome, self.outcomes)), "label": self.label}

    def _get_title(self) -> str:
        return f"Validation of predictions of {name_outcomes([o.name for o in self.outcomes])}"

    def _build_limited_summary(self, limit: int) -> Iterator[Block]:
        return build_report_summary(self.tables, self.label, limit)

    def _build_document(self) -> Iterator[Block]:
        kinds = list_report_figures(self._select_panels(None))
        figures: list[Block] = [FigureBlock(k, self.plot(k), get_caption(k)) for k in kinds]
        return build_report_document(self.tables, self.label, figures)


class LazyReports(Mapping[str, Report]):
    """Each learner's report. They are computed on first access."""

    def __init__(self, evaluation: Evaluation, record: RunRecord) -> None:
        self._evaluation, self._metrics = evaluation, record.tables["metrics"]
        self._notes = [note for note in record.notes if note.stage == "data"]

    def __getitem__(self, label: str) -> Report:
        return self._reports[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._evaluation.diagnosed_labels)

    def __len__(self) -> int:
        return len(self._evaluation.diagnosed_labels)

    def __repr__(self) -> str:
        return f"Reports of {', '.join(self)}"

    @cached_property
    def _reports(self) -> dict[str, Report]:
        outcome, reports = self._evaluation.evaluator.sample.outcome, {}
        for label, diagnostics in self._evaluation.run_diagnostics().items():
            diagnostics.notes = list(dict.fromkeys([*self._notes, *diagnostics.notes]))
            scores = self._metrics[self._metrics["learner"] == label]
            diagnostics.claims += describe_intervals(scores, self._evaluation.evaluator.metrics)
            reports[label] = Report._from_diagnostics({outcome: diagnostics})
        return reports


def describe_event(outcome: OutcomeType) -> list[Note]:
    """Return the note that names the event, if the outcome has one."""
    text = f"The event is {outcome.name} = {outcome.event}."
    return [] if outcome.event is None else [Note("data", "event", text)]
