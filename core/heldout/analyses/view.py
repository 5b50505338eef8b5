"""A result's contents, as summaries, plots and the page read them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import pandas as pd

from heldout.contracts.outcome_type import OutcomeType
from heldout.messages import NoteKind, RunStage
from heldout.reporting.blocks import Block, Heading
from heldout.reporting.section import StoredSection
from heldout.reporting.titles import CodeNames, Titles

type Tables = Mapping[str, pd.DataFrame]

_MAX_HEADLINE_METRICS = 6
# By default, this metric joins the headline wherever it is defined.
_UTILITY_METRIC = "net_benefit"


@attrs.frozen(eq=False)
class ResultView:
    """A result's tables and settings, from which its sections are built.

    Attributes:
        outcome: The outcome.
        study: As in `Result`.
        provenance: As in `Result`.
        tables: As in `Result`.
        reports: The tables of each learner's report.
        sections: The sections of analyses from other distributions, by label.
        label: Says so if the rows were not held out.
        horizon: The one horizon to which the tables are restricted, if any.
        titles: The display names of columns.
    """

    outcome: OutcomeType
    study: Mapping[str, Any]
    provenance: Mapping[str, Any]
    tables: Tables
    reports: Mapping[str, Tables]
    sections: Mapping[str, StoredSection] = attrs.field(factory=dict)
    label: str = ""
    horizon: float | None = None
    titles: Titles = attrs.field(factory=CodeNames)

    def split_by_horizon(self) -> list[ResultView]:
        """Return a view of each horizon's rows, or this view if the outcome has no horizon."""
        return [
            attrs.evolve(
                self,
                tables=select_horizon(self.tables, horizon),
                reports={
                    label: select_horizon(tables, horizon) for label, tables in self.reports.items()
                },
                horizon=horizon,
            )
            for horizon in self.outcome.horizons
        ] or [self]

    def build_by_horizon(self, build: Callable[[ResultView], Iterable[Block]]) -> Iterator[Block]:
        """Yield `build` of each horizon's view, under a heading if the outcome has horizons."""
        for part in self.split_by_horizon():
            if part.horizon is not None:
                yield Heading(f"At horizon {part.horizon:g}", 2)
            yield from build(part)

    @property
    def suffix(self) -> str:
        """What a heading about this view ends with."""
        return "" if self.horizon is None else f" at horizon {self.horizon:g}"

    @property
    def learners(self) -> list[str]:
        """The labels, in the order that assigns their colours."""
        return list(self.tables["metrics"]["learner"].unique())

    @property
    def declarations(self) -> dict[str, Any]:
        """Each metric's declarations, by label."""
        return {metric["label"]: metric["declares"] for metric in self.study["metrics"]}

    @property
    def headline(self) -> list[str]:
        """The metrics to show first: discrimination, calibration, net benefit, then losses.

        These are all the metrics if they are few, or else those that declare `headline`.
        """
        declarations = self.declarations
        defined = set(self.tables["metrics"].dropna(subset="estimate")["metric"])
        names = [name for name, d in declarations.items() if d["headline"] and name in defined]
        names += [n for n in self.find_metrics(_UTILITY_METRIC) if n in defined - set(names)]
        if set(self.find_metrics("brier")) & set(names):  # the RMSE is its square root
            names = [name for name in names if name not in self.find_metrics("rmse")]
        if len(declarations) <= _MAX_HEADLINE_METRICS or not names:
            names = list(declarations)[:_MAX_HEADLINE_METRICS]
        return sorted(names, key=lambda name: _get_headline_rank(declarations[name]))

    @property
    def compared_metrics(self) -> list[str]:
        """The first headline metric of discrimination, of net benefit and of loss."""
        first_by_rank: dict[int, str] = {}
        for name in self.headline:
            if self.declarations[name]["better"] in ("higher", "lower"):
                first_by_rank.setdefault(_get_headline_rank(self.declarations[name]), name)
        return list(first_by_rank.values())

    @property
    def ranked_metrics(self) -> list[str]:
        """Those of `compared_metrics` that the findings quote."""
        names = self.compared_metrics
        is_crowded = len(self.learners) > 1 and len(names) > 2
        return [name for name in names if not (is_crowded and name in self.threshold_metrics)]

    @property
    def threshold_metrics(self) -> list[str]:
        """The labels of the metrics that need a threshold."""
        return [name for name, d in self.declarations.items() if "threshold" in d["needs"]]

    def find_metrics(self, name: str) -> list[str]:
        """Return the labels of the metrics whose plugin has this `name`."""
        return [metric["label"] for metric in self.study["metrics"] if metric["name"] == name]

    def get_notes(self, stage: RunStage, *kinds: NoteKind) -> list[str]:
        """Return the notes of a stage that concern every learner: those of `kinds`, or all."""
        notes = self.tables["notes"]
        notes = notes[(notes["learner"] == "") & (notes["stage"] == stage)]
        return (notes[notes["kind"].isin(kinds)] if kinds else notes)["note"].tolist()

    def select_notes(self, stage: RunStage, kind: NoteKind) -> pd.DataFrame:
        """Return the rows of `notes` of a stage and a kind, for any learner."""
        notes = self.tables["notes"]
        return notes[(notes["stage"] == stage) & (notes["kind"] == kind)]

    def select_metrics(self, table: str, names: list[str]) -> pd.DataFrame:
        """Return a table's rows for these metrics, in the order of `names`."""
        rows = self.tables[table][self.tables[table]["metric"].isin(names)]
        return rows.sort_values("metric", key=lambda labels: labels.map(names.index), kind="stable")


def select_horizon(tables: Tables, horizon: float) -> Tables:
    """Return the tables with only one horizon's rows, and without the `horizon` column."""
    return {
        name: table[table["horizon"] == horizon].drop(columns="horizon")
        if "horizon" in table
        else table
        for name, table in tables.items()
    }


def _get_headline_rank(declarations: Mapping[str, Any]) -> int:
    if "threshold" in declarations["needs"]:
        return 2
    return {"higher": 0, "lower": 3, None: 4}.get(declarations["better"], 1)
