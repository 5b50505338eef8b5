"""The settings of a study, and their validation."""

from collections.abc import Iterable, Sequence
from typing import Self

import attrs
import pandas as pd

from heldout.analyses.effects.outcome_regression import ESTIMATORS
from heldout.analyses.effects.populations import TILT_GRADIENTS, Population
from heldout.api.predictor_selection import PredictorSelection, check_exclude, select_predictors
from heldout.data.cells import Label
from heldout.data.roles import Roles, to_names
from heldout.data.table import ColumnNames
from heldout.errors import SettingsError, format_suggestion
from heldout.execution.seeds import check_seed
from heldout.fitted.unknown_levels import UnknownLevels, check_unknown_levels
from heldout.registry.resolution import Spec
from heldout.scoring.evaluator import Thresholds
from heldout.training.trained import (
    Uncertainty,
    check_uncertainty,
)


def _to_optional_names(names: str | Sequence[str] | None) -> tuple[str, ...] | None:
    return None if names is None else to_names(names)


@attrs.frozen(kw_only=True)
class StudySettings(Roles):
    """The keywords of `Assessment`.

    Attributes:
        outcome: The column to predict. With a list, each outcome gets its own study.
        exclude: Without `predictors`, further columns that are not predictors.
        learners: What to compare. By default, every installed default learner for its kind.
        metrics: What to report. By default, the default metrics for the outcome's kind.
        splitter: By default "holdout"; with clusters, "kfold". With `optimism_resampler`, or if no
            learner learns anything, none: all the rows are scored.
        resampler: How the test rows are resampled for intervals. None skips them.
        by: Columns whose groups are also scored apart. The exposure always is.
        threshold: The least risk called positive, or a list. By default, the training prevalence.
        uncertainty: "conditional" validates the fitted rule. "total" averages its predictions
            over the uncertainty of its coefficients.
        unknown_levels: "average" predicts a row of `test` with a factor level that no training row
            has, at the average over the training levels, weighted by their frequencies. It also
            applies to a `Fit` among the `learners`. The result counts those rows.
        analyses: Further analyses, each of which adds its tables, figures and section. By
            default none, but a development study runs those that are marked as default.
        importance: Also find how much permuting each predictor increases the held-out error.
        optimism_resampler: Validates on all the rows, by refitting to each resample. By default,
            with 200 replicates. It implies `final_fit`. Without `splitter` or `test` it makes a
            development study, whose `metrics` are the final model's corrected scores.
        final_fit: Also fit each learner to all the analysed rows, as `Result.fits`.
        exposure: A column with two or more levels, whose effect is estimated.
        exposed: Of two levels, the one that counts as 1. Not needed for 0/1, true/false or yes/no.
        unexposed: The level with which every other is compared. Needed for more than two levels.
        population: Whom the effect describes: "all", "exposed", "unexposed" or "overlap".
        adjust: The covariates of the outcome regression. By default, the other predictors.
        estimands: The functions to report of the two scenario means. By default, the usual ones.
        estimators: How those means are estimated: "standardization", "ipw", "aipw", "tmle".
        propensity_learner: What predicts the exposure, and which outcomes are missing.
        refit_resampler: How people are resampled for the effects' intervals. None skips them.
        seed: Fixes every number, whatever the number of workers.
    """

    outcome: str | Sequence[str]  # type: ignore[assignment]
    predictors: tuple[str, ...] | None = attrs.field(default=None, converter=_to_optional_names)  # type: ignore[assignment]
    exclude: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    learners: Spec | Sequence[Spec] | None = None
    metrics: Spec | Sequence[Spec] | None = None
    splitter: Spec | None = None
    resampler: Spec | None = "heldout:bootstrap"
    by: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    threshold: Thresholds = None
    uncertainty: Uncertainty = "conditional"
    unknown_levels: UnknownLevels = "error"
    analyses: Spec | Sequence[Spec] | None = None
    importance: bool = False
    optimism_resampler: Spec | None = None
    final_fit: bool = False
    exposure: str | None = None
    exposed: Label | None = None
    unexposed: Label | None = None
    population: Population = "all"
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
        check_unknown_levels(self.unknown_levels)
        check_exclude(self.predictors, self.exclude)
        if self.predictors == () and self.learners is None:
            raise SettingsError(
                "With predictors=[], everyone gets the same prediction, so name a regression in "
                "`learners`. To use every column, leave `predictors` out."
            )
        for name in self.estimators or ("",):
            if name not in ESTIMATORS:
                hint = (
                    format_suggestion(name, ESTIMATORS) or f" Choose from {', '.join(ESTIMATORS)}."
                )
                raise SettingsError(f"Unknown estimator {name!r}.{hint}")
        if self.population not in list(TILT_GRADIENTS):
            raise SettingsError(
                f"`population` must be one of {', '.join(map(repr, TILT_GRADIENTS))}; got "
                f"{self.population!r}."
            )
        if self.exposure is None:
            for keyword in ("exposed", "unexposed", "population", "adjust", "estimands"):
                if getattr(self, keyword) != getattr(attrs.fields(StudySettings), keyword).default:
                    raise SettingsError(f"`{keyword}` needs an `exposure`.")

    def _split_by_outcome(self) -> list[Self]:
        return [attrs.evolve(self, outcome=name) for name in dict.fromkeys(to_names(self.outcome))]

    def _build_roles(self, predictors: Iterable[str]) -> Roles:
        roles = {field.name: getattr(self, field.name) for field in attrs.fields(Roles)}
        roles["predictors"] = dict.fromkeys(predictors)
        return Roles(**roles)

    def _select_predictors(
        self, frame: pd.DataFrame, test: pd.DataFrame | None
    ) -> tuple[Self, PredictorSelection | None]:
        """Return the study with its `predictors`, and how they were chosen if it listed none."""
        if self.predictors is not None:
            return self, None
        selection = select_predictors(
            frame,
            [study._build_roles(()) for study in self._split_by_outcome()],
            self.exclude,
            self.learners,
            metrics=self.metrics,
            splitter=self.splitter,
            required=[*to_names(self.exposure), *to_names(self.adjust)],
            test=test,
        )
        if self.exposure is not None and self.adjust is None:
            caveat = (
                f"The effect of {self.exposure!r} is adjusted for every other predictor, which "
                "biases it if one was measured after the exposure. Name the covariates in `adjust`."
            )
            selection = attrs.evolve(selection, caveats=(*selection.caveats, caveat))
        return attrs.evolve(self, predictors=selection.predictors, exclude=()), selection

    def _resolve_names(self, names: ColumnNames) -> Self:
        resolved = super()._resolve_names(names)
        exposure = self.exposure and names.resolve(self.exposure)
        adjust = self.adjust and names.resolve_all(self.adjust)
        resolved = attrs.evolve(resolved, exposure=exposure, adjust=adjust)
        predictors = to_names(resolved.predictors)
        if exposure is not None and adjust is None and exposure not in predictors:
            raise SettingsError(
                f"The exposure {exposure!r} is not among the predictors."
                f"{format_suggestion(exposure, predictors)} Add it to them, or name the "
                "covariates in `adjust`."
            )
        return resolved
