"""Changes to a study's inputs that must not change its numbers."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
import pandas as pd

from tests.properties.study import Study

# The new names of columns sort in another order. Those of levels keep theirs.
_COLUMN_NAMES = {
    "age": "âge (years)",
    "marker": "estimate",
    "region": "learner",
    "treated": "a:b",
    "sex": "group",
    "weight": "row",
    "person": "n",
    "psu": "fold",
    "layer": "note",
    "site": "by",
    "day": "time",
    "years": "follow-up",
    "y": "observed",
}
_LEVEL_SUFFIX = ' <é>, "$x^2$" [1]'


@attrs.frozen
class Invariance:
    """A transformation of a study, and its scope.

    Attributes:
        transform: Returns the transformed study.
        exemptions: Maps each (dimension, value) with which the numbers may change to the reason.
        exempt_tables: The tables that are expressed in terms of what changed.
        is_row_order_kept: Whether the result's tables keep the order of their rows.
    """

    transform: Callable[[Study], Study]
    exemptions: Mapping[tuple[str, str], str] = frozendict()
    exempt_tables: tuple[str, ...] = ()
    is_row_order_kept: bool = True


def rename(study):
    """Rename the columns and levels, reverse the columns' order, and add unused ones."""

    def rename_table(table):
        labels = {name: table[name] + _LEVEL_SUFFIX for name in table.select_dtypes("str")}
        index = np.arange(len(table))
        unused = {"comment": np.where(index % 3, "text", None), "empty": np.nan, "serial": index}
        return table.assign(**labels, **unused).rename(columns=_COLUMN_NAMES).iloc[:, ::-1]

    def rename_setting(value):
        match value:
            case str():
                return _COLUMN_NAMES.get(value, value)
            case list():
                return list(map(rename_setting, value))
            case dict():
                return {key: rename_setting(item) for key, item in value.items()}
        return value

    return attrs.evolve(study.map_tables(rename_table), settings=rename_setting(study.settings))


def rescale(study):
    """Powers of two add no rounding error, which could break a tie the other way."""
    return study.map_tables(
        lambda t: t.assign(age=t.age * 2.0**20, marker=t.marker * 2.0**-20, weight=t.weight / 1024)
    )


def reorder_levels(study):
    def reverse_levels(column):
        return pd.Categorical(column, sorted(column.dropna().unique(), reverse=True), ordered=True)

    return study.map_tables(lambda table: table.assign(region=reverse_levels(table.region)))


_NO_UNIQUE_FIT = "a likelihood may have no unique finite maximum, and a tree's splits may tie"
# Names and unused columns change no number, for any learner.
RENAME = Invariance(rename)
# Every learner either standardizes the predictors, or is equivariant, or uses only their order.
RESCALE = Invariance(
    rescale,
    exempt_tables=(
        *("coefficients", "characteristics", "conditional", "drift", "centiles"),
        *("partial_effects", "imputed_values"),
    ),
)
REORDER_LEVELS = Invariance(
    reorder_levels,
    exemptions={
        # These learners are fitted to indicators of the levels after the first.
        ("learner", "elastic_net"): "each level is shrunk towards the first, as in glmnet",
        ("learner", "rff"): "each indicator has its own random projection",
        ("learner", "neural_net"): "each indicator has its own initial weights",
        ("learner", "boosting"): "no split sets the first level apart",
        ("learner", "sklearn_classifier"): "no split sets the first level apart",
        ("learner", "sklearn_regressor"): "no split sets the first level apart",
        ("rows", "24"): _NO_UNIQUE_FIT,
        ("rows", "8"): _NO_UNIQUE_FIT,
        ("outcome_defect", "one_event"): _NO_UNIQUE_FIT,
        ("outcome_defect", "two_events"): _NO_UNIQUE_FIT,
        ("outcome_defect", "separation"): _NO_UNIQUE_FIT,
    },
    exempt_tables=("coefficients", "balance", "predictor_contrasts"),
    is_row_order_kept=False,
)
