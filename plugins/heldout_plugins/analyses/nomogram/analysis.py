"""The nomogram's tables and page section."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

import heldout
from heldout import reporting
from heldout_plugins.analyses import predictor_values, targets
from heldout_plugins.analyses.nomogram.points import (
    describe_obstacle,
    select_round_step,
    tabulate_points,
)
lazy from heldout_plugins.analyses.nomogram.plot import plot_nomogram

_MAX_TOTAL_COUNT = 20


@attrs.frozen
class Nomogram(heldout.Analysis):
    """An additive regression as points for each predictor, and the prediction for their total."""

    name = "nomogram"
    title = "Nomogram"
    outcomes = ("binary", "continuous", "survival")  # type: ignore[assignment]
    columns: ClassVar = {
        "nomogram": "learner predictor value number points note",
        "nomogram_totals": "learner points estimate",
    }

    def validate(self, context: heldout.AnalysisContext) -> None:
        targets.get_training_sample(context)

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        sample, points, totals = targets.get_training_sample(context), [], []
        for learner in context.model_labels:
            model, keys = context.get_model(learner), {"learner": learner}
            columns = predictor_values.list_varying_columns(context, learner)
            obstacle = describe_obstacle(model, sample, columns)
            if not obstacle and (
                tables := tabulate_points(model, context.outcome, sample, columns)
            ):
                points.append(targets.label_table(tables[0], keys))
                totals.append(targets.label_table(tables[1], keys))
            else:
                note = obstacle or "its prediction depends on no predictor"
                row = {"predictor": "", "value": "", "number": np.nan, "points": np.nan}
                points.append(pd.DataFrame([keys | row | {"note": note}]))
        return heldout.AnalysisOutput(
            tables=targets.stack_tables("nomogram", points)
            | targets.stack_tables("nomogram_totals", totals),
            notes=targets.describe_omissions(context, self.name, context.model_labels),
        )

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        if (table := view.tables["nomogram"]).empty:
            return None
        absent, figures = table[table["points"].isna()], dict[str, heldout.Plot]()
        blocks: list[Any] = [reporting.Heading(cls.title)]
        for learner, totals in view.tables["nomogram_totals"].groupby("learner", sort=False):
            points = table[table["learner"] == learner]
            points, totals = (t.dropna(axis="columns", how="all") for t in (points, totals))
            name = f"nomogram_{len(figures) + 1}" if figures else "nomogram"
            draw = partial(plot_nomogram, points, totals, view.outcome)
            figures[name] = heldout.Plot(_describe_figure(view, str(learner), totals), draw)
            grids = list(_build_grids(view, points, totals))
            blocks += [
                reporting.FigureBlock(name),
                reporting.Details(f"Points of {learner}", grids),
            ]
        methods = (
            "The nomogram rescales each predictor's part of the linear predictor, so that the "
            "widest spans 100 points."
        )
        return heldout.Section(
            figures=figures,
            findings=[
                f"{learner} has no nomogram: {note}."
                for learner, note in zip(absent["learner"], absent["note"], strict=True)
            ],
            blocks=blocks,
            methods=[methods] if figures else [],
        )


def _describe_figure(view: heldout.ResultView, learner: str, totals: pd.DataFrame) -> str:
    ending = f"read the predicted {targets.describe_quantity(view.outcome)} below their total"
    if "competing_points" in totals:
        ending = "add them for each cause. The contours give the risk of the event at both totals"
    return (
        f"The final model of {learner}, for a person with no missing value. Read each predictor's "
        f"points on the scale above it, and {ending}."
    )


def _build_grids(
    view: heldout.ResultView, points: pd.DataFrame, totals: pd.DataFrame
) -> Iterator[Any]:
    keys = points.filter(["cause", "predictor", "value"])
    yield reporting.build_grid(
        keys.assign(points=points["points"].round().astype(int)), view.titles, keys.shape[1]
    )
    if "competing_points" not in totals:
        step = select_round_step(max(totals["points"].max() / _MAX_TOTAL_COUNT, 1))
        parts = reporting.split_by_facet_and_learner(totals[totals["points"] % step == 0])
        quantity = targets.describe_quantity(view.outcome)
        columns = {
            quantity + targets.describe_target(rows.iloc[0].to_dict()): rows["estimate"].to_numpy()
            for rows in parts.values()
        }
        total_points = next(iter(parts.values()))["points"].to_numpy(int)
        yield reporting.build_grid(pd.DataFrame({"total_points": total_points} | columns))
