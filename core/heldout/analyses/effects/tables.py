"""The `effects` and `subgroup_effects` tables, and the join of effects to test performance."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import pandas as pd

from heldout.analyses.effects.estimator import ScenarioMeans
from heldout.analyses.effects.limits import Effect, estimate_effect
from heldout.analyses.effects.targets import Target
from heldout.contracts.estimand import Estimand
from heldout.contracts.plugin import LabelledPlugin
from heldout.errors import describe_error
from heldout.messages import Failure, join_notes
from heldout.stats.survey import SurveyDesign

_JOINED_METRICS = ["rmse", "log_loss", "auc"]
_SPREADS = ["sd_unexposed", "sd_exposed", "sd_difference"]


class LabelledMeans(NamedTuple):
    """The scenario means of one target, by one learner and one estimator."""

    target: Target
    learner: str
    estimator: str
    means: ScenarioMeans

    @property
    def keys(self) -> dict[str, object]:
        return self.target.keys | {"learner": self.learner, "estimator": self.estimator}


def build_effects_table(
    entries: Sequence[LabelledMeans],
    estimands: Sequence[LabelledPlugin[Estimand]],
    design: SurveyDesign,
) -> tuple[pd.DataFrame, list[Failure]]:
    """Return each estimand of each entry, and the estimands that failed."""
    rows, failures = [], []
    for entry in entries:
        target_design = design.take(entry.target.indices)
        for estimand in estimands:
            try:
                effect = estimate_effect(estimand.plugin, entry.means, target_design)
            except Exception as error:
                cause = describe_error(error)
                failures.append(Failure("estimand", estimand.label, "effects", cause))
                effect = Effect(note=f"the estimand failed: {cause}")
            effect = attrs.evolve(effect, note=join_notes(effect.note, *entry.means.notes))
            columns = attrs.asdict(effect, filter=lambda _, value: value is not None)
            size = {} if entry.target.group is None else {"n": len(entry.target.indices)}
            rows.append(entry.keys | {"estimand": estimand.label} | columns | size)
    return pd.DataFrame(rows), failures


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
