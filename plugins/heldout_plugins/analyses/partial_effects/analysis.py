"""The partial effects of any learner, with limits from its coefficients or from refits."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import attrs
import numpy as np
import pandas as pd

import heldout
from heldout import Array
from heldout.stats import compute_bootstrap_interval
from heldout_plugins.analyses import predictor_values, targets
from heldout_plugins.analyses.equations import describe_separation
from heldout_plugins.analyses.partial_effects import contrasts
from heldout_plugins.analyses.partial_effects.curves import Population, select_values
from heldout_plugins.analyses.partial_effects.section import build_section

_MAX_PREDICTOR_COUNT = 24
# A curve is a mean over up to 1,000 rows: fewer in a wide table, and in each refit.
_MAX_ROW_COUNT, _MIN_ROW_COUNT, _MAX_CELL_COUNT = 1000, 100, 10**6


@attrs.frozen(eq=False)
class _Curves:
    """One final model's mean predictions.

    Attributes:
        grids: Each predictor's name and values.
        estimates: Shape (all values, targets).
        undefined: The reason that a predictor has no curve, by its name.
        linearization: The source of the limits, unless that is the refits.
        separation: Why there are no limits, if a coefficient diverges. It diverges in every refit
            too, so their percentiles would claim certainty.
    """

    population: Population
    grids: Sequence[tuple[str, Array]]
    estimates: Array
    undefined: dict[str, str]
    linearization: heldout.Linearization | None
    separation: str


@attrs.frozen
class PartialEffects(heldout.Analysis):
    """The mean prediction with one predictor set to each value, and a regression's contrasts.

    Attributes:
        predictors: Those to vary. By default all, or the 24 with the largest effects.
    """

    name = "partial_effects"
    title = "Partial effects"
    default = True
    columns: ClassVar = {
        "partial_effects": "learner predictor value number estimate lower upper note",
        "predictor_contrasts": contrasts.COLUMNS,
    }
    predictors: tuple[str, ...] = ()

    def applies(self, context: heldout.AnalysisContext) -> bool:
        return bool(targets.list_fitted_learners(context))

    def validate(self, context: heldout.AnalysisContext) -> None:
        names = targets.get_training_sample(context).x.names
        if unknown := [name for name in self.predictors if name not in names]:
            raise heldout.SettingsError(
                f"The option `predictors` of 'partial_effects' has {unknown}, which must be among "
                "the study's predictors."
            )

    def plan_refits(
        self, context: heldout.AnalysisContext, learner: str
    ) -> heldout.RefitPlan | None:
        curves = context.compute_once(self._compute_curves, learner)
        if (
            curves.linearization
            or curves.separation
            or not curves.grids
            or context.get_learner(learner).is_fixed
        ):
            return None
        subset = curves.population.select_subset(_MIN_ROW_COUNT)
        # The subset's own sampling error is removed by its difference from the final model.
        offsets = curves.estimates - subset.predict_means(context.get_model(learner), curves.grids)
        return heldout.RefitPlan(
            partial(_measure_refit, subset, curves.grids, offsets), offsets.size
        )

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        sample, settings = targets.get_training_sample(context), []
        curve_parts, contrast_parts = list[pd.DataFrame](), list[pd.DataFrame]()
        for learner in context.model_labels:
            curves = context.compute_once(self._compute_curves, learner)
            columns, keys = self._list_columns(context, learner), {"learner": learner}
            curve_parts += _tabulate_curves(context, learner, curves)
            if rows := list(contrasts.list_contrasts(context.get_model(learner), sample, columns)):
                contrast_parts.append(pd.DataFrame([keys | row for row in rows]))
            settings.append(
                keys
                | {"rows": len(curves.population.x), "predictors": len(columns)}
                | {"has_linearization": curves.linearization is not None}
                | {"replicates": len(context.refit_values.get(learner, ()))}
            )
        reported = {part["learner"].iloc[0] for part in curve_parts}
        return heldout.AnalysisOutput(
            tables=targets.stack_tables("partial_effects", curve_parts)
            | targets.stack_tables("predictor_contrasts", contrast_parts),
            settings={"partial_effects": {"rows": len(sample), "learners": settings}},
            notes=targets.describe_omissions(
                context,
                self.name,
                reported,
                "it uses none of the selected predictors, or none that varies",
            ),
        )

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        return None if view.tables["partial_effects"].empty else build_section(cls.title, view)

    def _list_columns(self, context: heldout.AnalysisContext, learner: str) -> list[heldout.Column]:
        columns = predictor_values.list_varying_columns(context, learner)
        return [c for c in columns if c.name in self.predictors or not self.predictors]

    def _compute_curves(self, context: heldout.AnalysisContext, learner: str) -> _Curves:
        sample, model = targets.get_training_sample(context), context.get_model(learner)
        columns, equation = self._list_columns(context, learner), model.build_equation()
        row_count = _MAX_CELL_COUNT // max(len(columns) * len(sample.x.terms), 1)
        population = Population.from_sample(
            sample, model, int(np.clip(row_count, _MIN_ROW_COUNT, _MAX_ROW_COUNT))
        )
        aliased = set() if equation is None else predictor_values.list_aliased_predictors(equation)
        grids, means, undefined = {}, {}, {}
        for column in columns:
            grids[name := column.name] = select_values(sample, column)
            try:
                if name in aliased:
                    undefined[name] = contrasts.ALIASED_NOTE
                else:
                    means[name] = population.predict_means(model, [(name, grids[name])])
            except heldout.DataError as error:  # a term such as log(a - b) may be undefined
                undefined[name] = f"some rows cannot take its values: {error}"
        ranked = sorted(means, key=lambda name: -np.ptp(means[name], axis=0).max())
        names = [name for name in means if self.predictors or name in ranked[:_MAX_PREDICTOR_COUNT]]
        linearization = context.linearize_model(learner)
        if linearization is not None and (
            np.isnan(linearization.covariance).any()
            or (
                equation
                and equation.groups
                and np.isnan(linearization.differentiate(population.x)).any()
            )
        ):
            linearization = None
        empty = np.empty((0, len(targets.list_targets(context.outcome))))
        estimates = np.concatenate([empty, *(means[name] for name in names)])
        return _Curves(
            population,
            [(n, grids[n]) for n in names],
            estimates,
            undefined,
            linearization,
            describe_separation(equation),
        )


def _measure_refit(
    subset: Population, grids: Sequence[tuple[str, Array]], offsets: Array, refit: heldout.Refit
) -> Array:
    return subset.predict_means(refit.model, grids) + offsets


def _compute_limits(
    context: heldout.AnalysisContext, learner: str, curves: _Curves
) -> tuple[Array, Array]:
    """Return the limits, shape (2, values, targets), and the notes, shape (values, targets)."""
    estimates = curves.estimates
    if curves.grids and (linearization := curves.linearization) is not None:
        width = estimates.shape[1] * linearization.covariance.shape[1]
        average = partial(curves.population.average, linearization.differentiate, width=width)
        values = np.concatenate([average([grid]) for grid in curves.grids])
        limits = linearization.compute_limits(targets.sum_over_cuts(values, context.outcome))
        return limits, np.where(np.isnan(limits[0]), linearization.describe_absent_limits(), "")
    if learner not in context.refit_values:
        note = f"no interval: {curves.separation or 'the model is not fitted to the rows'}"
        return np.full((2, *estimates.shape), np.nan), np.full(estimates.shape, note)
    df = targets.get_training_sample(context).design.cluster_df
    intervals = [
        compute_bootstrap_interval(estimate, replicates, df)
        for estimate, replicates in zip(
            estimates.flat, context.refit_values[learner].T, strict=True
        )
    ]
    limits = np.reshape(
        np.transpose([(i.lower, i.upper) for i in intervals]), (2, *estimates.shape)
    )
    notes = np.reshape([interval.note for interval in intervals], estimates.shape)
    return limits.clip(0, 1) if context.outcome.has_classes else limits, notes


def _tabulate_curves(
    context: heldout.AnalysisContext, learner: str, curves: _Curves
) -> Iterator[pd.DataFrame]:
    """Yield the rows of each target. A predictor without a curve has one row, with the reason."""
    columns = {column.name: column for column in curves.population.x.columns}
    rows = [
        row
        for name, values in curves.grids
        for row in predictor_values.describe_values(columns[name], values)
    ]
    rows += [{"predictor": name, "value": "", "number": np.nan} for name in curves.undefined]
    if not rows:
        return
    table = pd.DataFrame(rows)
    (lower, upper), notes = _compute_limits(context, learner, curves)
    for j, keys in enumerate(targets.list_targets(context.outcome)):
        values = {"estimate": curves.estimates[:, j], "lower": lower[:, j], "upper": upper[:, j]}
        part = table.join(pd.DataFrame(values))
        part["note"] = [*notes[:, j].tolist(), *curves.undefined.values()]
        yield targets.label_table(part, keys | {"learner": learner})
