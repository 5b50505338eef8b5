"""Which rows were analysed, and what they are like."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import attrs
import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.participants.blocks import build_participant_blocks, describe_effect_rows
from heldout.analyses.participants.characteristics import (
    CHARACTERISTIC_COLUMNS,
    build_characteristics_table,
)
from heldout.analyses.view import ResultView
from heldout.data.cohort import FlowStage
from heldout.errors import format_count, format_list
from heldout.reporting.section import Section

_DESIGN_TITLES = {
    "weights": "sampling weights",
    "cluster": "clusters",
    "strata": "strata",
    "id": "any repeated rows of a person",
}


@attrs.frozen(eq=False)
class Participants(Analysis):
    """The rows at each stage of the run.

    Tables:
        flow: Rows and events at each stage. `kind` is "read", "excluded" (by disjoint reasons),
            "analysed", "missing" (by column), "skipped" (a file's other rows) or "split".
        characteristics: Each column's summary in the training, test and excluded rows.
    """

    name = "participants"
    columns: ClassVar = {
        "flow": " ".join(attrs.fields_dict(FlowStage)),
        "characteristics": " ".join(CHARACTERISTIC_COLUMNS),
    }

    by: Sequence[str]

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        run = context._run
        flow = pd.DataFrame(map(attrs.asdict, run.flow))
        characteristics = build_characteristics_table(run.samples, self.by)
        return AnalysisOutput(tables={"flow": flow, "characteristics": characteristics})

    @classmethod
    def present(cls, view: ResultView) -> Section:
        has_characteristics = len(view.tables["characteristics"]) > 0
        return Section(
            leading_findings=view.get_notes("data", "class_gaps"),
            findings=view.get_notes("data", "missing"),
            blocks=build_participant_blocks(view),
            methods=_describe_methods(view),
            checklist=["11", "20a, 21", *["20b"] * has_characteristics],
        )


def _describe_methods(view: ResultView) -> Iterator[str]:
    study, flow = view.study, view.tables["flow"]
    yield from view.outcome.describe_methods(study)
    tables = flow.groupby((flow["kind"] == "read").cumsum())
    for (_, stages), subject in zip(tables, ("", " of the test table"), strict=False):
        counts = stages.groupby("kind")["rows"].sum()
        excluded = stages[(stages["kind"] == "excluded") & (stages["rows"] > 0)]
        names = excluded["stage"].str.removeprefix("test table: ")
        reasons = format_list(map("{}: {:,}".format, names, excluded["rows"], strict=True))
        rows = format_count(counts["read"]) + subject
        yield (
            f"Of {rows}, {counts['analysed']:,} were analysed and the rest set aside ({reasons})."
            if reasons
            else f"All {rows} were analysed."
        )
    yield from describe_effect_rows(view)
    if design := [f"{title} ({study[k]})" for k, title in _DESIGN_TITLES.items() if study[k]]:
        yield f"The analysis took account of {format_list(design)}."
