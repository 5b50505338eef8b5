"""Maximum likelihood for a binary outcome with a random intercept, by adaptive quadrature.

A group's intercept is sd * z, for a standard normal z. At fixed nodes of z the likelihood is a
mixture of logistic regressions with sd as one more coefficient, whose derivatives Louis (1982)
gives. It is even in sd, so a variance of 0 is an interior maximum.
"""

from typing import NamedTuple

import attrs
import numpy as np
import scipy

from heldout import Array
from heldout.stats import NewtonStep, compute_normal_nodes, compute_weighted_gram, run_newton
from heldout_plugins.learners.mixed.groups import Groups, Solution

_NODE_COUNT = 25
_MAX_ITERATIONS = 60
_START_SD = 0.5
# A smaller gain in the log likelihood is within the error of the quadrature, so it is not checked.
_MIN_CHECKED_GAIN = 1e-3


class _Iterate(NamedTuple):
    """The posterior of z in each group, at `parameters`: the coefficients and then the sd."""

    parameters: Array
    predictors: Array
    modes: Array
    nodes: Array  # shape (nodes, groups)
    posterior: Array  # the nodes' probabilities
    log_likelihood: float


@attrs.frozen(eq=False)
class _Problem:
    columns: Array
    offset: Array
    y: Array
    groups: Groups

    def evaluate(self, parameters: Array, start: Array) -> _Iterate:
        """Centre each group's nodes on its posterior mode, which is sought from `start`."""
        groups, sd = self.groups, parameters[-1]
        predictors, signs = self.columns @ parameters[:-1] + self.offset, 2 * self.y - 1

        def compute_loss(z: Array) -> Array:
            log_risks = scipy.special.log_expit(signs * (predictors + sd * z[groups.codes]))
            return z**2 / 2 - groups.sum_rows(log_risks)

        def differentiate(z: Array) -> tuple[Array, Array]:
            p = scipy.special.expit(predictors + sd * z[groups.codes])
            return sd * groups.sum_rows(self.y - p) - z, 1 + sd**2 * groups.sum_rows(p * (1 - p))

        def compute_step(z: Array) -> NewtonStep[Array]:
            size = np.abs(step := np.divide(*differentiate(z))).max()
            return NewtonStep(
                lambda f: z + f * step, size < 1e-6, compute_loss if abs(sd) * size > 0.5 else None
            )

        modes = run_newton(compute_step, start, _MAX_ITERATIONS)[0]
        scales, (points, weights) = (
            differentiate(modes)[1] ** -0.5,
            compute_normal_nodes(_NODE_COUNT),
        )
        nodes = modes + scales * points[:, None]
        logs = (np.log(weights) + points**2 / 2)[:, None] - np.array(list(map(compute_loss, nodes)))
        totals = scipy.special.logsumexp(logs, axis=0)
        value = float(groups.copies @ (totals + np.log(scales)))
        return _Iterate(parameters, predictors, modes, nodes, np.exp(logs - totals), value)

    def differentiate(self, iterate: _Iterate) -> tuple[Array, Array]:
        """Return each group's score, and the inverse of the observed information."""
        groups, size = self.groups, len(iterate.parameters)
        scores, information = np.zeros((len(groups.labels), size)), np.zeros((size, size))
        moments = np.zeros((3, len(self.y)))  # the posterior means of p (1 - p) times 1, z and z^2
        for nodes, posterior in zip(iterate.nodes, iterate.posterior, strict=True):
            z = nodes[groups.codes]
            p = scipy.special.expit(iterate.predictors + iterate.parameters[-1] * z)
            part = np.column_stack(
                [
                    groups.sum_rows(self.columns * (self.y - p)[:, None]),
                    nodes * groups.sum_rows(self.y - p),
                ]
            )
            scores += posterior[:, None] * part
            information -= compute_weighted_gram(part, groups.copies * posterior)
            variances = posterior[groups.codes] * p * (1 - p)
            moments += variances, variances * z, variances * z * z
        moments *= groups.counts * groups.copies[groups.codes]
        gram, cross = compute_weighted_gram(self.columns, moments[0]), moments[1] @ self.columns
        information += np.block([[gram, cross[:, None]], [cross, moments[2].sum()]])
        information += compute_weighted_gram(scores, groups.copies)
        values, vectors = np.linalg.eigh(information)  # it is indefinite far from the maximum
        return scores, vectors / np.abs(values).clip(1e-12 * len(self.y)) @ vectors.T


def fit_binary(columns: Array, offset: Array, y: Array, groups: Groups, start: Array) -> Solution:
    """Fit the log odds on orthonormal `columns`, from the `start` of an ordinary regression."""
    problem = _Problem(columns, offset, y, groups)

    def compute_step(current: _Iterate) -> NewtonStep[_Iterate]:
        scores, inverse = problem.differentiate(current)
        step = inverse @ (score := groups.copies @ scores)
        gain = float(score @ step) / 2
        step /= max(np.abs(step).max(), 1)
        return NewtonStep(
            lambda fraction: problem.evaluate(current.parameters + fraction * step, current.modes),
            gain < 1e-9,
            (lambda iterate: -iterate.log_likelihood) if gain > _MIN_CHECKED_GAIN else None,
        )

    first = problem.evaluate(np.append(start, _START_SD), np.zeros(len(groups.labels)))
    last, is_converged = run_newton(compute_step, first, _MAX_ITERATIONS)
    (scores, inverse), sd = problem.differentiate(last), float(last.parameters[-1])
    sd *= abs(sd) > 1e-4
    p = scipy.special.expit(last.predictors + sd * last.modes[groups.codes])
    variances = sd**2 / (1 + sd**2 * groups.sum_rows(p * (1 - p)))
    return Solution(
        last.parameters[:-1],
        inverse[:-1, :-1],
        scores @ inverse[:, :-1],
        sd**2,
        None,
        sd * last.modes,
        variances,
        variances[:, None] * groups.sum_rows(columns * (p * (1 - p))[:, None]),
        is_converged,
    )
