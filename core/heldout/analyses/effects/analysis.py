"""The analysis that `exposure` selects."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.effects.blocks import build_effect_blocks
from heldout.analyses.effects.outcome_regression import ESTIMATORS, OutcomeRegression
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.relabelling import map_values
from heldout.analyses.view import ResultView
from heldout.errors import format_count, format_list
from heldout.messages import Note
from heldout.outcomes.survival.censoring import describe_censoring
from heldout.reporting.blocks import (
    Block,
    FigureBlock,
    Heading,
    format_estimate_in_prose,
    format_number,
)
from heldout.reporting.grids import build_grid
from heldout.reporting.section import Plot, Section
from heldout.reporting.titles import Titles, format_plugin, format_resampler
lazy from heldout.analyses.effects.plots import plot_effects, plot_overlap

_EFFECT_COLUMNS = (
    "learner estimator estimand estimate se lower upper percentile_lower percentile_upper"
)
# If the outcome is an event, these estimands are differences between risks.
_DIFFERENCE_ESTIMANDS = ("risk_difference", "mean_difference")
_TITLES = {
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
_EFFECTS_CAPTION = (
    "Effects by model and estimator, with 95% intervals. The dashed line is no effect."
)
_OVERLAP_CAPTION = (
    "Propensities by exposure group, and the covariates' balance before and after weighting. "
    "Differences within 0.1 of zero are usually called balanced."
)


@attrs.frozen(eq=False)
class Effects(Analysis):
    """With `exposure`, its effect by outcome regression with each learner.

    Tables:
        effects: Each estimand by each learner and estimator.
        subgroup_effects: The same within each group of each `by` column.
        joined: Test scores beside the effects, and the sd across people of the predictions under
            each scenario and of their difference. Those are not standard errors.
        overlap: By exposure group, the propensities and the effective sample size.
        propensities: Their histogram.
        balance: Standardized differences in the covariates, before and after weighting.
        instability: The variance across refits of the fitted value, for up to 1,000 people.
    """

    name = "effects"
    columns: ClassVar = {
        "effects": f"{_EFFECT_COLUMNS} note",
        "subgroup_effects": f"by group {_EFFECT_COLUMNS} note n",
        "joined": "learner estimator",
        "overlap": "group n effective_n bounded min q25 median q75 max",
        "propensities": "group lower upper share",
        "balance": "term unweighted weighted",
        "instability": "learner row fitted variance",
    }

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
            findings=(text for part in view.split_by_horizon() for text in _describe_effects(part)),
            blocks=_build_blocks(view),
            methods=_describe_methods(view.study),
        )


def _relabel_estimands(view: ResultView) -> ResultView:
    """Use display names, and percentage points, whose precision `scale` limits to two decimals."""
    estimands, tables = view.study["estimands"], dict(view.tables)
    titles = dict(Titles.from_plugins("estimand", estimands).overrides)
    is_risk = view.outcome.event is not None
    scaled = [e["label"] for e in estimands if is_risk and e["name"] in _DIFFERENCE_ESTIMANDS]
    titles |= {label: f"{titles[label]} (percentage points)" for label in scaled}
    for name in ("effects", "subgroup_effects"):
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


def _describe_effects(view: ResultView) -> Iterator[str]:
    effects, estimands = view.tables["effects"].dropna(subset="estimate"), view.study["estimands"]
    contrasts = [estimand["label"] for estimand in estimands if estimand["declares"]["contrast"]]
    label = (contrasts or [estimand["label"] for estimand in estimands])[0]
    for estimator, rows in effects[effects["estimand"] == label].groupby("estimator", sort=False):
        first, values, title = rows.iloc[0], rows["estimate"], view.titles.get(str(estimator))
        text = (
            f"{label} for {view.study['exposure']}{view.suffix}, by "
            f"{title if title.isupper() else title.lower()}: "
            f"{format_estimate_in_prose(first.to_dict(), first['scale'])} with {first['learner']}"
        )
        if not contrasts:  # such as a number needed to treat, whose note explains its limits
            text += f" ({first['note']})" if first["note"] else ""
        elif len(rows) > 1:
            scale = np.fmax(values.abs().max(), first["scale"])
            minimum, maximum = (format_number(value, scale) for value in values.agg(["min", "max"]))
            text += f", and from {minimum} to {maximum} across the models"
        yield text + "."


def _build_blocks(view: ResultView) -> Iterator[Block]:
    yield Heading(f"Effect of {view.study['exposure']}")
    yield from view.get_notes("effects")
    yield FigureBlock("effects")
    for part in view.split_by_horizon():
        yield from build_effect_blocks(part)
    if len(view.tables["overlap"]):
        yield Heading("Overlap", 2)
        yield (
            "Each group's size, its effective size after weighting, how many propensities were "
            "bounded, and their quantiles."
        )
        yield build_grid(view.tables["overlap"], view.titles)
        yield FigureBlock("overlap")


def _describe_methods(study: Mapping[str, Any]) -> Iterator[str]:
    estimators = " and by ".join(ESTIMATORS[name].description for name in study["estimators"])
    yield (
        f"The mean outcome with everyone exposed ({study['exposure']} = {study['exposed']}) and "
        f"with no one exposed was estimated by {estimators}, "
        f"adjusted for {format_list(study['adjust'], max_count=40) or 'nothing'}."
    )
    if censoring := study.get("effect_censoring"):
        yield f"Its censoring weights came from {describe_censoring(censoring)}."
    if study["refit_resampler"] is not None:
        yield (
            f"The intervals for standardization are based on "
            f"{format_resampler(study['refit_resampler'])}, with each learner refitted in each."
        )
    if study["propensity_learner"] is not None:
        yield (
            f"Propensities came from {format_plugin(study['propensity_learner'])}, and the "
            "cross-fitted estimators' intervals from their influence functions."
        )
