"""The finding of a factor with too many levels for an unpenalised regression."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from heldout.analyses.context import AnalysisContext
from heldout.errors import format_list
from heldout.training.trained import list_inputs

_MAX_LEVELS = 20
# With this many observations for each level, the levels add 2% to the error variance.
_MIN_COUNT_PER_LEVEL = 50


def find_sparse_factors(context: AnalysisContext) -> list[dict[str, Any]]:
    """Return a JSON record for each such factor of the training rows."""
    if (sample := context.training_sample) is None:
        return []
    classes = sample.classes
    count = len(sample) if classes is None else len(sample) - int(np.bincount(classes).max())
    records = []
    for column in sample.x.columns:
        level_count = len(column.levels or ())
        if level_count > max(_MAX_LEVELS, count / _MIN_COUNT_PER_LEVEL) and (
            learners := [
                item.label
                for item in context._run.learners
                if item.plugin.parametric
                and column.name in set(list_inputs(item.plugin, sample))
                and column.name in item.plugin.uses(sample.adapt_outcome(item.plugin.outcomes))
                and column.name not in item.plugin.list_groups()
            ]
        ):
            records.append({"predictor": column.name, "levels": level_count, "learners": learners})
    return records


def describe_sparse_factors(study: Mapping[str, Any]) -> Iterator[str]:
    for record in study.get("sparse_factors", ()):
        yield (
            f"{record['predictor']} has {record['levels']:,} levels, and "
            f"{format_list(record['learners'])} fitted each without a penalty, which overfits "
            "with so few rows or events for each. Remove the predictor, merge its levels, or use "
            "'elastic_net' or 'mixed'."
        )
