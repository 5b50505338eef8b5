"""Permutation importance."""

from typing import ClassVar

import attrs
import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

import heldout
from heldout import reporting
from heldout.stats import compute_t_interval

_PERMUTATION_COUNT = 5
_MAX_PLOTTED_PREDICTORS = 15
_CAPTION = (
    "How much each model relies on each predictor, with 95% intervals. Correlated predictors share "
    "their importance, and it is not a causal effect."
)
_METHODS = (
    "A predictor's importance was the rise in the held-out mean squared error when it was "
    f"shuffled among the test rows, averaged over {_PERMUTATION_COUNT} shuffles."
)


@attrs.frozen
class Importance(heldout.Analysis):
    """How much shuffling each predictor adds to the held-out mean squared error."""

    name = "importance"
    title = "Importance of predictors"
    columns: ClassVar = {"importance": "learner predictor estimate se lower upper p_value note"}

    def measure_fold(
        self, model: heldout.Trained, test: heldout.Sample, seed: int
    ) -> heldout.Array:
        rng, increases = np.random.default_rng(seed), np.zeros(test.x.values.shape)
        probabilities = None if test.weights is None else test.weights / test.weights.sum()
        errors = test.outcome.compute_squared_errors(test, model.predict(test.x))
        for _ in range(_PERMUTATION_COUNT):
            # Under sampling weights, replacement values are drawn as the population supplies them.
            donors = rng.choice(len(test), len(test), probabilities is not None, probabilities)
            for j, name in enumerate(test.x.names):
                permuted = model.predict(test.x.assign(name, test.x.values[donors, j]))
                increases[:, j] += test.outcome.compute_squared_errors(test, permuted) - errors
        return increases / _PERMUTATION_COUNT

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        sample, rows = context.sample, []
        proportions, design = sample.case_weights / sample.case_weights.sum(), sample.design
        for learner, increases in context.fold_values.items():
            for name, values in zip(sample.x.names, increases.T, strict=True):
                mean = float(proportions @ values)
                se = design.estimate_variance(proportions * (values - mean)) ** 0.5
                interval = compute_t_interval(mean, se, design.df).to_row()
                rows.append({"learner": learner, "predictor": name, "estimate": mean} | interval)
        return heldout.AnalysisOutput(tables={"importance": pd.DataFrame(rows)})

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        if view.tables["importance"].empty:
            return None
        return heldout.Section(
            figures={"importance": heldout.Plot(_CAPTION, lambda: _plot_importance(view))},
            blocks=[reporting.Heading(cls.title), reporting.FigureBlock("importance")],
            methods=[_METHODS],
        )


def _plot_importance(view: heldout.ResultView) -> Figure:
    table = view.tables["importance"]
    means = table.groupby("predictor")["estimate"].mean()
    names = means.nlargest(_MAX_PLOTTED_PREDICTORS).index.tolist()
    groups = table[table["predictor"].isin(names)].groupby("learner", sort=False)
    titles = [str(learner) for learner, _ in groups]
    figure, axes = reporting.create_panels(titles, size=(2.9, 0.7 + 0.2 * len(names)))
    for panel, (_, rows) in zip(axes, groups, strict=True):
        reporting.draw_intervals(
            panel, rows, view.learners, key="predictor", names=names, reference=0
        )
    reporting.set_axis_labels(figure, "Rise in mean squared error when shuffled")
    if len(means) > len(names):
        reporting.add_note(figure, f"The {len(names)} most important of {len(means):,}.")
    return figure
