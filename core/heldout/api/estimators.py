"""heldout's learners as scikit-learn estimators. Importing this module imports scikit-learn."""

# scikit-learn names the predictors `X`.
# ruff: noqa: N803

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from heldout.arrays import Array
from heldout.contracts.outcome_type import OutcomeType
from heldout.data.cohort import Schema, read_features
from heldout.data.features import Features
from heldout.data.imputer_spec import bind_imputer
from heldout.data.roles import Roles
from heldout.data.sample import Sample, normalize_weights
from heldout.data.table import read_table
from heldout.distributions.predictive import Predictive
from heldout.errors import DataError
from heldout.execution.seeds import check_seed, derive_learner_seed
from heldout.execution.tasks import limit_threads
from heldout.fitted.open_schema import OpenSchema
from heldout.fitted.unknown_levels import (
    UnknownLevels,
    check_unknown_levels,
    describe_unknown_levels,
    warn_of_unknown_levels,
)
from heldout.keywords import check_method_keywords
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.continuous.outcome import ContinuousOutcome
from heldout.outcomes.multiclass.outcome import MulticlassOutcome
from heldout.outcomes.multiclass.views import as_categorical
from heldout.registry.resolution import Spec, resolve
from heldout.training.levels import TrainingLevels, compute_level_proportions
from heldout.training.trained import check_learner, train


class _InputError(DataError, ValueError):
    """Invalid input, which scikit-learn's callers expect to be a `ValueError`."""


class _HeldoutEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        learner: Spec,
        categorical: Sequence[str] | None,
        imputer: Any,
        unknown_levels: UnknownLevels,
        random_state: int,
    ) -> None:
        self.learner = learner
        self.categorical = categorical
        self.imputer = imputer
        self.unknown_levels = unknown_levels
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.imputer is not None
        return tags

    def _read_frame(self, x: Any, reset: bool) -> pd.DataFrame:
        """Return a table as it is, and an array as the numeric columns x0, x1 and so on."""
        if hasattr(x, "columns") and all(isinstance(name, str) for name in x.columns):
            validate_data(self, x, reset=reset, skip_check_array=True)
            frame = read_table(x, x.columns[0])
        else:
            finite = self.imputer is None or "allow-nan"
            values = validate_data(self, x, reset=reset, dtype=np.float64, ensure_all_finite=finite)
            frame = pd.DataFrame(values).add_prefix("x")
        # After a fit to a frame, scikit-learn matches an array's columns by position.
        return frame if reset else frame.set_axis([c.name for c in self.schema_.columns], axis=1)

    def _check_complete(self, x: Features) -> None:
        is_incomplete = np.isnan(x.values).any(axis=0)
        if self.imputer is None and is_incomplete.any():
            names = [x.names[j] for j in np.flatnonzero(is_incomplete)]
            raise _InputError(f"Input X contains NaN in {names}. Set `imputer`, or drop the rows.")

    def _read_target(self, frame: pd.DataFrame, y: ArrayLike | None) -> NDArray[Any]:
        if y is None:
            raise _InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        values = column_or_1d(
            check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True
        )
        check_consistent_length(frame, values)
        return np.asarray(values)

    def _fit_sample(
        self, frame: pd.DataFrame, y: Array, outcome: OutcomeType, sample_weight: ArrayLike | None
    ) -> Self:
        roles = Roles(
            outcome="", predictors=frame.columns, categorical=self.categorical, imputer=self.imputer
        )
        x = read_features(frame, roles)
        self._check_complete(x)
        sample = _apply_weights(
            Sample(x, y, outcome, imputer=bind_imputer(self.imputer, x)), sample_weight
        )
        if outcome.is_categorical and np.ptp(sample.y) == 0:
            raise _InputError(
                "The rows with a positive weight have only 1 class in y; 2 are needed."
            )
        if len(sample) < 2:
            raise _InputError("Fitting needs 2 rows or more; got n_samples=1.")
        learner = resolve("learner", self.learner, outcome)
        check_learner(learner, sample)
        check_seed(self.random_state)
        check_unknown_levels(self.unknown_levels)
        with limit_threads(learner.plugin.requires):
            self.model_ = train(learner.plugin, sample, derive_learner_seed(self.random_state))
        self.schema_ = Schema(outcome, x.columns)
        self.level_proportions_ = compute_level_proportions(sample.x, sample.case_weights)
        return self

    def _predict_rows(self, x: Any) -> Predictive:
        check_is_fitted(self, "model_")
        known, weights = self.schema_.columns, self.level_proportions_
        factors = tuple(weights) if self.unknown_levels == "average" else ()
        schema = OpenSchema(self.schema_.outcome, known, factors)
        features = schema.encode_features(self._read_frame(x, reset=False))
        self._check_complete(features)
        levels = TrainingLevels.from_extended(features.columns, known, weights)
        warn_of_unknown_levels(describe_unknown_levels(levels.list_restricted_columns(), features))
        with limit_threads():
            return levels.predict(self.model_.predict, features, self.model_)


def _apply_weights(sample: Sample, sample_weight: ArrayLike | None) -> Sample:
    """Return the rows with a positive weight, with `sample_weight` as their sampling weights."""
    if sample_weight is None:
        return sample
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != sample.y.shape or weights.min() < 0 or not weights.any():
        raise _InputError(
            f"`sample_weight` must hold {len(sample)} non-negative weights, not all zero; got "
            f"shape {weights.shape}, from {weights.min():g} to {weights.max():g}."
        )
    sample, weights = sample.take(weights > 0), weights[weights > 0]
    return attrs.evolve(sample, weights=normalize_weights(weights, sample.counts))


class HeldoutClassifier(ClassifierMixin, _HeldoutEstimator):  # type: ignore[misc]
    """A learner of a binary or multiclass outcome, as a scikit-learn classifier.

    Args:
        learner: A name, a mapping of "name" and options, or an instance.
        categorical: Columns that are factors although they hold numbers. Text columns are factors,
            and an array's columns are named x0, x1 and so on.
        imputer: "median", "iterative", "native" or a transformer. By default NaN is an error.
        unknown_levels: As in `Fit.predict`.
        random_state: Fixes every random number, as `seed` does in `fit`.

    Attributes:
        classes_: The sorted classes.
        model_: The `Trained` model.
    """

    def __init__(
        self,
        learner: Spec = "logistic",
        *,
        categorical: Sequence[str] | None = None,
        imputer: Any = None,
        unknown_levels: UnknownLevels = "error",
        random_state: int = 1,
    ) -> None:
        super().__init__(learner, categorical, imputer, unknown_levels, random_state)

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the learner.

        Args:
            X: A frame, or a numeric array of shape (rows, columns).
            y: Each row's class.
            sample_weight: Sampling weights, as `weights` is in `heldout.fit`. Only their ratios
                matter, and a row of weight 0 is left out.

        Returns:
            This estimator.

        Raises:
            ValueError: If the input is malformed, or has one class.
            HeldoutError: If the learner does not suit the data.
        """
        frame = self._read_frame(X, reset=True)
        check_classification_targets(target := self._read_target(frame, y))
        self.classes_, codes = np.unique(target, return_inverse=True)
        labels = tuple(range(len(self.classes_)))
        outcome = MulticlassOutcome("y", labels) if len(labels) > 2 else BinaryOutcome("y", (0, 1))
        return self._fit_sample(frame, codes.astype(np.float64), outcome, sample_weight)

    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities, with the estimated coefficients.

        Args:
            X: Rows with the columns given to `fit`.

        Returns:
            Shape (rows, classes), in the order of `classes_`.
        """
        prediction = self._predict_rows(X)
        if len(self.classes_) > 2:
            return as_categorical(prediction).p
        return np.column_stack([1 - prediction.mean, prediction.mean])

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict classes.

        Args:
            X: Rows with the columns given to `fit`.

        Returns:
            The most probable class of each row. The first class wins a tie.
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])


class HeldoutRegressor(RegressorMixin, _HeldoutEstimator):  # type: ignore[misc]
    """A learner of a continuous outcome, as a scikit-learn regressor.

    Args:
        learner: A name, a mapping of "name" and options, or an instance.
        categorical: Columns that are factors although they hold numbers. Text columns are factors,
            and an array's columns are named x0, x1 and so on.
        imputer: "median", "iterative", "native" or a transformer. By default NaN is an error.
        unknown_levels: As in `Fit.predict`.
        random_state: Fixes every random number, as `seed` does in `fit`.

    Attributes:
        model_: The `Trained` model.
    """

    def __init__(
        self,
        learner: Spec = "linear",
        *,
        categorical: Sequence[str] | None = None,
        imputer: Any = None,
        unknown_levels: UnknownLevels = "error",
        random_state: int = 1,
    ) -> None:
        super().__init__(learner, categorical, imputer, unknown_levels, random_state)

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the learner.

        Args:
            X: A frame, or a numeric array of shape (rows, columns).
            y: Each row's outcome.
            sample_weight: Sampling weights, as `weights` is in `heldout.fit`. Only their ratios
                matter, and a row of weight 0 is left out.

        Returns:
            This estimator.

        Raises:
            ValueError: If the input is malformed.
            HeldoutError: If the learner does not suit the data.
        """
        frame = self._read_frame(X, reset=True)
        target = check_array(self._read_target(frame, y), ensure_2d=False, dtype=np.float64)
        return self._fit_sample(frame, target, ContinuousOutcome("y"), sample_weight)

    def predict(self, X: Any) -> Array:
        """Predict outcomes.

        Args:
            X: Rows with the columns given to `fit`.

        Returns:
            Each row's predicted mean.
        """
        return self._predict_rows(X).mean


check_method_keywords(HeldoutClassifier, HeldoutRegressor)
