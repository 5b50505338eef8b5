"""`define_fit`: a `Fit` from a published model's coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from heldout.contracts.plugin import LabelledPlugin
from heldout.data.features import Column, Features
from heldout.data.roles import Horizons, Labels, OutcomeKind, Roles, normalize_horizon
from heldout.data.sample import Sample
from heldout.data.training_range import TrainingRange
from heldout.errors import SettingsError, format_list
from heldout.fitted.fit import Fit
from heldout.fitted.outcome_model import OutcomeModel
from heldout.labels import Label, to_label
from heldout.outcomes import OUTCOME_TYPES
from heldout.outcomes.declared import DeclaredSchema, declare_outcome
from heldout.outcomes.survival.times import parse_horizons
from heldout.registry.registry import get_registry
from heldout.training.trained import train

_NOTE = "given coefficients: whether they were estimated from these same rows cannot be checked"


def define_fit(
    coefficients: Mapping[str, float] | pd.DataFrame,
    *,
    outcome: str,
    outcome_kind: OutcomeKind | None = None,
    levels: Mapping[str, Sequence[Label]] | None = None,
    sd: float | None = None,
    time: str | None = None,
    baseline_survival: Mapping[Any, float] | None = None,
    centre: float | Mapping[str, float] | None = None,
    horizon: Horizons | None = None,
    event: Labels | None = None,
    censored: Labels | None = None,
    competing: Labels | None = None,
    id: str | None = None,
    baseline: float | Mapping[Any, float] | None = None,
) -> Fit:
    """Make a fit from the coefficients of a published logistic, linear or Cox model.

    Args:
        coefficients: The coefficient of each term, such as "Intercept", "log(bili)", "I(age^2)",
            "sex[F]", "age:sex[F]" or "rcs(age, [35, 50, 70])[2]". Or a table with the columns
            `term` and `estimate`, as `Fit.coefficients` is.
        outcome: The column that the model predicts.
        outcome_kind: "binary" or "continuous". Not needed with `time` or `sd`.
        levels: All the levels of each factor. Those that no term names are the reference. Without
            it, a table must have every level that a term names, and at most one other.
        sd: For a continuous outcome, the residual standard deviation.
        time: For a Cox model, the column of follow-up times.
        baseline_survival: For a Cox model, the probability of no event by each time, where the
            linear predictor equals `centre`. Times are written as `horizon` is.
        centre: That linear predictor, or the mean of each term. A Cox model needs it; it is 0
            if the terms are not centred.
        horizon: The times of `baseline_survival` at which to score. By default, all.
        event: As in `Assessment`.
        censored: As in `Assessment`.
        competing: As in `Assessment`.
        id: As in `Assessment`.
        baseline: As in `evaluate`: the prevalence in the model's development data. Without it,
            what needs one, such as the default threshold, is undefined.

    Returns:
        A fit with no training range and no reuse guard.

    Raises:
        SettingsError: If a term or a level is invalid, or a term would depend on the data.

    Example:
        >>> import heldout
        >>> terms = {"Intercept": -6.5, "age_yr": 0.065, "gender[M]": 0.5}
        >>> fit = heldout.define_fit(terms, outcome="cvd_indicator", outcome_kind="binary")
        >>> fit.predict(heldout.datasets.nhanes()).mean.shape
        (5265,)
    """
    if (time is None) != (baseline_survival is None):
        raise SettingsError("A Cox model needs both `time` and `baseline_survival`.")
    outcome_type = OUTCOME_TYPES.get(outcome_kind) if outcome_kind else None
    if outcome_type and not outcome_type.has_classes and sd is None:
        raise SettingsError("A continuous outcome needs `sd`, the residual standard deviation.")
    if outcome_type and outcome_type.has_classes and sd is not None:
        raise SettingsError(f"`sd` is for a continuous outcome; got {outcome_kind=}.")
    for keyword, value in {"levels": levels, "baseline_survival": baseline_survival}.items():
        if not isinstance(value, Mapping | None):
            raise SettingsError(f"`{keyword}` must be a mapping; got {value!r}.")
    if baseline_survival is not None:
        baseline_survival, horizon = _parse_survival_times(baseline_survival, horizon)
    published: Any = get_registry().find("learner", "heldout:published", "binary").plugin
    learner = published(_read_coefficients(coefficients), levels, sd, baseline_survival, centre)
    columns: tuple[Column, ...] = learner.columns
    factors = [column.name for column in columns if column.levels is not None]
    roles = Roles(
        outcome=outcome,
        predictors=[column.name for column in columns],
        categorical=factors,
        outcome_kind=outcome_kind if sd is None else "continuous",
        time=time,
        horizon=horizon,
        event=event,
        censored=censored,
        competing=competing,
        id=id,
    )
    declared = declare_outcome(roles)
    no_rows = Sample(Features(columns, np.empty((0, len(columns)))), np.empty(0), declared)
    undeclared = tuple(name for name in factors if name not in (levels or {}))
    model = OutcomeModel(
        learner=LabelledPlugin(learner.name, learner),
        roles=roles,
        schema=DeclaredSchema(declared, columns, unknown_references=undeclared),
        seed=1,
        model=train(learner, no_rows, 1),
        baseline=None if baseline is None else declared.parse_baseline(baseline),
        training_range=TrainingRange(*np.full((2, len(columns)), np.nan)),
        guards=(),
        disclosures=(),
    )
    return Fit({outcome: model.add_notes([_NOTE])}, (), False, uncertainty="conditional")


def _read_coefficients(coefficients: object) -> Mapping[str, float]:
    if isinstance(coefficients, pd.DataFrame) and {"term", "estimate"} <= {*coefficients.columns}:
        coefficients = coefficients.set_index("term")["estimate"]
    if isinstance(coefficients, pd.Series):
        if len(repeated := coefficients.index[coefficients.index.duplicated()]):
            raise SettingsError(
                f"`coefficients` has several rows for {format_list(map(repr, repeated.unique()))}. "
                "Select the rows of one linear predictor."
            )
        coefficients = coefficients.to_dict()
    if not isinstance(coefficients, Mapping):
        raise SettingsError(
            "`coefficients` must map each term to its coefficient, or be a table with the columns "
            f"`term` and `estimate`; got {type(coefficients).__name__}."
        )
    return coefficients


def _parse_survival_times(
    survival: Mapping[Any, float], horizon: Horizons | None
) -> tuple[dict[float, float], Horizons]:
    """Return the survival by time in the units of the horizons, and `horizon` or its default."""
    keys = tuple(to_label(key) if isinstance(key, str) else key for key in survival)  # as in TOML
    try:
        times, is_duration = parse_horizons(keys)
    except SettingsError as error:
        raise SettingsError(f"The keys of `baseline_survival` are horizons: {error}") from error
    by_time = dict(zip(times, survival.values(), strict=True))
    if horizon is None:
        return by_time, keys
    if parse_horizons(normalize_horizon(horizon))[1] != is_duration:
        raise SettingsError(
            "`horizon` and the keys of `baseline_survival` must both have units, or neither; got "
            f"{horizon!r} and {list(keys)}."
        )
    return by_time, horizon
