"""The learner 'glm'."""

from collections.abc import Sequence

import attrs
import numpy as np
from attrs.validators import gt, lt, optional

import heldout
from heldout import Array, Sample
from heldout.stats import compute_weighted_gram
from heldout_plugins.learners.glm.families import FAMILIES, FamilyName, LinkName, Specification
from heldout_plugins.learners.glm.model import GeneralizedModel
from heldout_plugins.learners.glm.solver import Problem
from heldout_plugins.learners.poisson import MAX_EXTRAPOLATION, describe_overdispersion
from heldout_plugins.learners.pooling import Regression
from heldout_plugins.learners.regression import get_design_df
from heldout_plugins.learners.separation import format_separators, list_separated_terms
from heldout_plugins.learners.terms import Terms

# Relative to the mean outcome, a fitted mean this near the end of its range is on it.
_BOUNDARY_TOLERANCE = 1e-6
# Below this proportion of the Poisson variance, a negative binomial adds nothing to it.
_MIN_EXCESS_VARIANCE = 1e-3


@attrs.frozen
class GeneralizedRegression(Regression):
    """A generalized linear model, fitted by statsmodels, that predicts its family's distribution.

    Attributes:
        formula: The terms, as in "age + sex + offset(log(years))". By default, main effects.
        family: By default "binomial" for a binary outcome, and "gaussian" for a continuous one.
        link: By default "logit" for "binomial", "identity" for "gaussian", and otherwise "log".
        power: For "tweedie", the exponent of the mean in the variance. By default it is estimated.
    """

    name = "glm"
    title = "Generalized linear model"
    outcomes = offset_outcomes = ("binary", "continuous")
    requires = ("statsmodels.genmod.generalized_linear_model",)
    default = False

    family: FamilyName | None = None
    link: LinkName | None = None
    power: float | None = attrs.field(default=None, validator=optional([gt(1), lt(2)]))

    def uses(self, sample: Sample) -> Sequence[str]:
        self._build_specification(sample)
        return super().uses(sample)

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        start, y, weights = self._build_specification(sample), sample.y, sample.case_weights
        problem = Problem(terms.rotate(design), terms.build_offset(sample.x), y, weights)
        if (df := float(sample.counts.sum() - problem.columns.shape[1])) < 1:
            raise heldout.DataError(
                f"Learner 'glm' has {problem.columns.shape[1]} terms for {sample.counts.sum()} "
                "rows, which leaves no residual degrees of freedom. Use fewer predictors."
            )
        has_free_power = start.family == "tweedie" and self.power is None
        specification, coefficients, is_converged = problem.maximize(
            start, has_free_power=has_free_power
        )
        family, means = (
            specification.build_statsmodels_family(),
            problem.compute_means(specification, coefficients),
        )
        variances, derivatives = family.variance(means), family.link.deriv(means)
        information = compute_weighted_gram(problem.columns, weights / variances / derivatives**2)
        pearson = max(float(weights @ ((y - means) ** 2 / variances)) / df, 1e-300)
        if specification.family == "gaussian":
            specification = specification._replace(dispersion=pearson)
        has_dispersion = specification.family in ("gaussian", "gamma", "tweedie")
        model = GeneralizedModel(
            terms,
            coefficients,
            None,
            specification,
            df if has_dispersion else None,
            _BOUNDARY_TOLERANCE * problem.outcome_mean,
            MAX_EXTRAPOLATION * float(np.abs(y).max()),
        )
        if (degenerate := _flag_degenerate_fit(model, sample, problem, design, means)) is not None:
            return degenerate
        if not is_converged:
            return attrs.evolve(model, messages=("the fit did not converge",))
        covariance, is_poisson = np.linalg.inv(information), specification.family == "poisson"
        if not sample.independent:
            residuals = weights * (y - means) / variances / derivatives
            covariance = sample.sandwich(covariance, problem.columns, residuals)
        elif has_dispersion or (is_poisson and pearson > 1):
            covariance = pearson * covariance
        notes = describe_overdispersion(sample, means) if is_poisson else ()
        if specification.family == "negative_binomial" and (
            specification.dispersion * means.max() < _MIN_EXCESS_VARIANCE
        ):
            notes = ("the counts are not overdispersed, so `size` is at the Poisson limit",)
        return attrs.evolve(
            model, covariance=covariance, design_df=get_design_df(sample), messages=notes
        )

    def _build_specification(self, sample: Sample) -> Specification:
        """Raises `HeldoutError` if the options do not suit each other or the outcome."""
        is_binary, outcome = sample.kind == "binary", sample.outcome.name
        name = self.family or ("binomial" if is_binary else "gaussian")
        family = FAMILIES[name]
        if is_binary != (name == "binomial"):
            remedy = 'Use family="binomial", whose link="log" gives risk ratios.'
            raise heldout.SettingsError(
                f"family={name!r} does not suit the {sample.kind} outcome {outcome!r}. "
                + (remedy if is_binary else "It needs a binary outcome.")
            )
        if (link := self.link or family.links[0]) not in family.links:
            raise heldout.SettingsError(
                f"`link` must be among {list(family.links)} for family={name!r}; got {link!r}."
            )
        if self.power is not None and name != "tweedie":
            raise heldout.SettingsError(f'`power` needs family="tweedie"; got family={name!r}.')
        if len(invalid := sample.y[~family.is_supported(sample.y)]):
            remedy = ', as "tweedie" for amounts with zeros' * bool(sample.y.min() == 0)
            raise heldout.DataError(
                f"family={name!r} needs {family.support}, but {outcome!r} holds {invalid[0]:g}. "
                f"Correct the values, or use another family{remedy}."
            )
        if link == "log" and sample.case_weights @ sample.y <= 0:
            raise heldout.DataError(
                f"link='log' needs a positive mean of {outcome!r}. Use another link."
            )
        return Specification(name, link, power=self.power or 1.5)


def _flag_degenerate_fit(
    model: GeneralizedModel, sample: Sample, problem: Problem, design: Array, means: Array
) -> GeneralizedModel | None:
    """Return `model` with a note if its maximum is at infinity or on a limit of the mean."""
    specification = model.specification
    if specification.family in ("gaussian", "gamma"):  # no outcome lies on such a limit
        return None
    predictors, (low, high) = (
        problem.columns @ model.coefficients + problem.offset,
        specification.limits,
    )
    if count := np.count_nonzero(np.minimum(predictors - low, high - predictors) < model.min_mean):
        note = (
            f"with link={specification.link!r} the fitted mean of {count:,} rows is on a limit of "
            "its range, where standard errors are not valid"
        )
        return attrs.evolve(model, messages=(note,))
    # A direction diverges if it changes only rows whose means are at a limit of their range.
    distances = np.minimum(means, 1 - means) if specification.family == "binomial" else means
    gram = compute_weighted_gram(problem.columns, problem.weights * distances)
    weights = problem.weights * np.average(problem.y, weights=problem.weights)
    if not (
        separated := list_separated_terms(model.terms, design, weights, model.coefficients, gram)
    ):
        return None
    limits = (0, 1) if specification.family == "binomial" else (0,)
    separators = format_separators(separated, model.terms, sample, [sample.y == k for k in limits])
    note = (
        f"separation: the outcome is predicted perfectly by {separators} in some "
        "rows, whose predicted means go to a limit of their range"
    )
    return attrs.evolve(model, messages=(note,), separated=separated)
