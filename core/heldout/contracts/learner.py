"""The learner contract."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from heldout.arrays import Array
from heldout.contracts.equation import Equation
from heldout.contracts.plugin import Plugin
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.state import defines_state, get_field_values, savable


class Model(abc.ABC):
    """A fitted model, as returned by `Learner.fit`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if defines_state(cls):
            savable(cls)

    @abc.abstractmethod
    def predict(self, x: Features) -> Predictive | Array:
        """Predict the outcome. A row's prediction must not depend on the other rows.

        Args:
            x: The predictors, with the columns of the training sample.

        Returns:
            One prediction per row. An array is interpreted as event probabilities for a binary
                outcome, and otherwise as point predictions.
        """

    def with_uncertainty(self) -> Model | None:
        """Average the model over the sampling distribution of its coefficients.

        Returns:
            The averaged model, or None if the model has no such distribution.
        """
        return None

    def predict_new_level(self, copies: Predictive, proportions: Array) -> Predictive:
        """Predict rows that have a factor level, such as a site, that no training row has.

        Args:
            copies: Each row's predictions under every training level, in consecutive rows.
            proportions: The weight of each level.

        Returns:
            One prediction for each row. By default, `copies.average_copies(proportions)`.
        """
        return copies.average_copies(proportions)

    def build_equation(self) -> Equation | None:
        """Describe a regression model, for `Fit.coefficients` and the printed fit.

        Returns:
            The coefficients and how they give a prediction. By default None: there are none.
        """
        return None

    def notes(self) -> Sequence[str]:
        """List the caveats of this fit.

        Returns:
            Messages to show with the results. By default, none.
        """
        return ()

    def history(self) -> Sequence[float]:
        """Return the training history of an iterative fit.

        Returns:
            The training loss at each iteration. By default, empty.
        """
        return ()

    def predict_held_out(self) -> Array | None:
        """Return the predictions of a continuous outcome from the fit's own cross-validation.

        The spread of a point prediction is estimated from them, which saves five further fits.

        Returns:
            For each training row, a prediction that did not use its outcome, or NaN. By default
                None: there are none.
        """
        return None

    def get_state(self) -> Mapping[str, Any]:
        """Return what `Fit.save` stores.

        A model is savable if its class defines this method and `from_state`, or is decorated with
        `savable`.

        Returns:
            Values by name: None, numbers, strings, bytes, numeric arrays, savable objects,
                scikit-learn estimators, and lists, tuples and mappings of these. By default, the
                attrs fields.
        """
        return get_field_values(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild a model for `load_fit`. It must not run or import anything that `state` names.

        Args:
            state: What `get_state` returned.

        Returns:
            A model that predicts identically. By default, `cls(**state)`.
        """
        return cls(**state)


class Learner(Plugin):
    """A method of fitting a model. Fitting must not mutate the learner.

    Attributes:
        takes_counts: Whether `fit` treats `Sample.counts` as repeated rows. If False, it receives
            the rows repeated.
        takes_weights: Whether `fit` uses `Sample.weights`. If False, a weighted study rejects the
            learner.
        takes_missing: Whether `fit` and its models accept NaN, which imputer="native" passes on.
        takes_new_levels: Whether its models predict a factor level that no training row has. The
            sample's columns then list such levels too. If False, the model predicts each training
            level in its place, and those predictions are averaged.
        has_imputer: Whether its models fill gaps themselves, so that no `imputer` is fitted.
        parametric: Whether it is an unpenalised parametric model, whose fit has no shrinkage bias.
            If False, its standardization intervals are widened to allow for that bias.
        preserves_inputs: Whether `fit` and its models never write to `Features.values`, which
            is then not copied for them.
        is_fixed: Whether it learns nothing from the training rows, as a `fixed_rule` does.
        default: Whether a study that names no learners runs it.
    """

    _plugin_kind = "learner"
    takes_counts: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    takes_missing: ClassVar[bool] = False
    takes_new_levels: ClassVar[bool] = False
    has_imputer: ClassVar[bool] = False
    parametric: ClassVar[bool] = False
    preserves_inputs: ClassVar[bool] = False
    is_fixed: ClassVar[bool] = False
    default: ClassVar[bool] = False

    @property
    def is_regression(self) -> bool:
        """Whether it has too few parameters to memorise rows, as Harrell's correction assumes."""
        return self.parametric

    @abc.abstractmethod
    def fit(self, sample: Sample, seed: int) -> Model:
        """Fit a model.

        Args:
            sample: The training rows, in which every factor level occurs, unless
                `takes_new_levels` or the factor is in `list_groups`. Must not be mutated.
            seed: The seed for all random numbers, below 2**31.

        Returns:
            The fitted model.
        """

    def fit_imputed(self, samples: Sequence[Sample], seed: int) -> Model | None:
        """Fit one model to multiply imputed rows, as a regression does by pooling coefficients.

        Args:
            samples: The training rows, as `fit` receives them, in each imputation.
            seed: As in `fit`.

        Returns:
            The pooled model. By default None: each sample is then given to `fit`, and the models'
                predictions are averaged.

        Raises:
            PoolingError: If these samples' fits cannot be pooled. The predictions are then
                averaged, and the fit and the report give the error's message as the reason.
        """
        return None

    def list_factors(self) -> Sequence[str]:
        """List the columns that the learner's options declare to be factors, as `C(stage)` does.

        Returns:
            Column names, which are then read as those in `categorical` are. By default, none.
        """
        return ()

    def list_groups(self) -> Sequence[str]:
        """List the columns of groups, such as sites, in which its models predict any new level.

        Such a column is a factor. If it is not among a study's `predictors`, it is added to them
        for this learner alone.

        Returns:
            Column names. By default, none.
        """
        return ()

    def describe_method(self, sample: Sample) -> str:
        """Say what its title does not about the model of this kind of outcome.

        Args:
            sample: The analysed rows.

        Returns:
            A phrase that follows the learner's label in a study's notes and Methods, such as "was
                a proportional-odds model". By default, none.
        """
        return ""

    def uses(self, sample: Sample) -> Sequence[str]:
        """List the predictors that the learner's models can depend on. Called before any fit.

        Args:
            sample: The rows of the study.

        Returns:
            Predictor names. By default, all of them.

        Raises:
            HeldoutError: An override may raise it to reject options that are invalid for `sample`.
        """
        return sample.x.names


class LearnerSource(abc.ABC):
    """What a study accepts in place of a learner, as it does a `Fit`."""

    @abc.abstractmethod
    def _as_learner(self) -> type[Learner]: ...
