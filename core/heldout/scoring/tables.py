"""The `metrics`, `subgroups` and `contrasts` tables."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array
from heldout.contracts.outcome_type import View
from heldout.messages import Failure, join_notes
from heldout.scoring.evaluation import Evaluation, ScoreSet
from heldout.scoring.score_intervals import compute_interval
from heldout.scoring.scores import Score
from heldout.stats.multiplicity import adjust_holm

METRIC_COLUMNS = ["learner", "metric", "estimate", "se", "lower", "upper", "n", "note"]
CONTRAST_COLUMNS = [
    *("learner", "reference", "metric", "estimate", "se", "lower", "upper", "p_value", "note"),
    *("p_adjusted", "analytic_se", "analytic_p"),
]

type Influences = Mapping[Score, Array | None]


def build_metrics_table(
    evaluation: Evaluation, scores: Mapping[str, list[Score]], influences: Influences
) -> pd.DataFrame:
    """Return each learner's estimates with their intervals, or the reason that it has none."""
    rows: list[dict[str, object]] = []
    names = [score.metric.label for score in next(iter(scores.values()))]
    for label, held_out in evaluation.learners.items():
        if isinstance(held_out, Failure):
            note = f"the learner failed: {held_out.cause}"
            rows += [{"learner": label, "metric": name, "n": 0, "note": note} for name in names]
        else:
            note = join_notes(*(note.text for note in held_out.notes if note.kind == "fit"))
            rows += [_build_metric_row(label, s, note, influences.get(s)) for s in scores[label]]
    return tabulate_intervals(rows, [*METRIC_COLUMNS, "analytic_se"])


def build_subgroups_table(evaluation: Evaluation, scores: ScoreSet, view: View) -> pd.DataFrame:
    columns = ["by", "group", *METRIC_COLUMNS]
    parts = [
        build_metrics_table(evaluation, by_view[view], {}).assign(by=group.by, group=group.label)
        for group, by_view in scores.by_group.items()
    ]
    if not parts:
        return pd.DataFrame(columns=columns)
    return pd.concat(parts, ignore_index=True).filter([*columns, "fmi"])


def tabulate_intervals(rows: Sequence[Mapping[str, object]], columns: list[str]) -> pd.DataFrame:
    """Return a table with `columns` and then, under multiple imputation, `fmi`."""
    return pd.DataFrame(rows, columns=columns + ["fmi"] * any("fmi" in row for row in rows))


def compute_influences(scores: Mapping[str, list[Score]]) -> Influences:
    return {score: score.compute_influence() for row in scores.values() for score in row}


def _build_metric_row(
    learner: str, score: Score, learner_note: str, influence: Array | None
) -> dict[str, object]:
    """Return one estimate with its interval."""
    interval = compute_interval(score)
    return interval.to_row() | {
        "learner": learner,
        "metric": score.metric.label,
        "estimate": score.estimate,
        "n": score.row_count,
        "note": join_notes(score.note, interval.note, learner_note),
        "analytic_se": np.nan if influence is None else float(np.linalg.norm(influence)),
    }


def build_contrasts_table(
    scores: Mapping[str, list[Score]], influences: Influences
) -> pd.DataFrame:
    """Return each learner's scores minus each earlier learner's, paired by replicate.

    `p_adjusted` is Holm's, over the pairs of one metric.
    """
    rows = [
        {"learner": learner, "reference": reference} | _compute_contrast(first, second, influences)
        for reference, learner in itertools.combinations(scores, 2)
        for first, second in zip(scores[reference], scores[learner], strict=True)
    ]
    table = tabulate_intervals(rows, CONTRAST_COLUMNS)
    if rows:
        by_metric = table["p_value"].to_numpy().reshape(-1, len(next(iter(scores.values())))).T
        table["p_adjusted"] = np.array([adjust_holm(p_values) for p_values in by_metric]).T.ravel()
    return table


def _compute_contrast(first: Score, second: Score, influences: Influences) -> dict[str, object]:
    interval = compute_interval(second, first)
    estimate = second.estimate - first.estimate
    row = interval.to_row() | {"metric": first.metric.label, "estimate": estimate}
    a, b = influences[first], influences[second]
    if a is not None and b is not None and (se := float(np.linalg.norm(b - a))) > 0:
        row |= {"analytic_se": se, "analytic_p": 2 * scipy.special.ndtr(-abs(estimate) / se)}
    return row
