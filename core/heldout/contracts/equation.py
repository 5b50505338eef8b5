"""The coefficients of a regression model, and the text that turns them into a prediction."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike

from heldout.arrays import Array, Index, Mask
from heldout.contracts.linearization import Linearization, Link
from heldout.data.features import Features
from heldout.errors import PluginError


def _to_matrix(values: ArrayLike) -> Array:
    return np.array(values, np.float64, ndmin=2)


def _to_stack(values: ArrayLike) -> Array:
    return np.array(values, np.float64, ndmin=3)


@attrs.frozen(eq=False)
class Equation:
    """One or more linear predictors, on the terms and units of the user's data.

    The text of a single linear predictor calls it `lp`, and that of several `lp1`, `lp2` and so on.

    Attributes:
        terms: The terms' names. The constant is "Intercept". Names in `Features.terms` need no
            definition.
        estimates: Shape (terms,), or (linear predictors, terms).
        steps: The lines that follow the linear predictors, such as "risk = 1 / (1 + exp(-lp))".
            Calibration steps refer to the results as `risk`, `P(class)` or `quantile(z)`.
        se: The standard errors, in the shape of `estimates`. None or NaN where there are none.
        df: The degrees of freedom of t limits and tests. None for normal ones.
        reason: Why standard errors are absent.
        ratio: What the exponential of a coefficient is, if it is a ratio.
        labels: The class or cause of each linear predictor. Empty for a single one with neither.
        definitions: The lines that precede the linear predictors, such as a spline's basis.
        aliased: The terms whose coefficients are arbitrary, because others can offset them.
        thresholds: The terms that are an ordinal model's thresholds. `steps` subtracts them from
            the linear predictor, so their columns in `build_design` are 0.
        separated: The terms whose coefficients diverge, because the likelihood has no maximum.
        imputation_count: For pooled coefficients, the number of imputations. `se` is then the total
            error, and `df` is that of complete data.
        imputation_se: The part of `se` that is due to imputation: the root of (1 + 1/m) B.
        predictors: The predictors that the terms depend on. None for all of them.
        covariance: That of each linear predictor's estimates, shape (linear predictors, terms,
            terms). It is None whenever `se` is, and NaN where `se` is.
        imputation_covariance: The part of `covariance` that is due to imputation.
        term_predictors: For each term, the predictors that it reads. None if that is not known.
        link: The scale of the linear predictors.
        invert_link: A function from linear predictors, shape (rows, linear predictors), to the
            risk or mean, or the risk at each horizon or of each class: shape (rows, targets).
        linearization: What gives the predictions their limits. It is None whenever `se` or
            `build_design` is.
        spline_terms: The terms of a basis, whose coefficients have no meaning one at a time.
        build_design: A function from predictors to the terms' values, shape (rows, terms), so that
            `build_design(x) @ estimates.T` holds the linear predictors. `x` is as the learner's
            model receives it: for a `Trained`, after its `imputer` and then `levels.recode`.
        shrinkage: The factor by which each linear predictor's slopes were multiplied, if any.
        dropped: The terms that selection dropped from each linear predictor, whose estimates are
            0. None if there was no selection.
        full: The equation before selection and shrinkage, if there was any and it is known.
        offsets: The terms whose coefficient is fixed at 1, with a variance of 0. They come last.
        groups: The predictors that select a baseline hazard or a random intercept in `steps`. If
            there are any, the linear predictors do not determine a prediction.
        assign_strata: For a stratified model, a function from predictors, as in `build_design`, to
            each row's stratum. One that had no training rows is -1.
        parameters: Estimates other than coefficients, such as a dispersion, by name.
        term_df: The terms whose degrees of freedom are fewer than `df`, with theirs.
    """

    terms: Sequence[str]
    estimates: Array = attrs.field(converter=_to_matrix)
    steps: Sequence[str]
    se: Array | None = attrs.field(default=None, converter=attrs.converters.optional(_to_matrix))
    df: float | None = None
    reason: str = "the model gives no standard errors"
    ratio: Literal["odds_ratio", "hazard_ratio", "risk_ratio", "mean_ratio"] | None = None
    labels: Sequence[str] = ()
    definitions: Sequence[str] = ()
    aliased: Sequence[str] = ()
    thresholds: Sequence[str] = attrs.field(default=(), kw_only=True)
    separated: Sequence[str] = attrs.field(default=(), kw_only=True)
    imputation_count: int = attrs.field(default=1, kw_only=True)
    imputation_se: Array | None = attrs.field(
        default=None, converter=attrs.converters.optional(_to_matrix), kw_only=True
    )
    predictors: Sequence[str] | None = None
    covariance: Array | None = attrs.field(
        default=None, converter=attrs.converters.optional(_to_stack), kw_only=True
    )
    imputation_covariance: Array | None = attrs.field(
        default=None, converter=attrs.converters.optional(_to_stack), kw_only=True
    )
    term_predictors: Sequence[Sequence[str]] | None = attrs.field(default=None, kw_only=True)
    link: Link | None = attrs.field(default=None, kw_only=True)
    invert_link: Callable[[Array], Array] | None = attrs.field(default=None, kw_only=True)
    linearization: Linearization | None = attrs.field(default=None, kw_only=True)
    spline_terms: Sequence[str] = attrs.field(default=(), kw_only=True)
    build_design: Callable[[Features], Array] | None = attrs.field(default=None, kw_only=True)
    shrinkage: Sequence[float] = attrs.field(default=(), kw_only=True)
    dropped: Sequence[Sequence[str]] | None = attrs.field(default=None, kw_only=True)
    full: Equation | None = attrs.field(default=None, kw_only=True)
    offsets: Sequence[str] = attrs.field(default=(), kw_only=True)
    groups: Sequence[str] = attrs.field(default=(), kw_only=True)
    assign_strata: Callable[[Features], Index] | None = attrs.field(default=None, kw_only=True)
    parameters: Mapping[str, float] = attrs.field(factory=dict, kw_only=True)
    term_df: Mapping[str, float] = attrs.field(factory=dict, kw_only=True)

    def get_df(self, is_involved: Mask) -> float | None:
        """Look up the degrees of freedom of a test or limits.

        Args:
            is_involved: Whether each term enters them, shape (terms,).

        Returns:
            The fewest of those terms' degrees of freedom. None for normal limits.
        """
        terms = itertools.compress(self.terms, is_involved)
        return min((self.term_df[term] for term in terms if term in self.term_df), default=self.df)

    @staticmethod
    def format_summand(value: float, digits: int = 8) -> str:
        """Format a number that follows another term of a sum.

        Args:
            value: The number.
            digits: The number of significant digits.

        Returns:
            Its sign and magnitude, as in "- 4.7".
        """
        return f"{'-' if value < 0 else '+'} {abs(value):.{digits}g}"

    @property
    def is_offset(self) -> Mask:
        """Whether each term is among `offsets`, shape (terms,)."""
        return np.array([term in self.offsets for term in self.terms], dtype=bool)

    def __attrs_post_init__(self) -> None:
        expected = (max(len(self.labels), 1), len(self.terms))
        for name, values in (("estimates", self.estimates), ("se", self.se)):
            if values is not None and values.shape != expected:
                raise PluginError(
                    f"`{name}` of an Equation must have a row for each label and a column for "
                    f"each term, shape {expected}; got {values.shape}."
                )
        if self.covariance is not None and self.covariance.shape != (*expected, expected[1]):
            raise PluginError(
                f"`covariance` of an Equation must have shape {(*expected, expected[1])}; got "
                f"{self.covariance.shape}."
            )
        if self.se is None:  # whatever invalidates the standard errors invalidates these too
            object.__setattr__(self, "covariance", None)
            object.__setattr__(self, "imputation_covariance", None)
        if self.se is None or self.build_design is None:
            object.__setattr__(self, "linearization", None)
