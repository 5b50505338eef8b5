"""Running a list of analyses: validation, shared fits, and the isolation of failures."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

import attrs
import pandas as pd

from heldout.analyses.catalog import list_builtin_analyses
from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.optimism.analysis import Optimism
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.performance.analysis import Performance
from heldout.analyses.refits import RefitPlan, run_shared_refits
from heldout.analyses.run import Run
from heldout.contracts.plugin import LabelledPlugin
from heldout.errors import HeldoutError, PluginError, SettingsError, describe_error
from heldout.execution.checkpoints import CheckpointError
from heldout.execution.replicates import Replicates
from heldout.messages import Failure
from heldout.progress import show_progress
from heldout.registry.descriptions import describe_plugin, to_json_value
from heldout.reporting.section import Plot
from heldout.training.held_out import FoldMeasure

_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,63}")  # a name is also an attribute and a file name


@attrs.frozen(eq=False)
class AnalysisRunner:
    """Validated analyses, each with its context, by label.

    Attributes:
        outputs: What each has returned. One that has failed is absent.
    """

    run: Run
    analyses: Mapping[str, Analysis]
    contexts: dict[str, AnalysisContext]
    outputs: dict[str, AnalysisOutput] = attrs.field(factory=dict)

    @classmethod
    def create(
        cls,
        run: Run,
        core: Sequence[Analysis],
        named: Sequence[LabelledPlugin[Analysis]],
        defaults: Sequence[LabelledPlugin[Analysis]] = (),
    ) -> Self:
        """Validate the core's analyses for this run, and those that the user has named."""
        analyses = {analysis.name: analysis for analysis in core}
        named = [*(d for d in defaults if d.plugin.applies(AnalysisContext(run))), *named]
        for labelled in named:
            if analyses.setdefault(labelled.label, labelled.plugin) is not labelled.plugin:
                raise SettingsError(f"The analysis {labelled.label!r} needs another 'label'.")
        builtin = list_builtin_analyses()
        run.output.settings["analyses"] = list(map(describe_plugin, named))
        contexts = {k: AnalysisContext(run, type(a) not in builtin) for k, a in analyses.items()}
        for label, analysis in analyses.items():
            needs_learners = any(_overrides(analysis, m) for m in ("measure_fold", "plan_refits"))
            if needs_learners and run.training is None:
                raise SettingsError(
                    f"The analysis {label!r} needs a study's learners. Run it in an Assessment."
                )
            try:
                analysis.validate(contexts[label])
            except HeldoutError:
                raise
            except Exception as error:
                raise PluginError(
                    f"The analysis {label!r} failed in validate(): {describe_error(error)}"
                ) from error
        return cls(run, analyses, contexts)

    def list_fold_measures(self) -> dict[str, FoldMeasure]:
        return {k: a.measure_fold for k, a in self.analyses.items() if measures_folds(a)}

    def execute(self, reserved_names: frozenset[str]) -> None:
        """Run each analysis, and add its tables, notes and settings to `run.output`."""
        self._collect_fold_values()
        self._collect_refit_values()
        for label, context in list(self.contexts.items()):
            with self.isolate_failure(label, "run()"), show_progress(f"Analysing {label}"):
                output = self.analyses[label].run(context)
                if type(self.analyses[label]) not in list_builtin_analyses():
                    self._check_output(output, reserved_names)
                self._merge_output(output)
                self.outputs[label] = output

    @contextlib.contextmanager
    def isolate_failure(self, label: str, stage: str) -> Iterator[None]:
        """Turn an error into the analysis's failure, after which it is not called again."""
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:
            # The other analyses need the scores and the predictions.
            if label in (Performance.name, next(iter(self.analyses))):
                raise
            self._record_failure(Failure("analysis", label, stage, describe_error(error)))

    def _record_failure(self, failure: Failure) -> None:
        self.run.output.failures.append(failure)
        self.contexts.pop(failure.plugin, None)

    def _collect_fold_values(self) -> None:
        for learner, held_out in self.run.evaluation.successes.items():
            for label, values in held_out.measurements.items():
                if isinstance(values, Failure):
                    self._record_failure(values)
                elif label in self.contexts:
                    self.contexts[label].fold_values[learner] = values

    def _collect_refit_values(self) -> None:
        replicates: dict[str, Replicates] = {}
        plans = defaultdict[str, dict[str, dict[str, RefitPlan]]](dict)
        for label, context in list(self.contexts.items()):
            if _overrides(analysis := self.analyses[label], "plan_refits"):
                with self.isolate_failure(label, "plan_refits()"):
                    for learner in self._list_refitted_learners(analysis):
                        if (plan := analysis.plan_refits(context, learner)) is None:
                            continue
                        bound = self.run.bind_refit_resampler(plan.resampler)
                        replicates.setdefault(key := repr(bound.resampler.plugin), bound)
                        plans[key].setdefault(learner, {})[label] = plan
        for key, by_learner in plans.items():
            for label, learner, values in run_shared_refits(self.run, replicates[key], by_learner):
                if label in self.contexts:
                    self.contexts[label].refit_values[learner] = values

    def _list_refitted_learners(self, analysis: Analysis) -> list[str]:
        if not self.run.is_development:
            return list(self.run.fits)
        labels = self.run.final_models if isinstance(analysis, Optimism) else self.run.fits
        return [label for label in labels if label in self.run.evaluation.successes]

    def _check_output(self, output: AnalysisOutput, reserved_names: Collection[str]) -> None:
        if not isinstance(output, AnalysisOutput):
            raise PluginError(f"It must return an AnalysisOutput; got {type(output).__name__}.")
        check_names("table", output.tables, {*self.run.output.tables, *reserved_names})
        check_names("setting", output.settings, self.run.output.settings)
        for name, figure in output.figures.items():
            if not isinstance(figure, Plot):
                raise PluginError(
                    f"The figure {name!r} must be a heldout.Plot(caption, draw); got "
                    f"{type(figure).__name__}."
                )
        if not all(isinstance(failure, Failure) for failure in output.failures):
            raise PluginError("Leave `failures` empty, and raise an error to report one.")
        output.tables = {name: _normalize_table(table) for name, table in output.tables.items()}

    def _merge_output(self, output: AnalysisOutput) -> None:
        total = self.run.output
        total.tables |= output.tables
        total.settings |= to_json_value(output.settings)
        total.notes += output.notes
        total.failures += output.failures


def check_names(noun: str, names: Iterable[str], taken: Collection[str]) -> None:
    """Raise `PluginError` unless each name is valid and new."""
    for name in names:
        if not _NAME_PATTERN.fullmatch(str(name)):
            raise PluginError(
                f"A {noun}'s name must be lower-case words joined by _; got {name!r}."
            )
        if name in taken:
            raise PluginError(f"The result already has a {noun} named {name!r}. Rename it.")


def measures_folds(analysis: Analysis) -> bool:
    return _overrides(analysis, "measure_fold")


def _overrides(analysis: Analysis, method: str) -> bool:
    return getattr(type(analysis), method) is not getattr(Analysis, method)


def _normalize_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with an index of labels as columns, and dtypes that CSV files restore."""
    if not isinstance(table, pd.DataFrame):
        raise PluginError(f"A table must be a pandas DataFrame; got {type(table).__name__}.")
    is_labelled = any(table.index.names) or table.index.dtype.kind not in "iu"
    table = table.reset_index(drop=not is_labelled).rename(columns=str)
    if not table.columns.is_unique or table.columns.nlevels > 1:
        raise PluginError(f"A table needs one distinct name a column; got {list(table.columns)}.")
    dtypes = {}
    for name, values in table.items():
        if values.dtype.kind in "iuf":
            dtypes[name] = "float64" if values.dtype.kind == "f" or values.hasnans else "int64"
        elif values.dtype != bool and len(values):
            dtypes[name] = "str"
    return table.astype(dtypes)
