"""Gradient boosting by xgboost, for a given number of rounds."""

import contextlib
import sys
from collections.abc import Sequence

import attrs
import numpy as np
import threadpoolctl
lazy import xgboost

import heldout
from heldout import Array, Features, Mask, Sample, Scaling
from heldout_plugins.learners.boosters import BoostedTrees, Booster
from heldout_plugins.learners.classes import SingleClassModel, encode_present_classes
from heldout_plugins.learners.hazards import (
    ProportionalHazards,
    describe_absent_events,
    list_causes,
)
from heldout_plugins.learners.outcome_scaling import scale_outcome
from heldout_plugins.learners.risk_sets import Likelihood, RiskSets
from heldout_plugins.learners.trees.ensemble import MIN_SHAREABLE_LEAF

type _Matrix = xgboost.DMatrix

# With fewer cells of the design, a thread costs more in synchronisation than it saves.
_MIN_CELLS_PER_THREAD = 2**16


@heldout.savable("boosted_model")
@attrs.frozen(eq=False)
class _BoostedModel(heldout.Model):
    trees: BoostedTrees
    origin: Array
    outcome: Scaling | None  # None for a binary outcome
    has_small_leaves: bool = False

    @property
    def holds_rows(self) -> str | bool:
        """The value of a small leaf reveals the continuous outcomes of its rows."""
        return self.has_small_leaves and (
            f"Its trees have leaves of fewer than {MIN_SHAREABLE_LEAF} rows, which a larger value "
            "of the learner's option min_child_weight prevents."
        )

    def predict(self, x: Features) -> Array:
        score = self.trees.predict_scores(x, self.origin)
        return score if self.outcome is None else self.outcome.invert(score)


@heldout.savable("boosted_class_model")
@attrs.frozen(eq=False)
class _BoostedClassModel(heldout.Model):
    trees: BoostedTrees
    origin: Array
    is_present: Mask  # whether each class occurs in the training rows

    def predict(self, x: Features) -> Array:
        p = np.zeros((len(x), len(self.is_present)))
        p[:, self.is_present] = self.trees.predict_scores(x, self.origin)
        return np.asarray(p / p.sum(axis=1, keepdims=True))  # xgboost's sums are float32


@heldout.savable("boosted_hazard_model")
@attrs.frozen(eq=False)
class _BoostedHazardModel(heldout.Model):
    boosters: Sequence[BoostedTrees]  # the log hazard ratio of each cause
    origin: Array
    baseline: ProportionalHazards
    horizon: float
    messages: Sequence[str]

    def predict(self, x: Features) -> heldout.Incidence:
        log_ratios = np.column_stack(
            [item.predict_scores(x, self.origin) for item in self.boosters]
        )
        return heldout.Incidence.from_function(self.baseline, log_ratios, self.horizon)

    def notes(self) -> Sequence[str]:
        return self.messages


@attrs.frozen
class FixedBoosting:
    """xgboost on the unscaled design matrix, with the options of `Boosting`."""

    rounds: int = 140
    depth: int = 3
    eta: float = 0.05
    subsample: float = 0.8
    colsample: float = 0.8
    min_child_weight: float = 5.0
    device: str = "cpu"

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        design = sample.x.design()
        # xgboost works in float32, which would merge large values that lie close together.
        origin = np.nan_to_num(np.fmin.reduce(design, axis=0))  # 0 for an all-NaN column
        design -= origin
        with _allow_openmp_threads(_count_threads(design.size)):
            return self._fit_design(sample, design, origin, seed)

    def _fit_design(self, sample: Sample, design: Array, origin: Array, seed: int) -> heldout.Model:
        if sample.kind == "survival":
            return self._fit_hazards(sample, design, origin, seed)
        if sample.kind == "multiclass":
            return self._fit_classes(sample, design, origin, seed)
        outcome, y = scale_outcome(sample)
        thread_count = _count_threads(design.size)
        matrix = xgboost.DMatrix(design, y, weight=sample.case_weights, nthread=thread_count)
        booster = self._train(
            matrix,
            seed,
            objective="binary:logistic" if outcome is None else "reg:squarederror",
            base_score=float(np.average(y, weights=sample.case_weights)),
        )
        is_small = outcome is not None and self._has_small_leaves(booster, matrix, sample)
        return _BoostedModel(
            BoostedTrees(booster, _find_maximum(design)), origin, outcome, is_small
        )

    def _has_small_leaves(self, booster: Booster, matrix: _Matrix, sample: Sample) -> bool:
        """Return whether a leaf of a squared-error fit may have too few distinct rows to share."""
        # Such a leaf's second derivatives are the case weights of its rows.
        max_weight = np.sort(sample.case_weights)[1 - MIN_SHAREABLE_LEAF :].sum()
        if self.min_child_weight > max_weight and len(sample) >= MIN_SHAREABLE_LEAF:
            return False
        if sample.counts.max() > 1:  # a refit is never saved, so its leaves are not counted
            return True
        leaves = (tree.predict(matrix, pred_leaf=True) for tree in booster)
        return any(np.unique_counts(item).counts.min() < MIN_SHAREABLE_LEAF for item in leaves)

    def _fit_classes(
        self, sample: Sample, design: Array, origin: Array, seed: int
    ) -> heldout.Model:
        is_present, codes = encode_present_classes(sample)
        if is_present.sum() == 1:
            return SingleClassModel(is_present)
        totals = np.bincount(codes, sample.case_weights)
        booster = self._train(
            xgboost.DMatrix(
                design, codes, weight=sample.case_weights, nthread=_count_threads(design.size)
            ),
            seed,
            objective="multi:softprob",
            num_class=len(totals),
            base_score=(np.log(totals) - np.log(totals).mean()).tolist(),
        )
        return _BoostedClassModel(BoostedTrees(booster, _find_maximum(design)), origin, is_present)

    def _fit_hazards(
        self, sample: Sample, design: Array, origin: Array, seed: int
    ) -> heldout.Model:
        boosters, baselines = [], []
        for cause in list_causes(sample):
            risk_sets = RiskSets(sample, cause)
            matrix = xgboost.DMatrix(design[risk_sets.order], nthread=_count_threads(design.size))
            booster = self._train(matrix, seed, risk_sets, base_score=0.0)
            likelihood = _evaluate_likelihood(booster, matrix, risk_sets)
            boosters.append(BoostedTrees(booster, _find_maximum(design)))
            baselines.append(risk_sets.compute_baseline(likelihood))
        baseline, horizon = (
            ProportionalHazards.from_baselines(baselines),
            sample.outcome.horizons[0],
        )
        notes = describe_absent_events(sample)
        return _BoostedHazardModel(boosters, origin, baseline, horizon, notes)

    def _train(
        self, matrix: _Matrix, seed: int, risk_sets: RiskSets | None = None, **objective: object
    ) -> Booster:
        """Boost on `objective`, or on the partial likelihood of `risk_sets`."""
        parameters = {
            **objective,
            "max_depth": self.depth,
            "eta": self.eta,
            "subsample": self.subsample,
            "colsample_bytree": self.colsample,
            "min_child_weight": self.min_child_weight,
            "device": self.device,
            "seed": seed,
            "nthread": _count_threads(matrix.num_row() * matrix.num_col()),
        }
        booster = xgboost.Booster(parameters, [matrix])
        for iteration in range(self.rounds):
            if risk_sets is None:
                booster.update(matrix, iteration)
            else:
                # xgboost's own Cox objective leaves the weights out of the risk sets. With the
                # baseline held fixed, a row's second derivative is its expected event count.
                expected = _evaluate_likelihood(booster, matrix, risk_sets).expected
                booster.boost(matrix, iteration, grad=expected - risk_sets.observed, hess=expected)
        booster.set_param({"device": "cpu", "nthread": 1})
        return booster


def _find_maximum(design: Array) -> Array:
    return np.asarray(np.fmax.reduce(design, axis=0, initial=0))


def _count_threads(cell_count: int) -> int:
    """Return xgboost's `nthread` for a design of `cell_count` cells."""
    if sys.platform == "darwin" and "torch" in sys.modules:
        return 1  # each brings its own OpenMP runtime, and the two clash when threads start
    return max(min(heldout.get_thread_count(), cell_count // _MIN_CELLS_PER_THREAD), 1)


def _allow_openmp_threads(count: int) -> contextlib.AbstractContextManager[object]:
    """Lift the run's limit of one OpenMP thread, to which xgboost would reduce `nthread`."""
    return (
        threadpoolctl.threadpool_limits(count, "openmp") if count > 1 else contextlib.nullcontext()
    )


def _evaluate_likelihood(booster: Booster, matrix: _Matrix, risk_sets: RiskSets) -> Likelihood:
    log_ratios = booster.predict(matrix, output_margin=True, training=True)
    return risk_sets.evaluate_likelihood(np.asarray(log_ratios, np.float64))
