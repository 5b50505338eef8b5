"""A fitted regression with a random intercept."""

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features, Index
from heldout.stats import compute_row_products
from heldout_plugins.learners.linear_models import (
    LinearModel,
    Link,
    apply_chain_rule,
    average_risks,
)

_MIN_SHAREABLE_SIZE = 5
# Each group is a parameter of the predictions' limits, whose covariance matrix is dense.
_MAX_GROUPS_WITH_LIMITS = 500


@heldout.savable("mixed_model")
@attrs.frozen(eq=False)
class MixedModel(LinearModel):
    """The arrays are those of `Solution`, with a last row for any group that is not in `labels`.

    Attributes:
        effect_variances: Its last value is the variance between groups.
        residual_variance: None for a binary outcome.
        between_terms: The terms that are constant within groups.
        between_df: Their degrees of freedom, and those of the variance between groups.
        within_df: Those of the other terms and of the residual variance.
        min_size: The number of rows in the smallest group.
    """

    labels: tuple[Any, ...]
    effects: Array
    effect_variances: Array
    sensitivities: Array
    residual_variance: float | None
    between_terms: tuple[str, ...]
    between_df: float
    within_df: float
    min_size: int

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        pooled = super().pool(models, transforms)
        if pooled is None or len({model.labels for model in models}) > 1:
            return None
        effects = np.array([model.effects for model in models])
        added = (1 + 1 / len(models)) * effects.var(axis=0, ddof=1)
        variances = [m.residual_variance for m in models if m.residual_variance is not None]
        return attrs.evolve(
            pooled,
            effects=effects.mean(axis=0),
            effect_variances=np.mean([m.effect_variances for m in models], axis=0) + added,
            residual_variance=float(np.mean(variances)) if variances else None,
        )

    @property
    def link(self) -> Link:
        return "logit" if self.residual_variance is None else "identity"

    @property
    def holds_rows(self) -> str:
        return (
            f"It has the label and intercept of a group of {self.terms.groups[0]!r} with fewer "
            f"than {_MIN_SHAREABLE_SIZE} rows."
        ) * (self.min_size < _MIN_SHAREABLE_SIZE)

    def predict(self, x: Features) -> heldout.Distribution | Array:
        codes, columns, predictors = self._evaluate_rows(x)
        variance, is_new = self.effect_variances[codes], codes == len(self.labels)
        if self.total_uncertainty and self.covariance is not None:
            variance = variance + compute_row_products(columns, self.covariance, columns).clip(0)
        if (residual := self.residual_variance) is None:
            return average_risks(predictors, variance * (is_new | self.total_uncertainty))
        if not self.total_uncertainty:
            return heldout.Normal(predictors, np.sqrt(residual + variance))
        # Satterthwaite's degrees of freedom, for the sum of the two estimated variances.
        between = self.effect_variances[-1] * is_new
        df = (residual + between) ** 2 / (
            residual**2 / self.within_df + between**2 / self.between_df
        )
        return heldout.StudentT(predictors, np.sqrt(residual + variance), df)

    def build_equation(self) -> heldout.Equation:
        (group,), variance = self.terms.groups, self.effect_variances[-1]

        def format_lookup(values: Array) -> str:
            cells = (f"{k!r}: {value:.8g}" for k, value in zip(self.labels, values, strict=False))
            return f"{{{', '.join(cells)}}}.get({group}, {values[-1]:.8g})"

        steps = [f"u = {format_lookup(self.effects)}  # the random intercept"]
        parameters = {f"sd({group})": float(variance**0.5)}
        if self.residual_variance is None:
            steps += [
                "risk = 1 / (1 + exp(-lp - u))",
                f"# A new level of {group} has the mean risk over u ~ N(0, {variance**0.5:.8g}^2).",
            ]
        else:
            parameters["sd(residual)"] = self.residual_variance**0.5
            steps += [
                "mean = lp + u",
                f"sd = {format_lookup(np.sqrt(self.residual_variance + self.effect_variances))}",
                "quantile(z) = mean + sd * z  # z is a z-score",
            ]
        equation = self._assemble_equation(steps)
        is_modelled = self.design_df is None
        return attrs.evolve(
            equation,
            ratio=equation.ratio if self.link == "logit" else None,
            invert_link=None,
            groups=[group],
            parameters=parameters,
            term_df=dict.fromkeys(self.between_terms, self.between_df) if is_modelled else {},
        )

    def _evaluate_rows(self, x: Features) -> tuple[Index, Array, Array]:
        """Return the rows' groups, gradients in the coefficients, and linear predictors."""
        factor = x.select(self.terms.groups)
        values, inverse = np.unique(factor.values[:, 0], return_inverse=True)
        indices = {label: index for index, label in enumerate(self.labels)}
        labels = map(factor.columns[0].get_label, values)
        codes = np.array([indices.get(label, len(indices)) for label in labels], np.intp)[inverse]
        columns = self.terms.rotate(self.terms.build_design(x))
        predictors = columns @ self.coefficients + self.terms.build_offset(x) + self.effects[codes]
        return codes, columns - self.sensitivities[codes], predictors

    def _linearize(self) -> heldout.Linearization | None:
        """After the coefficients, the parameters are the groups' intercepts."""
        if self.covariance is None or len(self.labels) > _MAX_GROUPS_WITH_LIMITS:
            return None
        added = self.imputation_covariance
        return heldout.Linearization(
            self._differentiate,
            scipy.linalg.block_diag(self.covariance, np.diag(self.effect_variances))[None],
            self.link,
            self.between_df if self.design_df is None else self.design_df,
            None if added is None else np.pad(added, (0, len(self.effects)))[None],
            self.imputation_count,
        )

    def _differentiate(self, x: Features) -> Array:
        codes, columns, predictors = self._evaluate_rows(x)
        means = self._invert_link(predictors[:, None])  # in a new group, the median of the risk
        indicators = codes[:, None] == np.arange(len(self.effects))
        return apply_chain_rule(
            means, self._compute_slopes(means), np.hstack([columns, indicators])
        )

    def _get_df(self) -> float | None:
        if self.design_df is not None:
            return self.design_df
        return None if self.link == "logit" else self.within_df

    def _invert_link(self, linear_predictors: Array) -> Array:
        is_risk = self.link == "logit"
        return np.asarray(scipy.special.expit(linear_predictors)) if is_risk else linear_predictors

    def _compute_slopes(self, means: Array) -> Array:
        return (means * (1 - means) if self.link == "logit" else np.ones_like(means))[..., None]
