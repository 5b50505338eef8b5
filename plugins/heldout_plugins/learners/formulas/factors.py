"""The columns of a formula's factors. A categorical one has the levels of the training rows."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
import pandas as pd
lazy from formulaic import FactorValues
lazy from formulaic.transforms.contrasts import Contrasts, PolyContrasts, TreatmentContrasts
lazy from formulaic.utils.cast import as_columns

import heldout
from heldout import Array
from heldout_plugins.learners.formulas.transforms import State


def is_text_factor(value: Any) -> bool:
    """Return whether `value` is a factor with a label that is not a number."""
    return _is_factor(value) and not pd.api.types.is_numeric_dtype(value.dtype.categories)


def decode_numeric_factor(value: Any) -> Any:
    """Return the labels of a factor of numbers, which compare as numbers; otherwise `value`."""
    return np.asarray(value) if _is_factor(value) and not is_text_factor(value) else value


def _is_factor(value: Any) -> bool:
    return isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)


def _to_categorical(values: Any) -> pd.Categorical:
    return values if isinstance(values, pd.Categorical) else pd.Categorical(values)


@attrs.frozen
class FactorSchema:
    """What the names and the coding of a factor's columns depend on.

    Attributes:
        labels: The levels, or the subscripts of a basis. None for a vector.
        contrasts: formulaic's contrasts, if the factor is categorical.
        metadata: formulaic's description of a basis.
    """

    labels: list[Any] | None = attrs.field(default=None, eq=repr)  # 1 and True differ in name
    contrasts: Any = attrs.field(default=None, eq=repr)
    metadata: Any = attrs.field(default=None, eq=repr)

    def wrap_columns(self, columns: Array) -> Any:
        """Return `columns`, shape (labels, rows), as a factor for formulaic."""
        if self.labels is None:
            return columns[0]
        if self.contrasts is None:
            return FactorValues(dict(zip(self.labels, columns, strict=True)), self.metadata)

        def apply_contrasts(values: Any, reduced_rank: bool, **unused: Any) -> Any:
            return self.contrasts.apply(pd.DataFrame(values.T), self.labels, reduced_rank, "numpy")

        return FactorValues(
            columns, kind="categorical", spans_intercept=True, encoder=apply_contrasts
        )


class FactorColumns(NamedTuple):
    """A factor in some rows: a vector, a basis, or an indicator of each level."""

    schema: FactorSchema
    columns: Array  # shape (labels, rows)

    @classmethod
    def from_basis(cls, basis: Any) -> Self:
        columns = as_columns(basis := FactorValues(basis))
        schema = FactorSchema(list(columns), metadata=basis.__formulaic_metadata__)
        return cls(schema, np.array(list(columns.values()), np.float64))


@attrs.frozen(eq=False)
class CategoricalTerm:
    """The value of `C(values, contrasts, levels=...)`, or of any term that holds labels."""

    values: pd.Categorical = attrs.field(converter=_to_categorical)
    contrasts: Any = None
    levels: list[Any] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.contrasts, Contrasts | None):
            raise heldout.SettingsError(
                f"{self.contrasts!r} is not a contrast. Write a reference level as "
                f"C(x, Treatment({self.contrasts!r}))."
            )

    def check_order(self, columns: Sequence[heldout.Column]) -> None:
        """Raise `DataError` if polynomial contrasts would take text in alphabetical order."""
        if not isinstance(self.contrasts, PolyContrasts) or self.levels is not None:
            return
        labels = tuple(self.values.categories.tolist())
        is_ordered = any(column.is_ordered and column.levels == labels for column in columns)
        if not is_ordered and pd.to_numeric(pd.Series(labels), errors="coerce").isna().any():
            raise heldout.DataError(
                "Poly needs the order of the levels, and text has none. List them from lowest to "
                f"highest, as in C(x, Poly, levels=[...]). They are {list(labels)}."
            )

    def learn_levels(self, weights: Array) -> State:
        """Return the levels that occur, and their weighted proportions."""
        totals = np.bincount(self.values.codes, weights, len(self.values.categories))
        labels = (
            int(label) if isinstance(label, float) and label.is_integer() else label
            for label in self.values.categories.tolist()
        )
        observed = {label: total for label, total in zip(labels, totals, strict=True) if total}
        levels = [level for level in self.levels or observed if level in observed]
        if unlisted := [label for label in observed if label not in levels]:
            raise heldout.DataError(f"`levels` of C() in `formula` must also list {unlisted}.")
        if reserved := [level for level in levels if str(level).startswith("__")]:
            raise heldout.DataError(
                f"formulaic omits the column of a level that starts with '__'. Rename {reserved}."
            )
        if self.lacks_reference(levels):
            warnings.warn(
                f"the reference level {self.contrasts.base!r} of C() is absent from the training "
                f"rows, so {levels[0]!r} is the reference",
                stacklevel=1,
            )
        proportions = [float(observed[level] / totals.sum()) for level in levels]
        return {"levels": levels, "proportions": proportions}

    def encode(self, state: State) -> FactorColumns:
        """Return each level's indicator. A level that is not in `state` gets their means."""
        levels = state["levels"]
        contrasts = self.contrasts
        if contrasts is None or self.lacks_reference(levels):
            contrasts = TreatmentContrasts()
        indices = {level: index for index, level in enumerate(levels)}
        lookup = np.array([indices.get(label, -1) for label in self.values.categories.tolist()])
        codes = lookup[self.values.codes]
        indicators = (codes == np.arange(len(levels))[:, None]).astype(np.float64)
        indicators.T[codes < 0] = state["proportions"]
        return FactorColumns(FactorSchema(list(levels), contrasts), indicators)

    def lacks_reference(self, levels: list[Any]) -> bool:
        """Return whether the contrasts name a reference level that is not in `levels`."""
        reference = getattr(self.contrasts, "base", None)
        return type(reference) in (str, int, float, bool) and reference not in levels
