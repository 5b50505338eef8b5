"""The analysis that `exposure` selects."""

from collections.abc import Iterator
from itertools import chain
from typing import ClassVar

import attrs

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.effects import sentences
from heldout.analyses.effects.blocks import build_blocks, build_summary_tables
from heldout.analyses.effects.outcome_regression import OutcomeRegression
from heldout.analyses.effects.tables import COLUMNS
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.relabelling import map_values
from heldout.analyses.view import ResultView
from heldout.errors import format_count
from heldout.messages import Note
from heldout.reporting.blocks import Block
from heldout.reporting.section import Plot, Section
from heldout.reporting.titles import Titles
lazy from heldout.analyses.effects.plots import plot_effects, plot_overlap

# If the outcome is an event, these estimands are differences between risks.
_DIFFERENCE_ESTIMANDS = ("risk_difference", "mean_difference")
_TITLES = {
    "ipw": "IPW",
    "aipw": "AIPW",
    "tmle": "TMLE",
    "effective_n": "Effective size",
    "min": "Minimum",
    "q25": "25th percentile",
    "q75": "75th percentile",
    "max": "Maximum",
    "sd_unexposed": "SD if unexposed",
    "sd_exposed": "SD if exposed",
    "sd_difference": "SD of difference",
}
_MIN_REPORTED_IMPUTED = 0.05
_EFFECTS_CAPTION = (
    "Effects by model and estimator, with 95% intervals. The dashed line is no effect."
)
_OVERLAP_CAPTION = (
    "Propensities by exposure group, and the covariates' balance before and after weighting. "
    "Differences within 0.1 of zero, between the dashed lines, are usually called balanced."
)


@attrs.frozen(eq=False)
class Effects(Analysis):
    """With `exposure`, its effect by outcome regression with each learner.

    Tables:
        effects: Each estimand by each learner and estimator, for each exposed `level`.
        subgroup_effects: The same within each group of each `by` column.
        effect_contrasts: Each group's effect minus that of its column's largest group or, for a
            ratio, over it, with a test of no difference.
        effect_predictions: Each row's propensity, weight and predictions under the two scenarios.
        joined: Test scores beside the effects, and the sd across people of the predictions under
            each scenario and of their difference. Those are not standard errors.
        overlap: By exposure group, the propensities and the effective sample size.
        propensities: Their histogram.
        balance: Standardized differences in the covariates, before and after weighting.
        instability: The variance across refits of the fitted value, for up to 1,000 people.
    """

    name = "effects"
    columns: ClassVar = COLUMNS

    regression: OutcomeRegression

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        output = self.regression.estimate(context.tables["metrics"])
        if context.settings["imputer"] is not None and self.regression.imputations is None:
            count = format_count(len(self.regression.problem.cohort.sample), "complete row")
            text = (
                f"Effects use the {count}: single imputation would bias them and their intervals. "
                'To use all the rows, set imputer="multiple".'
            )
            output.notes.append(Note("effects", "caveat", text))
        return output

    @classmethod
    def present(cls, view: ResultView) -> Section | None:
        if view.tables["effects"].empty:
            return None
        view = _relabel_estimands(view)
        figures = {"effects": Plot(_EFFECTS_CAPTION, lambda: plot_effects(view))}
        if len(view.tables["overlap"]):
            figures["overlap"] = Plot(_OVERLAP_CAPTION, lambda: plot_overlap(view))
        return Section(
            figures=figures,
            leading_findings=[
                *sentences.describe_censoring_fallback(view.study),
                *sentences.describe_poor_overlap(view),
                *sentences.describe_poor_balance(view),
                *sentences.describe_omitted_covariates(view.study),
                *sentences.describe_imputations(view.study, _MIN_REPORTED_IMPUTED),
            ],
            findings=chain.from_iterable(map(sentences.describe_effects, view.split_by_horizon())),
            blocks=build_blocks(view),
            methods=sentences.describe_methods(view.study),
        )


def build_effects_summary(view: ResultView, max_row_count: int) -> Iterator[Block]:
    """Yield the printed summary's tables of effects, if the result has any."""
    if len(view.tables.get("effects", ())):
        yield from build_summary_tables(_relabel_estimands(view), max_row_count)


def _relabel_estimands(view: ResultView) -> ResultView:
    """Use display names, and percentage points, whose precision `scale` limits to two decimals."""
    estimands, tables = view.study["estimands"], dict(view.tables)
    titles = dict(Titles.from_plugins("estimand", estimands).overrides)
    is_risk = view.outcome.event is not None
    scaled = [e["label"] for e in estimands if is_risk and e["name"] in _DIFFERENCE_ESTIMANDS]
    titles |= {label: f"{titles[label]} (percentage points)" for label in scaled}
    for name in ("effects", "subgroup_effects", "effect_contrasts"):
        factors = 1 + 99 * (table := tables[name])["estimand"].isin(scaled)
        tables[name] = table.assign(
            **{column: table[column] * factors for column in ("estimate", "se", "lower", "upper")},
            estimand=map_values(table["estimand"], titles),
            scale=factors.where(factors > 1) / 10,
        )
    tables["joined"] = tables["joined"].assign(**{c: 100 * tables["joined"][c] for c in scaled})
    study = {**view.study, "estimands": [e | {"label": titles[e["label"]]} for e in estimands]}
    return attrs.evolve(
        view, study=study, tables=tables, titles=view.titles.extend(titles | _TITLES)
    )
