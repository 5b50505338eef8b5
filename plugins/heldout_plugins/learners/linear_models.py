"""Fitted logistic, multinomial and normal regression models."""

import abc
from collections.abc import Sequence
from typing import Literal, Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features, Mask
from heldout.stats import compute_normal_nodes, compute_row_products
from heldout_plugins.learners.logistic_likelihood import compute_odds
from heldout_plugins.learners.pooling import (
    RegressionModel,
    count_messages,
    merge_messages,
    pool_coefficients,
)

type Link = Literal["identity", "log", "logit", "probit", "cloglog"]

_MIN_DRAW_PAIRS = 64
_LOG_ODDS_PER_BLOCK, _DRAWS_PER_BLOCK = 2**16, 4  # they stay in the CPU cache
# Below this variance of the log odds, three Gauss-Hermite nodes have an error under 1e-8.
_MAX_THREE_NODE_VARIANCE = 0.01


def describe_absent_errors(messages: Sequence[str], penalties: Sequence[float]) -> str:
    """Return why a fit with these notes and penalties may lack standard errors."""
    if not penalties:
        return "; ".join(messages)
    values = ", ".join(f"{penalty:.4g}" for penalty in penalties)
    return f"shrunken estimates (penalty={values}) have no valid standard errors"


def apply_chain_rule(means: Array, slopes: Array, columns: Array) -> Array:
    """Return the values of `Linearization.differentiate`, for coefficients of `columns`.

    `slopes` are the derivatives of `means` in each linear predictor: (rows, targets, predictors).
    """
    gradients = (slopes[..., None] * columns[:, None, None]).reshape(*means.shape, -1)
    return np.concatenate([means[..., None], gradients], axis=2)


_BLOCK_ROWS = 2**13  # a block's design stays in the CPU cache


@attrs.frozen(eq=False)
class LinearModel(RegressionModel):
    """A model with one covariance matrix for all its coefficients.

    Attributes:
        covariance: That of the coefficients. None without a finite maximum.
        design_df: The degrees of freedom of a design-based covariance.
        penalties: The penalty of a penalised fit, which has no covariance.
        total_uncertainty: Whether predictions are averaged over the coefficients' distribution.
    """

    coefficients: Array
    covariance: Array | None
    messages: Sequence[str] = attrs.field(default=(), kw_only=True)
    design_df: int | None = attrs.field(default=None, kw_only=True)
    penalties: tuple[float, ...] = attrs.field(default=(), kw_only=True)
    total_uncertainty: bool = attrs.field(default=False, kw_only=True)

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        if len({model.covariance is None and not model.separated for model in models}) > 1:
            return None
        reasons = [model.messages for model in models if model.covariance is None]
        coefficients, total, added = pool_coefficients(
            [m.coefficients for m in models], [m.covariance for m in models], transforms
        )
        return attrs.evolve(
            models[0],
            coefficients=coefficients,
            covariance=total,
            messages=count_messages(reasons, len(models))
            or merge_messages([model.messages for model in models]),
            penalties=tuple(np.mean([model.penalties for model in models], axis=0).tolist()),
            imputation_count=len(models),
            imputation_covariance=added,
        )

    def with_uncertainty(self) -> heldout.Model | None:
        return None if self.covariance is None else attrs.evolve(self, total_uncertainty=True)

    def notes(self) -> Sequence[str]:
        return [*self.messages, *self.terms.get_notes()]

    @property
    @abc.abstractmethod
    def link(self) -> Link:
        """The scale on which a prediction's limits are symmetric."""

    @abc.abstractmethod
    def _invert_link(self, linear_predictors: Array) -> Array:
        """Return the predictions, shape (rows, targets)."""

    @abc.abstractmethod
    def _compute_slopes(self, means: Array) -> Array:
        """Return the derivatives of those in each linear predictor, on a further axis."""

    def _get_df(self) -> float | None:
        return self.design_df

    def _differentiate(self, x: Features) -> Array:
        columns = self.terms.rotate(self.terms.build_design(x))
        offset = self.terms.build_offset(x)[:, None]
        means = self._invert_link(columns @ np.atleast_2d(self.coefficients).T + offset)
        return apply_chain_rule(means, self._compute_slopes(means), columns)

    def _linearize(self) -> heldout.Linearization | None:
        if self.covariance is None:
            return None
        added = self.imputation_covariance
        return heldout.Linearization(
            self._differentiate,
            self.covariance[None],
            self.link,
            self._get_df(),
            None if added is None else added[None],
            self.imputation_count,
        )

    def _predict_moments(self, x: Features) -> Array:
        """Return the linear predictor and its variance, which is 0 unless uncertainty is total."""
        coefficients, covariance = self.terms.unrotate(self.coefficients), None
        if self.total_uncertainty and self.covariance is not None:
            covariance = self.terms.unrotate(self.terms.unrotate(self.covariance).T)
        moments = np.zeros((2, len(x)))

        def fill_block(start: int) -> None:
            rows = slice(start, start + _BLOCK_ROWS)
            design = self.terms.build_design(block := x.take(rows))
            moments[0, rows] = design @ coefficients + self.terms.build_offset(block)
            if covariance is not None:
                moments[1, rows] = compute_row_products(design, covariance, design).clip(0)

        heldout.map_in_threads(fill_block, starts := range(0, len(x), _BLOCK_ROWS), len(starts))
        return moments

    def _assemble_equation(
        self, steps: Sequence[str], labels: Sequence[str] = ()
    ) -> heldout.Equation:
        return self._describe_terms(
            self.coefficients,
            self.covariance,
            np.ones(len(self.terms.names), dtype=bool),
            steps=steps,
            df=self._get_df(),
            reason=describe_absent_errors(self.messages, self.penalties),
            ratio="odds_ratio",
            link=self.link,
            invert_link=self._invert_link,
            linearization=self._linearize(),
            labels=labels,
            aliased=self.terms.aliased,
        )


@heldout.savable("logistic_model")
class LogisticModel(LinearModel):
    """A model of the log odds of the event."""

    link = "logit"

    def predict(self, x: Features) -> Array:
        log_odds, variance = self._predict_moments(x)
        if not self.total_uncertainty:
            return np.asarray(scipy.special.expit(log_odds))
        return average_risks(log_odds, variance)

    def build_equation(self) -> heldout.Equation:
        return self._assemble_equation(["risk = 1 / (1 + exp(-lp))"])

    def _invert_link(self, linear_predictors: Array) -> Array:
        return np.asarray(scipy.special.expit(linear_predictors))

    def _compute_slopes(self, means: Array) -> Array:
        return (means * (1 - means))[..., None]


def average_risks(log_odds: Array, variance: Array) -> Array:
    """Return the mean risk under normally distributed log odds."""
    expit, spread = scipy.special.expit, np.sqrt(3 * variance)
    risks = (4 * expit(log_odds) + expit(log_odds - spread) + expit(log_odds + spread)) / 6
    if len(rows := np.flatnonzero(variance > _MAX_THREE_NODE_VARIANCE)):
        # A logistic variable is a normal one whose sd is twice a Kolmogorov variable, so the
        # average over normal log odds is an average of probits, for any variance.
        nodes, weights = compute_normal_nodes(24)
        sds = 2 * scipy.special.kolmogi(scipy.special.ndtr(nodes).clip(max=1 - 1e-16))
        log_odds, variance = log_odds[rows], variance[rows]
        risks[rows] = sum(
            weight * scipy.special.ndtr(log_odds / np.sqrt(variance + sd**2))
            for sd, weight in zip(sds, weights, strict=True)
        )
    return risks.clip(0, 1)


@heldout.savable("multinomial_model")
@attrs.frozen(eq=False)
class MultinomialModel(LinearModel):
    """`coefficients` has a row for each present class but the first; `covariance` is row-major."""

    link = "logit"
    is_present: Mask
    labels: tuple[str, ...]

    def predict(self, x: Features) -> Array:
        draws = self.terms.unrotate(self._draw_coefficients())
        class_count, term_count = draws.shape[1:]
        batches = [
            draws[start : start + _DRAWS_PER_BLOCK].swapaxes(0, 1).reshape(-1, term_count)
            for start in range(0, len(draws), _DRAWS_PER_BLOCK)
        ]
        design, p = self.terms.build_design(x), np.zeros((len(x), len(self.is_present)))
        block_rows = max(_LOG_ODDS_PER_BLOCK // len(batches[0]), 1)

        def fill_block(start: int) -> None:
            columns = np.ascontiguousarray(design[start : start + block_rows].T)
            sums = np.zeros((class_count + 1, columns.shape[1]))
            for batch in batches:
                log_odds = (batch @ columns).reshape(class_count, -1, columns.shape[1])
                odds, totals, shift = compute_odds(log_odds, out=log_odds)
                sums[0] += (np.exp(-shift) / totals).sum(axis=0)
                sums[1:] += np.einsum("kdr,dr->kr", odds, 1 / totals)
            p[start : start + block_rows, self.is_present] = sums.T / len(draws)

        heldout.map_in_threads(fill_block, starts := range(0, len(x), block_rows), len(starts))
        return p

    def build_equation(self) -> heldout.Equation:
        reference, *labels = (self.labels[index] for index in np.flatnonzero(self.is_present))
        suffixes = range(1, len(labels) + 1) if len(labels) > 1 else [""]
        odds = [f"exp(lp{suffix})" for suffix in suffixes]
        steps = [
            f"P({reference}) = 1 / (1 + {' + '.join(odds)})  # the reference class",
            *(f"P({k}) = {o} * P({reference})" for k, o in zip(labels, odds, strict=True)),
            *(f"P({self.labels[index]}) = 0" for index in np.flatnonzero(~self.is_present)),
        ]
        return self._assemble_equation(steps, labels)

    def _invert_link(self, linear_predictors: Array) -> Array:
        p = np.zeros((len(linear_predictors), len(self.is_present)))
        p[:, self.is_present] = scipy.special.softmax(np.insert(linear_predictors, 0, 0, 1), axis=1)
        return p

    def _compute_slopes(self, means: Array) -> Array:
        classes = np.flatnonzero(self.is_present)[1:]
        indicators = np.eye(means.shape[1])[:, classes]
        return np.asarray(means[..., None] * (indicators - means[:, None, classes]))

    def _draw_coefficients(self) -> Array:
        """Return the estimate alone, or fixed antithetic draws with exactly its covariance."""
        if not self.total_uncertainty or self.covariance is None:
            return self.coefficients[None]
        size = self.coefficients.size
        pair_count = max(_MIN_DRAW_PAIRS, size)
        normals = np.random.default_rng(0).normal(size=(pair_count, size))
        variances, directions = np.linalg.eigh(self.covariance)
        root = directions * np.sqrt(variances.clip(0) * pair_count) @ directions.T
        errors = (np.linalg.qr(normals)[0] @ root).reshape(-1, *self.coefficients.shape)
        return np.concatenate([self.coefficients + errors, self.coefficients - errors])


@heldout.savable("normal_model")
@attrs.frozen(eq=False)
class NormalModel(LinearModel):
    """A model of the mean, with a residual `sd` on `df` degrees of freedom."""

    link = "identity"
    sd: float
    df: float

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        sd = float(np.mean([model.sd**2 for model in models]) ** 0.5)
        pooled = super().pool(models, transforms)
        return pooled and attrs.evolve(pooled, sd=sd)

    def predict(self, x: Features) -> heldout.Distribution:
        mean, variance = self._predict_moments(x)
        if not self.total_uncertainty:
            return heldout.Normal(mean, np.full(len(x), self.sd))
        scale = np.sqrt(self.sd**2 + variance)
        return heldout.StudentT(mean, scale, np.full(len(x), self.df))

    def build_equation(self) -> heldout.Equation:
        steps = [
            "mean = lp",
            f"sd = {self.sd:.8g}",
            "quantile(z) = mean + sd * z  # z is a z-score",
        ]
        return attrs.evolve(self._assemble_equation(steps), ratio=None)

    def _get_df(self) -> float:
        return self.df if self.design_df is None else self.design_df

    def _invert_link(self, linear_predictors: Array) -> Array:
        return linear_predictors

    def _compute_slopes(self, means: Array) -> Array:
        return np.ones((*means.shape, 1))
