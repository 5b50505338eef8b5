"""`Assessment`: learners compared on held-out rows and, with an exposure, used for its effect."""

import os
from collections.abc import Sequence
from typing import Any, Self

import attrs

from heldout.api.output import create_context
from heldout.api.study import run_study
from heldout.api.study_set import run_studies
from heldout.data.cells import Label
from heldout.data.roles import Roles, to_names
from heldout.data.table import ColumnNames, Table, read_table
from heldout.effects.outcome_regression import ESTIMATORS
from heldout.errors import SettingsError, format_suggestion
from heldout.evaluation.evaluator import Thresholds
from heldout.execution.seeds import check_seed
from heldout.plugins.resolution import Spec
from heldout.results.result import Result
from heldout.training.trained import (
    Uncertainty,
    check_uncertainty,
)


def _to_optional_names(names: str | Sequence[str] | None) -> tuple[str, ...] | None:
    return None if names is None else to_names(names)


@attrs.frozen(kw_only=True)
class Assessment(Roles):
    """The settings of a study.

    Wherever a plugin is expected, give its name, a mapping of "name", "label" and options, or an
    instance.

    Attributes:
        outcome: The column to predict. With a list, each outcome gets its own study.
        learners: What to compare. By default, every installed default learner for its kind.
        metrics: What to report. By default, the default metrics for the outcome's kind.
        splitter: By default "holdout"; with clusters, "kfold".
        resampler: How the test rows are resampled for intervals. None skips them.
        by: Columns whose groups are also scored apart. The exposure always is.
        threshold: The least risk called positive, or a list. By default, the training prevalence.
        uncertainty: "conditional" validates the fitted rule. "total" averages its predictions
            over the uncertainty of its coefficients.
        importance: Also find how much permuting each predictor increases the held-out error.
        optimism_resampler: Validates on all the rows, by refitting to each resample. By default,
            with 200 replicates. It implies `final_fit`.
        final_fit: Also fit each learner to all the analysed rows, as `Result.fits`.
        exposure: A column with two values, whose effect is estimated by outcome regression.
        exposed: The exposure's label that counts as 1. Not needed for 0/1, true/false or yes/no.
        adjust: The covariates of the outcome regression. By default, the other predictors.
        estimands: The functions to report of the two scenario means. By default, the usual ones.
        estimators: How those means are estimated: "standardization", "aipw", "tmle".
        propensity_learner: What predicts the exposure, for "aipw" and "tmle".
        refit_resampler: How people are resampled for the effects' intervals. None skips them.
        seed: Fixes every number, whatever the number of workers.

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

    outcome: str | Sequence[str]  # type: ignore[assignment]
    learners: Spec | Sequence[Spec] | None = None
    metrics: Spec | Sequence[Spec] | None = None
    splitter: Spec | None = None
    resampler: Spec | None = "heldout:bootstrap"
    by: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    threshold: Thresholds = None
    uncertainty: Uncertainty = "conditional"
    importance: bool = False
    optimism_resampler: Spec | None = None
    final_fit: bool = False
    exposure: str | None = None
    exposed: Label | None = None
    adjust: tuple[str, ...] | None = attrs.field(default=None, converter=_to_optional_names)
    estimands: Spec | Sequence[Spec] | None = None
    estimators: tuple[str, ...] = attrs.field(
        default=("standardization", "aipw"), converter=to_names
    )
    propensity_learner: Spec = "heldout:logistic"
    refit_resampler: Spec | None = "heldout:bootstrap"
    seed: int = 1

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.outcome, str):
            if not self._split_by_outcome():
                raise SettingsError("Name at least one column in `outcome`.")
            return
        super().__attrs_post_init__()
        check_seed(self.seed)
        check_uncertainty(self.uncertainty)
        if not self.predictors:
            raise SettingsError("Name at least one column in `predictors`.")
        for name in self.estimators or ("",):
            if name not in ESTIMATORS:
                hint = (
                    format_suggestion(name, ESTIMATORS) or f" Choose from {', '.join(ESTIMATORS)}."
                )
                raise SettingsError(f"Unknown estimator {name!r}.{hint}")
        if self.exposure is None:
            for keyword in ("exposed", "adjust", "estimands"):
                if getattr(self, keyword) is not None:
                    raise SettingsError(f"`{keyword}` needs an `exposure`.")

    def run(
        self,
        data: Table,
        test: Table | None = None,
        n_jobs: int = -1,
        out: str | os.PathLike[str] | None = None,
    ) -> Result | Any:
        """Run the study. Every setting is validated before the first fit.

        Args:
            data: A pandas frame, a polars or pyarrow table, a path, or a `File`.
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
        context = create_context(self.seed, n_jobs, out, data, test)
        frame = read_table(data, to_names(self.outcome)[0])
        names = ColumnNames(frame)
        studies = [study._resolve_names(names) for study in self._split_by_outcome()]
        if isinstance(self.outcome, str):
            return run_study(studies[0], frame, test, context)
        return run_studies(studies, frame, test, n_jobs, out)

    def _split_by_outcome(self) -> list[Self]:
        return [attrs.evolve(self, outcome=name) for name in dict.fromkeys(to_names(self.outcome))]

    def _resolve_names(self, names: ColumnNames) -> Self:
        resolved = super()._resolve_names(names)
        exposure = self.exposure and names.resolve(self.exposure)
        adjust = self.adjust and names.resolve_all(self.adjust)
        resolved = attrs.evolve(resolved, exposure=exposure, adjust=adjust)
        if exposure is not None and adjust is None and exposure not in resolved.predictors:
            raise SettingsError(
                f"The exposure {exposure!r} is not among the predictors."
                f"{format_suggestion(exposure, self.predictors)} Add it to them, or name the "
                "covariates in `adjust`."
            )
        return resolved
