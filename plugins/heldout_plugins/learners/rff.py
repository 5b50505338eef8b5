"""Random Fourier features: a ridge-penalised approximation to a Gaussian kernel model."""

from typing import Any

import attrs
import numpy as np
from attrs.validators import ge, gt, optional
from numpy.typing import NDArray
lazy from sklearn.linear_model import LogisticRegression, Ridge

import heldout
from heldout import Array, Categorical, Features, Sample, Scaling
from heldout_plugins.learners.level_encoding import FlexibleLearner
from heldout_plugins.learners.output_link import OutputLink

# Centring the features and multiplying them by this leaves the optimum unchanged. Their curvature
# is then comparable to the intercept's, which halves the iterations of L-BFGS.
_SOLVER_SCALE = 8
_BLOCK_ROWS = 512  # for cache locality


@heldout.savable("feature_map")
@attrs.frozen(eq=False)
class _FeatureMap:
    scaling: Scaling
    frequencies: NDArray[np.float32]
    phases: NDArray[np.float32]

    def __call__(self, design: Array) -> NDArray[np.float32]:
        features = self.scaling.apply(design).astype(np.float32) @ self.frequencies
        features += self.phases
        np.cos(features, out=features)
        features *= np.float32(np.sqrt(2 / len(self.phases)))
        return features


@heldout.savable("rff_model")
@attrs.frozen(eq=False)
class _RffModel(heldout.Model):
    features: _FeatureMap
    coefficients: NDArray[np.float32]  # shape (outputs, features)
    intercepts: Array
    link: OutputLink

    def predict(self, x: Features) -> Categorical | Array:
        blocks = np.array_split(x.design(), len(x) // _BLOCK_ROWS + 1)
        scores = np.concatenate([self.features(block) @ self.coefficients.T for block in blocks])
        return self.link.apply(scores + self.intercepts)


@attrs.frozen
class RandomFourierFeatures(FlexibleLearner):
    """Ridge regression, logistic or linear, on cosines of random projections of the scaled design.

    For a multiclass outcome the regression is multinomial.

    Attributes:
        features: The number of random features.
        sigma: The kernel is exp(-sigma * squared distance). By default, 1 over the design's width.
        penalty: Lambda, in: mean log loss (or half the mean squared error) + lambda/2 sum(beta^2).
        map_seed: The seed of the projections, which do not change with the study's seed.
    """

    name = "rff"
    title = "Random Fourier features"
    outcomes = ("binary", "continuous", "multiclass")
    requires = ("sklearn.linear_model",)
    takes_counts = takes_weights = default = True

    features: int = attrs.field(default=256, validator=ge(1))
    sigma: float | None = attrs.field(default=None, validator=optional(gt(0)))
    penalty: float = attrs.field(default=0.001, validator=gt(0))
    map_seed: int = attrs.field(default=0, validator=ge(0))

    def fit_encoded(self, sample: Sample, seed: int) -> heldout.Model:
        design, weights = sample.x.design(), sample.case_weights
        features = self._draw_feature_map(Scaling.learn(design, weights))
        ridge = self.penalty * weights.sum() * _SOLVER_SCALE**2
        link, y = OutputLink.learn(sample)
        columns, row_weights = features(design), weights.astype(np.float32)
        means = row_weights @ columns / row_weights.sum()
        columns -= means
        columns *= _SOLVER_SCALE
        solver: Any = Ridge(alpha=ridge)
        if link.scaling is None:
            solver = LogisticRegression(alpha=ridge, tol=4e-5, max_iter=1000)
        solver.fit(columns, y.astype(np.float32), row_weights)
        coefficients = _SOLVER_SCALE * solver.coef_.reshape(-1, self.features).astype(np.float32)
        intercepts = np.ravel(solver.intercept_).astype(np.float64) - coefficients @ means
        if len(link.labels) == 2:  # scikit-learn then fits only the log odds of the second
            coefficients = np.vstack([np.zeros_like(coefficients), coefficients])
            intercepts = np.append(0, intercepts)
        return _RffModel(features, coefficients, intercepts, link)

    def _draw_feature_map(self, scaling: Scaling) -> _FeatureMap:
        rng, width = np.random.default_rng(self.map_seed), len(scaling.mean)
        phases = rng.uniform(0, 2 * np.pi, self.features)
        sd = np.sqrt(2 * (self.sigma or 1 / max(width, 1)))
        frequencies = rng.normal(0, sd, (width, self.features))
        return _FeatureMap(scaling, frequencies.astype(np.float32), phases.astype(np.float32))
