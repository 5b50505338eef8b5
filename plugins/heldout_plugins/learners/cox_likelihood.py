"""Cox's partial likelihood as a function of the coefficients, summed over strata."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np

from heldout import Array, Index, Sample
from heldout.stats import NewtonStep, run_newton
from heldout_plugins.learners.risk_sets import Baseline, Likelihood, RiskSets, split_strata

_MAX_ITERATIONS = 50
# Newton's method stops after a step that was to raise the log likelihood by less than this.
_TOLERANCE = 1e-9
# On unit-variance terms, less information than this per event is rounding error.
_MIN_INFORMATION = 1e-13


class Stratum(NamedTuple):
    """The risk sets of one stratum, with its rows of the design and the offset in their order."""

    risk_sets: RiskSets
    columns: Array
    offset: Array

    def evaluate(self, coefficients: Array) -> Likelihood:
        return self.risk_sets.evaluate_likelihood(self.columns @ coefficients + self.offset)


@attrs.frozen(eq=False)
class CoxLikelihood:
    """One cause's likelihood in each stratum, at `coefficients`."""

    strata: Sequence[Stratum]
    coefficients: Array
    parts: Sequence[Likelihood]

    @classmethod
    def from_strata(cls, strata: Sequence[Stratum], coefficients: Array) -> Self:
        return cls(strata, coefficients, [stratum.evaluate(coefficients) for stratum in strata])

    def __iter__(self) -> Iterator[tuple[RiskSets, Array, Likelihood]]:
        for stratum, part in zip(self.strata, self.parts, strict=True):
            yield stratum.risk_sets, stratum.columns, part

    def compute_score(self) -> Array:
        return np.asarray(sum((sets.observed - part.expected) @ x for sets, x, part in self))

    def compute_information(self) -> Array:
        return np.asarray(sum(sets.compute_information(x, part) for sets, x, part in self))

    def compute_score_residuals(self) -> Array:
        """Return each row's contribution to the score, in the order of the sample."""
        residuals = np.empty((sum(len(x) for _, x, _ in self), len(self.coefficients)))
        for sets, columns, part in self:
            residuals[sets.order] = sets.compute_score_residuals(columns, part)
        return residuals

    def compute_baselines(self) -> list[Baseline]:
        return [sets.compute_baseline(part) for sets, _, part in self]

    def compute_newton_step(self) -> tuple[Array, Array, int]:
        """Return the step, the pseudo-inverse of the information, and its rank."""
        values, vectors = np.linalg.eigh(self.compute_information())
        retained = values > _MIN_INFORMATION * sum(sets.observed.sum() for sets, _, _ in self)
        inverse = vectors[:, retained] / values[retained] @ vectors[:, retained].T
        return inverse @ self.compute_score(), inverse, int(retained.sum())


def build_strata(
    sample: Sample, cause: int, columns: Array, offset: Array, codes: Index
) -> list[Stratum]:
    """Divide the rows of `columns` and `offset` among the strata that `codes` gives."""
    risk_sets = (RiskSets(sample, cause, rows) for rows in split_strata(codes))
    return [Stratum(s, np.asfortranarray(columns[s.order]), offset[s.order]) for s in risk_sets]


def maximize_likelihood(strata: Sequence[Stratum]) -> CoxLikelihood:
    """Return the likelihood at the last iterate of Newton's method."""

    def compute_step(current: CoxLikelihood) -> NewtonStep[CoxLikelihood]:
        step = current.compute_newton_step()[0]
        return NewtonStep(
            lambda fraction: current.from_strata(strata, current.coefficients + fraction * step),
            float(current.compute_score() @ step) / 2 < _TOLERANCE,
            lambda iterate: -sum(part.log_value for part in iterate.parts),
        )

    start = CoxLikelihood.from_strata(strata, np.zeros(strata[0].columns.shape[1]))
    return run_newton(compute_step, start, _MAX_ITERATIONS)[0]
