"""The stage of a study that estimates an exposure's effect."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.doubly_robust import Aipw, Tmle
from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.ipw import Ipw
from heldout.analyses.effects.missing_values import impute_covariates, select_known_outcomes
from heldout.analyses.effects.overlap import build_overlap_tables
from heldout.analyses.effects.populations import Population
from heldout.analyses.effects.propensity import PropensityFit, fit_propensities
from heldout.analyses.effects.standardization import Standardization
from heldout.analyses.effects.tables import (
    LabelledMeans,
    build_effect_tables,
    build_joined_table,
    build_row_table,
)
from heldout.analyses.effects.targets import Target, list_targets
from heldout.analyses.effects.weighting import MAX_UNREPRESENTED, build_weighting
from heldout.analyses.imputed_tables import pool_tables
from heldout.analyses.output import AnalysisOutput
from heldout.contracts.estimand import Estimand
from heldout.contracts.learner import Learner
from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cells import Label
from heldout.data.cohort import Cohort
from heldout.data.groups import Group, read_groups
from heldout.data.table import has_column
from heldout.errors import SettingsError, format_count, format_list
from heldout.execution.context import RunContext
from heldout.execution.replicates import bind_resampler
from heldout.execution.seeds import Stream
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import complete_groups
from heldout.messages import Note
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import Spec, resolve, resolve_all
from heldout.training.trained import check_learner

ESTIMATORS = {e.name: e for e in (Standardization(), Ipw(), Aipw(), Tmle())}
_DEFAULT_REFIT_COUNT, _MIN_REFIT_COUNT = 1000, 100


class _Estimates(NamedTuple):
    """The means of every target, those of every contrast of groups, and further tables."""

    entries: list[LabelledMeans]
    contrasts: list[LabelledMeans]
    record: AnalysisOutput


@attrs.frozen(eq=False)
class OutcomeRegression:
    """Validated settings for estimating effects. It is created before any fit.

    Attributes:
        problem: That of the first completed table, without targets.
        cohort: The rows before any imputation.
        groups: Their subgroups.
        references: The label of the reference group of each `by` column, which is its largest.
    """

    problem: EffectProblem
    estimands: Sequence[LabelledPlugin[Estimand]]
    estimators: Sequence[Estimator]
    caveats: Sequence[str]
    cohort: Cohort
    imputations: Imputations | None
    groups: Sequence[Group]
    references: Mapping[str, str]

    @classmethod
    def create(
        cls,
        learners: Sequence[LabelledPlugin[Learner]],
        cohort: Cohort,
        context: RunContext,
        *,
        exposure: str,
        exposed: Label | None,
        unexposed: Label | None,
        population: Population,
        estimands: Spec | Sequence[Spec] | None,
        estimators: Sequence[str],
        propensity_learner: Spec,
        refit_resampler: Spec | None,
        by: Sequence[str],
        regressors: Sequence[str],
    ) -> Self:
        """Resolve `Assessment`'s keywords. Any other predictors of `cohort` serve imputation."""
        sample, selected = cohort.sample, [ESTIMATORS[name] for name in dict.fromkeys(estimators)]
        for estimator in selected:
            if sample.kind not in estimator.outcomes:
                raise SettingsError(
                    f"Effects are not supported for the {sample.kind} outcome "
                    f"{sample.outcome.name!r}. Remove `exposure`, or recode the outcome as one "
                    "class against the rest."
                )
        # With a second table to validate on, `by` may name a column that only that table has.
        absent = [name for name in by if not has_column(cohort.frame, name)]
        present = [name for name in by if name not in absent]
        groups = read_groups(cohort, present, np.arange(len(sample)))
        imputations = impute_covariates(sample, exposure, groups, context.learner_seed)
        cohort = cohort.select(regressors)
        completed, completed_groups = _complete_table(cohort, groups, imputations, 0)
        sample = completed.sample
        resolved = Exposure.from_sample(sample, exposure, exposed, unexposed)
        resampler = refit_resampler if any(e.needs_refits for e in selected) else None
        replicates = bind_resampler(
            resampler, sample, sample, context.seed, Stream.REFIT, _DEFAULT_REFIT_COUNT
        )
        kind = resolved.build_propensity_sample(sample).kind
        problem = EffectProblem(
            learners,
            completed,
            resolved,
            population,
            resolve("learner", propensity_learner, kind),
            replicates,
            context,
            targets=(),
            is_bias_only=all(estimator.needs_refits for estimator in selected),
            imputation_count=1 if imputations is None else len(imputations),
        )
        caveats = [
            f"`data` has no column {name!r}, so it has no subgroup effects." for name in absent
        ]
        if replicates and replicates.resampler.plugin.caveat:
            caveats.append(replicates.resampler.plugin.caveat)
        if replicates and (count := replicates.resampler.plugin.replicates) < _MIN_REFIT_COUNT:
            caveats.append(
                f"Standardization's limits come from only {count} refits, so they tend to be too "
                f"narrow. Give `refit_resampler` at least {_MIN_REFIT_COUNT} replicates."
            )
        functions = resolve_all("estimand", estimands, sample.outcome)
        by_size = sorted(completed_groups, key=lambda group: -group.members.sum())
        references = {group.by: group.label for group in reversed(by_size)}
        return cls(problem, functions, selected, caveats, cohort, imputations, groups, references)

    def __attrs_post_init__(self) -> None:
        sample, exposure = self.problem.cohort.sample, self.problem.exposure
        for learner in self.problem.learners:
            if exposure.name not in check_learner(learner, select_known_outcomes(sample)):
                raise SettingsError(
                    f"The exposure {exposure.name!r} is not among the terms of the learner "
                    f"{learner.label!r}, so its effect would be 0 by construction. Add it."
                )
        check_learner(self.problem.propensity_learner, exposure.build_propensity_sample(sample))

    def estimate(self, metrics: pd.DataFrame) -> AnalysisOutput:
        """Return the tables of effects. `metrics` is joined to them."""
        problem = self.problem
        parts = [self._estimate_table(index) for index in range(problem.imputation_count)]
        entries, contrasts, record = parts[0] if self.imputations is None else _pool(parts)
        record.failures += [entry.means.failure for entry in entries if entry.means.failure]
        entries, contrasts = (list(map(_withhold_unrepresented, e)) for e in (entries, contrasts))
        overall = [entry for entry in entries if entry.target.group is None]
        tables, failures = build_effect_tables(entries, contrasts, self.estimands, problem)
        record.tables |= tables | {
            "joined": build_joined_table(metrics, tables["effects"], overall),
            "effect_predictions": build_row_table(overall, self.cohort, problem.exposure),
        }
        record.notes += [Note("effects", "caveat", text) for text in self._list_caveats()]
        record.notes += dict.fromkeys(
            Note("effects", "fit", text, entry.learner)
            for entry in overall
            for text in entry.means.notes
        )
        record.failures = list(dict.fromkeys([*record.failures, *failures]))
        record.settings |= self._describe_settings()
        return record

    def _estimate_table(self, index: int) -> _Estimates:
        problem, reasons = self.build_problem(index)
        estimates, fit = (
            self.estimate_means(problem, reasons),
            problem.compute_once(fit_propensities),
        )
        if isinstance(fit, PropensityFit):
            estimates.record.tables |= build_overlap_tables(problem, fit)
        elif fit.failure is not None:
            estimates.record.failures.append(fit.failure)
        return estimates

    def build_problem(self, index: int) -> tuple[EffectProblem, dict[Target, str]]:
        """Return one completed table's problem, and why each target, if any, is not estimable."""
        cohort, groups = _complete_table(self.cohort, self.groups, self.imputations, index)
        sample, exposure, replicates = cohort.sample, self.problem.exposure, self.problem.replicates
        if replicates is not None and self.imputations is not None:
            replicates = replicates.select_part(index, len(self.imputations), sample)
        targets = list_targets(sample, exposure, groups, self.references)
        reasons = {target: target.describe_undefined(sample, exposure) for target in targets}
        estimable = [target for target in targets if not reasons[target]]
        problem = attrs.evolve(
            self.problem, cohort=cohort, replicates=replicates, targets=estimable
        )
        return problem, reasons

    def estimate_means(self, problem: EffectProblem, reasons: Mapping[Target, str]) -> _Estimates:
        """Run the estimators on one result of `build_problem`."""
        record, unrepresented = AnalysisOutput(), _measure_unrepresented(problem)
        means = {
            (target, learner.label, estimator.name): attrs.evolve(
                target_means, unrepresented=unrepresented.get(target, np.nan)
            )
            for estimator in self.estimators
            for learner, by_target in zip(
                problem.learners, estimator.estimate(problem, record), strict=True
            )
            for target, target_means in zip(problem.targets, by_target, strict=True)
        }

        def get_means(target: Target, learner: str, estimator: str) -> ScenarioMeans:
            return means.get((target, learner, estimator)) or ScenarioMeans(
                notes=(reasons[target],)
            )

        entries, contrasts = [], []
        for target, estimator, learner in product(reasons, self.estimators, problem.learners):
            labels, level = (
                (learner.label, estimator.name),
                str(problem.exposure.labels[target.level]),
            )
            entries.append(
                entry := LabelledMeans(target, *labels, level, get_means(target, *labels))
            )
            if target.reference is not None:
                joined = entry.means.join(get_means(target.reference, *labels))
                contrasts.append(entry._replace(means=joined))
        return _Estimates(entries, contrasts, record)

    def _describe_settings(self) -> dict[str, Any]:
        problem, cohort, replicates = self.problem, self.problem.cohort, self.problem.replicates
        unexposed, *exposed = problem.exposure.labels
        is_known = ~np.isnan(cohort.sample.y)
        # The effects' rows may differ from the test rows, and so may their censoring model.
        known = attrs.evolve(
            cohort, rows=cohort.rows[is_known], sample=select_known_outcomes(cohort.sample)
        )
        settings = get_outcome_type(cohort.sample.outcome).describe_cohort(known)[1]
        return {f"effect_{key}": value for key, value in settings.items()} | {
            "exposure": problem.exposure.name,
            "exposed": exposed[0] if len(exposed) == 1 else None,
            "unexposed": unexposed,
            "population": problem.population,
            "effect_rows": {
                "count": len(is_known),
                "missing_outcomes": int((~is_known).sum()),
                "excluded": {
                    s.stage: s.rows for s in cohort.flow if s.kind == "excluded" and s.rows
                },
            },
            "effect_imputations": self._describe_imputations(),
            "adjust": self._list_adjusted(),
            "omitted_covariates": [
                {"learner": label, "covariates": names}
                for label, names in self._find_omitted_covariates().items()
                if names
            ],
            "estimands": list(map(describe_plugin, self.estimands)),
            "estimators": [estimator.name for estimator in self.estimators],
            "propensity_learner": describe_plugin(problem.propensity_learner),
            "refit_resampler": describe_plugin(replicates.resampler if replicates else None),
        }

    def _describe_imputations(self) -> dict[str, Any] | None:
        """Return the number of imputations, and the imputed rows of the exposure and covariates."""
        x = self.cohort.sample.x
        counts = zip(x.names, np.isnan(x.values).sum(axis=0).tolist(), strict=True)
        row_counts = {name: count for name, count in counts if count}
        return {"count": self.problem.imputation_count, "rows": row_counts} if row_counts else None

    def _find_omitted_covariates(self) -> dict[str | None, list[str]]:
        """Return the covariates that each model lacks, by label. None is the propensity model."""
        problem, sample, exposure = self.problem, self.problem.cohort.sample, self.problem.exposure
        used: dict[str | None, Sequence[str]] = {}
        if any(estimator.uses_learners for estimator in self.estimators):
            known = select_known_outcomes(sample)
            used |= {learner.label: check_learner(learner, known) for learner in problem.learners}
        if not all(estimator.needs_refits for estimator in self.estimators):
            covariates = exposure.build_propensity_sample(sample)
            used[None] = check_learner(problem.propensity_learner, covariates)
        return {k: [n for n in exposure.covariates if n not in names] for k, names in used.items()}

    def _list_adjusted(self) -> list[str]:
        """Return the covariates that at least one model uses."""
        omitted = self._find_omitted_covariates().values()
        return [n for n in self.problem.exposure.covariates if any(n not in o for o in omitted)]

    def _list_caveats(self) -> Iterator[str]:
        name, (unexposed, *exposed) = self.problem.exposure.name, self.problem.exposure.labels
        yield (
            f"These contrasts compare {format_list((f'{name} = {k}' for k in exposed), 20)} with "
            f"{name} = {unexposed}, standardized over "
            f"{', '.join(self._list_adjusted()) or 'no covariates'}. They are causal only under "
            "consistency, exchangeability, positivity, no interference and a well-defined "
            "intervention, with pre-exposure covariates only (no mediators or colliders). Good "
            "prediction does not test that."
        )
        if missing_count := int(np.isnan(self.cohort.sample.y).sum()):
            yield (
                f"Unlike the scores, the effects include {format_count(missing_count)} with a "
                "missing outcome. They assume that it is missing at random, given the exposure "
                "and the covariates."
            )
        yield from self.caveats


def _complete_table(
    cohort: Cohort, groups: Sequence[Group], imputations: Imputations | None, index: int
) -> tuple[Cohort, Sequence[Group]]:
    """Return the rows and their subgroups, in one imputation if there are any."""
    if imputations is None:
        return cohort, groups
    x = imputations.complete(index).select(cohort.sample.x.names)
    cohort = attrs.evolve(cohort, sample=attrs.evolve(cohort.sample, x=x, imputer=None))
    return cohort, complete_groups(groups, imputations, index)


def _measure_unrepresented(problem: EffectProblem) -> dict[Target, float]:
    """Return the proportion of each target's population that either level does not represent."""
    fit = problem.compute_once(fit_propensities)
    if not isinstance(fit, PropensityFit):
        return {}
    weightings = {t: problem.compute_once(build_weighting, fit, t.level) for t in problem.targets}
    return {t: min(w.compute_unrepresented(t.indices).sum(), 1.0) for t, w in weightings.items()}


def _withhold_unrepresented(entry: LabelledMeans) -> LabelledMeans:
    if not (proportion := entry.means.unrepresented) > MAX_UNREPRESENTED:
        return entry
    note = f"withheld for poor overlap: {proportion:.1%} of the population is unrepresented"
    notes = (note, *entry.means.notes)
    return entry._replace(
        means=ScenarioMeans(
            notes=notes, unrepresented=proportion, row_values=entry.means.row_values
        )
    )


def _pool(parts: Sequence[_Estimates]) -> _Estimates:
    """Pool the estimates of the completed tables."""
    entries, contrasts, records = zip(*parts, strict=True)
    pooled_entries, pooled_contrasts = (
        [
            same[0]._replace(means=ScenarioMeans.pool([entry.means for entry in same]))
            for same in zip(*lists, strict=True)
        ]
        for lists in (entries, contrasts)
    )
    record = AnalysisOutput(
        tables=pool_tables([record.tables for record in records]),
        failures=[failure for record in records for failure in record.failures],
    )
    return _Estimates(pooled_entries, pooled_contrasts, record)
