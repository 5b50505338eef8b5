"""The tables that compare groups: `group_contrasts` and `pooled`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from heldout.analyses.groups.pooling import (
    MIN_POOLED_GROUP_COUNT,
    POOLED_COLUMNS,
    is_poolable,
    pool_estimates,
)
from heldout.contracts.outcome_type import OutcomeType
from heldout.data.groups import MISSING_LABEL, Group
from heldout.scoring.score_intervals import compute_interval
from heldout.scoring.scores import MIN_EVENT_COUNT, Score
from heldout.scoring.tables import tabulate_intervals
from heldout.stats.multiplicity import adjust_holm

GROUP_CONTRAST_COLUMNS = [
    *("learner", "by", "group", "reference", "metric", "estimate", "se", "lower", "upper"),
    *("p_value", "p_adjusted", "note"),
]
_MIN_ROW_COUNT_FOR_SE = 10

type GroupScores = Mapping[Group, Mapping[str, Sequence[Score]]]


def build_group_contrasts_table(scores: GroupScores) -> pd.DataFrame:
    """Return each group's scores minus those of its column's largest group.

    `p_adjusted` is Holm's, over the groups of one column, for one learner and metric.
    """
    columns, rows = defaultdict(list), []
    for group in scores:
        columns[group.by].append(group)
    for by, groups in columns.items():
        reference = max(groups, key=lambda group: np.count_nonzero(group.members))
        others = [group for group in groups if group is not reference]
        for learner, reference_scores in scores[reference].items():
            keys = {"learner": learner, "by": by, "reference": reference.label}
            for index, base in enumerate(reference_scores):
                if others and base.metric.plugin.resampled:
                    compared = {group.label: scores[group][learner][index] for group in others}
                    rows += [keys | row for row in _contrast_groups(compared, base)]
    return tabulate_intervals(rows, GROUP_CONTRAST_COLUMNS)


def select_pooled_groups(groups: Sequence[Group], held_out_columns: Collection[str]) -> list[Group]:
    """Return the groups that are a sample of sites. Rows that lack a value are not a site."""
    groups = [group for group in groups if group.label != MISSING_LABEL]
    counts = Counter(group.by for group in groups)
    return [g for g in groups if g.by in held_out_columns or counts[g.by] >= MIN_POOLED_GROUP_COUNT]


def build_pooled_table(
    subgroups: pd.DataFrame, scores: GroupScores, outcome: OutcomeType
) -> pd.DataFrame:
    """Pool the `subgroups` table over the groups in `scores`, column by column."""
    keys = subgroups[["learner", "by", "metric", "group"]].itertuples(index=False, name=None)
    inputs = subgroups[["estimate", "se", "lower", "upper", "n"]].to_numpy(np.float64, copy=True)
    indices = {key: index for index, key in enumerate(keys)}
    is_sparse, members = np.zeros(len(subgroups), bool), defaultdict(list)
    for group in scores:
        for learner, learner_scores in scores[group].items():
            for score in (s for s in learner_scores if is_poolable(s.metric.plugin)):
                key = learner, group.by, score.metric.label
                index = indices[*key, group.label]
                members[*key, score.metric.plugin.bounds].append(index)
                is_sparse[index], lacks_events = _check_support(score, outcome)
                if lacks_events:
                    inputs[index, :-1] = np.nan
    rows = [
        {"learner": learner, "by": by, "metric": metric}
        | pool_estimates(inputs[selected].T, bounds, is_sparse[selected])
        for (learner, by, metric, bounds), selected in members.items()
    ]
    return pd.DataFrame(rows, columns=POOLED_COLUMNS)


def _check_support(score: Score, outcome: OutcomeType) -> tuple[bool, bool]:
    """Return whether a group is sparse, and whether it has few events and `score` needs some.

    The events are the rows outside the largest class. An AUC needs them; a Brier score does not.
    """
    rows = score.repeats[0]
    if (classes := outcome.get_classes(rows.y)) is not None and np.isfinite(score.estimate):
        is_observed = rows.weights.matrix[0] > 0
        is_event = is_observed & (classes != np.bincount(classes, is_observed).argmax())
        if is_event.sum() < MIN_EVENT_COUNT:
            without_events = Score.compute(score.metric, [rows.take(np.flatnonzero(~is_event))])
            return True, not np.isfinite(without_events.estimate)
    return len(rows) < _MIN_ROW_COUNT_FOR_SE, False


def _contrast_groups(scores: Mapping[str, Score], reference: Score) -> list[dict[str, object]]:
    intervals = [compute_interval(score, reference) for score in scores.values()]
    adjusted = adjust_holm(np.array([interval.p_value for interval in intervals]))
    return [
        interval.to_row()
        | {"group": label, "metric": score.metric.label, "p_adjusted": p_adjusted}
        | {"estimate": score.estimate - reference.estimate}
        for (label, score), interval, p_adjusted in zip(
            scores.items(), intervals, adjusted, strict=True
        )
    ]
