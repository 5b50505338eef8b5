"""Imputers: learned from the training predictors alone, and applied to every later row."""

import abc
import itertools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
lazy from sklearn.compose import ColumnTransformer

from heldout.arrays import Array, Index, Mask
from heldout.data.features import Column, Features
from heldout.data.imputer_spec import is_transformer, split_imputer
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import DataError, SettingsError, describe_error
from heldout.imputation.ridge import CentredTable
from heldout.registry.resolution import configure_estimator
from heldout.state import savable
from heldout.stats.quantiles import compute_weighted_quantiles

_MAX_ROUNDS = 10
# The chain has converged when no row changes by more than this fraction of the largest value.
_CHAIN_TOLERANCE = 1e-3


class Imputer(abc.ABC):
    """A fitted map from predictors with missing values to those that a learner sees."""

    @abc.abstractmethod
    def transform(self, x: Features) -> Features:
        """Return the imputed predictors. A row's result does not depend on the other rows."""

    def predict(self, predict: Callable[[Features], Predictive], x: Features) -> Predictive:
        """Apply a model to rows that may have missing values."""
        return predict(self.transform(x))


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
            return TransformerImputer.fit_chain(sample)
    return TransformerImputer.fit(sample, build_transformer(sample.imputer), seed)


def build_transformer(imputer: Any) -> Any:
    """Return a new transformer, given it or its import path, alone or in a mapping with options."""
    target, options = split_imputer(imputer)
    if isinstance(path := target, str):
        try:
            target = pkgutil.resolve_name(path)
        except Exception as error:
            cause = describe_error(error)
            raise SettingsError(f"The imputer {path!r} cannot be imported: {cause}") from error
        if not is_transformer(target):
            raise SettingsError(f"The imputer {path!r} is not a scikit-learn transformer.")
    return configure_estimator(target, options, "imputer")


@savable("median_imputer")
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


@savable("transformer_imputer")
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
        parameters = transformer.get_params()
        unseeded = [
            k for k, v in parameters.items() if k.split("__")[-1] == "random_state" and v is None
        ]
        transformer.set_params(**dict.fromkeys(unseeded, seed))
        parts = (transformer, *parameters.values())
        expands_factors = not any(isinstance(part, ColumnTransformer) for part in parts)
        imputer = cls._wrap_transformer(sample, transformer, expands_factors)
        transformer.fit(imputer._build_input(sample.repeated().x))
        return imputer

    @classmethod
    def fit_chain(cls, sample: Sample) -> Self:
        imputer = cls._wrap_transformer(sample, None, expands_factors=True)
        inputs = imputer._build_input(sample.repeated().x).to_numpy(np.float64)
        return attrs.evolve(imputer, transformer=RegressionChain.fit(inputs, sample.x.columns))

    @classmethod
    def _wrap_transformer(cls, sample: Sample, transformer: Any, expands_factors: bool) -> Self:
        none = np.zeros(len(sample.x.columns), bool)
        return cls(
            transformer,
            MedianImputer.fit(sample, passed=~none, flagged=none),
            MedianImputer.fit(sample, passed=none, flagged=none).fill_values,
            expands_factors,
        )

    def transform(self, x: Features) -> Features:
        output = self._label_output(
            self.transformer.transform(inputs := self._build_input(x)), inputs
        )
        columns, values, used = [], [], set[str]()
        for column, typical in zip(x.columns, self.typical, strict=True):
            names = _name_indicators(column) if self.expands_factors and column.levels else []
            if names and all(name in output for name in names):
                scores = output[names].to_numpy(np.float64) + 1e-9 * (
                    np.arange(len(names)) == typical
                )
                columns.append(column)
                values.append(scores.argmax(axis=1) * 1.0)
                used.update(names)
            elif column.name in output:
                columns.append(column)
                values.append(column.encode(output[column.name]))
                used.add(column.name)
        output = output.drop(columns=list(used))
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


@savable("regression_chain")
@attrs.frozen(eq=False)
class RegressionChain:
    """Regressions of each predictor on the others, which are applied in turn.

    For numeric predictors it equals scikit-learn's `IterativeImputer` of the standardized columns,
    bounded by the observed ranges. A factor's indicators are imputed together, from the other
    predictors alone.

    Attributes:
        means: The initial value of each column.
        targets: The column that each step imputes.
        slopes: Each step's coefficients, shape (steps, columns).
        intercepts: Each step's intercept.
        bounds: Each column's least and greatest imputed value, shape (columns, 2). None for none.
    """

    means: Array
    targets: Index
    slopes: Array
    intercepts: Array
    bounds: Array | None = None

    @classmethod
    def fit(cls, inputs: Array, columns: Sequence[Column]) -> Self:
        """Learn from `inputs`, which has an indicator for each level of a factor in `columns`."""
        is_missing, means = np.isnan(inputs), np.nanmean(inputs, axis=0)
        bounds = np.column_stack([np.nanmin(inputs, axis=0), np.nanmax(inputs, axis=0)])
        # The ridge penalty and the tolerance would otherwise depend on the predictors' units.
        scales = np.where(np.ptp(bounds, axis=1) > 0, np.nanstd(inputs, axis=0), 1)
        values = np.where(is_missing, 0, (inputs - means) / scales)
        scaled_bounds = (bounds - means[:, None]) / scales[:, None]
        widths = (1 if column.levels is None else len(column.levels) for column in columns)
        edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
        blocks = [np.arange(start, stop) for start, stop in edges if start < stop]
        blocks.sort(key=lambda block: is_missing[:, block[0]].sum())
        complete = [block for block in blocks if not is_missing[:, block[0]].any()]
        # The complete predictors, which a later row may lack, share their rows and one Gram matrix.
        batches = [complete] * bool(complete) + [[block] for block in blocks[len(complete) :]]
        steps = [(np.empty(0, np.intp), np.empty((0, len(means))), np.empty(0))]
        for _ in range(_MAX_ROUNDS if len(blocks) > 1 else 0):
            previous = values.copy()
            for batch in batches:
                targets = np.concatenate(batch)
                rows = is_missing[:, targets[0]]
                slopes, intercepts = _regress_blocks(values[~rows], batch)
                imputed = values[rows] @ slopes.T + intercepts
                values[np.ix_(rows, targets)] = imputed.clip(*scaled_bounds[targets].T)
                steps.append((targets, slopes, intercepts))
            change = np.abs(values - previous).sum(axis=1).max()
            if change <= _CHAIN_TOLERANCE * np.abs(scaled_bounds).max():
                break
        targets, slopes, intercepts = map(np.concatenate, zip(*steps, strict=True))
        slopes = slopes * scales[targets, None] / scales
        intercepts = means[targets] + scales[targets] * intercepts - slopes @ means
        return cls(means, targets, slopes, intercepts, bounds)

    def transform(self, inputs: pd.DataFrame) -> pd.DataFrame:
        values = inputs.to_numpy(np.float64)
        is_missing = np.isnan(values)
        values = np.where(is_missing, self.means, values)
        steps = zip(self.targets, self.slopes, self.intercepts, strict=True)
        for j, slopes, intercept in itertools.compress(steps, is_missing.any(axis=0)[self.targets]):
            rows = np.flatnonzero(is_missing[:, j])
            imputed = values[rows] @ slopes + intercept
            values[rows, j] = imputed if self.bounds is None else imputed.clip(*self.bounds[j])
        return pd.DataFrame(values, columns=inputs.columns)


def _regress_blocks(values: Array, blocks: Sequence[Index]) -> tuple[Array, Array]:
    """Return the slopes and intercepts of each block's columns, on all the columns outside it."""
    table, slopes = CentredTable.from_values(values), np.zeros((values.shape[1],) * 2)
    if numbers := [block[0] for block in blocks if len(block) == 1]:
        slopes[numbers] = table.fit_bayesian_ridges(np.array(numbers))
    for block in blocks:
        if len(block) > 1:
            slopes[block] = table.fit_joint_ridge(block)
    targets = np.concatenate(blocks)
    return slopes[targets], table.means[targets] - slopes[targets] @ table.means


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
