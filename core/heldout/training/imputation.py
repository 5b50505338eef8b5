"""Imputers: learned from the training predictors alone, and applied to every later row."""

import abc
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
lazy from sklearn.base import clone
lazy from sklearn.compose import ColumnTransformer
lazy from sklearn.impute import IterativeImputer

from heldout.arrays import Array, Index, Mask
from heldout.data.features import Column, Features
from heldout.data.sample import Sample
from heldout.errors import DataError
from heldout.state import savable
from heldout.stats.quantiles import compute_weighted_quantiles


class Imputer(abc.ABC):
    """A fitted map from predictors with missing values to those that a learner sees."""

    @abc.abstractmethod
    def transform(self, x: Features) -> Features:
        """Return the imputed predictors. A row's result does not depend on the other rows."""


def fit_imputer(sample: Sample, seed: int) -> Imputer:
    """Learn the imputer that `sample.imputer` names."""
    is_incomplete = np.isnan(sample.x.values).any(axis=0)
    none = np.zeros_like(is_incomplete)
    match sample.imputer:
        case "median":
            return MedianImputer.fit(sample, passed=none, flagged=is_incomplete)
        case "native":
            # A model cannot have learned what a missing value means in a complete column.
            return MedianImputer.fit(sample, passed=is_incomplete, flagged=none)
        case "iterative":
            imputer = TransformerImputer.fit(sample, IterativeImputer(), seed)
            return attrs.evolve(
                imputer, transformer=RegressionChain.from_iterative(imputer.transformer)
            )
    return TransformerImputer.fit(sample, sample.imputer, seed)


@savable
@attrs.frozen(eq=False)
class MedianImputer(Imputer):
    """Fills a number with its median, and a factor with its most frequent level.

    Attributes:
        fill_values: One for each predictor; NaN leaves its missing values to the learner.
        flagged: The indices of the predictors that also get an indicator of missingness.
    """

    fill_values: Array
    flagged: Index

    @classmethod
    def fit(cls, sample: Sample, passed: Mask, flagged: Mask) -> Self:
        columns = zip(sample.x.columns, sample.x.values.T, strict=True)
        typical = np.array([_find_typical_value(*column, sample.counts) for column in columns])
        is_empty = np.isnan(sample.x.values).all(axis=0)
        return cls(np.where(passed & ~is_empty, np.nan, typical), np.flatnonzero(flagged))

    def transform(self, x: Features) -> Features:
        is_missing = np.isnan(x.values)
        indicators = [Column(_make_unique(f"{x.names[j]}_missing", x.names)) for j in self.flagged]
        values = np.hstack(
            [np.where(is_missing, self.fill_values, x.values), is_missing[:, self.flagged]]
        )
        return Features((*x.columns, *indicators), values)


@savable
@attrs.frozen(eq=False)
class TransformerImputer(Imputer):
    """A scikit-learn transformer. It gets each factor as indicators, unless it selects columns.

    Output columns are matched to the predictors by name, and any others are new numeric
    predictors. An imputed factor takes the level with the largest indicator.

    Attributes:
        empty_filler: Fills the predictors that had no value in training.
        typical: Breaks ties between levels.
    """

    transformer: Any
    empty_filler: MedianImputer
    typical: Array
    expands_factors: bool

    @classmethod
    def fit(cls, sample: Sample, transformer: Any, seed: int) -> Self:
        transformer, none = clone(transformer), np.zeros(len(sample.x.columns), bool)
        parameters = transformer.get_params()
        unseeded = [
            k for k, v in parameters.items() if k.split("__")[-1] == "random_state" and v is None
        ]
        transformer.set_params(**dict.fromkeys(unseeded, seed))
        imputer = cls(
            transformer,
            MedianImputer.fit(sample, passed=~none, flagged=none),
            MedianImputer.fit(sample, passed=none, flagged=none).fill_values,
            not any(
                isinstance(part, ColumnTransformer) for part in (transformer, *parameters.values())
            ),
        )
        transformer.fit(imputer._build_input(sample.repeated().x))
        return imputer

    def transform(self, x: Features) -> Features:
        output = self._label_output(
            self.transformer.transform(inputs := self._build_input(x)), inputs
        )
        columns, values = [], []
        for column, typical in zip(x.columns, self.typical, strict=True):
            names = _name_indicators(column) if self.expands_factors and column.levels else []
            if names and set(names) <= set(output.columns):
                scores = output[names].to_numpy(np.float64) + 1e-9 * (
                    np.arange(len(names)) == typical
                )
                columns.append(column)
                values.append(scores.argmax(axis=1) * 1.0)
                output = output.drop(columns=names)
            elif column.name in output:
                columns.append(column)
                values.append(column.encode(output.pop(column.name)))
        columns += [Column(name) for name in output.columns]
        matrix = np.column_stack([*values, output.to_numpy(np.float64)])
        if incomplete := [
            c.name for c, v in zip(columns, matrix.T, strict=True) if np.isnan(v).any()
        ]:
            raise DataError(f"The `imputer` left missing values in {incomplete}.")
        return Features(tuple(columns), matrix)

    def _build_input(self, x: Features) -> pd.DataFrame:
        x = self.empty_filler.transform(x)
        if not self.expands_factors:
            return x.frame()
        inputs = {}
        for column, values in zip(x.columns, x.values.T, strict=True):
            if column.levels is None:
                inputs[column.name] = values
            for code, name in enumerate(_name_indicators(column)):
                inputs[name] = np.where(np.isnan(values), np.nan, values == code)
        return pd.DataFrame(inputs)

    def _label_output(self, output: Any, inputs: pd.DataFrame) -> pd.DataFrame:
        values = output.toarray() if hasattr(output, "toarray") else np.asarray(output)
        try:
            names = list(
                output.columns
                if isinstance(output, pd.DataFrame)
                else self.transformer.get_feature_names_out()
            )
        except AttributeError:  # it does not name its output, so its first columns are the input's
            names = [*inputs.columns, *(f"imputer_{j}" for j in range(values.shape[1]))]
        # A ColumnTransformer prefixes each name with that of its step.
        stripped = [str(name).partition("__")[2] for name in names]
        names = [
            short if short in inputs and stripped.count(short) == 1 else str(name)
            for name, short in zip(names, stripped, strict=True)
        ]
        return pd.DataFrame(values, columns=names[: values.shape[1]]).infer_objects()


@savable
@attrs.frozen(eq=False)
class RegressionChain:
    """The coefficients of a fitted `IterativeImputer`, which are applied without scikit-learn.

    Attributes:
        means: The initial value of each column.
        targets: The column that each step imputes.
        slopes: Each step's coefficients, shape (steps, columns).
        intercepts: Each step's intercept.
    """

    means: Array
    targets: Index
    slopes: Array
    intercepts: Array

    @classmethod
    def from_iterative(cls, imputer: Any) -> Self:
        steps, means = imputer.imputation_sequence_, imputer.initial_imputer_.statistics_
        slopes = np.zeros((len(steps), len(means)))
        for row, step in zip(slopes, steps, strict=True):
            row[step.neighbor_feat_idx] = step.estimator.coef_
        targets = np.array([step.feat_idx for step in steps], np.intp)
        return cls(means, targets, slopes, np.array([s.estimator.intercept_ for s in steps]))

    def transform(self, inputs: pd.DataFrame) -> pd.DataFrame:
        values = inputs.to_numpy(np.float64)
        is_missing = np.isnan(values)
        values = np.where(is_missing, self.means, values)
        for j, slopes, intercept in zip(self.targets, self.slopes, self.intercepts, strict=True):
            rows = np.flatnonzero(is_missing[:, j])
            values[rows, j] = values[rows] @ slopes + intercept
        return pd.DataFrame(values, columns=inputs.columns)


def _find_typical_value(column: Column, values: Array, counts: Index) -> float:
    """Return the median or the most frequent level, or 0 if every value is missing."""
    present = ~np.isnan(values)
    if not present.any():
        return 0.0
    if column.levels is not None:
        return float(np.bincount(values[present].astype(np.intp), counts[present]).argmax())
    return float(
        compute_weighted_quantiles(
            values[present], counts[present].astype(np.float64), np.array([0.5])
        ).item()
    )


def _name_indicators(column: Column) -> list[str]:
    return [f"{column.name}={level}" for level in column.levels or ()]


def _make_unique(name: str, taken: list[str]) -> str:
    return _make_unique(f"{name}_", taken) if name in taken else name
