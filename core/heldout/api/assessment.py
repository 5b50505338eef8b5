"""`Assessment`: learners compared on held-out rows and, with an exposure, used for its effect."""

import os
from typing import Any

import attrs
import numpy as np
import pandas as pd

from heldout.api.output import create_context
from heldout.api.study import run_study
from heldout.api.study_set import run_studies
from heldout.api.study_settings import StudySettings
from heldout.data.roles import to_names
from heldout.data.table import ColumnNames, Table, read_table
from heldout.errors import DataError
from heldout.keywords import OUTCOME_HINT
from heldout.results.result import Result


@attrs.frozen(kw_only=True)
class Assessment(StudySettings):
    """The settings of a study.

    Wherever a plugin is expected, give its name, a mapping of "name", "label" and options, or an
    instance.

    Raises:
        SettingsError: If a setting is invalid.

    Example:
        >>> import heldout
        >>> study = heldout.Assessment(
        ...     outcome="cvd_indicator", predictors=["age_yr", "bmi"], learners=["logistic"],
        ...     metrics=["auc"], resampler=None,
        ... )
        >>> study.run(heldout.datasets.nhanes()).metrics["metric"].tolist()
        ['auc']
    """

    def run(
        self,
        data: Table,
        test: Table | None = None,
        n_jobs: int = -1,
        out: str | os.PathLike[str] | None = None,
    ) -> Result | Any:
        """Run the study. Every setting is validated before the first fit.

        Args:
            data: A pandas frame, a polars or pyarrow table, a path, a `File`, or a dict of lists.
            test: A second table to validate on, in place of a split of `data`.
            n_jobs: The number of cores to use; -1 for all.
            out: A directory to save the result in. Replicates are cached there as they finish,
                and a later run of the same study computes only those that are missing.

        Returns:
            The `Result`. If `outcome` is a list, a `ResultSet`.

        Raises:
            DataError: If a table cannot be used.
            ReuseError: If `test` repeats rows of `data`.
            SettingsError: If a setting does not suit the data.
            PluginError: If every learner fails.
        """
        if isinstance(test, pd.Series | np.ndarray):
            raise DataError(
                f"`test` must be a second table; got {type(test).__name__}. {OUTCOME_HINT}"
            )
        context = create_context(self.seed, n_jobs, out, data, test)
        frame = read_table(data, to_names(self.outcome)[0])
        test_frame = None if test is None else read_table(test, to_names(self.outcome)[0])
        complete, selection = self._select_predictors(frame, test_frame)
        names = ColumnNames(frame)
        studies = [study._resolve_names(names) for study in complete._split_by_outcome()]
        if isinstance(self.outcome, str):
            return run_study(studies[0], frame, test_frame, context, selection)
        return run_studies(studies, frame, test_frame, n_jobs, out, selection)
