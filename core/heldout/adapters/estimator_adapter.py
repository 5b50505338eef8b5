"""The adapter from a scikit-learn estimator or pipeline to a learner."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import sklearn
lazy from sklearn.base import clone
lazy from sklearn.compose import TransformedTargetRegressor
lazy from sklearn.ensemble import StackingClassifier, StackingRegressor
lazy from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV

from heldout.adapters.estimators import components, inputs, models, prefitted, weighting
from heldout.adapters.estimators.components import FactorSupport
from heldout.adapters.estimators.environment import apply_config, seed_estimator
from heldout.adapters.estimators.inner_splits import split_by_unit
from heldout.adapters.estimators.private_splits import check_private_splits, protect_private_splits
from heldout.arrays import Array, Index
from heldout.contracts.learner import Learner, Model
from heldout.data.roles import OutcomeKind
from heldout.data.sample import Sample
from heldout.errors import SettingsError, describe_error


class EstimatorLearner(Learner):
    """Fits a clone of the estimator to a data frame with the original column names.

    Factors are passed as pandas categoricals if the estimator can encode them, and otherwise as
    indicator columns. A `random_state` of None is set to the fit's seed. Fits in any process use
    the scikit-learn configuration that was active when the learner was created.

    Args:
        estimator: A scikit-learn estimator or pipeline.

    Raises:
        SettingsError: `estimator` has a prefitted component, is a classifier without
            `predict_proba`, or is a survival model without `predict_survival_function`.
    """

    name = "estimator"
    requires = ("sklearn",)

    def __init__(self, estimator: Any) -> None:
        self.estimator = clone(estimator)
        self.config = sklearn.get_config()
        prefitted.reject_prefitted(self.estimator)
        _set_default_predictors(self.estimator)
        inputs.extend_text_selectors(self.estimator)
        is_survival = predicts_survival(self.estimator)
        vars(self).update(  # these declarations depend on the estimator
            name=type(components.get_final_step(estimator)).__name__,
            title=_format_title(estimator),
            outcomes=("survival",) if is_survival else _list_outcomes(self.estimator),
            takes_weights=weighting.accepts_weights(self.estimator),
            takes_missing=not is_survival and components.allows_missing(self.estimator),
        )

    def uses(self, sample: Sample) -> Sequence[str]:
        self._check_events(sample)
        with apply_config(self.config):
            check_private_splits(self.estimator, sample)
            prefitted.reject_outcome_independent(self.estimator, sample)
        return sample.x.names

    def fit(self, sample: Sample, seed: int) -> Model:
        self._check_events(sample)
        support = components.get_factor_support(self.estimator)
        try:
            fitted = self._fit_clone(sample, seed, support is not FactorSupport.NONE)
        except (TypeError, ValueError) as error:
            if support is not FactorSupport.UNKNOWN or sample.x.terms == sample.x.names:
                raise
            fitted = self._fit_clone(sample, seed, keeps_factors=False)
            cause = describe_error(error)
            warnings.warn(f"factors were passed as indicators, after {cause}", stacklevel=1)
        if sample.outcome.has_follow_up:
            return models.SurvivalModel.from_sample(fitted, sample)
        if not sample.outcome.is_categorical:
            return models.EstimatorModel(fitted)
        codes = getattr(fitted.estimator, "classes_", slice(None))
        return models.ClassifierModel(
            fitted, np.unique(sample.y).astype(np.intp)[codes], len(sample.outcome.labels or ())
        )

    def _check_events(self, sample: Sample) -> None:
        if sample.outcome.has_follow_up:
            models.reject_competing_events(self.name, sample)

    def _fit_clone(self, sample: Sample, seed: int, keeps_factors: bool) -> models.FittedEstimator:
        estimator = clone(self.estimator)
        with apply_config(self.config), seed_estimator(estimator, seed):
            sample, holdout = protect_private_splits(estimator, sample, seed)
            frame, target = inputs.build_frame(sample.x, keeps_factors), inputs.build_target(sample)
            with split_by_unit(estimator, sample, seed):
                if holdout is not None:
                    _fit_with_holdout(estimator, frame, target, sample.weights, *holdout)
                elif sample.weights is None:
                    estimator.fit(frame, target)
                else:
                    weighting.fit_with_weights(estimator, frame, target, sample.weights)
        return models.FittedEstimator(estimator, self.config, keeps_factors)


def _format_title(estimator: Any) -> str:
    """Name its origin, so that LogisticRegression is not mistaken for the built-in learner."""
    name = type(final_step := components.get_final_step(estimator)).__name__
    if final_step is not estimator:
        return f"{type(estimator).__name__} with {name}"
    return f"scikit-learn {name}" if components.get_library(estimator) == "sklearn" else name


def _fit_with_holdout(
    estimator: Any, frame: Any, target: Any, weights: Array | None, train: Index, test: Index
) -> None:
    estimator.fit(
        frame.iloc[train],
        target[train],
        sample_weight=None if weights is None else weights[train],
        X_val=frame.iloc[test],
        y_val=target[test],
        sample_weight_val=None if weights is None else weights[test],
    )


def predicts_survival(estimator: Any) -> bool:
    """Test whether an estimator models a time to event.

    Args:
        estimator: An estimator, pipeline or search.

    Returns:
        Whether its final predictor has `predict_survival_function`.

    Raises:
        SettingsError: It is a scikit-survival estimator without that method.
    """
    final_step = components.get_final_step(estimator)
    if hasattr(final_step, "predict_survival_function"):
        return True
    if components.is_estimator(inner := getattr(final_step, "estimator", None)):
        return predicts_survival(inner)
    if components.get_library(final_step) == "sksurv":
        raise SettingsError(
            f"The survival estimator {type(final_step).__name__} gives no risks: it has no "
            "predict_survival_function(). Use one that has, such as CoxPHSurvivalAnalysis."
        )
    return False


def _list_outcomes(estimator: Any) -> tuple[OutcomeKind, ...]:
    if hasattr(estimator, "predict_proba"):
        return ("binary", "multiclass")
    if (tags := components.find_tags(estimator)) and tags.estimator_type == "classifier":
        raise SettingsError(
            f"The classifier {type(components.get_final_step(estimator)).__name__} gives no "
            "probabilities: it has no predict_proba(). Wrap it in CalibratedClassifierCV."
        )
    return ("continuous",)


def _set_default_predictors(estimator: Any) -> None:
    """Make default inner predictors explicit, so that their methods and `cv` can be inspected."""
    for component in components.list_components(estimator):
        match component:
            case StackingClassifier(final_estimator=None):
                component.final_estimator = LogisticRegression()
            case StackingRegressor(final_estimator=None):
                component.final_estimator = RidgeCV()
            case TransformedTargetRegressor(regressor=None):
                component.regressor = LinearRegression()
