"""The tables of effects, of their contrasts and rows, and their join to test performance."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.estimator import EffectProblem, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.limits import Effect, estimate_effect
from heldout.analyses.effects.populations import TILT_GRADIENTS
from heldout.analyses.effects.targets import Target
from heldout.contracts.estimand import Estimand
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort
from heldout.errors import describe_error
from heldout.messages import Failure, join_notes
from heldout.stats.multiplicity import adjust_holm
from heldout.stats.survey import SurveyDesign

_KEYS = "learner estimator level population estimand"
_EFFECT_COLUMNS = f"{_KEYS} estimate se lower upper percentile_lower percentile_upper note"
_ROW_VALUES = ("propensity", "weight", "predicted_unexposed", "predicted_exposed")
UNREPRESENTED_COLUMNS = [f"unrepresented_{name}" for name in TILT_GRADIENTS]
COLUMNS = {
    "effects": f"{_EFFECT_COLUMNS} unrepresented",
    "subgroup_effects": f"by group {_EFFECT_COLUMNS} unrepresented n",
    "effect_contrasts": (
        f"by group reference {_KEYS} contrast estimate se lower upper p_value p_adjusted note n"
    ),
    "effect_predictions": f"learner estimator level row exposure {' '.join(_ROW_VALUES)}",
    "joined": "learner estimator level",
    "overlap": (
        "level group n effective_n bounded min q25 median q75 max "
        + " ".join(UNREPRESENTED_COLUMNS)
    ),
    "propensities": "level group lower upper share",
    "balance": "level term unweighted weighted",
    "instability": "learner row fitted variance",
}
_JOINED_METRICS = ["rmse", "log_loss", "auc"]
_SPREADS = ["sd_unexposed", "sd_exposed", "sd_difference"]


class LabelledMeans(NamedTuple):
    """The scenario means of one target or of its contrast, by one learner and one estimator."""

    target: Target
    learner: str
    estimator: str
    level: str
    means: ScenarioMeans

    @property
    def keys(self) -> dict[str, object]:
        labels = {"learner": self.learner, "estimator": self.estimator, "level": self.level}
        return self.target.keys | labels


def build_effect_tables(
    entries: Sequence[LabelledMeans],
    contrasts: Sequence[LabelledMeans],
    estimands: Sequence[LabelledPlugin[Estimand]],
    problem: EffectProblem,
) -> tuple[dict[str, pd.DataFrame], list[Failure]]:
    """Return each estimand of each entry and contrast, and the estimands that failed."""
    rows, failures = defaultdict[str, list[dict[str, object]]](list), []

    def estimate_row(
        entry: LabelledMeans, estimand: LabelledPlugin[Estimand], design: SurveyDesign
    ) -> dict[str, object]:
        try:
            effect = estimate_effect(estimand.plugin, entry.means, design, problem.is_risk)
        except Exception as error:
            cause = describe_error(error)
            failures.append(Failure("estimand", estimand.label, "effects", cause))
            effect = Effect(note=f"the estimand failed: {cause}")
        effect = attrs.evolve(effect, note=join_notes(effect.note, *entry.means.notes))
        keys = entry.keys | {"population": problem.population, "estimand": estimand.label}
        return keys | attrs.asdict(effect, filter=lambda _, value: value is not None)

    for entry in entries:
        target, design = entry.target, problem.design.take(entry.target.indices)
        name = "effects" if target.group is None else "subgroup_effects"
        columns = {"unrepresented": entry.means.unrepresented}
        columns |= {} if target.group is None else {"n": len(target.indices)}
        rows[name] += [estimate_row(entry, estimand, design) | columns for estimand in estimands]
    compared = [e for e in estimands if e.plugin.contrast and e.plugin.base_estimand is None]
    for entry in contrasts:
        target, reference = entry.target, entry.target.reference
        assert reference is not None
        design = problem.design.take(np.concatenate([target.indices, reference.indices]))
        keys = {"reference": reference.keys["group"]}
        for estimand in compared:
            contrast = "ratio" if estimand.plugin.ratio else "difference"
            row = keys | estimate_row(entry, estimand, design)
            rows["effect_contrasts"].append(row | {"contrast": contrast, "n": len(target.indices)})
    tables = {name: pd.DataFrame(part) for name, part in rows.items()}
    if (table := tables.get("effect_contrasts")) is not None:
        family = [key for key in ("horizon", "by", *_KEYS.split()) if key in table]
        table["p_adjusted"] = table.groupby(family)["p_value"].transform(
            lambda p_values: adjust_holm(p_values.to_numpy())
        )
    return {name: _order_columns(name, table) for name, table in tables.items()}, failures


def _order_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that `COLUMNS` lists, with `horizon` and `fmi` if the table has them."""
    columns = COLUMNS[name].replace("learner", "horizon learner").replace("note", "note fmi")
    return table[[column for column in columns.split() if column in table]]


def build_row_table(
    entries: Sequence[LabelledMeans], cohort: Cohort, exposure: Exposure
) -> pd.DataFrame:
    """Return the `row_values` of `entries`. `cohort` has the exposure before any imputation."""
    values = cohort.sample.x.select([exposure.name]).values[:, 0]
    labels = pd.array([*map(str, exposure.labels), ""], dtype="str")
    levels = np.where(np.isnan(values), -1, exposure.get_levels(cohort.sample.x))
    shared = {"row": cohort.rows, "exposure": labels.take(levels)}
    parts = [
        pd.DataFrame(e.keys | shared | dict.fromkeys(_ROW_VALUES, np.nan) | {**e.means.row_values})
        for e in entries
        if e.means.row_values
    ]
    if not parts:
        return pd.DataFrame(columns=COLUMNS["effect_predictions"].split())
    return pd.concat(parts, ignore_index=True)


def build_joined_table(
    metrics: pd.DataFrame, effects: pd.DataFrame, entries: Sequence[LabelledMeans]
) -> pd.DataFrame:
    """Return test scores, estimates with limits, and spreads, with one row for each entry."""
    joined = pd.DataFrame([entry.keys for entry in entries])
    keys = list(joined.columns)
    score_keys = [key for key in keys if key in metrics.columns]
    for metric in _JOINED_METRICS:
        if len(scores := metrics[metrics["metric"].isin([metric, f"heldout:{metric}"])]):
            scores = scores.drop_duplicates(score_keys)[[*score_keys, "estimate"]]
            scores = scores.rename(columns={"estimate": metric})
            joined = joined.merge(scores, how="left", on=score_keys)
    for name, rows in effects.groupby("estimand", sort=False):
        names = {"estimate": name, "lower": f"{name}_lower", "upper": f"{name}_upper"}
        joined = joined.merge(rows[[*keys, *names]].rename(columns=names), on=keys)
    return joined.join(pd.DataFrame([entry.means.spread for entry in entries], columns=_SPREADS))
