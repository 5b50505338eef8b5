"""The size of each regression, and what selection and shrinkage do to it over refits."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

import heldout
from heldout import Array, Equation, Sample, reporting
from heldout_plugins.analyses import targets
from heldout_plugins.analyses.equations import (
    NO_EQUATION_REASON,
    build_final_equation,
    evaluate_design,
    label_model,
    list_estimated_terms,
    prepare_features,
)
from heldout_plugins.learners.adjustment.likelihoods import build_partial_likelihood
from heldout_plugins.learners.adjustment.procedure import fit_slopes, separate_copies

_MIN_EVENTS_PER_PARAMETER = 10
_EVENT_DEFINITIONS = {
    "continuous": "all the rows",
    "survival": "a cause's events over all follow-up in a Cox model, and otherwise the rows of the "
    "rarer class by the horizon",
    "ordinal": "the rows of the rarer class or, for proportional odds, the rows times 1 minus the "
    "sum of the cubed class proportions",
}
_SLOPE_METHODS = (
    "A Cox model's calibration slope over all follow-up was corrected for optimism by Harrell's "
    "bootstrap."
)


@attrs.frozen
class Selection(heldout.Analysis):
    """Each regression's events per parameter, and how often refits select each predictor."""

    name = "selection"
    title = "Model size and selection"
    default = True
    columns: ClassVar = {
        "selection": "learner cause predictor proportion selected",
        "model_size": "learner cause events parameters events_per_parameter shrinkage slope",
    }

    def plan_refits(
        self, context: heldout.AnalysisContext, learner: str
    ) -> heldout.RefitPlan | None:
        equation = build_final_equation(context, learner)
        if equation is None or (equation.dropped is None and not _has_slope(equation)):
            return None
        groups, labels = _list_groups(equation), list(equation.labels or [""])
        measure = functools.partial(_measure_refit, groups, len(labels))
        return heldout.RefitPlan(measure, len(labels) * (1 + len(groups)))

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        rows: dict[str, list[Any]] = {name: [] for name in self.columns}
        for learner in context.fits:
            equation, sample = build_final_equation(context, learner), context.training_sample
            if equation is None or sample is None:
                continue
            groups, labels = _list_groups(equation), equation.labels or [""]
            means = np.full((len(labels), 1 + len(groups)), np.nan)
            if learner in context.refit_values:
                means.flat = pd.DataFrame(context.refit_values[learner]).mean().to_numpy()
            slopes = _fit_slopes(context.get_model(learner), equation, sample) - means[:, 0]
            size = len(list_estimated_terms(equation))
            for k, label in enumerate(labels):
                events = _count_events(sample, equation, k)
                factor = equation.shrinkage[k] if equation.shrinkage else np.nan
                ratio = events / size if size else np.nan
                rows["model_size"].append((learner, label, events, size, ratio, factor, slopes[k]))
                if equation.dropped is not None:
                    parts = zip(groups, means[k, 1:], _find_kept(equation, groups, k), strict=True)
                    rows["selection"] += [
                        (learner, label, ":".join(g), *rest) for g, *rest in parts
                    ]
        tables = {k: pd.DataFrame(v, columns=self.columns[k].split()) for k, v in rows.items()}
        reported = set(tables["model_size"]["learner"])
        notes = targets.describe_omissions(context, self.name, reported, NO_EQUATION_REASON)
        return heldout.AnalysisOutput(tables=tables, notes=notes)

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        sizes, selection = view.tables["model_size"], view.tables["selection"]
        if sizes.empty:
            return None
        events = _EVENT_DEFINITIONS.get(view.outcome.kind, "the rows of the rarer class")
        text = f"Parameters are counted before any selection. Events are {events}."
        blocks: list[Any] = [reporting.Heading(cls.title), text, _build_grid(view, sizes, 1)]
        methods = []
        if sizes["shrinkage"].notna().any():
            methods.append(
                "A model with shrinkage had its slopes multiplied by one factor, and its intercept "
                "or baseline hazard estimated again, in every fold and refit."
            )
        if sizes["slope"].notna().any():
            methods.append(_SLOPE_METHODS)
            blocks.append(
                "The slope is that of the linear predictor over all follow-up, corrected for "
                "optimism. For an unshrunken model it estimates the shrinkage that is needed."
            )
        if len(selection):
            methods.append(
                "Whole predictors were dropped by backward selection on AIC, which was repeated in "
                "every fold and refit."
            )
            selected = np.where(selection["selected"], "yes", "no")
            blocks.append("The proportion of refits that kept each predictor, and the final model:")
            blocks.append(_build_grid(view, selection.assign(selected=selected), 2))
        return heldout.Section(blocks=blocks, findings=list(_list_findings(view)), methods=methods)


def _has_slope(equation: Equation) -> bool:
    """Return whether the slope is not among the metrics, which a horizon confines."""
    return equation.ratio == "hazard_ratio" and equation.build_design is not None


def _list_groups(equation: Equation) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(list_estimated_terms(equation).values()))


def _find_kept(equation: Equation, groups: list[tuple[str, ...]], index: int) -> list[bool]:
    dropped = () if equation.dropped is None else equation.dropped[index]
    kept = {names for term, names in list_estimated_terms(equation).items() if term not in dropped}
    return [group in kept for group in groups]


def _measure_refit(groups: list[tuple[str, ...]], count: int, refit: heldout.Refit) -> Array:
    """Return, for each of `count` causes, the slope's optimism and whether each group is kept."""
    values = np.full((count, 1 + len(groups)), np.nan)
    if (equation := refit.model.build_equation()) is not None:
        train, test = (
            _fit_slopes(refit.model, equation, s) for s in (refit.resample, refit.sample)
        )
        for k in range(min(count, len(equation.estimates))):  # a resample can lack a cause
            values[k] = train[k] - test[k], *_find_kept(equation, groups, k)
    return values


def _fit_slopes(model: heldout.Trained, equation: Equation, sample: Sample) -> Array:
    """Return the Cox slope of each linear predictor, in the rows whose levels the model knows."""
    if equation.build_design is None or not _has_slope(equation):
        return np.full(len(equation.estimates), np.nan)
    sample = attrs.evolve(sample, x=prepare_features(model, sample.x))
    is_factor = [column.levels is not None for column in sample.x.columns]
    sample = separate_copies(sample.take(~(sample.x.values[:, is_factor] < 0).any(axis=1)))
    (values, offset, strata), slopes = evaluate_design(equation, sample.x), []
    for cause, predictor in enumerate((equation.estimates * ~equation.is_offset) @ values.T, 1):
        likelihood = build_partial_likelihood(sample, offset, cause, strata)
        slopes.append(fit_slopes(likelihood, predictor[None, likelihood.order])[0])
    return np.array(slopes)


def _count_events(sample: Sample, equation: Equation, index: int) -> int:
    """Return the count that limits the precision of the linear predictor at `index`."""
    if sample.kind == "continuous":
        return len(sample)
    if equation.thresholds:  # Whitehead's effective sample size
        proportions = np.bincount(sample.y.astype(np.intp)) / len(sample)
        return round(len(sample) * (1 - float((proportions**3).sum())))
    if equation.ratio == "hazard_ratio":
        return int((sample.y == index + 1).sum())
    classes = sample.y.astype(np.intp)
    if sample.kind == "survival":  # a binary learner is fitted to the event by the horizon
        classes = (classes == 1) * np.less_equal(
            sample.outcome_values[1], sample.outcome.horizons[0]
        )
    counts = np.unique(classes, return_counts=True)[1]
    return int(counts[[0, index + 1]].min()) if len(counts) > index + 1 else 0


def _build_grid(view: heldout.ResultView, table: pd.DataFrame, key_count: int) -> reporting.Grid:
    table = table.replace({"cause": {"": np.nan}}).dropna(axis="columns", how="all")
    table = table.fillna({"cause": ""})
    return reporting.build_grid(table, view.titles, key_count + ("cause" in table))


def _list_findings(view: heldout.ResultView) -> Iterator[str]:
    noun = "rows" if view.outcome.kind == "continuous" else "events"
    for row in view.tables["model_size"].to_dict("records"):
        if row["events_per_parameter"] < _MIN_EVENTS_PER_PARAMETER:
            yield (
                f"{label_model(row['learner'], row['cause'])} has too few {noun} for its size: "
                f"{row['events']:,} for {row['parameters']:,} candidate parameters, or "
                f"{row['events_per_parameter']:.1f} each. Below {_MIN_EVENTS_PER_PARAMETER}, "
                "expect overfitting and unstable predictions."
            )
