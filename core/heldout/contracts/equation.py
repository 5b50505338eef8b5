"""The coefficients of a regression model, and the text that turns them into a prediction."""

from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike

from heldout.arrays import Array
from heldout.errors import PluginError


def _to_matrix(values: ArrayLike) -> Array:
    return np.array(values, np.float64, ndmin=2)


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
        imputation_count: For pooled coefficients, the number of imputations. `se` is then the total
            error, and `df` is that of complete data.
        imputation_se: The part of `se` that is due to imputation: the root of (1 + 1/m) B.
        predictors: The predictors that the terms depend on. None for all of them.
    """

    terms: Sequence[str]
    estimates: Array = attrs.field(converter=_to_matrix)
    steps: Sequence[str]
    se: Array | None = attrs.field(default=None, converter=attrs.converters.optional(_to_matrix))
    df: float | None = None
    reason: str = "the model gives no standard errors"
    ratio: Literal["odds_ratio", "hazard_ratio"] | None = None
    labels: Sequence[str] = ()
    definitions: Sequence[str] = ()
    aliased: Sequence[str] = ()
    imputation_count: int = attrs.field(default=1, kw_only=True)
    imputation_se: Array | None = attrs.field(
        default=None, converter=attrs.converters.optional(_to_matrix), kw_only=True
    )
    predictors: Sequence[str] | None = None

    def __attrs_post_init__(self) -> None:
        expected = (max(len(self.labels), 1), len(self.terms))
        for name, values in (("estimates", self.estimates), ("se", self.se)):
            if values is not None and values.shape != expected:
                raise PluginError(
                    f"`{name}` of an Equation must have a row for each label and a column for "
                    f"each term, shape {expected}; got {values.shape}."
                )
