"""The terms of a regression: main effects or a formula, on a well-conditioned basis."""

from collections.abc import Sequence
from typing import ClassVar, Self

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Index, Mask, Sample
from heldout.stats import compute_weighted_gram, compute_weighted_product
from heldout_plugins.learners.formulas.fitted import FittedFormula
from heldout_plugins.learners.formulas.parsing import parse_formula
from heldout_plugins.learners.formulas.validation import validate_formula

# On unit-variance terms, a direction with less variance than this is a linear dependency.
_ALIASING_TOLERANCE = 1e-12
_COLLINEARITY_TOLERANCE = 1e-2


@heldout.savable("terms")
@attrs.frozen(eq=False)
class Terms:
    """Maps predictors to a centred design, and that to orthonormal columns that span the model.

    The fitted values are those of the raw terms. The rotation only removes differences of scale
    and collinearity, which would make the solver ill-conditioned. It is cheaper to apply it to
    coefficients and Gram matrices than to rows.

    Attributes:
        formula: None for an intercept and main effects.
        names: The names of the raw columns.
        centre: Subtracted from the raw columns, shape (len(names),).
        intercept: The coefficients that give 1 in every row, or zeros if no column is constant.
        rotation: Maps the design to columns that are orthonormal on the training rows, shape
            (len(names), rank). None is the identity, for a penalised fit.
        aliased: The terms whose coefficients the training rows do not determine.
        is_collinear: Whether the terms are so nearly dependent that `rotation` has lost digits.
        term_predictors: The predictors that each raw column reads. Empty if that was not recorded.
        groups: The predictors that get no main effect, since the learner models them otherwise.
    """

    formula: FittedFormula | None
    names: tuple[str, ...]
    centre: Array
    intercept: Array
    rotation: Array | None = None
    aliased: tuple[str, ...] = ()
    is_collinear: bool = False
    term_predictors: tuple[tuple[str, ...], ...] = attrs.field(default=(), kw_only=True)
    groups: tuple[str, ...] = attrs.field(default=(), kw_only=True)

    @classmethod
    def from_sample(
        cls, sample: Sample, formula: str | None, *, rotate: bool = True, groups: Sequence[str] = ()
    ) -> tuple[Self, Array]:
        """Return the fitted transformation and the centred design of the training rows."""
        fitted = None if formula is None else FittedFormula.from_sample(formula, sample)
        return cls.from_formula(sample, fitted, rotate=rotate, groups=groups)

    @classmethod
    def from_formula(
        cls,
        sample: Sample,
        fitted: FittedFormula | None,
        *,
        rotate: bool,
        groups: Sequence[str] = (),
    ) -> tuple[Self, Array]:
        """As `from_sample`, for a formula whose knots and levels are already learned."""
        if fitted is None:
            x = _drop_columns(sample.x, groups)
            names = ("Intercept", *x.terms)
            predictors = ((), *((c.name,) for c in x.columns for _ in c.terms))
        else:
            names, predictors = fitted.names, fitted.term_predictors
        design, weights = _build_raw_design(fitted, sample.x, groups), sample.case_weights
        weights = weights / weights.sum()
        centre, intercept = _find_centre(design, weights)
        design -= centre
        terms = cls(
            fitted, names, centre, intercept, term_predictors=predictors, groups=tuple(groups)
        )
        return terms.orthonormalize(design, weights) if rotate else terms, design

    def orthonormalize(self, design: Array, weights: Array) -> Self:
        """Learn `rotation` from the centred `design`, whose `weights` sum to 1."""
        names, centre, intercept = self.names, self.centre, self.intercept
        gram = compute_weighted_gram(design, weights)
        scale = np.sqrt(gram.diagonal())
        scale[scale == 0] = 1
        variances, directions = np.linalg.eigh(gram / scale / scale[:, None])
        null_count = np.count_nonzero(variances <= _ALIASING_TOLERANCE)
        rotation = directions[:, null_count:] / np.sqrt(variances[null_count:]) / scale[:, None]
        aliased: tuple[str, ...] = ()
        if null_count:
            null = directions[:, :null_count]
            null = np.where(np.abs(null) > 1e-5, null, 0) / scale[:, None]
            uncentring = np.eye(len(names)) - np.outer(intercept, centre)
            is_aliased = np.abs(uncentring @ null) > 1e-5 * (np.abs(uncentring) @ np.abs(null))
            aliased = tuple(names[j] for j in np.flatnonzero(is_aliased.any(axis=1)))
        is_collinear = bool((variances[null_count:] < _COLLINEARITY_TOLERANCE).any())
        return attrs.evolve(self, rotation=rotation, aliased=aliased, is_collinear=is_collinear)

    @property
    def aliased_count(self) -> int:
        return 0 if self.rotation is None else len(self.names) - self.rotation.shape[1]

    def build_design(self, x: Features) -> Array:
        design = _build_raw_design(self.formula, x, self.groups)
        design -= self.centre
        return design

    def build_raw_design(self, x: Features, columns: Mask | slice = slice(None)) -> Array:
        """Return the uncentred values of the terms that `columns` selects, and then the offsets."""
        design = _build_raw_design(self.formula, x, self.groups)[:, columns]
        return (
            design if self.formula is None else np.hstack([design, self.formula.build_offsets(x)])
        )

    def build_offset(self, x: Features) -> Array:
        """Return each row's sum of the offsets, which is 0 if there are none."""
        return np.zeros(len(x)) if self.formula is None else self.formula.build_offsets(x).sum(1)

    @property
    def is_stratified(self) -> bool:
        return self.formula is not None and bool(self.formula.strata)

    def assign_strata(self, x: Features) -> Index:
        """Return each row's stratum: 0 without strata(), and -1 if it has no training row."""
        if self.formula is None or not self.is_stratified:
            return np.zeros(len(x), np.intp)
        return self.formula.assign_strata(x)

    def rotate(self, values: Array) -> Array:
        """Convert rows of the design, or of scores, to the orthonormal basis."""
        return values if self.rotation is None else values @ self.rotation

    def unrotate(self, coefficients: Array) -> Array:
        """Convert rows of coefficients from the orthonormal basis to the centred design."""
        return coefficients if self.rotation is None else coefficients @ self.rotation.T

    def compute_raw_coefficients(self, coefficients: Array) -> Array:
        """Convert rows of coefficients from the orthonormal basis to the raw terms."""
        centred = self.unrotate(coefficients)
        return centred - (centred @ self.centre)[..., None] * self.intercept

    def recentre_basis(self, centre: Array) -> Array:
        """Return the matrix that converts coefficients to those of a design centred at `centre`."""
        basis = self.rotate(np.eye(len(centre)))
        return basis + np.outer(self.intercept, (centre - self.centre) @ basis)

    def compute_projection(self, design: Array, weights: Array) -> Array:
        """Return the matrix that converts coefficients of the training `design` to the basis."""
        if self.rotation is None:
            return np.eye(len(self.names))
        columns = self.rotate(design)
        products = compute_weighted_product(columns, weights, design)
        return np.asarray(np.linalg.solve(compute_weighted_gram(columns, weights), products))

    def compute_raw_covariances(self, covariance: Array | None) -> Array | None:
        """Return the raw coefficients' covariance matrix for each linear predictor.

        `covariance` is on the orthonormal basis: one matrix in row-major order, or a stack with
        a matrix for each linear predictor.
        """
        if covariance is None:
            return None
        size = len(self.names) - self.aliased_count
        if covariance.ndim == 2:
            count = len(covariance) // size if size else 1
            covariance = np.einsum("kikj->kij", covariance.reshape(count, size, count, size))
        jacobian = self.compute_raw_coefficients(np.eye(size)).T
        return np.asarray(jacobian @ covariance @ jacobian.T)

    def get_notes(self) -> list[str]:
        state = "is constant or follows" if self.aliased_count == 1 else "are constant or follow"
        note = f"{self.aliased_count} of the model's terms {state} from the others"
        return [note] if self.aliased_count else []


@attrs.frozen
class FormulaLearner(heldout.Learner):
    """A learner whose terms are those of `formula`, or else main effects.

    Attributes:
        offset_outcomes: The kinds of outcome for which it applies offset().
        takes_strata: Whether it applies strata().
    """

    offset_outcomes: ClassVar[tuple[str, ...]] = ()
    takes_strata: ClassVar[bool] = False
    formula: str | None = None

    def list_factors(self) -> Sequence[str]:
        try:
            return sorted(parse_formula(self.formula or "1").declared_factors)
        except heldout.SettingsError:  # `uses` reports it, with the learner's label
            return ()

    def uses(self, sample: Sample) -> Sequence[str]:
        predictors, outcome, formula = sample.x.names, sample.outcome.name, self.formula
        if formula is None:
            return predictors
        parsed = parse_formula(formula)
        if parsed.response not in (None, outcome):
            raise heldout.SettingsError(
                f"The left side of {formula=} must be {outcome!r}, or empty."
            )
        if unknown := sorted(parsed.variables - set(predictors)):
            remedy = (
                "Write True and False for R's TRUE and FALSE."
                if {"TRUE", "FALSE"} & set(unknown)
                else 'Quote a level as "text", and a name with spaces or symbols with `backticks`.'
            )
            raise heldout.SettingsError(
                f"The option {formula=} uses {unknown}, which must be among the predictors. "
                f"{remedy}"
            )
        self.check_special_terms(sample)
        validate_formula(formula, sample.x)
        return [name for name in predictors if name in parsed.variables]

    def check_special_terms(self, sample: Sample) -> None:
        """Raise `SettingsError` if `formula` has an offset() or strata() that a fit would omit."""
        if (formula := self.formula) is None:
            return
        parsed = parse_formula(formula)
        if parsed.offsets and sample.kind not in self.offset_outcomes:
            raise heldout.SettingsError(
                f"Learner {self.name!r} cannot apply offset() when the outcome is {sample.kind}, "
                f"but has {formula=}. Write the term without offset() to estimate its coefficient. "
                "Offsets apply in 'linear', 'poisson', 'cox', 'glm', 'mixed' and binary 'logistic'."
            )
        if parsed.stratifiers and not self.takes_strata:
            raise heldout.SettingsError(
                f"Learner {self.name!r} cannot apply strata(), but has {formula=}. Use 'cox' for a "
                "baseline hazard in each stratum, or write C(x) to adjust for a factor."
            )


def _build_raw_design(formula: FittedFormula | None, x: Features, groups: Sequence[str]) -> Array:
    """Return a new column-major matrix."""
    if formula is None:
        return _drop_columns(x, groups).design(intercept=True)
    return formula.build_design(x)


def _drop_columns(x: Features, names: Sequence[str]) -> Features:
    return x.select([name for name in x.names if name not in names]) if names else x


def _find_centre(design: Array, proportions: Array) -> tuple[Array, Array]:
    """Return `Terms.centre` and `Terms.intercept`."""
    centre, first, intercept = proportions @ design, design[0], np.zeros(design.shape[1])
    # A constant column must be centred to exactly zero, whatever the rounding of its mean.
    is_near = np.abs(centre - first) < 1e-10 * np.abs(first)
    centre[is_near] = first[is_near]
    for j in is_near.nonzero()[0]:
        if (design[:, j] == first[j]).all():
            centre[j], intercept[j] = 0, 1 / first[j]
            return centre, intercept
    # Centring would add an implicit intercept to a model that has none.
    return np.zeros_like(centre), intercept
