"""The stage of a study that estimates an exposure's effect."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Self

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.doubly_robust import Aipw, Tmle
from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.standardization import Standardization, has_unmeasured_bias
from heldout.analyses.effects.tables import LabelledMeans, build_effects_table, build_joined_table
from heldout.analyses.effects.targets import Target, list_targets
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
from heldout.errors import SettingsError
from heldout.execution.context import RunContext
from heldout.execution.replicates import bind_resampler
from heldout.execution.seeds import Stream
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import complete_groups, impute_sample
from heldout.messages import Note
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import Spec, resolve, resolve_all
from heldout.training.trained import check_learner

ESTIMATORS = {estimator.name: estimator for estimator in (Standardization(), Aipw(), Tmle())}
_DEFAULT_REFIT_COUNT = 1000


@attrs.frozen(eq=False)
class OutcomeRegression:
    """Validated settings for estimating effects. It is created before any fit."""

    problem: EffectProblem
    estimands: Sequence[LabelledPlugin[Estimand]]
    estimators: Sequence[Estimator]
    # Includes the targets that cannot be estimated, which `problem` omits.
    targets: Sequence[Target]
    caveats: Sequence[str]
    # Under multiple imputation: `problem` and `targets` are those of the first completed table.
    imputations: Imputations | None = None
    groups: Sequence[Group] = ()

    @classmethod
    def create(
        cls,
        learners: Sequence[LabelledPlugin[Learner]],
        cohort: Cohort,
        context: RunContext,
        *,
        exposure: str,
        exposed: Label | None,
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
        imputations = impute_sample(sample, context.learner_seed, 0, groups, "the analysed rows")
        cohort, targets = _complete_table(cohort.select(regressors), groups, imputations, 0)
        sample = cohort.sample
        resolved = Exposure.from_sample(sample, exposure, exposed)
        estimable = [t for t in targets if not t.describe_undefined(sample, resolved)]
        resampler = refit_resampler if any(e.needs_refits for e in selected) else None
        is_bias_only = not any(estimator.needs_propensities for estimator in selected)
        needs_propensities = not is_bias_only or (
            resampler is not None
            and any(
                has_unmeasured_bias(learner.plugin, target, sample)
                for learner, target in itertools.product(learners, estimable)
            )
        )
        replicates = bind_resampler(
            resampler, sample, sample, context.seed, Stream.REFIT, _DEFAULT_REFIT_COUNT
        )
        propensity = (
            resolve("learner", propensity_learner, "binary") if needs_propensities else None
        )
        problem = EffectProblem(
            learners, cohort, resolved, propensity, replicates, context, estimable, is_bias_only
        )
        caveats = [
            f"`data` has no column {name!r}, so it has no subgroup effects." for name in absent
        ]
        if replicates and replicates.resampler.plugin.caveat:
            caveats.append(replicates.resampler.plugin.caveat)
        functions = resolve_all("estimand", estimands, sample.outcome)
        return cls(problem, functions, selected, targets, caveats, imputations, groups)

    def __attrs_post_init__(self) -> None:
        sample, exposure = self.problem.cohort.sample, self.problem.exposure
        for learner in self.problem.learners:
            if exposure.name not in check_learner(learner, sample):
                raise SettingsError(
                    f"The exposure {exposure.name!r} is not among the terms of the learner "
                    f"{learner.label!r}, so its effect would be 0 by construction. Add it."
                )
        if self.problem.propensity_learner is not None:
            check_learner(self.problem.propensity_learner, exposure.build_propensity_sample(sample))

    def estimate(self, metrics: pd.DataFrame) -> AnalysisOutput:
        """Return the tables of effects. `metrics` is joined to them."""
        problem, replicates = self.problem, self.problem.replicates
        entries, record = self._run_estimators() if self.imputations is None else self._pool()
        overall = [entry for entry in entries if entry.target.group is None]
        by_group = [entry for entry in entries if entry.target.group is not None]
        failures = [entry.means.failure for entry in entries if entry.means.failure]
        for name, selected in {"effects": overall, "subgroup_effects": by_group}.items():
            if selected:
                record.tables[name], estimand_failures = build_effects_table(
                    selected, self.estimands, problem.cohort.sample.design
                )
                failures += estimand_failures
        record.tables["joined"] = build_joined_table(metrics, record.tables["effects"], overall)
        caveats = [self._describe_assumptions(), *self.caveats]
        record.notes += [Note("effects", "caveat", text) for text in caveats]
        record.notes += dict.fromkeys(
            Note("effects", "fit", text, entry.learner)
            for entry in overall
            for text in entry.means.notes
        )
        record.failures += dict.fromkeys(failures)
        # The effects' rows may differ from the test rows, and so may their censoring model.
        settings = get_outcome_type(problem.cohort.sample.outcome).describe_cohort(problem.cohort)[
            1
        ]
        record.settings |= {f"effect_{key}": value for key, value in settings.items()}
        record.settings |= {
            "exposure": problem.exposure.name,
            "exposed": problem.exposure.labels[1],
            "adjust": self._covariates,
            "estimands": list(map(describe_plugin, self.estimands)),
            "estimators": [estimator.name for estimator in self.estimators],
            "propensity_learner": describe_plugin(problem.propensity_learner),
            "refit_resampler": describe_plugin(replicates.resampler if replicates else None),
        }
        return record

    def _pool(self) -> tuple[list[LabelledMeans], AnalysisOutput]:
        """Run the estimators on each completed table, with its share of the refits."""
        assert self.imputations is not None
        count, parts, tables = len(self.imputations), [], []
        for index in range(count):
            cohort, targets = _complete_table(
                self.problem.cohort, self.groups, self.imputations, index
            )
            replicates, sample = self.problem.replicates, cohort.sample
            problem = attrs.evolve(
                self.problem,
                cohort=cohort,
                replicates=replicates and replicates.select_part(index, count, sample),
                targets=[
                    t for t in targets if not t.describe_undefined(sample, self.problem.exposure)
                ],
                imputation_count=count,
            )
            entries, record = attrs.evolve(self, problem=problem, targets=targets)._run_estimators()
            parts.append(entries)
            tables.append(record.tables)
        pooled = [
            entries[0]._replace(means=ScenarioMeans.pool([entry.means for entry in entries]))
            for entries in zip(*parts, strict=True)
        ]
        return pooled, AnalysisOutput(tables=pool_tables(tables))

    def _run_estimators(self) -> tuple[list[LabelledMeans], AnalysisOutput]:
        record = AnalysisOutput()
        entries = [entry for e in self.estimators for entry in self._run_estimator(e, record)]
        return sorted(entries, key=lambda entry: self.targets.index(entry.target)), record

    def _run_estimator(
        self, estimator: Estimator, record: AnalysisOutput
    ) -> Iterator[LabelledMeans]:
        """Yield each learner's means in each target, with a reason where they are undefined."""
        problem = self.problem
        estimates = estimator.estimate(problem, record)
        for learner, means in zip(problem.learners, estimates, strict=True):
            by_target = dict(zip(problem.targets, means, strict=True))
            for target in self.targets:
                selected = by_target.get(target) or ScenarioMeans(
                    notes=(target.describe_undefined(problem.cohort.sample, problem.exposure),)
                )
                yield LabelledMeans(target, learner.label, estimator.name, selected)

    @property
    def _covariates(self) -> list[str]:
        names = self.problem.cohort.sample.x.names
        return [name for name in names if name != self.problem.exposure.name]

    def _describe_assumptions(self) -> str:
        name, (unexposed, exposed) = self.problem.exposure.name, self.problem.exposure.labels
        return (
            f"These contrasts compare {name} = {exposed} with {name} = {unexposed}, standardized "
            f"over {', '.join(self._covariates) or 'no covariates'}. They are causal only under "
            "consistency, exchangeability, positivity, no interference and a well-defined "
            "intervention, with pre-exposure covariates only (no mediators or colliders). Good "
            "prediction does not test that."
        )


def _complete_table(
    cohort: Cohort, groups: Sequence[Group], imputations: Imputations | None, index: int
) -> tuple[Cohort, list[Target]]:
    """Return the rows and their targets, in one imputation if there are any."""
    if imputations is not None:
        x = imputations.complete(index).select(cohort.sample.x.names)
        cohort = attrs.evolve(cohort, sample=attrs.evolve(cohort.sample, x=x, imputer=None))
        groups = complete_groups(groups, imputations, index)
    return cohort, list_targets(cohort.sample, groups)
