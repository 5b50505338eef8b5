"""What an analysis is given."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import pandas as pd

from heldout.analyses.run import Run
from heldout.arrays import Array, Index
from heldout.contracts.learner import Learner
from heldout.contracts.linearization import Linearization
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import OutcomeType
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.errors import PluginError, format_list
from heldout.fitted.fit import Fit
from heldout.fitted.fit_learner import FitLearner
from heldout.fitted.limits import linearize_model
from heldout.imputation.multiple import reduce_imputations
from heldout.stats.weights import Memoized
from heldout.training.spread import Spread
from heldout.training.trained import Trained, Uncertainty, train


@attrs.frozen(eq=False, slots=False)
class AnalysisContext(Memoized):
    """One analysis's access to a run. `compute_once` carries work from `validate` to `run`.

    Attributes:
        fold_values: For each learner, what `Analysis.measure_fold` returned for the scored rows,
            in their order, averaged over the splitter's repeats.
        refit_values: For each learner, what its `RefitPlan` measured, shape (replicates,
            value_count). A row is NaN if its resample could not be fitted or measured.
    """

    _run: Run
    _is_isolated: bool = False  # a third party gets copies, so that it cannot change other results
    fold_values: dict[str, Array] = attrs.field(factory=dict, init=False)
    refit_values: dict[str, Array] = attrs.field(factory=dict, init=False)

    @property
    def outcome(self) -> OutcomeType:
        """The outcome."""
        return self._run.evaluator.outcome

    @property
    def settings(self) -> Mapping[str, Any]:
        """The run's settings so far, as in `Result.study`: the column roles, `seed` and others."""
        return dict(self._run.output.settings)

    @property
    def learners(self) -> Sequence[str]:
        """The labels of the learners or stored predictions, without those that have failed."""
        return list(self._run.evaluation.successes if self._run.held_out else self._run.labels)

    @property
    def sample(self) -> Sample:
        """The scored rows."""
        return self._isolate(self._run.evaluator.sample)

    @property
    def training_sample(self) -> Sample | None:
        """All the analysed rows of a study's `data`. None in `evaluate` and `assess`."""
        return None if self._run.training is None else self._isolate(self._run.refit_cohort.sample)

    @property
    def training_rows(self) -> Index | None:
        """Their indices in `data`, from 0."""
        return None if self._run.training is None else self._run.refit_cohort.rows

    @property
    def thresholds(self) -> Sequence[float]:
        """The user's thresholds, if any."""
        return self._run.evaluator.thresholds

    @property
    def metrics(self) -> Mapping[str, Metric]:
        """The run's metrics that need no threshold, by label."""
        evaluator = self._run.evaluator
        metrics = evaluator.views[0].select_metrics(evaluator.metrics)
        return {m.label: m.plugin for m in metrics if "threshold" not in m.plugin.needs}

    @property
    def row_count(self) -> int:
        """The number of scored rows."""
        return len(self._run.evaluator.sample)

    @property
    def event_count(self) -> float:
        """The number of their events, by the first horizon if there is one, or else NaN."""
        return self._run.evaluator.views[0].count_events(self.sample)

    @property
    def tables(self) -> Mapping[str, pd.DataFrame]:
        """The tables of the analyses that have run: the built-in ones, and those listed earlier."""
        return {name: table.copy(deep=False) for name, table in self._run.output.tables.items()}

    @property
    def fits(self) -> Mapping[str, Fit]:
        """Each learner's fit to all the rows, made on first access. Empty in `evaluate`."""
        return self._get_finished_run().fits

    @property
    def model_labels(self) -> Sequence[str]:
        """The keys of `fits`, and the labels of the learners that are themselves a `Fit`."""
        given = {each.label for each in self._run.learners if isinstance(each.plugin, FitLearner)}
        given &= set(self.learners)
        return [label for label in self._run.labels if label in self.fits or label in given]

    def get_learner(self, learner: str) -> Learner:
        """Look up a study's learner.

        Args:
            learner: One of `learners`.

        Returns:
            The plugin, with its options.
        """
        return {labelled.label: labelled.plugin for labelled in self._run.learners}[learner]

    def get_model(self, learner: str) -> Trained:
        """Look up a learner's final model in a study.

        Args:
            learner: One of `model_labels`.

        Returns:
            The model, which predicts `training_sample.x` under the study's `uncertainty`.
        """
        _check_label(learner, self.model_labels, "learner with a final fit")
        if learner not in self.fits:
            return self.compute_once(_wrap_given_fit, learner)
        (fitted,) = self.fits[learner].fitted.values()
        return fitted.model.select_uncertainty(self._run.uncertainty)

    def linearize_model(self, learner: str) -> Linearization | None:
        """Prepare confidence limits for the predictions of a learner's final model.

        Args:
            learner: One of `model_labels`.

        Returns:
            Its linearization, which fills gaps as the model does. None if it has no covariance.
        """
        return linearize_model(self.get_model(learner))

    def build_trainer(self, learner: str) -> Callable[[Sample], Trained]:
        """Build a function that fits a learner to any rows, as the shared refits do.

        Args:
            learner: A key of `fits`.

        Returns:
            The function, which a `RefitPlan` can take to a worker.
        """
        run, spread = self._run, self.get_model(learner).spread
        seed = run.evaluator.context.learner_seed
        return partial(_refit_model, self.get_learner(learner), seed, run.uncertainty, spread)

    def get_column(self, name: str) -> pd.Series[Any]:
        """Read any column of the user's table.

        Args:
            name: The column's name.

        Returns:
            Its values in the scored rows: numbers, dates or a pandas categorical.

        Raises:
            DataError: If the table has no such column.
        """
        return self._run.testing.read_series(name, self._run.evaluator.rows)

    def get_predictions(self, *columns: str) -> pd.DataFrame:
        """Join the held-out predictions to the user's table.

        Args:
            *columns: The names of the columns to add.

        Returns:
            `Result.predictions` with those columns.

        Raises:
            PluginError: If that table has a column of the same name.
        """
        run = self._get_finished_run()
        table = run.output.tables["predictions"]
        if taken := [repr(name) for name in columns if name in table]:
            raise PluginError(
                f"The predictions have their own column {format_list(taken)}. Rename yours in the "
                "data, or read it with get_column()."
            )
        indices = run.evaluator.rows.searchsorted(table["row"])
        return table.assign(**{name: self.get_column(name).array[indices] for name in columns})

    def get_scored(self, learner: str) -> Scored:
        """Pair the scored rows with a learner's predicted distributions, as a metric gets them.

        Args:
            learner: One of `learners`.

        Returns:
            The first repeat and, for a time to event, the first horizon.
        """
        run = self._get_finished_run()
        _check_label(learner, self.learners, "learner")
        return self._isolate(run.evaluation.scored[run.evaluator.views[0]][learner][0])

    def _isolate[T](self, value: T) -> T:
        return self.compute_once(_copy_value, value) if self._is_isolated else value

    def _get_finished_run(self) -> Run:
        if not self._run.held_out:
            raise PluginError("validate() is called before any fit, so it has no predictions.")
        return self._run


def _copy_value[T](_: AnalysisContext, value: T) -> T:
    return copy.deepcopy(value)


def _wrap_given_fit(context: AnalysisContext, learner: str) -> Trained:
    run = context._run
    sample, seed = run.refit_cohort.sample, run.evaluator.context.learner_seed
    return train(context.get_learner(learner), sample, seed).select_uncertainty(run.uncertainty)


def _check_label(label: str, labels: Collection[str], noun: str) -> None:
    if label not in labels:
        known = format_list(map(repr, labels)) or "none, as in any run that fits nothing"
        raise PluginError(f"There is no {noun} labelled {label!r}. There are: {known}.")


def _refit_model(
    learner: Learner, seed: int, uncertainty: Uncertainty, spread: Spread | None, sample: Sample
) -> Trained:
    model = train(learner, reduce_imputations(sample), seed)
    return attrs.evolve(model, spread=spread).select_uncertainty(uncertainty)
