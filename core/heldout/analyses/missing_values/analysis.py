"""The missing values that an imputer filled, and the question that its scores answer."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.missing_values.tables import (
    PATTERN_COLUMNS,
    VALUE_COLUMNS,
    build_pattern_table,
    build_value_table,
)
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.run import Run
from heldout.analyses.scopes import get_prediction_scope
from heldout.analyses.view import ResultView
from heldout.arrays import Array
from heldout.data.features import Features
from heldout.data.imputer_spec import is_multiple, split_imputer
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import impute_sample
from heldout.imputation.single import fit_imputer
from heldout.reporting.blocks import Block, Details, FigureBlock, Heading
from heldout.reporting.grids import build_grid
from heldout.reporting.section import Plot, Section
lazy from heldout.analyses.missing_values import plots

_SINGLE_METHODS = {
    "median": "filled with the training rows' median or most frequent level, with an indicator "
    "of missingness",
    "iterative": "filled by chained regressions on the other predictors, learned from the "
    "training rows",
    "native": "passed to the learners, which handle them",
}
_PATTERN_CAPTION = "The most frequent patterns of missing (dark) predictors, with their rows."
_VALUE_CAPTION = (
    "Observed and imputed values: the median and quartiles of a number, or the percentage at each "
    "level. They differ when people with and without the value differ in other ways."
)


class MissingValues(Analysis):
    """With an imputer, the missing predictors of the analysed rows, with those of `test`.

    Tables:
        missing_patterns: The 20 most frequent patterns, with a row for each `variable` that a
            pattern lacks. The pattern of complete rows has an empty `variable`.
        imputed_values: Unweighted summaries of each incomplete predictor's observed values, and of
            its imputed values over all imputations. `n` counts rows.
    """

    name = "missing_values"
    columns: ClassVar = {
        "missing_patterns": " ".join(PATTERN_COLUMNS),
        "imputed_values": " ".join(VALUE_COLUMNS),
    }

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        run, output = context._run, AnalysisOutput()
        if run.evaluator.imputations is None and context.sample.imputer is None:
            return output
        x, imputed = _collect_imputed_values(run)
        if np.isnan(x.values).any():
            output.tables["missing_patterns"] = build_pattern_table(x)
            output.tables["imputed_values"] = build_value_table(x, imputed)
        if (imputations := run.evaluator.imputations) is not None:
            counts = [len(imputations), *(len(values) for values in imputed.values())]
            output.settings["imputations"] = max(counts)
        return output

    @classmethod
    def present(cls, view: ResultView) -> Section | None:
        patterns, values = view.tables["missing_patterns"], view.tables["imputed_values"]
        is_pooled = view.study.get("imputations", 0) > 1
        if patterns.empty and not is_pooled:
            return Section(methods=_describe_single_imputer(view.study))
        figures = {}
        if (patterns["variable"] != "").any():
            figures["missing_patterns"] = Plot(
                _PATTERN_CAPTION, lambda: plots.plot_patterns(patterns)
            )
        if (values["source"] == "imputed").any():
            figures["imputed_values"] = Plot(_VALUE_CAPTION, lambda: plots.plot_values(values))
        describe = _describe_multiple_imputation if is_pooled else _describe_single_imputer
        return Section(
            figures=figures,
            findings=[_describe_question(view.study)],
            blocks=_build_blocks(view),
            methods=describe(view.study),
        )


def _collect_imputed_values(run: Run) -> tuple[Features, dict[str, Array]]:
    """Return the rows' predictors, and the values that the final fit or the scores rest on."""
    sample, parts = run.evaluator.sample, [run.evaluator.imputations]
    x, seed = sample.x, run.evaluator.context.learner_seed
    if run.training is not None:
        has_test_table, sample = (
            run.testing.frame is not run.training.frame,
            run.refit_cohort.sample,
        )
        parts = [impute_sample(sample, seed), *parts * has_test_table]
        x = attrs.evolve(x, values=np.vstack([sample.x.values, *[x.values] * has_test_table]))
    if tables := [part for part in parts if part is not None]:
        count = max(map(len, tables))  # each table has its own number of imputations
        joined = Imputations.concatenate(
            [attrs.evolve(t, values=t.values[np.arange(count) % len(t)]) for t in tables]
        )
        return joined.x, {name: joined.get_column(j) for j, name in enumerate(joined.x.names)}
    if run.training is None or not (is_missing := np.isnan(x.values)).any():
        return x, {}
    filled = fit_imputer(sample, seed).transform(x)
    return x, {
        name: filled.select([name]).values[is_missing[:, j]].T
        for j, name in enumerate(x.names)
        if name in filled.names
    }


def describe_pooling(count: int) -> str:
    return (
        f"The scores are pooled over {count:,} imputations, and describe performance in new people "
        "who have every predictor. They assume that values are missing at random."
    )


def _describe_question(study: Mapping[str, Any]) -> str:
    if (count := study.get("imputations", 0)) > 1:
        return describe_pooling(count)
    return (
        "The scores describe performance in new people who have gaps like these, handled in the "
        'same way. For people who have every predictor, use imputer="multiple".'
    )


def _describe_single_imputer(study: Mapping[str, Any]) -> Iterator[str]:
    if is_multiple(imputer := study["imputer"]):
        yield "No predictor was missing, so none was imputed."
    elif imputer is not None:
        name = str(split_imputer(imputer)[0])
        text = _SINGLE_METHODS.get(name, f"filled by {name}, fitted to the training rows")
        yield f"Missing predictors were {text}, without the outcome."


def _describe_multiple_imputation(study: Mapping[str, Any]) -> Iterator[str]:
    count = study["imputations"]
    if is_multiple(study["imputer"]):
        yield (
            f"Missing predictors were imputed {count:,} times by chained equations, from the other "
            "predictors, the outcome and any design columns, with predictive mean matching for "
            "numbers and multinomial logistic regression for factors."
        )
        if study.get("is_split", "splitter" in study):
            yield "Held-out rows were imputed apart from the training rows."
        elif get_prediction_scope(study):
            yield "The imputations that were scored were drawn independently of those for fitting."
    else:
        yield f"The table had been imputed {count:,} times. Imputed outcomes were not scored."
    yield "Estimates were pooled by Rubin's rules, with Barnard and Rubin's degrees of freedom."


def _build_blocks(view: ResultView) -> Iterator[Block]:
    yield Heading("Missing values")
    yield _describe_question(view.study)
    yield from map(FigureBlock, ("missing_patterns", "imputed_values"))
    if len(values := view.tables["imputed_values"]):
        grid = build_grid(values.dropna(axis="columns", how="all"), view.titles, 3)
        yield Details("Observed and imputed values", [grid])
    if "fmi" in view.tables["metrics"]:
        rows = view.select_metrics("metrics", view.headline).dropna(subset="fmi")
        keys = rows.columns.intersection(["horizon", "threshold", "learner", "metric"])
        grid = build_grid(rows[[*keys, "fmi"]], view.titles, len(keys))
        text = "The share of each score's variance that is due to the missing values."
        yield Details("Fraction of missing information", [text, grid])
