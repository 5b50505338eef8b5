"""The interface of an effect estimator, and what it is given and returns."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.targets import Target
from heldout.analyses.output import AnalysisOutput
from heldout.arrays import Array
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort
from heldout.data.roles import OutcomeKind
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates
from heldout.messages import Failure
from heldout.stats.rubin import pool_covariances, pool_replicates
from heldout.stats.weights import Memoized

type _OptionalMeans = ScenarioMeans | None


@attrs.frozen(eq=False)
class ScenarioMeans:
    """One learner's mean outcomes in one target by one estimator: unexposed, then exposed.

    Attributes:
        estimates: NaN if they could not be estimated, and `notes` then gives the reason.
        refits: The means in each replicate, shape (replicates, 2); NaN where undefined.
        covariance: Their covariance, if it comes from the influence function and not from refits.
        debiased: The aipw means, whose interval that of the refits must span, if it is biased.
        spread: The sd across people of each scenario's predictions, and of their difference.
        failure: Set if the learner raised an error, in the fit or in some refits.
        imputed: Under multiple imputation, the means in each, shape (imputations, 2).
    """

    estimates: Array = attrs.field(factory=lambda: np.full(2, np.nan))
    notes: tuple[str, ...] = ()
    refits: Array = attrs.field(factory=lambda: np.empty((0, 2)))
    covariance: Array | None = None
    debiased: _OptionalMeans = None
    spread: Array = attrs.field(factory=lambda: np.full(3, np.nan))
    failure: Failure | None = None
    imputed: Array | None = None

    @classmethod
    def pool(cls, parts: Sequence[ScenarioMeans]) -> ScenarioMeans:
        """Pool the imputations' means by Rubin's rules, with the notes of the first."""
        if undefined := [part for part in parts if np.isnan(part.estimates).any()]:
            return undefined[0]
        means, covariance = np.array([part.estimates for part in parts]), None
        if parts[0].covariance is not None:
            covariance = pool_covariances(means, np.array([part.covariance for part in parts]))[0]
        debiased = [part.debiased for part in parts if part.debiased is not None]
        return cls(
            means.mean(axis=0),
            parts[0].notes,
            pool_replicates(means, [part.refits for part in parts]),
            covariance,
            cls.pool(debiased) if debiased else None,
            np.mean([part.spread for part in parts], axis=0),
            next((part.failure for part in parts if part.failure), None),
            means,
        )

    @classmethod
    def from_failure(cls, failure: Failure) -> ScenarioMeans:
        return cls(notes=(f"the learner failed: {failure.cause}",), failure=failure)


@attrs.frozen(eq=False, slots=False)
class EffectProblem(Memoized):
    """The inputs of every estimator. Estimators share work through `compute_once`.

    Attributes:
        cohort: The rows, with the exposure and the covariates as their predictors.
        propensity_learner: None if no estimator needs one.
        replicates: The replicates for refits, or None.
        targets: What to estimate. Each has exposed and unexposed rows.
        is_bias_only: Cross-fitting only widens another estimator's limits, so few repeats suffice.
        imputation_count: The number of completed tables that share the work, if this is one.
    """

    learners: Sequence[LabelledPlugin[Learner]]
    cohort: Cohort
    exposure: Exposure
    propensity_learner: LabelledPlugin[Learner] | None
    replicates: Replicates | None
    context: RunContext
    targets: Sequence[Target]
    is_bias_only: bool = False
    imputation_count: int = 1


class Estimator(abc.ABC):
    """A way to estimate the two scenario means with each learner.

    Attributes:
        name: Its name in `estimators`.
        description: Its name in the methods paragraph.
        marker: Its matplotlib marker.
        outcomes: The supported outcome kinds.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    marker: ClassVar[str]
    outcomes: ClassVar[tuple[OutcomeKind, ...]] = ("binary", "continuous", "survival")
    needs_refits: ClassVar[bool] = False
    needs_propensities: ClassVar[bool] = False

    @abc.abstractmethod
    def estimate(self, problem: EffectProblem, record: AnalysisOutput) -> list[list[ScenarioMeans]]:
        """Return each learner's means in each target, and add further tables to `record`."""
