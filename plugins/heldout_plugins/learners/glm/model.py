"""A fitted generalized linear model."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

import heldout
from heldout import Array, Features
from heldout.stats import compute_normal_nodes
from heldout_plugins.learners.glm.families import LINKS, Specification
from heldout_plugins.learners.linear_models import LinearModel, Link


@heldout.savable("generalized_model")
@attrs.frozen(eq=False)
class GeneralizedModel(LinearModel):
    """A model of the linked mean, on the orthonormal basis of `terms`.

    Attributes:
        df: The residual degrees of freedom, if the covariance has an estimated dispersion.
        min_mean: The floor of a positive outcome's mean, which the identity link can pass.
        max_mean: A row whose mean exceeds this is an error.
    """

    specification: Specification
    df: float | None
    min_mean: float
    max_mean: float

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        dispersion, power = np.mean([m.specification[2:] for m in models], axis=0).tolist()
        specification = models[0].specification._replace(dispersion=dispersion, power=power)
        pooled = super().pool(models, transforms)
        # The notes on overdispersion differ only in the ratio that they quote.
        return pooled and attrs.evolve(
            pooled, specification=specification, messages=pooled.messages[:1]
        )

    @property
    def link(self) -> Link:
        """The model's link or, where limits on it could leave the mean's range, the usual one."""
        family, link = self.specification[:2]
        if link != "inverse" and np.isinf(self.specification.limits).all():
            return link
        return "logit" if family == "binomial" else "log"

    def predict(self, x: Features) -> heldout.Distribution | Array:
        predictors, variance = self._predict_moments(x)
        specification, mean = self.specification, self._invert_link(predictors)
        if specification.family == "binomial":
            if not self.total_uncertainty:
                return mean
            nodes, weights = compute_normal_nodes(32)
            risks = (self._invert_link(predictors + z * np.sqrt(variance)) for z in nodes)
            return np.clip(sum(map(np.multiply, weights, risks, strict=True)), 0, 1)
        if count := np.count_nonzero(mean > self.max_mean):
            raise heldout.DataError(
                f"Learner 'glm' extrapolates to a mean above its limit of {self.max_mean:.3g} in "
                f"{count:,} rows. Correct the predictors that are far outside the training range, "
                "transform them in `formula`, or use another `link`."
            )
        if not self.total_uncertainty:
            return specification.build_distribution(mean)
        variance *= self._compute_slopes(mean)[..., 0] ** 2
        if specification.family == "gaussian":
            scale = np.sqrt(specification.dispersion + variance)
            return heldout.StudentT(mean, scale, np.full(len(x), self.df))
        # Above 1, the predicted median would fall to 0 as the uncertainty grows.
        return specification.build_distribution(mean, (variance / mean**2).clip(max=1))

    def build_equation(self) -> heldout.Equation:
        family, link = self.specification[:2]
        expression, parameters = LINKS[link].expression, self.specification.parameters
        if link in ("log", "identity") and family == "binomial":
            expression = f"min(max({expression}, 0), 1)"
        elif link == "identity" and family != "gaussian":
            expression = f"max({expression}, {self.min_mean:.8g})"
        steps = [
            f"{'risk' if family == 'binomial' else 'mean'} = {expression}",
            *(f"{name} = {value:.8g}" for name, value in parameters.items()),
            f"# The distribution is {family.replace('_', ' ')}.",
        ]
        equation = self._assemble_equation(steps)
        if link == "log":
            equation = attrs.evolve(
                equation, ratio="risk_ratio" if family == "binomial" else "mean_ratio"
            )
        return attrs.evolve(
            equation,
            ratio=equation.ratio if link in ("log", "logit") else None,
            link=None if link == "inverse" else link,
            parameters=parameters,
        )

    def _get_df(self) -> float | None:
        return self.df if self.design_df is None else self.design_df

    def _invert_link(self, linear_predictors: Array) -> Array:
        family, link = self.specification[:2]
        means = LINKS[link].invert(linear_predictors)
        if family == "binomial":
            return means.clip(0, 1)
        return means.clip(self.min_mean) if link == "identity" and family != "gaussian" else means

    def _compute_slopes(self, means: Array) -> Array:
        return LINKS[self.specification.link].compute_slope(means)[..., None]
