"""The findings, caveats and methods text of the scores."""

from collections.abc import Iterator

import numpy as np

from heldout.analyses.performance.blocks import mark_best
from heldout.analyses.scopes import get_prediction_scope
from heldout.analyses.view import ResultView
from heldout.errors import format_count, format_list
from heldout.messages import Note
from heldout.reporting.blocks import format_estimate_in_prose
from heldout.reporting.titles import format_resampler
from heldout.scoring.evaluation import Evaluation


def describe_sample(view: ResultView) -> str:
    """Return the number of scored rows and of their events, and any repeats."""
    times = [f" by horizon {horizon:g}" for horizon in view.outcome.horizons] or [""]
    events = [
        format_count(int(count), "event") + time
        for count, time in zip(view.study["scored_events"], times, strict=True)
        if count is not None
    ]
    rows = format_count(view.study["scored_rows"])
    text = f"Scores are from {rows}{', with ' * bool(events)}{format_list(events)}."
    if get_prediction_scope(view.study):
        text += " They are those of the final model, corrected for optimism."
    elif view.study.get("final_fit") and view.study.get("is_split"):
        text += " They are of models of the training rows, and not of the final fits."
    if "repeat" in (predictions := view.tables["predictions"]):
        text += (
            f" They are averaged over {predictions['repeat'].max()} repeats; the findings on "
            "calibration are from the first."
        )
    return text


def describe_rankings(view: ResultView) -> Iterator[str]:
    """Yield the best learner's value of each leading metric, and how the others compare."""
    return (t for p in view.split_by_horizon() for m in view.ranked_metrics for t in _rank(p, m))


def describe_methods(view: ResultView) -> Iterator[str]:
    if (resampler := view.study["resampler"]) is not None:
        limits = ", with t limits on the degrees of freedom of the design" * view.study["clustered"]
        resamples = format_resampler(resampler)
        yield f"The 95% intervals are based on {resamples} of the test rows{limits}."
        if view.study.get("is_stratified") and resampler["name"] == "bootstrap":
            yield (
                "Because the split was stratified, each resample was drawn partly within outcome "
                "classes, so that their proportions vary as in a sample of all the analysed rows."
            )
        if view.study["clustered"]:
            yield (
                "For a mean, such as the Brier score, and its differences between models, the "
                "limits are corrected for the skewness of the clusters' totals, and so can be "
                "asymmetric. A proportion, or the AUC, has score limits."
            )
        if len(view.learners) > 1:
            yield (
                "One set of resamples served every model, so differences are paired; their "
                "p-values have Holm's adjustment for the number of pairs."
            )
    yield from view.get_notes("scoring", "threshold")


def find_default_thresholds(evaluation: Evaluation) -> list[float]:
    """Return the lowest and the highest training prevalence that stands in for a threshold."""
    scored = (by_learner for view, by_learner in evaluation.scored.items() if view.is_primary)
    thresholds = [
        rows.threshold for by_learner in scored for rows in next(iter(by_learner.values()))
    ]
    limits = [
        float(f(values)) for values in thresholds if values is not None for f in (np.min, np.max)
    ]
    return [min(limits), max(limits)] if limits and not evaluation.evaluator.thresholds else []


def list_caveats(evaluation: Evaluation, has_training_baseline: bool = True) -> Iterator[Note]:
    evaluator, caveats = evaluation.evaluator, []
    if given := format_list(f"{value:.4g}" for value in evaluator.thresholds):
        subject = "threshold is" if evaluator.threshold else "thresholds are"
        yield Note("scoring", "threshold", f"The {subject} {given}, as given.")
    elif span := " to ".join(
        dict.fromkeys(f"{p:.4g}" for p in find_default_thresholds(evaluation))
    ):
        subject = "prevalence"
        if horizons := evaluator.outcome.horizons:
            subject = f"risk by {'each' if len(horizons) > 1 else 'the'} horizon"
        subject = (
            f"training {subject}" if has_training_baseline else f"{subject} in the analysed rows"
        )
        yield Note("scoring", "threshold", f"The threshold is the {subject}, {span}.")
    if len(evaluation.successes) > 1:
        caveats.append(
            "The best of several test scores is optimistic: the winner will tend to do worse on "
            "new data."
        )
    if len(evaluator.repeats) > 1:
        caveats.append(
            f"Scores are averaged over {len(evaluator.repeats)} repeats. The curves and the four "
            "tables show the first."
        )
    if evaluator.replicates is not None:
        caveats.append(evaluator.replicates.resampler.plugin.caveat)
    if evaluator.sample.cluster is not None and (evaluator.sample.design.sizes == 1).any():
        caveats.append(
            "Some strata have a single cluster among the test rows. Each is measured against the "
            "overall mean, which makes the intervals wider than they need be."
        )
    if evaluator.sample.design.cohort_sizes is not None:
        caveats.append(
            "The strata fix the outcome, so the rows are taken for a two-phase sample of a cohort. "
            "Intervals include the variance of that cohort."
        )
    yield from (Note("scoring", "caveat", text) for text in caveats if text)


def _rank(view: ResultView, metric: str) -> Iterator[str]:
    rows = mark_best(view.select_metrics("metrics", [metric]), view.declarations)
    if (rows := rows.dropna(subset="estimate")).empty:
        return
    best = rows[rows["best"] | (len(rows) == 1)]
    learner, estimate = best["learner"].iloc[0], format_estimate_in_prose(best.iloc[0].to_dict())
    if len(rows) == 1:
        yield f"{metric}{view.suffix} is {estimate} for {learner}."
        return
    text = f"{metric}{view.suffix} is best for {format_list(best['learner'])}, at {estimate}."
    pairs = view.select_metrics("contrasts", [metric]).dropna(subset="p_adjusted")
    pairs = pairs[(pairs["learner"] == learner) | (pairs["reference"] == learner)]
    others = pairs["learner"].where(pairs["learner"] != learner, pairs["reference"])
    is_worse = pairs["p_adjusted"] < 0.05
    adjustment = ", after Holm's adjustment" if len(rows) > 2 else ""
    verdicts = {f"Not distinguishable from it{adjustment}": ~is_worse, "Worse": is_worse}
    yield text + "".join(f" {k}: {format_list(others[m])}." for k, m in verdicts.items() if m.any())
