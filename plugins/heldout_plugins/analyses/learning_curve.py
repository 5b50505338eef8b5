"""Held-out scores against the number of training rows."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

import heldout
from heldout import Array, Sample, reporting
from heldout.stats import compute_t_interval
from heldout_plugins.analyses import targets

_FOLD_COUNT = 5  # a split holds out one fold
_MAX_SIZE_COUNT = 50
_MAX_PLOTTED_METRICS = 3


@attrs.frozen
class _RandomSplits(heldout.Resampler):
    """Each replicate holds the training rows of one random split, once."""

    name = "random_splits"
    takes_clusters = True
    replicates: int = 20

    def prepare(self, sample: Sample, cohort: Sample) -> heldout.Draw:
        return partial(_draw_splits, sample)


def _draw_splits(sample: Sample, rng: np.random.Generator, count: int) -> Array:
    counts = np.zeros((count, len(sample)))
    for row in counts:
        folds = heldout.draw_inner_folds(sample, _FOLD_COUNT, rng)
        row[folds[rng.integers(len(folds))].train] = 1
    return counts


@attrs.frozen
class LearningCurve(heldout.Analysis):
    """Held-out scores of models fitted to growing subsets of the rows.

    Attributes:
        sizes: The number of training sizes, which are evenly spaced up to 80% of the rows.
        repeats: The number of random splits, in each of which every size is fitted.
    """

    name = "learning_curve"
    title = "Learning curve"
    columns: ClassVar = {
        "learning_curve": (
            "learner training_size metric estimate lower upper change change_lower change_upper "
            "note"
        )
    }
    sizes: int = 6
    repeats: int = 20

    def validate(self, context: heldout.AnalysisContext) -> None:
        if not (2 <= self.sizes <= _MAX_SIZE_COUNT and self.repeats >= 2):
            raise heldout.SettingsError(
                f"The analysis 'learning_curve' needs `sizes` from 2 to {_MAX_SIZE_COUNT} and "
                f"`repeats` of 2 or more; got sizes={self.sizes} and repeats={self.repeats}."
            )
        if targets.get_training_sample(context).units.max() == 0:
            raise heldout.DataError(
                "The analysis 'learning_curve' holds out whole clusters, but all rows are in one."
            )
        if not _select_metrics(context):
            raise heldout.SettingsError(
                "The analysis 'learning_curve' needs a metric that uses no threshold and no "
                "further column. Add one to `metrics`."
            )

    def plan_refits(
        self, context: heldout.AnalysisContext, learner: str
    ) -> heldout.RefitPlan | None:
        if context.get_learner(learner).is_fixed:
            return None
        metrics = _select_metrics(context)
        measure = partial(_score_sizes, context.build_trainer(learner), metrics, self.sizes)
        value_count = self.sizes * (1 + len(_list_horizons(context.outcome)) * len(metrics))
        return heldout.RefitPlan(measure, value_count, _RandomSplits(self.repeats))

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        parts = [
            part
            for learner, values in context.refit_values.items()
            for part in _tabulate_scores(
                context, learner, values.reshape(len(values), self.sizes, -1)
            )
        ]
        return heldout.AnalysisOutput(
            tables=targets.stack_tables("learning_curve", parts),
            notes=[
                f"The learning curve omits {label}, which needs all rows or a further column."
                for label in context.metrics
                if label not in _select_metrics(context)
            ]
            + targets.describe_omissions(context, self.name, context.refit_values),
            settings={"learning_curve": {"repeats": self.repeats}},
        )

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        if (table := view.tables["learning_curve"]).empty:
            return None
        defined = list(table.dropna(subset="estimate")["metric"].unique())
        slopes = view.find_metrics("calibration_slope") + view.find_metrics("cox_slope")
        preferred = [*view.compared_metrics, *slopes]
        names = [name for name in preferred if name in defined] or defined
        rows = view.select_metrics("learning_curve", names[:_MAX_PLOTTED_METRICS])
        caption = "Held-out scores against the number of training rows, with 95% intervals."
        figure = heldout.Plot(caption, lambda: _plot_curves(view, rows))
        return heldout.Section(
            figures={"learning_curve": figure} if len(rows) else {},
            findings=_describe_gains(view, rows),
            blocks=[
                reporting.Heading(cls.title),
                "A curve that still improves at its right end suggests that more rows would give a "
                "better model.",
                reporting.FigureBlock("learning_curve"),
            ],
            methods=[
                f"For the learning curve, the analysed rows were split at random "
                f"{view.study['learning_curve']['repeats']:,} times, keeping any clusters whole. "
                "Models were fitted to nested subsets of four fifths, and scored on the other "
                "fifth. Intervals use the corrected variance of Nadeau and Bengio (2003)."
            ],
        )


def _select_metrics(context: heldout.AnalysisContext) -> dict[str, heldout.Metric]:
    is_weighted = targets.get_training_sample(context).weights is not None
    return {
        label: metric
        for label, metric in context.metrics.items()
        if metric.resampled
        and not metric.list_columns()
        and (metric.takes_weights or not is_weighted)
    }


def _list_horizons(outcome: heldout.OutcomeType) -> list[dict[str, float]]:
    return [{"horizon": horizon} for horizon in outcome.horizons] or [{}]


def _score_sizes(
    train: Callable[[Sample], heldout.Trained],
    metrics: Mapping[str, heldout.Metric],
    size_count: int,
    refit: heldout.Refit,
) -> Array:
    """Return, for each size, the number of training rows and then each horizon's scores."""
    training, test = refit.resample, refit.sample.take(refit.counts == 0)
    horizons = test.outcome.horizons or (None,)
    follow_ups = [test.outcome.build_follow_up(test, horizon) for horizon in horizons]
    positions = _order_rows(training, np.random.default_rng(zlib.crc32(refit.counts.tobytes())))
    values = np.full((size_count, 1 + len(follow_ups) * len(metrics)), np.nan)
    for index, row in enumerate(values):
        subset = training.take(positions <= (index + 1) / size_count)
        row[0] = len(subset)
        if len(subset) == 0 or subset.outcome.is_constant(subset):
            continue
        try:
            model = refit.model if len(subset) == len(training) else train(subset)
            prediction = model.predict(test.x)
        except heldout.HeldoutError:  # too few rows for this learner; the table counts the splits
            continue
        baseline = subset.outcome.fit_baseline(subset).take(np.zeros(len(test), np.intp))
        pairs = (
            heldout.Scored.from_sample(test, prediction, baseline=baseline, follow_up=follow_up)
            for follow_up in follow_ups
        )
        row[1:] = [_score_rows(metric, rows) for rows in pairs for metric in metrics.values()]
    return values


def _order_rows(sample: Sample, rng: np.random.Generator) -> Array:
    """Give each sampling unit's rows a random position in (0, 1), evenly spread in each class."""
    units = sample.units
    classes = np.zeros(units.max() + 1, np.intp)
    if sample.classes is not None:
        np.maximum.at(classes, units, sample.classes)
    positions = np.empty(len(classes))
    for code in np.unique(classes):
        count = np.count_nonzero(classes == code)
        positions[classes == code] = (rng.permutation(count) + rng.random()) / count
    return positions[units]


def _score_rows(metric: heldout.Metric, rows: heldout.Scored) -> float:
    if any(getattr(rows, need) is None for need in metric.needs):
        return np.nan
    with np.errstate(all="ignore"):
        return float(metric.score(rows, rows.weights)[0])


def _tabulate_scores(
    context: heldout.AnalysisContext, learner: str, values: Array
) -> Iterator[pd.DataFrame]:
    """Yield each horizon's rows. `values` has shape (splits, sizes, 1 + horizons * metrics)."""
    if not np.isfinite(values[:, 0, 0]).any():  # the result lists the failure
        return
    sizes, sample = np.nanmean(values[:, :, 0], axis=0), targets.get_training_sample(context)
    summarize = partial(
        _summarize_splits,
        test_ratio=len(sample) / sizes[-1] - 1,
        max_df=sample.design.cluster_df or np.inf,
    )
    by_metric = iter(values[:, :, 1:].transpose(2, 1, 0))
    for keys in _list_horizons(context.outcome):
        rows = []
        for label, metric in _select_metrics(context).items():
            scores = next(by_metric)
            scores = np.where(np.isfinite(scores), scores, np.nan)
            for size, splits in zip(sizes, scores, strict=True):
                (estimate, *limits), note = summarize(splits)
                change = summarize(scores[-1] - splits)[0]
                lower, upper = np.clip(limits, *metric.bounds)
                rows.append((learner, round(size), label, estimate, lower, upper, *change, note))
        columns = LearningCurve.columns["learning_curve"].split()
        yield targets.label_table(pd.DataFrame(rows, columns=columns), keys)


def _summarize_splits(scores: Array, test_ratio: float, max_df: float) -> tuple[list[float], str]:
    """Return the mean with its limits, and a note. `test_ratio` is test over training rows."""
    defined = scores[~np.isnan(scores)]
    undefined_count = len(scores) - len(defined)
    note = f"undefined in {undefined_count} of {len(scores)} splits" if undefined_count else ""
    if len(defined) <= max(undefined_count, 1):
        return [np.nan] * 3, note
    # Splits share rows, so the variance of their mean does not fall below a part of their own.
    mean, se = float(defined.mean()), defined.std(ddof=1) * (1 / len(defined) + test_ratio) ** 0.5
    interval = compute_t_interval(mean, se, min(len(defined) - 1, max_df))
    return [mean, interval.lower, interval.upper], "; ".join(filter(None, [note, interval.note]))


def _describe_gains(view: heldout.ResultView, table: pd.DataFrame) -> Iterator[str]:
    """Yield a finding for each learner whose first metric improves over the larger sizes."""
    signs = {"higher": 1, "lower": -1}
    names = [n for n in table["metric"].unique() if view.declarations[n]["better"] in signs]
    for _, rows in table[table["metric"].isin(names[:1])].groupby("learner", sort=False):
        records: Any = next(iter(reporting.split_by_facet_and_learner(rows).values()))
        half, last = records.iloc[[(len(records) - 1) // 2, -1]].to_dict("records")
        sign = signs[view.declarations[names[0]]["better"]]
        if min(sign * half["change_lower"], sign * half["change_upper"]) > 0:
            before, after = (
                reporting.format_estimate(row["estimate"], np.nan, np.nan) for row in (half, last)
            )
            yield (
                f"{half['learner']} is still learning{targets.describe_target(half)}: its "
                f"{names[0]} is {before} with {half['training_size']:,} training rows, and {after} "
                f"with {last['training_size']:,}."
            )


def _plot_curves(view: heldout.ResultView, table: pd.DataFrame) -> Figure:
    parts: dict[tuple[str, ...], dict[str, pd.DataFrame]] = {}
    for (learner, facet), rows in reporting.split_by_facet_and_learner(table).items():
        for metric, curve in rows.groupby("metric", sort=False):
            parts.setdefault((str(metric), facet), {})[learner] = curve
    figure, panels = reporting.create_facets(parts, table["metric"].nunique(), sharey=False)
    colours = {name: reporting.get_colour(name, view.learners) for name in table["learner"]}
    for axes, (metric, _), curves in panels:
        for learner, rows in curves.items():
            sizes, colour = rows["training_size"], colours[learner]
            axes.fill_between(sizes, rows["lower"], rows["upper"], color=colour, alpha=0.15, lw=0)
            axes.plot(sizes, rows["estimate"], color=colour, marker="o", ms=3, lw=1.4)
        if not isinstance(ideal := view.declarations[metric]["better"], str | None):
            reporting.draw_reference_line(axes, y=ideal)
    reporting.add_legend(figure, {name: {"color": colour} for name, colour in colours.items()})
    reporting.set_axis_labels(figure, "Training rows")
    return figure
