"""The findings and the methods text of the effects."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from heldout.analyses.effects.outcome_regression import ESTIMATORS
from heldout.analyses.effects.populations import TILT_GRADIENTS, Population
from heldout.analyses.effects.weighting import MAX_UNREPRESENTED
from heldout.analyses.view import ResultView
from heldout.errors import format_count, format_list
from heldout.outcomes.survival.censoring import describe_censoring
from heldout.reporting.blocks import format_estimate_in_prose, format_number
from heldout.reporting.titles import format_plugin, format_resampler

# A smaller unrepresented proportion widens the limits too little to deserve a finding.
_MIN_REPORTED_UNREPRESENTED = 0.005
# A standardized difference is a finding beyond two standard errors, within these limits.
_IMBALANCE_LIMITS = (0.1, 0.25)
_RESTRICT_ROWS = "Restrict the rows to those whose outcome can be observed at either level."


def describe_comparison(study: Mapping[str, Any], level: str) -> str:
    """Return the exposure's name, with the two levels unless it compares 1 with 0."""
    if study["unexposed"] is None or (study["exposed"], study["unexposed"]) == (1, 0):
        return str(study["exposure"])
    return f"{study['exposure']} = {level} against {study['unexposed']}"


def describe_population(study: Mapping[str, Any], level: str | None = None) -> str:
    """Return a noun phrase for the rows that the effect of `level`, or of any level, describes."""
    if (rows := study["effect_rows"]) is None:
        return "the rows with a known outcome and no missing predictor"
    text = f"all {format_count(rows['count'])}"
    if excluded := rows["excluded"]:
        text = (
            f"the {format_count(rows['count'])} left after excluding {sum(excluded.values()):,} "
            f"({format_list(excluded)})"
        )
    if rows["missing_outcomes"]:
        text += f", including {rows['missing_outcomes']:,} with a missing outcome"
    exposed = (
        "each exposed group" if level is None else f"the exposed ({study['exposure']} = {level})"
    )
    prefixes = {
        "all": "",
        "exposed": f"{exposed} among ",
        "unexposed": f"the unexposed ({study['exposure']} = {study['unexposed']}) among ",
        "overlap": "the overlap population of ",
    }
    return prefixes[study["population"]] + text


def get_population_title(study: Mapping[str, Any]) -> str:
    """Return a short noun phrase for the population, for a heading or a figure."""
    titles = {
        "all": "all rows",
        "exposed": "each exposed group" if study["exposed"] is None else "the exposed",
        "unexposed": "the unexposed",
        "overlap": "the overlap population",
    }
    return titles[study["population"]]


def select_main_estimand(study: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the first estimand that is a contrast or, if there is none, the first."""
    estimands: list[Mapping[str, Any]] = study["estimands"]
    return next((e for e in estimands if e["declares"]["contrast"]), estimands[0])


def describe_effects(view: ResultView) -> Iterator[str]:
    """Yield the first contrast by each estimator, for each level of one horizon's view."""
    effects = view.tables["effects"].dropna(subset="estimate")
    label = (estimand := select_main_estimand(view.study))["label"]
    for _, rows in effects[effects["estimand"] == label].groupby(
        ["level", "estimator"], sort=False
    ):
        first, values = rows.iloc[0], rows["estimate"]
        title, level = view.titles.get(first["estimator"]), first["level"]
        text = (
            f"{label} for {describe_comparison(view.study, level)}{view.suffix} in "
            f"{describe_population(view.study, level)}, by "
            f"{title if title.isupper() else title.lower()}: "
            f"{format_estimate_in_prose(first.to_dict(), first['scale'])}"
        )
        has_learner = ESTIMATORS[first["estimator"]].uses_learners
        text += f" with {first['learner']}" * has_learner
        # The note of a number needed to treat explains its limits.
        if not estimand["declares"]["contrast"]:
            text += f" ({first['note']})" if first["note"] else ""
        elif len(rows) > 1 and has_learner:
            scale = np.fmax(values.abs().max(), first["scale"])
            minimum, maximum = (format_number(value, scale) for value in values.agg(["min", "max"]))
            if minimum == maximum:
                text += ", as with every other model"
            else:
                text += f", and from {minimum} to {maximum} across the models"
        yield text + "."


def describe_censoring_fallback(study: Mapping[str, Any]) -> Iterator[str]:
    """Yield a finding if the censoring model failed in the effects' rows, but not the scores'."""
    settings = study.get("effect_censoring") or {}
    if settings.get("is_fallback") and not study["censoring"].get("is_fallback"):
        yield (
            "Censoring depends on the predictors, so the weighting estimators may be biased: their "
            f"censoring weights come from {describe_censoring(settings)}."
        )


def describe_poor_overlap(view: ResultView) -> Iterator[str]:
    """Yield a finding for each level whose effect is withheld or has clearly wider limits."""
    study = view.study
    proportions = view.tables["effects"].groupby("level", sort=False)["unrepresented"].max()
    for level, proportion in proportions[proportions > _MIN_REPORTED_UNREPRESENTED].items():
        comparison = describe_comparison(study, str(level))
        consequence = (
            f"The effect of {comparison} is withheld, because overlap is too poor"
            if proportion > MAX_UNREPRESENTED
            else f"Overlap is poor for {comparison}, so the effect rests partly on extrapolation, "
            "for which the weighting estimators' limits are widened"
        )
        outcome = " with a known outcome" * bool(study["effect_rows"]["missing_outcomes"])
        overlap = view.tables["overlap"][view.tables["overlap"]["level"] == level]
        by_level = overlap[f"unrepresented_{study['population']}"]
        labels = compress([study["unexposed"], level], by_level >= by_level.max() / 4)
        condition = " or ".join(f"where {study['exposure']} = {label}" for label in labels)
        yield (
            f"{consequence}: {proportion:.1%} of the population ({study['population']}) has no "
            f"comparable rows{outcome} {condition}. "
            f"{_suggest_populations(overlap, study['population'])}"
        )
    subgroups = view.tables["subgroup_effects"]
    withheld = subgroups[subgroups["unrepresented"] > MAX_UNREPRESENTED]
    if len(withheld) and not (proportions > MAX_UNREPRESENTED).all():
        groups = dict.fromkeys(
            map("{} = {}".format, withheld["by"], withheld["group"], strict=True)
        )
        advice = _RESTRICT_ROWS if study["population"] == "overlap" else 'Try population="overlap".'
        yield (
            f"Overlap is too poor where {format_list(groups, max_count=6)}, so an effect is "
            f"withheld there. {advice}"
        )


def describe_poor_balance(view: ResultView) -> Iterator[str]:
    """Yield a finding for each level with an estimate whose weights leave a term unbalanced."""
    effects, overlap = view.tables["effects"].dropna(subset="estimate"), view.tables["overlap"]
    names = [name for name, estimator in ESTIMATORS.items() if not estimator.needs_refits]
    weighted = effects[effects["estimator"].isin(names)]
    balance = view.tables["balance"]
    for level, rows in balance[balance["level"].isin(weighted["level"])].groupby(
        "level", sort=False
    ):
        se = np.sqrt((1 / overlap.loc[overlap["level"] == level, "effective_n"]).sum())
        rows = rows[rows["weighted"].abs() > np.clip(2 * se, *_IMBALANCE_LIMITS)]
        rows = rows.sort_values("weighted", key=abs, ascending=False)
        terms = map("{} ({:.2f})".format, rows["term"], rows["weighted"], strict=True)
        if len(rows):
            yield (
                f"After weighting for {describe_comparison(view.study, str(level))}, the groups "
                f"still differ in {format_list(terms, max_count=5)}, in standard deviations, so "
                "the effect may be confounded. Add terms to `propensity_learner`, or try another "
                "`population`."
            )


def describe_omitted_covariates(study: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each model whose terms omit some of the covariates."""
    for entry in study.get("omitted_covariates", ()):
        label, names = entry["learner"], format_list(entry["covariates"], max_count=40)
        model = "propensity model" if label is None else f"outcome model {label!r}"
        yield f"The {model} does not adjust the effect for {names}, which its terms omit."


def describe_imputations(study: Mapping[str, Any], min_proportion: float = 0) -> Iterator[str]:
    """Yield the imputed exposure and covariates, if one exceeds `min_proportion` of the rows."""
    if not (imputations := study.get("effect_imputations")):
        return
    counts, total = imputations["rows"], study["effect_rows"]["count"]
    if max(counts.values()) > min_proportion * total:
        items = (
            f"{name} in {format_count(counts[name])} ({counts[name] / total:.1%})"
            for name in sorted(counts, key=lambda name: -counts[name])
        )
        yield (
            f"For the effect, missing values were imputed {imputations['count']:,} times, assuming "
            f"that they are missing at random: {format_list(items, max_count=40)}."
        )


def describe_methods(study: Mapping[str, Any]) -> Iterator[str]:
    *others, last = (ESTIMATORS[name].description for name in study["estimators"])
    estimators = " and by ".join([", by ".join(others), last] if others else [last])
    scenarios = (
        f"with everyone at each level of {study['exposure']}"
        if study["exposed"] is None
        else f"with everyone exposed ({study['exposure']} = {study['exposed']}) and with no one "
        "exposed"
    )
    yield (
        f"The mean outcome {scenarios} was estimated by {estimators}, "
        f"adjusted for {format_list(study['adjust'], max_count=40) or 'nothing'}."
    )
    level = None if study["exposed"] is None else str(study["exposed"])
    yield f"It describes {describe_population(study, level)}."
    yield from describe_imputations(study)
    yield from describe_omitted_covariates(study)
    if censoring := study.get("effect_censoring"):
        yield f"Its censoring weights came from {describe_censoring(censoring)}."
    if study["refit_resampler"] is not None:
        yield (
            f"The intervals for standardization are based on "
            f"{format_resampler(study['refit_resampler'])}, with each learner refitted in each."
        )
    if study["propensity_learner"] is not None:
        yield f"Propensities came from {format_plugin(study['propensity_learner'])}."
    if not all(ESTIMATORS[name].needs_refits for name in study["estimators"]):
        if study["effect_rows"] and study["effect_rows"]["missing_outcomes"]:
            yield (
                "The same learner gave the probability of a known outcome at each exposure level, "
                "by whose inverse the known outcomes were weighted."
            )
        yield "The weighting estimators' intervals came from their influence functions."


def _suggest_populations(overlap: pd.DataFrame, population: Population) -> str:
    """Name the populations that are better represented. `overlap` has one level's rows."""
    totals = {name: overlap[f"unrepresented_{name}"].sum() for name in TILT_GRADIENTS}
    options = [
        f'"{name}" ({total:.1%} unrepresented)'
        for name, total in totals.items()
        if total < min(totals[population], MAX_UNREPRESENTED)
    ]
    if not options:
        return _RESTRICT_ROWS
    return f"Set `population` to one that the data support better: {' or '.join(options)}."
