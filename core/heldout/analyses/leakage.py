"""The search for a predictor that was recorded after the outcome."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.output import AnalysisOutput, concatenate_tables
from heldout.analyses.view import ResultView
from heldout.arrays import Array
from heldout.contracts.scored import Scored
from heldout.data.features import Column, Features
from heldout.reporting.section import Section

# No single baseline predictor of a clinical outcome is expected to reach these.
_LIMITS = {"auc": 0.97, "rank_correlation": 0.98}
_MEASURE_TITLES = {"auc": "an AUC", "rank_correlation": "a rank correlation"}
_MIN_CLASS_COUNT = 15
# All the rows are used only for a predictor that comes near the limit in this many of each class.
_SCREENED_ROW_COUNT, _SCREENING_MARGIN = 500, 0.05


class Leakage(Analysis):
    """Predictors that alone predict the outcome almost perfectly in the scored rows.

    Tables:
        leakage: Each such predictor's AUC or, for a measurement, its rank correlation.
    """

    name = "leakage"
    columns: ClassVar = {"leakage": "predictor measure estimate"}

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        parts, x = [], context.sample.x
        for view, scored in context._run.evaluation.scored.items():
            if view.is_tested and view.has_rows:
                rows = next(iter(scored.values()))[0]
                measure = "auc" if view.outcome.has_classes else "rank_correlation"
                records = [
                    (column.name, measure, estimate)
                    for column, estimate in _find_strong_predictors(x, rows, measure)
                ]
                table = pd.DataFrame(records, columns=self.columns["leakage"].split())
                parts.append(view.label_tables({"leakage": table}))
        return AnalysisOutput(tables=concatenate_tables(parts))

    @classmethod
    def present(cls, view: ResultView) -> Section:
        table = view.tables["leakage"].sort_values("estimate", ascending=False, kind="stable")
        return Section(
            findings=map(_describe, table.drop_duplicates("predictor").to_dict("records"))
        )


def _describe(row: Mapping[Any, Any]) -> str:
    scope = f" for class {row['class']}" if "class" in row else ""
    scope += f" at horizon {row['horizon']:g}" if "horizon" in row else ""
    return (
        f"{row['predictor']} alone gives {_MEASURE_TITLES[row['measure']]} of "
        f"{row['estimate']:.3f}{scope}. If it was recorded after the outcome, remove it from the "
        "predictors: the scores would not hold in use."
    )


def _find_strong_predictors(
    x: Features, rows: Scored, measure: str
) -> Iterator[tuple[Column, float]]:
    y, weights = rows.y, rows.weights.matrix[0]
    known = np.flatnonzero(weights > 0)
    classes = [known[y[known] == k] for k in (0, 1)] if measure == "auc" else [known]
    if min(map(len, classes)) < _MIN_CLASS_COUNT or np.ptp(y[known]) == 0:
        return
    screened = np.concatenate([rows[:: len(rows) // _SCREENED_ROW_COUNT + 1] for rows in classes])
    for column, values in zip(x.columns, x.values.T, strict=True):
        for indices, margin in ((screened, _SCREENING_MARGIN), (known, 0)):
            estimate = _score_predictor(
                column, values[indices], y[indices], weights[indices], measure
            )
            if not estimate >= _LIMITS[measure] - margin:
                break
        else:
            yield column, estimate


def _score_predictor(
    column: Column, values: Array, y: Array, weights: Array, measure: str
) -> float:
    """Missing values rank lowest or highest, whichever is better. A level ranks by its mean."""
    if column.levels is not None:
        codes = np.nan_to_num(values, nan=len(column.levels)).astype(np.intp)
        if np.bincount(codes)[codes].mean() < _MIN_CLASS_COUNT:  # small levels fit any outcome
            return np.nan
        values = np.bincount(codes, weights * y)[codes] / np.bincount(codes, weights)[codes]
    estimates = []
    for fill in (-np.inf, np.inf) if np.isnan(values).any() else (0,):
        ranks = np.unique(np.where(np.isnan(values), fill, values), return_inverse=True)[1]
        if measure == "auc":
            events, others = np.bincount(ranks, weights * y), np.bincount(ranks, weights * (1 - y))
            auc = events @ (others.cumsum() - others / 2) / events.sum() / others.sum()
            estimates.append(max(auc, 1 - auc))
        elif ranks.any():
            midranks = [_compute_midranks(v, weights) for v in (ranks.astype(np.float64), y)]
            covariance = np.cov(midranks, aweights=weights)
            estimates.append(abs(covariance[0, 1]) / np.sqrt(covariance.diagonal().prod()))
    return float(max(estimates, default=np.nan))


def _compute_midranks(values: Array, weights: Array) -> Array:
    codes = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(codes, weights)
    return np.asarray((totals.cumsum() - totals / 2)[codes])
