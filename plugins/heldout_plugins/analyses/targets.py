"""The targets of a prediction: one risk or mean, or the risk of each horizon, class or cut."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

import heldout
from heldout import Array, Index, OutcomeType


def has_unordered_classes(outcome: OutcomeType) -> bool:
    return outcome.kind == "multiclass"


def list_targets(outcome: OutcomeType) -> list[dict[str, Any]]:
    """Return the columns that identify each target in a table."""
    if outcome.kind == "ordinal":
        return [{"class": f">= {label}"} for label in (outcome.labels or ())[1:]]
    if has_unordered_classes(outcome):
        return [{"class": label} for label in outcome.labels or ()]
    return [{"horizon": horizon} for horizon in outcome.horizons] or [{}]


def compute_targets(prediction: heldout.Predictive, outcome: OutcomeType) -> Array:
    """Return each row's risks or mean, shape (rows, targets)."""
    if outcome.horizons and isinstance(prediction, heldout.Distribution):
        return np.column_stack([prediction.cdf(horizon) for horizon in outcome.horizons])
    return sum_over_cuts(prediction.mean.reshape(len(prediction), -1), outcome)


def sum_over_cuts(values: Array, outcome: OutcomeType) -> Array:
    """For an ordinal outcome, convert axis 1 of `values` from the classes to the cuts y >= k."""
    return values[:, :0:-1].cumsum(axis=1)[:, ::-1] if outcome.kind == "ordinal" else values


def predict_targets(model: heldout.Trained, x: heldout.Features) -> Array:
    return compute_targets(model.predict(x), cast(OutcomeType, model.outcome))


def describe_quantity(outcome: OutcomeType) -> str:
    return "risk" if outcome.has_classes else "mean"


def describe_target(keys: Mapping[Any, Any]) -> str:
    """Return the phrase that follows a learner's name, for a row of a table or a target."""
    if "horizon" in keys:
        return f" at horizon {keys['horizon']:g}"
    return f" for class {keys['class']}" if "class" in keys else ""


def label_table(table: pd.DataFrame, keys: Mapping[str, Any]) -> pd.DataFrame:
    """Return `table` with `keys` as its first columns."""
    return pd.DataFrame({**keys, **{str(name): values for name, values in table.items()}})


def stack_tables(name: str, parts: list[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the rows of all `parts` as the table `name`, or no table if there are no parts."""
    return {name: pd.concat(parts, ignore_index=True)} if parts else {}


def select_rows(predicted: Array, weights: Array, max_count: int) -> tuple[Index, Array]:
    """Return at most `max_count` row indices, and weights under which they represent all rows.

    A larger table is sampled systematically, in the order of `predicted` and in proportion to
    `weights`, so that the subset has the distribution of predictions of the whole.
    """
    if len(predicted) <= max_count:
        return np.arange(len(predicted)), weights / weights.mean()
    order = np.argsort(predicted, kind="stable")
    positions = (np.arange(max_count) + 0.5) / max_count * weights.sum()
    rows, counts = np.unique(
        order[weights[order].cumsum().searchsorted(positions)], return_counts=True
    )
    return rows, counts / counts.mean()


def list_fitted_learners(context: heldout.AnalysisContext) -> list[str]:
    """Return the learners that learn from the rows, as a fixed rule or a `Fit` does not."""
    return [label for label in context.learners if not context.get_learner(label).is_fixed]


def describe_omissions(
    context: heldout.AnalysisContext, analysis: str, reported: Collection[str], reason: str = ""
) -> list[str]:
    """Return a note for each learner that is not `reported`.

    Without a `reason`, or for a learner that was not fitted to the rows, the note says that.
    """
    notes = []
    for learner in (label for label in context.learners if label not in reported):
        is_fitted = learner in context.fits and not context.get_learner(learner).is_fixed
        cause = "it was not fitted to all of this study's rows"
        if reason and is_fitted:
            cause = context.get_model(learner).pooling_note or reason
        notes.append(f"The analysis {analysis!r} has no result for {learner}: {cause}.")
    return notes


def get_training_sample(context: heldout.AnalysisContext) -> heldout.Sample:
    if (sample := context.training_sample) is None:
        raise heldout.SettingsError(
            "This analysis needs a study's learners and rows. Run it in an Assessment."
        )
    return sample
