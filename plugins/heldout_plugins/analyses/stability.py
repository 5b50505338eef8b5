"""The instability of each person's prediction (Riley and Collins, 2023)."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import attrs
import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

import heldout
from heldout import Array, Index, reporting
from heldout_plugins.analyses import targets

# These bound the memory of the refits' predictions: at 200 replicates, 40 MB for each learner.
_MAX_ROW_COUNT, _MAX_VALUE_COUNT = 5000, 25_000
_MIN_REFIT_COUNT = 2
_BIN_COUNT, _MIN_ROWS_PER_BIN = 12, 5


class _TrackedRows(NamedTuple):
    """Indices of the training sample, with their weights and the final model's predictions."""

    indices: Index
    weights: Array
    predicted: Array


@attrs.frozen
class Stability(heldout.Analysis):
    """How much each person's prediction varies between models refitted to resamples."""

    name = "stability"
    title = "Stability of predictions"
    default = True
    columns: ClassVar = {"stability": "learner row predicted lower upper mape note"}

    def applies(self, context: heldout.AnalysisContext) -> bool:
        return bool(targets.list_fitted_learners(context))

    def plan_refits(
        self, context: heldout.AnalysisContext, learner: str
    ) -> heldout.RefitPlan | None:
        if context.get_learner(learner).is_fixed:
            return None
        tracked = context.compute_once(_track_rows, learner)
        sample = targets.get_training_sample(context)
        # The refits' predictions of all the rows are shared with other analyses.
        x = None if len(tracked.indices) == len(sample) else sample.x.take(tracked.indices)
        return heldout.RefitPlan(partial(_predict_rows, context.outcome, x), tracked.predicted.size)

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        notes = targets.describe_omissions(context, self.name, context.refit_values)
        if not context.refit_values:
            return heldout.AnalysisOutput(notes=notes)
        parts = [part for name in context.refit_values for part in _tabulate_rows(context, name)]
        settings = {
            "replicates": max(map(len, context.refit_values.values())),
            "rows": len(targets.get_training_sample(context)),
        }
        return heldout.AnalysisOutput(
            tables=targets.stack_tables("stability", parts),
            notes=notes,
            settings={"stability": settings},
        )

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        if (table := view.tables["stability"]).empty:
            return None
        quantity, summary = targets.describe_quantity(view.outcome), _summarize_rows(table)
        caption = (
            f"Prediction instability. A vertical line spans the central 95% of one person's "
            f"predicted {quantity}s over the refitted models. Black lines are local medians of "
            "those limits, and the dashed line marks no change."
        )
        figures = {"stability": heldout.Plot(caption, lambda: _plot_predictions(view))}
        if "threshold" in table:
            figures["reclassification"] = heldout.Plot(
                "Classification instability: the proportion of refitted models that put a person "
                "on the other side of a threshold (dashed) than the final model does.",
                lambda: _plot_reclassification(view),
            )
        headers = {"mape": "Mean MAPE", "width": "Mean width", "reclassified": "Reclassified"}
        return heldout.Section(
            figures=figures,
            findings=_describe_instability(view, summary),
            blocks=[
                reporting.Heading(cls.title),
                f"How far the final model's predictions of {_describe_rows(view)} would move if it "
                "were developed on another sample of the same size. A person's MAPE is the mean "
                f"absolute difference between the refitted models' {quantity}s and the final "
                "model's. The width is that of their central 95%.",
                reporting.build_grid(
                    summary, view.titles.extend(headers), list(summary).index("mape")
                ),
                *filter(None, table["note"].unique()),
                *map(reporting.FigureBlock, figures),
            ],
            methods=[
                "For the stability of predictions (Riley and Collins, 2023), every step of fitting "
                f"was repeated in {view.study['stability']['replicates']:,} resamples, and each "
                f"refitted model predicted {_describe_rows(view)}."
            ],
        )


def _track_rows(context: heldout.AnalysisContext, learner: str) -> _TrackedRows:
    sample = targets.get_training_sample(context)
    predicted = targets.predict_targets(context.get_model(learner), sample.x)
    max_count = min(_MAX_ROW_COUNT, _MAX_VALUE_COUNT // predicted.shape[1])
    indices, weights = targets.select_rows(predicted[:, 0], sample.case_weights, max_count)
    return _TrackedRows(indices, weights, predicted[indices])


def _predict_rows(
    outcome: heldout.OutcomeType, x: heldout.Features | None, refit: heldout.Refit
) -> Array:
    return targets.compute_targets(refit.predict(x), outcome)


def _tabulate_rows(context: heldout.AnalysisContext, learner: str) -> Iterator[pd.DataFrame]:
    """Yield the rows of each target and threshold."""
    sample, outcome = targets.get_training_sample(context), context.outcome
    indices, weights, predicted = context.compute_once(_track_rows, learner)
    values = context.refit_values[learner]
    refitted = values[np.isfinite(values).all(axis=1)].reshape(-1, *predicted.shape)
    failed_count = len(values) - len(refitted)
    note = f"{failed_count:,} of {len(values):,} refits of {learner} gave no predictions"
    if len(refitted) < _MIN_REFIT_COUNT:
        refitted = np.full((1, *predicted.shape), np.nan)
    lower, upper = np.quantile(refitted, [0.025, 0.975], axis=0)
    mape = np.abs(refitted - predicted).mean(axis=0)
    (prevalences,) = targets.compute_targets(outcome.fit_baseline(sample), outcome)
    assert context.training_rows is not None
    for j, keys in enumerate(targets.list_targets(outcome)):
        columns = {"row": context.training_rows[indices], "predicted": predicted[:, j]}
        table = pd.DataFrame(columns).assign(lower=lower[:, j], upper=upper[:, j], mape=mape[:, j])
        if sample.weights is not None:
            table["weight"] = weights
        changes: list[tuple[dict[str, float], heldout.Mask | None]]
        if not outcome.has_classes:
            changes = [({}, None)]
        elif targets.has_unordered_classes(outcome):
            changes = [({}, (refitted.argmax(axis=2) == j) != (predicted.argmax(axis=1) == j))]
        else:
            changes = [
                ({"threshold": t}, (refitted[:, :, j] >= t) != (predicted[:, j] >= t))
                for t in context.thresholds or [prevalences[j]]
            ]
        for threshold, is_changed in changes:
            part = table.assign(**threshold)
            if is_changed is not None:
                part["reclassified"] = np.where(np.isnan(mape[:, j]), np.nan, is_changed.mean(0))
            part["note"] = note if failed_count else ""
            yield targets.label_table(part, keys | {"learner": learner})


def _summarize_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the weighted means over people, for each learner, target and threshold."""
    keys = [table[name] for name in ("learner", "horizon", "class", "threshold") if name in table]
    weights = table["weight"] if "weight" in table else pd.Series(1.0, table.index)
    values = table.assign(width=table["upper"] - table["lower"])
    values = values.filter(["mape", "width", "reclassified"]).mul(weights, axis=0)
    totals = values.groupby(keys, sort=False).sum(min_count=1)
    return totals.div(weights.groupby(keys, sort=False).sum(), axis=0).reset_index()


def _describe_rows(view: heldout.ResultView) -> str:
    total = view.study["stability"]["rows"]
    tracked = view.tables["stability"].groupby("learner")["row"].nunique().max()
    if tracked == total:
        return f"all {total:,} analysed rows"
    return f"{tracked:,} of the {total:,} analysed rows (spread evenly over the predictions)"


def _describe_instability(view: heldout.ResultView, summary: pd.DataFrame) -> Iterator[str]:
    """Yield a finding for each learner of which a refit reclassifies over a tenth of people."""
    if "reclassified" not in summary:
        return
    unstable = summary[summary["reclassified"] > 0.1].sort_values("reclassified", ascending=False)
    for row in unstable.drop_duplicates("learner").to_dict("records"):
        rule = f" at a threshold of {100 * row['threshold']:.3g}%" if "threshold" in row else ""
        yield (
            f"The predictions of {row['learner']}{targets.describe_target(row)} are unstable: a "
            f"refitted model changes a person's risk by {100 * row['mape']:.2g} percentage points "
            f"on average, and reclassifies {row['reclassified']:.0%} of people{rule}."
        )


def _plot_predictions(view: heldout.ResultView) -> Figure:
    parts = reporting.split_by_facet_and_learner(view.tables["stability"])
    figure, panels = reporting.create_facets(parts)
    for axes, (learner, _), part in panels:
        rows = part.drop_duplicates("row")
        axes.vlines(
            rows["predicted"],
            rows["lower"],
            rows["upper"],
            color=reporting.get_colour(learner, view.learners),
            linewidth=0.6,
            alpha=float(np.clip(8 / len(rows) ** 0.6, 0.05, 0.6)),
            rasterized=True,
        )
        bins = rows[["predicted", "lower", "upper"]].groupby(pd.cut(rows["predicted"], _BIN_COUNT))
        limits = bins.median()[bins.size() >= _MIN_ROWS_PER_BIN]
        axes.plot(limits["predicted"], limits[["lower", "upper"]], color="black", linewidth=0.9)
    for axes, _, _ in panels:
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # the line would extend them
        reporting.draw_reference_line(axes)
    quantity = targets.describe_quantity(view.outcome).capitalize()
    reporting.set_axis_labels(
        figure, f"{quantity} from the final model", f"{quantity} from refitted models"
    )
    return figure


def _plot_reclassification(view: heldout.ResultView) -> Figure:
    parts = reporting.split_by_facet_and_learner(view.tables["stability"])
    figure, panels = reporting.create_facets(parts)
    for axes, (learner, _), rows in panels:
        colour = reporting.get_colour(learner, view.learners)
        shown = rows[rows["reclassified"] > 0] if rows["threshold"].nunique() > 1 else rows
        axes.scatter(shown["predicted"], shown["reclassified"], 7, colour, lw=0, rasterized=True)
        for threshold in rows["threshold"].unique():
            reporting.draw_reference_line(axes, x=threshold)
    reporting.set_axis_labels(figure, "Risk from the final model", "Proportion reclassified")
    return figure
