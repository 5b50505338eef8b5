"""The learners, their training, and their fits to all the rows."""

import itertools
from collections.abc import Iterator, Mapping
from typing import ClassVar

import attrs
import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.models.degenerate_fits import (
    describe_averaging,
    describe_degenerate_fits,
    find_degenerate_fits,
)
from heldout.analyses.models.sparse_factors import describe_sparse_factors, find_sparse_factors
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.scopes import get_prediction_scope
from heldout.analyses.view import ResultView
from heldout.errors import format_list
from heldout.fitted.coefficients import format_equations, order_columns
from heldout.fitted.fit import Fit
from heldout.reporting.blocks import (
    Block,
    Details,
    FigureBlock,
    Grid,
    Heading,
    Preformatted,
    format_estimate,
    format_p_value,
)
from heldout.reporting.grids import (
    build_footnotes,
    format_interval_suffix,
)
from heldout.reporting.section import Plot, Section
from heldout.reporting.titles import format_plugin
lazy from heldout.analyses.models.plots import plot_history

_CAPTION = "The loss on the training rows at each step, with a line for each fold."


@attrs.frozen(eq=False)
class Models(Analysis):
    """What was fitted.

    Tables:
        coefficients: With `final_fit`, the coefficients of each learner that has them.
        equations: Their equations.
        history: The training loss of iterative learners.
    """

    name = "models"
    columns: ClassVar = {
        "coefficients": "learner outcome term estimate se lower upper p_value note",
        "equations": "learner equation",
        "history": "learner fold step loss",
    }

    final_fit: bool

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        history = [
            (label, fold, step, loss)
            for label, held_out in context._run.evaluation.successes.items()
            for fold, losses in enumerate(held_out.histories, start=1)
            for step, loss in enumerate(losses, start=1)
        ]
        output = AnalysisOutput()
        if history:
            output.tables["history"] = pd.DataFrame(
                history, columns=self.columns["history"].split()
            )
        if sparse_factors := find_sparse_factors(context):
            output.settings["sparse_factors"] = sparse_factors
        if self.final_fit and context.fits:
            output.tables |= _build_coefficient_tables(context.fits)
            output.settings["final_fit"] = context.training_sample is not None
            if degenerate_fits := find_degenerate_fits(context.fits):
                output.settings["degenerate_fits"] = degenerate_fits
        return output

    @classmethod
    def present(cls, view: ResultView) -> Section:
        is_trained, has_history = "learners" in view.study, len(view.tables["history"]) > 0
        items = {
            "12a, 12c": is_trained,
            "13": is_trained and view.outcome.has_classes,
            "22": len(view.tables["equations"]) > 0,
        }
        return Section(
            figures={"history": Plot(_CAPTION, lambda: plot_history(view))} if has_history else {},
            blocks=itertools.chain(
                [Heading("Models")],
                _build_coefficient_blocks(view),
                [Details("Training loss", [FigureBlock("history")])],
            ),
            leading_findings=describe_degenerate_fits(view.study),
            findings=describe_sparse_factors(view.study),
            methods=itertools.chain(_describe_methods(view), describe_averaging(view.study)),
            checklist=[item for item, is_supplied in items.items() if is_supplied],
        )


def _build_coefficient_tables(fits: Mapping[str, Fit]) -> dict[str, pd.DataFrame]:
    """Return the tables `coefficients` and `equations`, if some fit has coefficients."""
    equations = {
        learner: "\n".join(texts.values())
        for learner, fit in fits.items()
        if (texts := format_equations(fit.fitted, abbreviate=True))
    }
    if not equations:
        return {}
    tables = [fits[learner].coefficients.assign(learner=learner) for learner in equations]
    return {
        "coefficients": order_columns(pd.concat(tables)),
        "equations": pd.DataFrame(equations.items(), columns=["learner", "equation"]),
    }


def _describe_methods(view: ResultView) -> Iterator[str]:
    study, labels = view.study, format_list(view.learners, max_count=40)
    if "predictions" in study:
        yield f"Stored predictions were evaluated as they stood: {labels}."
        return
    predictors = [name for name in study["predictors"] if name not in study.get("reserved", ())]
    yield f"The predictors were {format_list(predictors, max_count=40)}."
    if "learners" not in study:
        steps = "fitted and recalibrated" if study["fit"]["calibrated"] else "fitted"
        yield f"The model ({labels}) was {steps} earlier, and applied to these rows as it stood."
        return
    yield f"The learners were: {'; '.join(map(format_plugin, study['learners']))}."
    for label, method in view.select_notes("training", "method")[["learner", "note"]].to_numpy():
        yield f"{label} {method}."
    if scope := get_prediction_scope(study):
        source = "those models" if scope == "apparent" else "five-fold cross-validation"
        yield (
            "Each was fitted to all the analysed rows, with no test set. Curves and diagnostics "
            f"use the predictions of {source}."
        )
    elif not study.get("is_split", True):
        yield "Nothing was fitted, so all the analysed rows were scored."
        return
    elif study["splitter"] is None:
        yield "They were fitted to the first table and validated on a second."
    else:
        stratification = ", stratified by outcome" * study.get("is_stratified", False)
        yield f"The validation design was: {format_plugin(study['splitter'])}{stratification}."
    yield "Scaling, knots and tuning were learned from training rows only."
    if view.outcome.has_classes:
        yield "heldout applied no correction for class imbalance."
    if study.get("final_fit") and not scope:
        yield "Each learner was then fitted to all the analysed rows."


def _build_coefficient_blocks(view: ResultView) -> Iterator[Block]:
    """Yield each final model's coefficients and equation."""
    coefficients, equations = view.tables["coefficients"], view.tables["equations"]
    for learner in view.learners:
        blocks: list[Block] = []
        if len(rows := coefficients[coefficients["learner"] == learner]):
            blocks += _build_coefficient_table(view, rows)
        blocks += map(Preformatted, equations.loc[equations["learner"] == learner, "equation"])
        if blocks:
            origin = (
                "fitted to all analysed rows" if "learners" in view.study else "as it was given"
            )
            yield Details(f"{learner}: the model {origin}", blocks)


def _build_coefficient_table(view: ResultView, rows: pd.DataFrame) -> Iterator[Block]:
    """Yield one model's coefficients, with any odds or hazard ratios, and their p-values."""
    keys = [*(k for k in ("class", "cause") if k in rows and rows[k].notna().any()), "term"]
    ratios = [name for name in rows.dropna(axis="columns", how="all") if f"{name}_lower" in rows]
    columns = {"Coefficient": ["estimate", "lower", "upper"]}
    columns |= {view.titles.get(str(r)): [str(r), f"{r}_lower", f"{r}_upper"] for r in ratios}
    header = [*map(view.titles.get, keys), *(c + format_interval_suffix(rows) for c in columns)]
    body = [[str(value) for value in row] for row in rows[keys].to_numpy()]
    for names in columns.values():
        for cells, (estimate, lower, upper) in zip(body, rows[names].to_numpy(float), strict=True):
            cells.append(format_estimate(estimate, lower, upper, abs(estimate) or 0.5))
    if "p_value" in rows and rows["p_value"].notna().any():
        header.append("p")
        for cells, p_value in zip(body, rows["p_value"], strict=True):
            cells.append(format_p_value(p_value))
    yield Grid(header, body, len(keys))
    yield from build_footnotes(rows, *keys)
