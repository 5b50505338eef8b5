"""The proportional-odds model of an ordinal outcome: logit P(y >= k) = lp - threshold k."""

from collections.abc import Sequence
from itertools import compress, pairwise
from typing import Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Categorical, Features, Index, Mask, Sample
from heldout.stats import NewtonStep, compute_weighted_gram, run_newton
from heldout_plugins.learners.classes import encode_present_classes
from heldout_plugins.learners.linear_models import LinearModel, LogisticModel
from heldout_plugins.learners.separation import format_separators, list_separated_terms
from heldout_plugins.learners.terms import Terms

_MAX_ITERATIONS = 100
# A step's largest change in any log odds: below the first the fit has converged, and above the
# second, while the likelihood stays level, it diverges.
_CHANGE_TOLERANCE, _MIN_DIVERGENT_CHANGE = 1e-7, 0.1
_MIN_DECREMENT, _RIDGE = 1e-10, 1e-14  # relative to the total weight


@heldout.savable("proportional_odds_model")
@attrs.frozen(eq=False)
class ProportionalOddsModel(LinearModel):
    """A logistic model at each cut between the present classes, all with the same slopes.

    `coefficients` holds the first cut's, and then each later cut's distance from that cut.

    Attributes:
        constant: The coefficients that give 1 in every row.
    """

    link = "logit"
    constant: Array
    is_present: Mask
    labels: tuple[str, ...]

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        identity = np.eye(len(models[0].coefficients) - len(models[0].constant))
        blocks = [scipy.linalg.block_diag(transform, identity) for transform in transforms]
        return super().pool(models, np.array(blocks))

    def predict(self, x: Features) -> Array:
        risks = [self._select_cut(matrix).predict(x) for matrix in self._build_cut_matrices()]
        return self._spread_over_classes(np.column_stack(risks))

    def build_equation(self) -> heldout.Equation:
        """The slopes come first and then the thresholds, as in MASS::polr."""
        matrices, terms = self._build_cut_matrices(), self.terms
        first, is_slope = self._select_cut(matrices[0]).build_equation(), terms.intercept == 0
        raw = terms.compute_raw_coefficients(matrices.mT)  # (cuts, coefficients, terms)
        intercepts = raw[..., ~is_slope][..., 0] / terms.intercept.sum()
        jacobian = np.vstack([raw[0].T[is_slope], -intercepts])
        estimates = jacobian @ self.coefficients
        total, added = (
            None if matrix is None else jacobian @ matrix @ jacobian.T
            for matrix in (self.covariance, self.imputation_covariance)
        )
        present = list(compress(self.labels, self.is_present))
        names, thresholds = (
            [f"{a}|{b}" for a, b in pairwise(present)],
            estimates[1 - len(present) :],
        )
        is_intercept_aliased = np.isin(terms.names, terms.aliased)[~is_slope].any()
        return attrs.evolve(
            first,
            terms=[*compress(terms.names, is_slope), *names],
            estimates=estimates,
            steps=self._format_steps(thresholds),
            se=None if total is None else np.sqrt(total.diagonal().clip(0)),
            covariance=total,
            imputation_se=None if added is None else np.sqrt(added.diagonal().clip(0)),
            imputation_covariance=added,
            thresholds=names,
            aliased=[*terms.aliased, *(names if is_intercept_aliased else ())],
            term_predictors=[*compress(terms.term_predictors, is_slope), *[()] * len(names)],
            build_design=lambda x: np.pad(
                terms.build_raw_design(x, is_slope), ((0, 0), (0, len(names)))
            ),
            invert_link=lambda lp: self._invert_link(lp - thresholds),
            linearization=self._linearize(),
        )

    def _format_steps(self, thresholds: Array) -> list[str]:
        present = list(compress(self.labels, self.is_present))
        bounds = ["1", *(f"cut{k}" for k in range(1, len(present))), "0"]
        cuts = zip(bounds[1:-1], thresholds, present[1:], strict=True)
        return [
            *(f"{cut} = 1 / (1 + exp({t:.8g} - lp))  # the risk of >= {k}" for cut, t, k in cuts),
            *(f"P({label}) = {bounds[k]} - {bounds[k + 1]}" for k, label in enumerate(present)),
            *(f"P({label}) = 0" for label in compress(self.labels, ~self.is_present)),
        ]

    def _build_cut_matrices(self) -> Array:
        """Return the matrices that convert `coefficients` to those of each cut."""
        rank = len(self.constant)
        distances = np.eye(self.is_present.sum() - 1)[:, 1:]
        return np.array([np.c_[np.eye(rank), -np.outer(self.constant, row)] for row in distances])

    def _select_cut(self, matrix: Array) -> LogisticModel:
        return LogisticModel(
            self.terms,
            matrix @ self.coefficients,
            None if self.covariance is None else matrix @ self.covariance @ matrix.T,
            messages=self.messages,
            separated=self.separated,
            design_df=self.design_df,
            imputation_count=self.imputation_count,
            total_uncertainty=self.total_uncertainty,
        )

    def _spread_over_classes(self, risks: Array) -> Array:
        """Convert the cuts' risks to a probability for every class, present or not."""
        p, present = np.zeros((len(risks), len(self.labels))), np.flatnonzero(self.is_present)
        p[:, present] = Categorical.from_exceedance(risks, present.tolist()).p
        return p

    def _invert_link(self, linear_predictors: Array) -> Array:
        return self._spread_over_classes(scipy.special.expit(linear_predictors))

    def _compute_slopes(self, means: Array) -> Array:
        present = np.flatnonzero(self.is_present)
        risks = Categorical(means[:, present], tuple(present.tolist())).exceedance
        signs = np.diff(np.eye(len(self.labels))[:, present], axis=1)
        return np.asarray(signs * (risks * (1 - risks))[:, None])

    def _differentiate(self, x: Features) -> Array:
        means = attrs.evolve(self, total_uncertainty=False).predict(x)
        slopes, columns = self._compute_slopes(means), self.terms.rotate(self.terms.build_design(x))
        shared = slopes.sum(axis=2, keepdims=True) * columns[:, None]
        return np.concatenate([means[..., None], shared, -slopes[..., 1:]], axis=2)


def fit_proportional_odds(
    sample: Sample, terms: Terms, design: Array, design_df: int | None
) -> ProportionalOddsModel:
    """Fit by maximum likelihood, to rows that have two classes or more."""
    if not terms.intercept.any():
        raise heldout.SettingsError(
            "A proportional-odds model has an intercept at each cut. Remove the `0 +` or `- 1` "
            "from `formula`."
        )
    is_present, codes = encode_present_classes(sample)
    columns, weights = terms.rotate(design), sample.case_weights
    likelihood = _Likelihood(columns, codes, weights)
    constant = weights @ columns / weights.sum()  # a projection, as the columns are orthonormal
    marginal = np.bincount(codes, weights).cumsum()
    log_odds = np.log((marginal[-1] - marginal[:-1]) / marginal[:-1])
    start = np.r_[log_odds[0] * constant, log_odds[0] - log_odds[1:]]
    coefficients, is_converged = run_newton(likelihood.compute_step, start, _MAX_ITERATIONS)
    scores, information = likelihood.expand(coefficients)
    labels = tuple(map(str, sample.outcome.labels or ()))
    model = ProportionalOddsModel(
        terms, coefficients, None, constant, is_present, labels, design_df=design_df
    )
    if is_converged:
        covariance = sample.sandwich(np.linalg.inv(information), scores, weights)
        return attrs.evolve(model, covariance=covariance)
    separated = list_separated_terms(terms, design, weights, coefficients, information)
    separators = format_separators(separated, terms, sample, [codes == 0, codes == codes.max()])
    note = (
        f"separation: some classes are told apart perfectly by {separators}, so some "
        "predicted probabilities go to 0 or 1"
    )
    return attrs.evolve(
        model, messages=[note if separated else "the fit did not converge"], separated=separated
    )


@attrs.frozen(eq=False)
class _Likelihood:
    """A function of `ProportionalOddsModel.coefficients`, on orthonormal `columns`.

    If a class lies between cuts with the log odds a and b, its probability is the product of
    expit(a), expit(-b) and 1 - exp(b - a). The last factor depends only on the class.
    """

    columns: Array
    codes: Index
    weights: Array

    def compute_step(self, coefficients: Array) -> NewtonStep[Array] | None:
        (scores, information), total = self.expand(coefficients), self.weights.sum()
        score, rank = self.weights @ scores, self.columns.shape[1]
        step = np.linalg.solve(information + _RIDGE * total * np.eye(len(score)), score)
        change = np.abs(np.r_[self.columns @ step[:rank], step[rank:]]).max()
        if score @ step < _MIN_DECREMENT * total and change > _MIN_DIVERGENT_CHANGE:
            return None
        is_final = change < _CHANGE_TOLERANCE
        return NewtonStep(lambda f: coefficients + f * step, is_final, self.compute_loss)

    def compute_loss(self, coefficients: Array) -> float:
        lower, upper, widths = self._locate_cuts(coefficients)
        if widths.min() <= 0:
            return np.inf
        log_p = scipy.special.log_expit(lower) + scipy.special.log_expit(-upper)
        return -float(self.weights @ (log_p + np.log(-np.expm1(-widths))[self.codes]))

    def expand(self, coefficients: Array) -> tuple[Array, Array]:
        """Return each row's unweighted score, and the observed information."""
        lower, upper, widths = self._locate_cuts(coefficients)
        below, above = scipy.special.expit(-lower), scipy.special.expit(upper)
        with np.errstate(over="ignore"):
            odds = 1 / np.expm1(widths)
        # For each class, the indicators of the distances of its lower cut and of its upper cut.
        lower_cut, upper_cut = (np.eye(len(widths), len(widths) - 2, k) for k in (-2, -1))
        scores = np.c_[
            (below - above)[:, None] * self.columns,
            (above + odds[self.codes])[:, None] * upper_cut[self.codes]
            - (below + odds[self.codes])[:, None] * lower_cut[self.codes],
        ]
        information = sum(
            compute_weighted_gram(np.c_[self.columns, -cut[self.codes]], self.weights * p * (1 - p))
            for p, cut in ((below, lower_cut), (above, upper_cut))
        )
        curvatures = np.bincount(self.codes, self.weights) * odds * (1 + odds)
        gradients = np.pad(upper_cut - lower_cut, ((0, 0), (self.columns.shape[1], 0)))
        return scores, information + gradients.T * curvatures @ gradients

    def _locate_cuts(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """Return the log odds at each row's lower and upper cut, and each class's width."""
        rank = self.columns.shape[1]
        distances = np.r_[-np.inf, 0, coefficients[rank:], np.inf]
        first = self.columns @ coefficients[:rank]
        return first - distances[self.codes], first - distances[self.codes + 1], np.diff(distances)
