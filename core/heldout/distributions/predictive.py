"""The base classes of predictions, and the point prediction."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.errors import PluginError, SettingsError


def to_float_array(values: Any) -> Array:
    """Convert `values` to a float64 array."""
    return np.asarray(values, dtype=np.float64)


def declare_shared() -> Any:
    """Declare a field of a `Predictive` that all its rows share."""
    return attrs.field(metadata={"shared": True})


@attrs.frozen(eq=False)
class Predictive(abc.ABC):
    """The base class of predictions. `len` gives the row count.

    A subclass is a frozen attrs class. Each field is an array whose first axis is the row, or a
    nested `Predictive`.
    """

    @property
    @abc.abstractmethod
    def mean(self) -> Array:
        """The expected outcome (for a binary outcome, the event probability), shape (rows,)."""

    @property
    @abc.abstractmethod
    def point(self) -> Array:
        """The point prediction: the event probability, or else the median. Shape (rows,).

        For a learner that predicts only a point, it is that point.
        """

    def problem(self) -> str | None:
        """Check that all parameters are finite.

        Returns:
            A description of the first violation, or None if there is none.
        """
        for name, field in self._get_row_fields().items():
            if isinstance(field, Predictive):
                if problem := field.problem():
                    return problem
            elif not np.isfinite(field).all():
                return f"some values of `{name}` are not finite"
        return None

    def __len__(self) -> int:
        return len(attrs.astuple(self, recurse=False)[0])

    def spread_over(self, present: Mask) -> Self:
        """Expand to a larger set of rows, with NaN parameters in the added rows.

        Args:
            present: A mask, shape (all rows,), with one True for each row of this prediction.

        Returns:
            Predictions for `len(present)` rows.
        """

        def fill_rows(fields: list[Array]) -> Array:
            filled = np.full((len(present), *fields[0].shape[1:]), np.nan)
            filled[present] = fields[0]
            return filled

        return self if present.all() else self.combine([self], fill_rows)

    def take(self, rows: Index | Mask | slice) -> Self:
        """Select rows.

        Args:
            rows: Row indices, a boolean mask of shape (rows,), or a slice.

        Returns:
            The predictions for the selected rows.
        """
        return self.combine([self], lambda fields: fields[0][rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate predictions along the row axis.

        Args:
            parts: One or more predictions, which may be of different families.

        Returns:
            The rows of all parts, in order. If only some are distributions, a `Point` of means.
        """
        if len(parts) == 1:
            return parts[0]
        if len({part.layout() for part in parts}) > 1:
            return cast(Self, _concatenate_families(parts))
        return cls.combine(parts, np.concatenate)

    def parameters(self) -> list[object]:
        """List the parameters.

        Returns:
            The class name, then each field's array. A nested prediction is a nested list.
        """
        fields = attrs.astuple(self, recurse=False)
        return [
            type(self).__name__,
            *(f.parameters() if isinstance(f, Predictive) else f for f in fields),
        ]

    def layout(self) -> tuple[object, ...]:
        """Describe the structure. Predictions with equal layouts can be merged by `combine`.

        Returns:
            The class, then each field's shape without the row axis, or its nested layout.
        """
        fields = self._get_row_fields()
        shapes = (f.layout() if isinstance(f, Predictive) else f.shape[1:] for f in fields.values())
        shared = (v for name, v in attrs.asdict(self, recurse=False).items() if name not in fields)
        return type(self), *shapes, *shared

    @classmethod
    def combine(cls, parts: Sequence[Self], merge: Callable[[list[Array]], Array]) -> Self:
        """Merge predictions field by field.

        Args:
            parts: One or more predictions with the same layout.
            merge: Maps the list of the parts' arrays for one field to the new array.

        Returns:
            A prediction of the parts' class with the merged fields.
        """
        merged: dict[str, Any] = {}
        for field in attrs.fields(type(parts[0])):
            values = [getattr(part, field.name) for part in parts]
            if field.metadata.get("shared"):
                merged[field.alias] = values[0]
            elif isinstance(values[0], Predictive):
                merged[field.alias] = values[0].combine(values, merge)
            else:
                merged[field.alias] = merge(values)
        return type(parts[0])(**merged)

    def average_copies(self, proportions: Array) -> Self:
        """Average consecutive rows, as for a factor level that was absent from training.

        Args:
            proportions: The weight of each row in a group of `len(proportions)` rows.

        Returns:
            One prediction for each group. By default its parameters are the weighted means.
        """

        def average_field(fields: list[Array]) -> Array:
            by_group = fields[0].reshape(-1, len(proportions), *fields[0].shape[1:])
            return np.asarray(np.average(by_group, axis=1, weights=proportions))

        return self.combine([self], average_field)

    def mix_copies(self, proportions: Array) -> Self:
        """Merge consecutive rows that are draws of one person's missing predictors.

        Args:
            proportions: As in `average_copies`.

        Returns:
            By default, `average_copies`. A family with a scale adds the spread of the rows' means.
        """
        return self.average_copies(proportions)

    def _get_row_fields(self) -> dict[str, Any]:
        fields = (field for field in attrs.fields(type(self)) if not field.metadata.get("shared"))
        return {field.name: getattr(self, field.name) for field in fields}


@attrs.frozen(eq=False)
class Point(Predictive):
    """A point prediction, without a distribution.

    Attributes:
        value: The predicted outcome, shape (rows,).
    """

    value: Array = attrs.field(converter=to_float_array)

    @property
    def mean(self) -> Array:
        """`value`, shape (rows,)."""
        return self.value

    @property
    def point(self) -> Array:
        """`value`, shape (rows,)."""
        return self.value


def _validate_probabilities(quantile: Callable[[Any, Any], Array]) -> Callable[..., Array]:
    """Wrap a `quantile` method, so that every family refuses the same mistakes."""

    @functools.wraps(quantile)
    def validated(self: Any, q: Any) -> Array:
        if isinstance(q, list | tuple):
            raise SettingsError(
                f"quantile() takes one probability, or an array with one for each row; got "
                f"{q!r}. For several quantiles, use Fit.predict_table(data, quantiles=[...])."
            )
        if np.any(np.less(q, 0) | np.greater(q, 1)):
            raise SettingsError(
                f"`q` must be a probability, as 0.97 is for the 97th centile; got {np.max(q):g}."
            )
        return quantile(self, q)

    return validated


@attrs.frozen(eq=False)
class Distribution(Predictive):
    """The base class of predictions that give each row a full distribution.

    A subclass implements `mean`, `point`, `quantile`, `cdf` and `log_density`.
    """

    def __init_subclass__(cls) -> None:
        method = vars(cls).get("quantile")
        if method is not None and not hasattr(method, "__wrapped__"):
            cls.quantile = _validate_probabilities(method)  # type: ignore[method-assign]

    @property
    def median(self) -> Array:
        """`point`, except that a learner of points keeps its own `point`. Shape (rows,)."""
        return self.point

    @abc.abstractmethod
    def quantile(self, q: float | Array) -> Array:
        """Evaluate the quantile function.

        Args:
            q: Probabilities in [0, 1], scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """

    @abc.abstractmethod
    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """

    @abc.abstractmethod
    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log density or, for a discrete outcome, the log probability.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,).
        """

    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The standard normal quantiles of `cdf(y)`, shape (rows,).
        """
        return scipy.special.ndtri(self.cdf(y))

    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes: the inverse of `z`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        return self.quantile(to_float_array(scipy.special.ndtr(z)))

    def landmarks(self, z: float | Array) -> Array:
        """Locate the integration range of `crps`.

        The default is `at`. An override may return a faster approximation further into the tails.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        return self.at(z)

    def crps(self, y: Array) -> Array:
        """Compute the continuous ranked probability score, the integral of (F(t) - [t >= y])^2.

        Each side of `y` is integrated by Gauss-Legendre quadrature after an arcsinh substitution.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        low, below, above, high = (self.landmarks(z) for z in (-4.5, -0.8, 0.8, 4.5))
        # A point mass may span both of the inner landmarks.
        scale = np.where(above > below, (above - below) / 2, (high - low) / 10)
        centre, scale = (above + below) / 2, np.maximum(scale, 1e-300)
        clipped = np.clip(y, low, high)
        start = np.arcsinh((clipped - centre) / scale)
        total = np.abs(y - clipped)
        points, weights = np.polynomial.legendre.leggauss(17)
        for indicator, end in enumerate((low, high)):
            half_width = (np.arcsinh((end - centre) / scale) - start) / 2
            for point, weight in zip(points, weights, strict=True):
                u = start + half_width * (point + 1)
                difference = self.cdf(centre + scale * np.sinh(u)) - indicator
                total += weight * np.abs(half_width) * scale * np.cosh(u) * difference**2
        return to_float_array(total)

    def _compute_upper_z(self, y: float | Array) -> Array:
        """Return the normal quantile of `cdf(y)`, which exceeds `z(y)` at a point mass."""
        return self.z(y)


@attrs.frozen(eq=False)
class Concatenation(Distribution):
    """Rows of distributions with different layouts, as when each fold has its own model.

    Attributes:
        part: The index in `parts` of each row's distribution.
        row: Its row there.
    """

    part: Array
    row: Array
    parts: tuple[Distribution, ...] = declare_shared()

    @functools.cached_property
    def mean(self) -> Array:
        return self._evaluate_parts(lambda part, _: part.mean, 0.0)

    @property
    def point(self) -> Array:
        return self._evaluate_parts(lambda part, _: part.point, 0.0)

    @property
    def median(self) -> Array:
        return self._evaluate_parts(lambda part, _: part.median, 0.0)

    def quantile(self, q: float | Array) -> Array:
        return self._evaluate_parts(lambda part, q: part.quantile(q), q)

    def cdf(self, y: float | Array) -> Array:
        return self._evaluate_parts(lambda part, y: part.cdf(y), y)

    def log_density(self, y: float | Array) -> Array:
        return self._evaluate_parts(lambda part, y: part.log_density(y), y)

    def z(self, y: float | Array) -> Array:
        return self._evaluate_parts(lambda part, y: part.z(y), y)

    def at(self, z: float | Array) -> Array:
        return self._evaluate_parts(lambda part, z: part.at(z), z)

    def crps(self, y: Array) -> Array:
        return self._evaluate_parts(lambda part, y: part.crps(y), y)

    def problem(self) -> str | None:
        return next(filter(None, (part.problem() for part in self.parts)), None)

    def average_copies(self, proportions: Array) -> Self:
        selected = self._select_parts()
        if len(selected) > 1:
            raise PluginError("predict() returned different families for copies of one row.")
        return cast(Self, selected[0][1].average_copies(proportions))

    def _compute_upper_z(self, y: float | Array) -> Array:
        return self._evaluate_parts(lambda part, y: part._compute_upper_z(y), y)

    def _select_parts(self) -> list[tuple[Index, Distribution]]:
        masks = ((self.part == index, part) for index, part in enumerate(self.parts))
        return [
            (np.flatnonzero(mask), part.take(self.row[mask].astype(np.intp)))
            for mask, part in masks
            if mask.any()
        ]

    def _evaluate_parts(
        self, evaluate: Callable[[Distribution, Any], Array], argument: float | Array
    ) -> Array:
        values = np.full(len(self), np.nan)
        for rows, part in self._select_parts():
            values[rows] = evaluate(
                part, np.asarray(argument)[rows] if np.ndim(argument) else argument
            )
        return values


def _concatenate_families(parts: Sequence[Predictive]) -> Predictive:
    distributions = tuple(part for part in parts if isinstance(part, Distribution))
    if len(distributions) < len(parts):
        return Point(np.concatenate([part.mean for part in parts]))
    index = np.arange(len(parts), dtype=np.float64).repeat([len(part) for part in parts])
    rows = np.concatenate([np.arange(len(part), dtype=np.float64) for part in parts])
    return Concatenation(index, rows, distributions)
