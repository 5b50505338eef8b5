"""Deliberately faulty plugins fail the conformance checks with a specific message."""

import threading

import attrs
import numpy as np
import pytest

import heldout
import heldout.testing


def collect_failures(plugin, outcome=""):
    messages = []
    for check in heldout.testing.checks(plugin):
        if outcome not in check.name:
            continue
        try:
            check()
        except AssertionError as error:
            messages.append(str(error))
    return " ".join(messages)


@attrs.frozen
class ConstantModel(heldout.Model):
    value: float
    fault: str

    def predict(self, x):
        if self.fault == "row dependence":
            return np.full(len(x), x.values[:, 0].mean() / 100)
        value = self.value + (0 * x.values[:, 0] if self.fault == "nan" else 0)
        return np.full(len(x), value)[self.fault == "wrong length" :]


class FaultyLearner(heldout.Learner):
    name, outcomes = "faulty", ("binary",)
    takes_counts = takes_weights = takes_missing = True

    def __init__(self, fault):
        self.fault, self.lock = fault, threading.Lock() if fault == "lock" else None

    def fit(self, sample, seed):
        weights = {"no counts": sample.weights, "no weights": sample.counts}
        weights["squared weights"] = sample.case_weights**2 / sample.counts
        mean = np.average(sample.y, weights=weights.get(self.fault, sample.case_weights))
        if self.fault == "mutates input":
            sample.x.values[:] -= 1
        if self.fault == "mutates self":
            self.mean = mean
        noise = np.random.default_rng().random() / 10 if self.fault == "unseeded" else 0
        return ConstantModel(mean + noise + (self.fault == "above one"), self.fault)


@attrs.frozen
class FaultyMetric(heldout.Metric):
    name, outcomes, better, bounds = "faulty", ("binary",), "lower", (-1, 1)
    fault: str

    def score(self, rows, weights):
        loss = np.abs(rows.error)
        if self.fault == "mutates input":
            rows.prediction.mean[:] /= 2
        if self.fault == "index error":
            loss[1] += 0
        if self.fault.startswith("power") and weights.sampling is not None:
            exponent = float(self.fault.split()[1])
            weights = heldout.Weights(weights.counts, weights.sampling**exponent)
        if self.fault == "weights without counts" and weights.sampling is not None:
            return np.full(len(weights), np.average(loss, weights=weights.sampling))
        return {
            "root of matrix": weights.matrix**0.5 @ loss / (weights.matrix**0.5).sum(axis=1),
            "no counts": np.full(len(weights), loss.mean()),
            "no weights": weights.counts @ loss / weights.n,
            "inverted": -weights.mean(loss),
            "unbounded": weights.sum(loss),
            "ordered": weights.mean(loss * np.linspace(0, 1, len(loss))),
        }.get(self.fault, weights.mean(loss))


@attrs.frozen
class FaultySplitter(heldout.Splitter):
    name = "faulty"
    fault: str

    def split(self, sample, rng):
        rows = (np.random.default_rng() if self.fault == "unseeded" else rng).permutation(
            len(sample)
        )
        yield heldout.Fold(rows[: 80 + (self.fault == "overlaps")], rows[80:])


@attrs.frozen
class TimeSplitter(heldout.Splitter):
    name, reads = "time", "times"
    fault: str
    column: str = "year"

    def split(self, sample, rng):
        times = sample.keys.values
        is_training = {
            "future": times > np.median(times),
            "both sides": times != np.unique(times)[2],
            "row order": np.arange(len(times)) < 60,
        }.get(self.fault, times < np.median(times))
        yield heldout.Fold(np.flatnonzero(is_training), np.flatnonzero(~is_training))


@attrs.frozen
class DecreasingRisk(heldout.IncidenceFunction):
    def compute_risks(self, inputs, times):
        return 1 / (2 + times)

    def list_times(self):
        return np.arange(3.0)


class DecreasingRiskLearner(heldout.Learner, heldout.Model):
    name, outcomes = "decreasing", ("survival",)

    def fit(self, sample, seed):
        return self

    def predict(self, x):
        return heldout.Incidence.from_function(DecreasingRisk(), np.zeros((len(x), 1)), 50)


class UnweightedMulticlassLearner(heldout.Learner, heldout.Model):
    name, outcomes, takes_weights = "unweighted", ("multiclass",), True

    def __init__(self, proportions=None):
        self.proportions = proportions

    def fit(self, sample, seed):
        return type(self)(np.bincount(sample.y.astype(int)) / len(sample))

    def predict(self, x):
        return np.tile(self.proportions, (len(x), 1))


@attrs.frozen
class FaultyResampler(heldout.Resampler):
    name, takes_clusters, replicates = "faulty", True, 10
    fault: str

    def prepare(self, sample, cohort):
        shared_rng, row_count = np.random.default_rng(0), len(sample)
        return {
            "indices": lambda rng, count: rng.integers(row_count, size=(count, row_count)),
            "stateful": lambda rng, count: shared_rng.poisson(1, (count, row_count)),
            "variance": lambda rng, count: rng.gamma(0.25, 4, (count, row_count)),
            "rows": lambda rng, count: rng.poisson(1, (count, row_count)),
        }[self.fault]


@attrs.frozen
class FaultyEstimand(heldout.Estimand):
    name, ratio = "faulty", True
    fault: str

    def value(self, unexposed, exposed):
        if self.fault == "scalar":
            return max(exposed / unexposed, 0)
        return exposed - unexposed if self.fault == "signed" else exposed / unexposed.mean()


@pytest.mark.parametrize(
    "plugin", [FaultyLearner("none"), FaultyMetric("none"), TimeSplitter("none")]
)
def test_plugins_without_faults_pass(plugin):
    assert collect_failures(plugin) == ""


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        (FaultyLearner("unseeded"), "every random number from `seed`"),
        (FaultyLearner("mutates input"), "Copy them first"),
        (FaultyLearner("mutates self"), "Store the fitted state in the Model"),
        (FaultyLearner("row dependence"), "depends on the other rows"),
        (FaultyLearner("no counts"), "set takes_counts = False"),
        (FaultyLearner("no weights"), "set takes_weights = False"),
        (FaultyLearner("nan"), "declares takes_missing"),
        (FaultyLearner("lock"), "cannot be pickled"),
        (FaultyLearner("wrong length"), "one prediction a row"),
        (FaultyLearner("above one"), "outside [0, 1]"),
        (FaultyMetric("no counts"), "on the repeated rows"),
        (FaultyMetric("no weights"), "ignores sampling weights"),
        (FaultyMetric("power -1"), "misuses sampling weights"),
        (FaultyMetric("power 2"), "misuses sampling weights"),
        (FaultyMetric("power 0.5"), "misuses sampling weights"),
        (FaultyMetric("root of matrix"), "on the repeated rows"),
        (FaultyMetric("weights without counts"), "on the repeated rows"),
        (FaultyLearner("squared weights"), "overweights"),
        (TimeSplitter("future"), "later than one of its test rows"),
        (TimeSplitter("both sides"), "later than one of its test rows"),
        (TimeSplitter("row order"), "later than one of its test rows"),
        (FaultyMetric("inverted"), "declares better = 'lower'"),
        (FaultyMetric("unbounded"), "outside `bounds` (-1, 1)"),
        (FaultyMetric("ordered"), "order of the rows"),
        (FaultyMetric("mutates input"), "Copy them first"),
        (FaultyMetric("index error"), "return NaN"),
        (FaultySplitter("overlaps"), "same row in training and in test"),
        (FaultySplitter("rows"), "Split `sample.units`"),
        (FaultySplitter("unseeded"), "every random number from `rng`"),
        (FaultyResampler("indices"), "np.bincount"),
        (FaultyResampler("variance"), "2 times the correct width"),
        (FaultyResampler("stateful"), "more than its `rng`"),
        (FaultyResampler("rows"), "counts differ within a cluster"),
        (FaultyEstimand("scalar"), "must take two arrays"),
        (FaultyEstimand("signed"), "not positive"),
        (FaultyEstimand("pooled"), "depends on the other pairs"),
    ],
)
def test_fault_is_reported(plugin, expected):
    assert expected in collect_failures(plugin, "binary")


@pytest.mark.parametrize(
    ("plugin", "outcome", "expected"),
    [
        (DecreasingRiskLearner(), "survival", "must not decrease with time"),
        (UnweightedMulticlassLearner(), "multiclass", "does not raise its predictions"),
        (FaultyMetric("no weights"), "survival", "sampling weights"),
        (FaultyMetric("power -1"), "multiclass", "misuses sampling weights"),
        (TimeSplitter("future"), "survival", "later than one of its test rows"),
        (FaultyResampler("indices"), "multiclass", "np.bincount"),
    ],
)
def test_fault_is_reported_for_other_outcome_kinds(plugin, outcome, expected):
    assert expected in collect_failures(plugin, outcome)
