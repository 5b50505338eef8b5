"""The tables that compare groups: `group_contrasts` and `pooled`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from heldout.analyses.groups.pooling import POOLED_COLUMNS, is_poolable, pool_estimates
from heldout.data.groups import Group
from heldout.scoring.score_intervals import compute_interval
from heldout.scoring.scores import Score
from heldout.scoring.tables import tabulate_intervals
from heldout.stats.multiplicity import adjust_holm

GROUP_CONTRAST_COLUMNS = [
    *("learner", "by", "group", "reference", "metric", "estimate", "se", "lower", "upper"),
    *("p_value", "p_adjusted", "note"),
]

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


def build_pooled_table(
    subgroups: pd.DataFrame, scores: Sequence[Score], columns: Collection[str]
) -> pd.DataFrame:
    """Pool the `subgroups` table over the groups of each of `columns`, for these metrics."""
    metrics = {s.metric.label: s.metric.plugin for s in scores if is_poolable(s.metric.plugin)}
    selected = subgroups[subgroups["by"].isin(columns) & subgroups["metric"].isin(metrics)]
    inputs = selected[["estimate", "se", "lower", "upper", "n"]].to_numpy(np.float64).T
    indices = defaultdict(list)
    for index, key in enumerate(selected[["learner", "by", "metric"]].to_numpy().tolist()):
        indices[tuple(key)].append(index)
    rows = [
        {"learner": learner, "by": by, "metric": metric}
        | pool_estimates(inputs[:, members], metrics[metric].bounds)
        for (learner, by, metric), members in indices.items()
    ]
    return pd.DataFrame(rows, columns=POOLED_COLUMNS)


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
