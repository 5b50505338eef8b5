"""The analysis contract."""

import abc
from collections.abc import Mapping
from typing import ClassVar

from heldout.analyses.context import AnalysisContext
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.refits import RefitPlan
from heldout.analyses.view import ResultView
from heldout.arrays import Array
from heldout.contracts.plugin import Plugin
from heldout.data.sample import Sample
from heldout.reporting.section import Section
from heldout.training.trained import Trained


class Analysis(Plugin):
    """A computation together with its tables, figures, findings, page section and methods text.

    If it raises an error after `validate`, the result lists a failure, and the others go on.

    Attributes:
        columns: The columns of its tables, as "learner ward cost", by table name. A result has
            these tables, empty, even if the analysis fails.
        default: Whether a development study runs it unasked, where it `applies`.
    """

    _plugin_kind = "analysis"
    outcomes = ("binary", "continuous", "survival", "multiclass", "ordinal")
    columns: ClassVar[Mapping[str, str]] = {}
    default: ClassVar[bool] = False

    def applies(self, context: AnalysisContext) -> bool:
        """Decide whether a `default` analysis that the user has not named is run.

        Args:
            context: The run, as in `validate`.

        Returns:
            By default, True.
        """
        return True

    def validate(self, context: AnalysisContext) -> None:
        """Check the options against the data. It is called before any fit.

        Args:
            context: The run, as yet without predictions or fits.

        Raises:
            HeldoutError: An override may raise it to stop the run.
        """

    def measure_fold(self, model: Trained, test: Sample, seed: int) -> Array:
        """Measure each fold's model, in the worker that fitted it. It is called if overridden.

        Args:
            model: The model of one learner in one fold.
            test: The fold's test rows.
            seed: The seed for all random numbers.

        Returns:
            An array with one row for each test row, which `context.fold_values` collects.
        """
        raise NotImplementedError

    def plan_refits(self, context: AnalysisContext, learner: str) -> RefitPlan | None:
        """Ask for refits of a learner to resamples of all the rows. It is called if overridden.

        Analyses with the same resampler share the refits, which run in parallel and resume.

        Args:
            context: The run.
            learner: A key of `context.fits`.

        Returns:
            What to measure on each refit, which `context.refit_values` collects. None if this
                learner needs no refits.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def run(self, context: AnalysisContext) -> AnalysisOutput:
        """Compute the analysis.

        Args:
            context: The run.

        Returns:
            Its tables, figures, findings and methods text.
        """

    @classmethod
    def present(cls, view: ResultView) -> Section | None:
        """Build the section from the finished tables, in place of the one that `run` returned.

        Args:
            view: The result, in which learners and metrics have their display names.

        Returns:
            The section. By default None, which keeps that of `run`.
        """
        return None
