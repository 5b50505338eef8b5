"""Conformance checks for learners."""

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.distributions.discrete import Discrete, Jittered
from heldout.distributions.predictive import Distribution, Predictive
from heldout.testing.case import (
    Case,
    assign_weights,
    copy_by_pickling,
    hash_state,
    is_close,
    pair_rows,
    require,
    require_unchanged,
)
from heldout.testing.saving import check_saving
from heldout.training.trained import train


def select_checks(case: Case) -> Iterator[Callable[[Case], None]]:
    yield from (check_predictions, check_determinism, check_inputs_unchanged)
    yield from (check_row_independence, check_model_pickling, check_saving)
    if case.original.takes_counts:
        yield check_counts
    if case.original.takes_weights:
        yield from (check_weights, check_weight_scale)
    if case.original.takes_missing:
        yield check_missing_values


def check_predictions(case: Case) -> None:
    sample = case.sample
    model = train(case.plugin, sample, 1)
    for variant in (model, model.select_uncertainty("total")):
        prediction = variant.predict(sample.x)
        if isinstance(prediction, Distribution):
            _check_distribution(prediction, sample)


def check_determinism(case: Case) -> None:
    learner, sample = case.plugin, case.sample
    first, second = (
        _summarize(train(learner, sample, 1).predict(sample.x), sample) for _ in range(2)
    )
    require(
        is_close(first, second, 0),
        "Two fits with one seed differ. Draw every random number from `seed`, as with "
        "np.random.default_rng(seed), and keep no state between fits.",
    )


def check_inputs_unchanged(case: Case) -> None:
    sample, learner = case.sample, case.plugin
    sample_hash, learner_hash = hash_state(sample), hash_state(learner)
    learner.fit(sample.adapt_outcome(learner.outcomes), 1).predict(sample.x)
    require_unchanged(hash_state(sample) == sample_hash, "fit() or predict()")
    require(
        hash_state(learner) == learner_hash,
        "fit() mutates the learner. Store the fitted state in the Model that fit() returns.",
    )


def check_row_independence(case: Case) -> None:
    sample = case.sample
    model, tolerance = train(case.plugin, sample, 1), 1e-5 * max(float(sample.y.std()), 1)
    batched = _summarize(model.predict(sample.x), sample)
    for rows in (np.array([3]), np.arange(len(sample))[::-2]):
        require(
            is_close(
                _summarize(model.predict(sample.x.take(rows)), sample), batched[rows], tolerance
            ),
            "A row's prediction depends on the other rows, or on their order. Learn any scaling "
            "or encoding in fit(), and not in predict().",
        )


def check_model_pickling(case: Case) -> None:
    sample = case.sample
    model = train(case.plugin, sample, 1)
    copied, original = (
        _summarize(item.predict(sample.x), sample) for item in (copy_by_pickling(model), model)
    )
    require(is_close(copied, original, 0), "The model's predictions change after pickling.")


def check_counts(case: Case) -> None:
    """The tolerance includes the variation between seeds, for a randomized learner."""
    counted = case.sample.resample(_make_outcome_weights(case))
    repeated = _fit_predict(case, counted.repeated())
    seed_variation = np.abs(_fit_predict(case, counted.repeated(), seed=2) - repeated).mean()
    require(
        np.abs(_fit_predict(case, counted) - repeated).mean()
        <= 3 * seed_variation + 2e-3 * counted.y.std(),
        "The learner declares takes_counts, but counts do not act as repeated rows. Weight by "
        "`sample.case_weights`, or set takes_counts = False.",
    )


def check_weights(case: Case) -> None:
    sample = case.sample
    unweighted = _fit_predict(case, sample)
    depends_on_outcome = not is_close(
        _fit_predict(case, attrs.evolve(sample, y=sample.y.max() + sample.y.min() - sample.y)),
        unweighted,
        0,
    )
    weighted = assign_weights(sample, _make_outcome_weights(case))
    require(
        not depends_on_outcome
        or _fit_predict(case, weighted).mean() > unweighted.mean() + 1e-3 * sample.y.std(),
        "The learner declares takes_weights, but more weight on high outcomes does not raise "
        "its predictions. Weight by `sample.case_weights`, or set takes_weights = False.",
    )


def check_weight_scale(case: Case) -> None:
    """With uninformative predictors, weights must not act as their squares would as counts."""
    sample, weights = case.sample, _make_outcome_weights(case)
    order = np.random.default_rng(1).permutation(len(sample))
    sample = attrs.evolve(sample, x=sample.x.take(order), weights=None)
    actual, expected, squared = (
        _fit_predict(case, item).mean()
        for item in (
            assign_weights(sample, weights),
            sample.resample(weights),
            sample.resample(weights**2),
        )
    )
    require(
        actual <= max(expected, (expected + 3 * squared) / 4) + 0.02 * sample.y.std(),
        f"The learner declares takes_weights, but overweights: its mean prediction is {actual:.4g} "
        f"under sampling weights and {expected:.4g} under the same weights as counts. Apply "
        "`sample.case_weights` once.",
    )


def check_missing_values(case: Case) -> None:
    sample = case.sample
    model = train(case.plugin, sample, 1).model
    for name in sample.x.names:
        predicted = model.predict(sample.x.assign(name, np.nan))
        require(
            np.isfinite(predicted if isinstance(predicted, np.ndarray) else predicted.mean).all(),
            f"The learner declares takes_missing, but predicts NaN where {name!r} is missing.",
        )


def _check_distribution(prediction: Distribution, sample: Sample) -> None:
    """A discrete quantile is the least value whose cdf reaches the level; a curve's may be inf."""
    for level in (0.3, 0.9):
        quantiles = prediction.quantile(level)
        is_reached = np.isposinf(quantiles) | (prediction.cdf(quantiles) >= level - 1e-6)
        # A risk at the horizon alone has no quantiles.
        is_reached |= np.isnan(quantiles) & sample.outcome.has_follow_up
        is_least = sample.outcome.has_follow_up or not np.any(
            prediction.cdf(np.nextafter(quantiles, -np.inf)) > level + 1e-6
        )
        require(
            is_reached.all() and is_least,
            "The predicted distribution's cdf() must be the inverse of its quantile().",
        )
    if isinstance(prediction, Discrete):
        counts = prediction.point
        steps = prediction.cdf(counts) - prediction.cdf(counts - 1)
        require(
            is_close(np.exp(prediction.log_density(counts)), steps, 1e-6),
            "A discrete distribution's log_density() must be the log of its cdf()'s step.",
        )
    elif sample.outcome.has_centiles and not isinstance(prediction, Jittered):
        require(
            (prediction.cdf(prediction.quantile(0.3)) <= 0.3 + 1e-3).all(),
            "The predicted cdf() has steps, so its z-scores are not normal. Derive a distribution "
            "of counts from heldout.Discrete.",
        )
    if sample.outcome.has_follow_up:
        times = np.sort(
            [
                *np.quantile(sample.outcome_values[-1], np.linspace(0, 1, 11)),
                *sample.outcome.horizons,
            ]
        )
        risks = np.array([prediction.cdf(time) for time in times])
        risks = risks[~np.isnan(risks).all(axis=1)]  # a model may predict only at the horizons
        require(
            (np.diff(risks, axis=0, prepend=0, append=1) >= -1e-6).all(),
            "A predicted risk must lie in [0, 1], and must not decrease with time.",
        )


def _summarize(prediction: Predictive, sample: Sample) -> Array:
    """Return each row's mean and one value of its cdf, which reflects the spread or the curve."""
    if not isinstance(prediction, Distribution):
        return prediction.mean
    value = np.quantile(sample.outcome_values[-1], 0.25)
    return np.column_stack([prediction.mean, prediction.cdf(float(value))])


def _pair_numeric_rows(case: Case, prediction: Predictive) -> Scored:
    """Use the last view, which is binary or continuous for every outcome kind."""
    sample = case.sample
    return pair_rows(case.list_views(sample)[-1], sample, prediction, sample)


def _make_outcome_weights(case: Case) -> Array:
    sample = case.sample
    baseline = sample.outcome.fit_baseline(sample).take(np.zeros(len(sample), np.intp))
    y = _pair_numeric_rows(case, baseline).y
    return np.where(y > y.mean(), 3.0, 1.0)


def _fit_predict(case: Case, sample: Sample, seed: int = 1) -> Array:
    prediction = train(case.plugin, sample, seed).predict(case.sample.x)
    return _pair_numeric_rows(case, prediction).prediction.mean
