"""The interface of an effect estimator, and what it is given and returns."""

import abc
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import attrs
import numpy as np

from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.populations import Population
from heldout.analyses.effects.targets import Target
from heldout.analyses.output import AnalysisOutput
from heldout.arrays import Array, Index
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort
from heldout.data.roles import OutcomeKind
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates
from heldout.messages import Failure
from heldout.stats.rubin import pool_covariances, pool_replicates
from heldout.stats.survey import SurveyDesign
from heldout.stats.weights import Memoized

type _OptionalMeans = ScenarioMeans | None


@attrs.frozen(eq=False)
class ScenarioMeans:
    """One learner's mean outcomes in one target by one estimator: unexposed, then exposed.

    For a contrast of two groups, the reference group's two means follow the group's.

    Attributes:
        estimates: NaN if they could not be estimated, and `notes` then gives the reason.
        refits: The means in each replicate, shape (replicates, 2); NaN where undefined.
        covariance: Their covariance, if it comes from the influence function and not from refits.
        reference_covariance: With `covariance`, that between them and the reference group's means.
        debiased: The aipw means, if an interval has to span theirs.
        is_biased: Whether this target's own interval has to, and not only that of its contrast.
        spread: The sd across people of each scenario's predictions, and of their difference.
        failure: Set if the learner raised an error, in the fit or in some refits.
        imputed: Under multiple imputation, the means in each, shape (imputations, 2).
        unrepresented: The proportion of the population that the rows at one level cannot represent.
        row_values: For a target of all rows, its columns of `effect_predictions`.
    """

    estimates: Array = attrs.field(factory=lambda: np.full(2, np.nan))
    notes: tuple[str, ...] = ()
    refits: Array = attrs.field(factory=lambda: np.empty((0, 2)))
    covariance: Array | None = None
    reference_covariance: Array = attrs.field(factory=lambda: np.zeros((2, 2)))
    debiased: _OptionalMeans = None
    is_biased: bool = False
    spread: Array = attrs.field(factory=lambda: np.full(3, np.nan))
    failure: Failure | None = None
    imputed: Array | None = None
    unrepresented: float = np.nan
    row_values: Mapping[str, Array] = attrs.field(factory=dict)

    @classmethod
    def pool(cls, parts: Sequence[ScenarioMeans]) -> ScenarioMeans:
        """Pool the imputations' means by Rubin's rules, with the notes of the first."""
        if undefined := [part for part in parts if np.isnan(part.estimates).any()]:
            return undefined[0]
        means, covariance = np.array([part.estimates for part in parts]), None
        if parts[0].covariance is not None:
            covariance = pool_covariances(means, np.array([part.covariance for part in parts]))[0]
        debiased = [part.debiased for part in parts if part.debiased is not None]
        return attrs.evolve(
            parts[0],
            estimates=means.mean(axis=0),
            refits=pool_replicates(means, [part.refits for part in parts]),
            covariance=covariance,
            debiased=cls.pool(debiased) if debiased else None,
            spread=np.mean([part.spread for part in parts], axis=0),
            failure=next((part.failure for part in parts if part.failure), None),
            imputed=means,
            unrepresented=float(np.mean([part.unrepresented for part in parts])),
            row_values={
                name: np.mean([part.row_values[name] for part in parts], axis=0)
                for name in parts[0].row_values
            },
        )

    def join(self, reference: ScenarioMeans) -> ScenarioMeans:
        """Return the four means of the contrast of this group with its reference group."""
        if np.isnan(self.estimates).any():
            return ScenarioMeans(notes=self.notes)
        if np.isnan(reference.estimates).any():
            return ScenarioMeans(notes=tuple(f"for the reference, {n}" for n in reference.notes))
        covariance, debiased, cross = None, None, self.reference_covariance
        if self.covariance is not None and reference.covariance is not None:
            covariance = np.block([[self.covariance, cross], [cross.T, reference.covariance]])
        if self.debiased is not None and reference.debiased is not None:
            debiased = self.debiased.join(reference.debiased)
        return ScenarioMeans(
            np.concatenate([self.estimates, reference.estimates]),
            refits=np.hstack([self.refits, reference.refits]),
            covariance=covariance,
            debiased=debiased,
            is_biased=debiased is not None,
            unrepresented=max(self.unrepresented, reference.unrepresented),
        )

    @classmethod
    def from_failure(cls, failure: Failure) -> ScenarioMeans:
        return cls(notes=(f"the learner failed: {failure.cause}",), failure=failure)


@attrs.frozen(eq=False, slots=False)
class EffectProblem(Memoized):
    """The inputs of every estimator. Estimators share work through `compute_once`.

    Attributes:
        cohort: The rows, with the exposure and the covariates as their predictors. An outcome may
            be NaN.
        propensity_learner: What predicts the exposure, and which outcomes are missing.
        replicates: The replicates for refits, or None.
        targets: What to estimate. Each has exposed and unexposed rows.
        is_bias_only: Cross-fitting only widens another estimator's limits, so few repeats suffice.
        imputation_count: The number of completed tables that share the work, if this is one.
    """

    learners: Sequence[LabelledPlugin[Learner]]
    cohort: Cohort
    exposure: Exposure
    population: Population
    propensity_learner: LabelledPlugin[Learner]
    replicates: Replicates | None
    context: RunContext
    targets: Sequence[Target]
    is_bias_only: bool = False
    imputation_count: int = 1

    @cached_property
    def levels(self) -> Index:
        """Each row's exposure level."""
        return self.exposure.get_levels(self.cohort.sample.x)

    @property
    def is_risk(self) -> bool:
        """Whether the scenario means are probabilities of an event."""
        return self.cohort.sample.outcome.event is not None

    @cached_property
    def design(self) -> SurveyDesign:
        return self.cohort.sample.design


class Estimator(abc.ABC):
    """A way to estimate the two scenario means with each learner.

    Attributes:
        name: Its name in `estimators`.
        description: Its name in the methods paragraph.
        marker: Its matplotlib marker.
        outcomes: The supported outcome kinds.
        needs_refits: Whether its intervals come from refits. If not, it weights the outcomes.
        uses_learners: Whether its estimates depend on the outcome models.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    marker: ClassVar[str]
    outcomes: ClassVar[tuple[OutcomeKind, ...]] = ("binary", "continuous", "survival")
    needs_refits: ClassVar[bool] = False
    uses_learners: ClassVar[bool] = True

    @abc.abstractmethod
    def estimate(self, problem: EffectProblem, record: AnalysisOutput) -> list[list[ScenarioMeans]]:
        """Return each learner's means in each target, and add further tables to `record`."""
