"""The results of one study of several outcomes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.output import stack_tables
from heldout.analyses.view import Tables
from heldout.errors import format_count
from heldout.messages import Failure
from heldout.reporting.blocks import Block, Bullets, Grid, Heading, ImageFormat, format_p_value
from heldout.results.container import TableContainer
from heldout.results.result import Result
from heldout.results.storage.directory import name_subdirectory

_MAX_PRINTED_OUTCOMES = 20
_SUMMARY_COLUMNS = ["outcome", "learner", "finding_count", "p_adjusted", "finding"]


@attrs.frozen(eq=False, repr=False, kw_only=True)
class ResultSet(TableContainer):
    """A `Result` for each outcome: `results["bmi"]`.

    Each table of `Result` is also an attribute, with the outcomes stacked under a first column,
    `outcome`. `save` writes each outcome's result in a subdirectory.

    Attributes:
        results: Each outcome's result. An outcome that failed has none.
        study: Each outcome's settings, by its name.
        provenance: The hashes of each outcome's data, by its name, and the versions of packages.
        summary: For each outcome and learner, the findings of miscalibration, worst first.
        failures: The outcomes and the plugins that failed, and why.
    """

    results: Mapping[str, Result]

    @classmethod
    def _from_results(cls, results: Mapping[str, Result], failures: Sequence[Failure]) -> Self:
        rows = [
            (name, label, *_summarize_findings(report.findings))
            for name, result in results.items()
            for label, report in result.reports.items()
        ]
        summary = pd.DataFrame(rows, columns=_SUMMARY_COLUMNS)
        failed = [(failure.plugin, *attrs.astuple(failure)) for failure in failures]
        failed += [(name, *row) for name, r in results.items() for row in r.failures.to_numpy()]
        tables = {
            "summary": summary.sort_values("p_adjusted", kind="stable", ignore_index=True),
            "failures": pd.DataFrame(failed, columns=["outcome", *attrs.fields_dict(Failure)]),
        }
        return cls._from_tables(results, tables)

    @classmethod
    def _from_tables(cls, results: Mapping[str, Result], tables: Tables) -> Self:
        provenance = {
            "data_sha256": {name: r.provenance["data_sha256"] for name, r in results.items()},
            "versions": next(iter(results.values())).provenance["versions"],
        }
        study = {name: result.study for name, result in results.items()}
        return cls(results=results, tables=tables, study=study, provenance=provenance)

    def __getitem__(self, outcome: str) -> Result:
        return self.results[outcome]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def _find_table(self, name: str) -> pd.DataFrame | None:
        parts = {
            outcome: table.drop(columns="outcome", errors="ignore")
            for outcome, result in self.results.items()
            if (table := result._find_table(name)) is not None
        }
        return self._tables.get(name, stack_tables("outcome", parts) if parts else None)

    def _write_report(self, directory: Path) -> None:
        super()._write_report(directory)
        for outcome, result in self.results.items():
            result.save(directory / name_subdirectory(outcome))

    def _describe(self) -> dict[str, Any]:
        return {"results": list(self.results)}

    def _get_title(self) -> str:
        return f"Validation of predictions of {format_count(len(self.results), 'outcome')}"

    def _prepare_summary(self) -> Callable[[int], Iterator[Block]]:
        return self._build_limited_summary

    def _build_limited_summary(self, limit: int) -> Iterator[Block]:
        yield Heading(self._get_title())
        yield from self._build_overview(min(4 * limit, _MAX_PRINTED_OUTCOMES))

    def _build_document(self, image_format: ImageFormat = "svg") -> Iterator[Block]:
        yield from self._build_overview(len(self.summary) + len(self.failures))

    def _build_overview(self, limit: int) -> Iterator[Block]:
        failures = [f"{outcome}: {Failure(*rest)}" for outcome, *rest in self.failures.to_numpy()]
        worst = self.summary[self.summary["finding_count"] > 0].head(1).to_numpy()
        findings = [f"{outcome}, {label}: {finding}" for outcome, label, *_, finding in worst]
        name, first = next(iter(self.results.items()))
        caveats = first.notes.query("stage == 'data' and kind == 'caveat'")["note"]
        # These name the predictors, if the study selected them.
        notes = [f"{name}: {text}" for text in caveats] if "left_out" in first.study else []
        if items := [*failures[: limit // 4], *findings, *notes]:
            yield Bullets(items)
        rows = [
            [outcome, label, str(count), format_p_value(p_value) if count else ""]
            for outcome, label, count, p_value, _ in self.summary.head(limit).to_numpy()
        ]
        yield Grid(["Outcome", "Learner", "Findings", "Least adjusted p"], rows, key_count=2)
        yield (
            f"Worst calibration first: {len(rows)} of {len(self.summary)} rows, with "
            f"{format_count(len(failures), 'failure')}. The p-values are adjusted within each "
            "outcome. Each outcome has its own result."
        )


def _summarize_findings(findings: pd.DataFrame) -> tuple[int, float, str]:
    flagged = findings[findings["kind"] == "miscalibration"].sort_values("p_adjusted")
    if flagged.empty:
        return 0, np.nan, ""
    return len(flagged), flagged["p_adjusted"].iloc[0], flagged["finding"].iloc[0]
