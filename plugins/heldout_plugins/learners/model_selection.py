"""Model selection and stacking, by cross-validation within the training rows."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from attrs.validators import ge

import heldout
from heldout import Array, Features, Incidence, Learner, Predictive, Sample, Scored
from heldout_plugins.learners.simplex import minimize_on_simplex

_MAX_CANDIDATES = 1000


@attrs.frozen
class _MetaLearner(Learner):
    outcomes = ("binary", "continuous", "survival", "multiclass", "ordinal")
    takes_counts = takes_weights = True

    learners: Sequence[Any]
    folds: int = attrs.field(default=5, validator=ge(2), kw_only=True)

    def list_factors(self) -> Sequence[str]:
        return sorted({name for item in self._list_plugins() for name in item.list_factors()})

    def list_groups(self) -> Sequence[str]:
        return sorted({name for item in self._list_plugins() for name in item.list_groups()})

    def _list_plugins(self) -> list[Learner]:
        plugins = []
        for spec, kind in itertools.product(self._build_specs(), self.outcomes):
            # The outcome is not yet known. `uses` reports a candidate that is invalid for it.
            with contextlib.suppress(heldout.HeldoutError):
                plugins.append(heldout.resolve("learner", spec, kind).plugin)
        return plugins

    def uses(self, sample: Sample) -> Sequence[str]:
        predictors = set()
        for label, learner in self._resolve_candidates(sample):
            if sample.weights is not None and not learner.takes_weights:
                raise heldout.SettingsError(
                    f"Candidate {label!r} of learner {self.name!r} cannot use sampling weights."
                )
            predictors |= set(learner.uses(sample.adapt_outcome(learner.outcomes)))
        return [name for name in sample.x.names if name in predictors]

    def _resolve_candidates(self, sample: Sample) -> list[tuple[str, Learner]]:
        if not self.learners:
            raise heldout.SettingsError(
                f"Option 'learners' of {self.name!r} is empty; give at least one learner."
            )
        resolved = [
            heldout.resolve("learner", spec, sample.outcome) for spec in self._build_specs()
        ]
        return [(candidate.label, candidate.plugin) for candidate in resolved]

    def _build_specs(self) -> Sequence[Any]:
        return self.learners

    def _predict_out_of_fold(
        self, label: str, learner: Learner, sample: Sample, seed: int
    ) -> Scored:
        try:
            return heldout.out_of_fold(learner, sample, seed, self.folds)
        except Exception as error:
            raise heldout.PluginError(
                f"Candidate {label!r} of learner {self.name!r} failed: {error}"
            ) from error


@heldout.savable("selected_model")
@attrs.frozen(eq=False)
class _SelectedModel(heldout.Model):
    model: heldout.Model
    label: str

    def predict(self, x: Features) -> Predictive | Array:
        return self.model.predict(x)

    def with_uncertainty(self) -> heldout.Model | None:
        return self.model.with_uncertainty()

    def predict_new_level(self, copies: Predictive, proportions: Array) -> Predictive:
        return self.model.predict_new_level(copies, proportions)

    def build_equation(self) -> heldout.Equation | None:
        if (equation := self.model.build_equation()) is None:
            return None
        comment = f"# best_of chose {self.label}. Standard errors treat that choice as fixed."
        return attrs.evolve(equation, definitions=[comment, *equation.definitions])

    def notes(self) -> Sequence[str]:
        return [f"it chose {self.label}", *self.model.notes()]


@attrs.frozen
class BestOf(_MetaLearner):
    """The candidate with the best cross-validated score, refitted to all the training rows.

    A time to event is scored at its first horizon, under censoring weights.

    Attributes:
        learners: The candidates, each given as a study's learners are.
        grid: Options to tune, each with its values. Every learner is tried with every combination.
        metric: The selection criterion. By default log loss; for a continuous outcome, the mean log
            score if every candidate predicts a distribution, and otherwise the mean squared error.
        folds: The number of inner folds.
    """

    name = "best_of"
    title = "Selected learner"

    grid: Mapping[str, Sequence[Any]] | None = None
    metric: Any = None

    def uses(self, sample: Sample) -> Sequence[str]:
        self._resolve_metric(sample, distributions=True)
        return super().uses(sample)

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        candidates = self._resolve_candidates(sample)
        scored = [self._predict_out_of_fold(*candidate, sample, seed) for candidate in candidates]
        all_distributions = all(rows.distribution is not None for rows in scored)
        metric = self._resolve_metric(sample, distributions=all_distributions)
        losses = [_compute_loss(metric, rows) for rows in scored]
        if np.isnan(losses).all():
            raise heldout.PluginError(
                f"The metric {metric.name!r} is undefined for every candidate of 'best_of'."
            )
        label, learner = candidates[int(np.nanargmin(losses))]
        return _SelectedModel(heldout.train(learner, sample, seed), label)

    def _build_specs(self) -> Sequence[Any]:
        grid = self.grid or {}
        if not isinstance(grid, Mapping) or not all(
            isinstance(values, list | tuple) and values for values in grid.values()
        ):
            raise heldout.SettingsError(
                f"Option 'grid' of 'best_of' must give a list for each option; got {grid!r}."
            )
        if (count := len(self.learners) * math.prod(map(len, grid.values()))) > _MAX_CANDIDATES:
            raise heldout.SettingsError(
                f"Learner 'best_of' has {count:,} candidates; the limit is {_MAX_CANDIDATES:,}."
            )
        specs = []
        for spec, values in itertools.product(self.learners, itertools.product(*grid.values())):
            settings = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
            settings |= zip(grid, values, strict=True)
            summary = ", ".join(
                f"{k}={v!r}" for k, v in settings.items() if k not in ("name", "label")
            )
            if summary and isinstance(settings.get("name"), str):
                settings["label"] = f"{settings.get('label', settings['name'])} ({summary})"
            specs.append(settings)
        return specs

    def _resolve_metric(self, sample: Sample, distributions: bool) -> heldout.Metric:
        default = "heldout:mean_log_score" if distributions else "heldout:mse"
        spec = self.metric or default
        metric: heldout.Metric = heldout.resolve("metric", spec, sample.outcome).plugin
        has_classes = sample.kind in ("multiclass", "ordinal")
        if has_classes and not {sample.kind, "multiclass"} & set(metric.outcomes):
            raise heldout.SettingsError(
                f"Learner 'best_of' has metric={metric.name!r}, which scores one class at a time. "
                "Use a multiclass metric, such as 'log_loss'."
            )
        if metric.list_columns():
            raise heldout.SettingsError(
                f"Learner 'best_of' has metric={metric.name!r}, which reads further columns, and a "
                "learner sees only the predictors. Select by another metric."
            )
        if metric.better is None:
            raise heldout.SettingsError(
                f"Learner 'best_of' has metric={metric.name!r}, which has no best value."
            )
        if sample.weights is not None and not metric.takes_weights:
            raise heldout.SettingsError(
                f"Learner 'best_of' has metric={metric.name!r}, which cannot use sampling weights."
            )
        return metric


def _compute_loss(metric: heldout.Metric, rows: Scored) -> float:
    if "distribution" in metric.needs and rows.distribution is None:
        raise heldout.SettingsError(
            f"Learner 'best_of' has metric={metric.name!r}, which cannot score point predictions."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(metric.score(rows, rows.weights)[0])
    if isinstance(metric.better, str):
        return value if metric.better == "lower" else -value
    return abs(value - (metric.better or 0))


def _average_predictions(weights: Array, parts: Sequence[Array]) -> Array:
    """Return the weighted mean, clipped so that rounding cannot take a probability above 1."""
    values = np.array(parts)
    return np.asarray(np.tensordot(weights, values, 1).clip(values.min(axis=0), values.max(axis=0)))


@attrs.frozen(eq=False)
class _StackedIncidence(heldout.IncidenceFunction):
    """The weighted average of several curves. Each one's inputs end at its column in `ends`."""

    functions: Sequence[heldout.IncidenceFunction]
    ends: heldout.Index
    weights: Array

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        parts = zip(self.functions, np.hsplit(inputs, self.ends[:-1]), strict=True)
        risks = [f.compute_risks(np.ascontiguousarray(columns), times) for f, columns in parts]
        return _average_predictions(self.weights, risks)

    def list_times(self) -> Array:
        return np.unique(np.concatenate([function.list_times() for function in self.functions]))


@heldout.savable("stacked_model")
@attrs.frozen(eq=False)
class _StackedModel(heldout.Model):
    models: Sequence[heldout.Trained]
    weights: Array
    note: str

    def predict(self, x: Features) -> Predictive | Array:
        predictions = [model.predict(x) for model in self.models]
        if curves := [part for part in predictions if isinstance(part, Incidence)]:
            ends = np.cumsum([curve.inputs.shape[1] for curve in curves])
            function = _StackedIncidence([curve.function for curve in curves], ends, self.weights)
            inputs = np.hstack([curve.inputs for curve in curves])
            return Incidence.from_function(function, inputs, curves[0].horizon)
        return _average_predictions(self.weights, [part.mean for part in predictions])

    def notes(self) -> Sequence[str]:
        return [self.note, *(note for model in self.models for note in model.notes())]


@attrs.frozen
class Stack(_MetaLearner):
    """A super learner: the weighted average of learners with the lowest out-of-fold loss.

    The weights are positive and add up to one. They minimise log loss, or squared error. A time to
    event is scored at its first horizon, under censoring weights.

    Attributes:
        learners: The base learners, each given as a study's learners are.
        folds: The number of inner folds.
    """

    name = "stack"
    title = "Stacked ensemble"

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        candidates = self._resolve_candidates(sample)
        scored = [self._predict_out_of_fold(*candidate, sample, seed) for candidate in candidates]
        weights = _optimize_weights(scored, is_continuous=sample.kind == "continuous")
        selected = np.flatnonzero(weights > 1e-3)
        weights = weights[selected] / weights[selected].sum()
        parts = (
            f"{candidates[j][0]} {weight:.2f}" for j, weight in zip(selected, weights, strict=True)
        )
        models = [heldout.train(candidates[j][1], sample, seed) for j in selected]
        return _StackedModel(models, weights, f"its weights are {', '.join(parts)}")


def _optimize_weights(scored: Sequence[Scored], is_continuous: bool) -> Array:
    row_weights, y = scored[0].weights.matrix[0] / scored[0].weights.total[0], scored[0].y
    if is_continuous:
        errors = np.array([y - rows.prediction.mean for rows in scored]) / y.std()
    else:
        likelihoods = np.exp([rows.log_density for rows in scored])

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        if not is_continuous:
            combined = weights @ likelihoods
            return -float(row_weights @ np.log(combined)), -likelihoods @ (row_weights / combined)
        combined = weights @ errors
        return float(row_weights @ combined**2), 2 * errors @ (row_weights * combined)

    return minimize_on_simplex(compute_loss_and_gradient, len(scored))
