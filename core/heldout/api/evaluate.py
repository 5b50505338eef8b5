"""`evaluate`: scores of predictions that were made elsewhere."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.analyses.output import AnalysisOutput
from heldout.analyses.participants.characteristics import (
    list_test_samples,
)
from heldout.analyses.run import Run
from heldout.api.output import build_result, create_context, create_runner
from heldout.arrays import Array, Mask
from heldout.data.class_labels import read_numbers
from heldout.data.cohort import Cohort, FlowStage, read_cohort, read_features
from heldout.data.features import Column, Features, read_column
from heldout.data.long_form import LongForm
from heldout.data.roles import Horizons, Labels, OutcomeKind, Roles, to_names
from heldout.data.table import ColumnNames, Table, get_column, read_table
from heldout.errors import SettingsError, format_count, format_list
from heldout.guard.copies import group_copies
from heldout.imputation.imputations import Imputations
from heldout.labels import Label
from heldout.messages import Note
from heldout.outcomes import detect_outcome
from heldout.registry.resolution import Spec, resolve_matching
from heldout.results.result import Result
from heldout.scoring.evaluator import Evaluator, Thresholds
from heldout.scoring.markers import Marker
from heldout.splitting.partition import TestSet
from heldout.training.held_out import HeldOut

type Predictions = str | Sequence[str] | Mapping[str, str | Mapping[Any, str]]


def evaluate(
    data: Table,
    *,
    outcome: str,
    predictions: Predictions = (),
    markers: str | Sequence[str] | None = None,
    threshold: Thresholds = None,
    baseline: float | Mapping[Any, float] | None = None,
    metrics: Spec | Sequence[Spec] | None = None,
    resampler: Spec | None = "heldout:bootstrap",
    by: str | Sequence[str] | None = None,
    predictors: str | Sequence[str] | None = None,
    analyses: Spec | Sequence[Spec] | None = None,
    imputation: str | None = None,
    event: Labels | None = None,
    outcome_kind: OutcomeKind | None = None,
    classes: Sequence[Label] | None = None,
    time: str | None = None,
    horizon: Horizons | None = None,
    censored: Labels | None = None,
    competing: Labels | None = None,
    censoring_learner: Spec | None = None,
    categorical: str | Sequence[str] | None = None,
    id: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    seed: int = 1,
    n_jobs: int = -1,
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """Score stored predictions against the outcome.

    Args:
        data: A pandas frame, a polars or pyarrow table, a path, or a `File`.
        outcome: The column that was predicted.
        predictions: Columns of probabilities or point predictions; or a mapping from a label to
            such a column, or to {"mean": column, "sd": column}, or to a column for each class or
            for each horizon.
        markers: Columns of scores that are not probabilities, where a higher value means a higher
            risk. They get the ranking metrics and their curves.
        threshold: The least risk called positive, or a list of them. By default, `baseline`.
        baseline: The prevalence in the training data or, for a continuous outcome, its
            {"mean": ..., "sd": ...} there; or a value for each class or for each horizon. It is
            never taken from the rows being scored.
        metrics: As in `Assessment`.
        resampler: As in `Assessment`.
        by: As in `Assessment`.
        predictors: Columns along which the reports check the predictions.
        analyses: As in `Assessment`.
        imputation: For a table that stacks imputations, the column that numbers them, such as
            mice's ".imp" or Stata's "_mi_m". 0 marks the original rows. Everything is pooled.
        event: As in `Assessment`.
        outcome_kind: As in `Assessment`.
        classes: As in `Assessment`.
        time: As in `Assessment`.
        horizon: As in `Assessment`.
        censored: As in `Assessment`.
        competing: As in `Assessment`.
        censoring_learner: As in `Assessment`. It uses `predictors` and the predictions.
        categorical: As in `Assessment`.
        id: As in `Assessment`.
        weights: As in `Assessment`.
        cluster: As in `Assessment`.
        strata: As in `Assessment`.
        seed: Fixes the resamples.
        n_jobs: The number of cores to use; -1 for all.
        out: A directory to save the result in.

    Returns:
        The result.

    Raises:
        DataError: If the table cannot be used.
        SettingsError: If a setting is invalid, or does not suit the data.

    Example:
        >>> import pandas as pd, heldout
        >>> data = pd.DataFrame({"y": [0, 1, 1], "p": [0.5, 0.9, 0.5]})
        >>> result = heldout.evaluate(data, outcome="y", predictions="p", metrics="auc")
        >>> result.metrics["estimate"].tolist()
        [0.75]
    """
    roles = Roles(
        outcome=outcome,
        predictors=predictors,
        event=event,
        outcome_kind=outcome_kind,
        classes=classes,
        time=time,
        horizon=horizon,
        censored=censored,
        competing=competing,
        censoring_learner=censoring_learner,
        categorical=categorical,
        id=id,
        weights=weights,
        cluster=cluster,
        strata=strata,
    )
    context, frame = create_context(seed, n_jobs, out, data), read_table(data, outcome)
    column_names = ColumnNames(frame)
    roles = roles._resolve_names(column_names)
    sources = _parse_sources(predictions, column_names)
    marker_names = column_names.resolve_all(to_names(markers))
    if not sources and not marker_names:
        raise SettingsError("Name at least one column in `predictions` or in `markers`.")
    if repeated := [repr(name) for name in marker_names if name in sources]:
        raise SettingsError(f"{format_list(repeated)} cannot be in `predictions` and `markers`.")
    names = [*(name for source in sources.values() for name in source.values()), *marker_names]
    for role, name in (("outcome", roles.outcome), ("follow-up time", roles.time)):
        if name in names:
            raise SettingsError(f"The {role} {name!r} cannot also be a prediction.")
    # Each column has one row for each imputation.
    columns = {name: read_numbers(get_column(frame, name))[None] for name in names}
    x, imputations = read_features(frame, roles), None
    if imputation is not None:
        form = LongForm.from_frame(frame, column_names.resolve(imputation), roles.id)
        columns = {name: values[0, form.indices] for name, values in columns.items()}
        frame, imputations = _collapse(form, roles, x, column_names.resolve_all(to_names(by)))
        x = imputations.x.select(x.names)
    missing_masks = {name: np.isnan(values).any(axis=0) for name, values in columns.items()}
    is_missing = np.any(list(missing_masks.values()), axis=0)
    outcome_type = detect_outcome(frame, roles)
    # The predictors serve only the diagnostics and the censoring model, so they exclude no row.
    cohort = read_cohort(
        frame,
        attrs.evolve(roles, predictors=()),
        outcome_type,
        required_masks={"missing prediction": ~is_missing},
    )
    if len(cohort.rows) < len(frame):
        cohort = _add_missing_counts(cohort, missing_masks)
        columns = {name: values[:, cohort.rows] for name, values in columns.items()}
    means = {name: values.mean(axis=0) for name, values in columns.items()}
    cohort, notes = group_copies(cohort, *means.values())
    notes += [*cohort.describe_exclusions(), *_describe_missing_predictions(missing_masks)]
    sample = attrs.evolve(cohort.sample, x=x.take(cohort.rows))
    if sample.censoring_table is not None:
        sample = sample.attach_censoring(censoring_learner, _add_scores(sample.x, means))
    cohort, indices = (
        attrs.evolve(cohort, roles=roles, sample=sample),
        range(len(columns[names[0]])),
    )
    learners = {
        label: HeldOut.from_imputed(
            [
                outcome_type.parse_predictions(
                    {k: (name, columns[name][i]) for k, name in source.items()}
                )
                for i in indices
            ]
        )
        for label, source in sources.items()
    }
    ranked = {name: Marker(np.unique(columns[name])) for name in marker_names}
    for name, marker in ranked.items():
        risks = map(marker.convert_to_risks, columns[name])
        learners[name] = HeldOut.from_imputed(list(map(outcome_type.convert_marker, risks)))
    test_set = TestSet.from_single_model(
        cohort, None if baseline is None else outcome_type.parse_baseline(baseline)
    )
    evaluator = Evaluator.create(
        attrs.evolve(test_set, imputations=imputations and imputations.take(cohort.rows)),
        context,
        by=to_names(by),
        metrics=metrics,
        resampler=resampler,
        threshold=threshold,
    )
    if not sources:
        evaluator = _select_ranking_metrics(evaluator, is_named=metrics is not None)
    settings = attrs.asdict(roles) | {
        "predictions": {label: list(source.values()) for label, source in sources.items()},
        "markers": marker_names,
        "baseline": baseline,
        "imputation": imputation,
    }
    run = Run(
        evaluator=attrs.evolve(evaluator, markers=ranked),
        testing=cohort,
        flow=cohort.flow,
        samples=list_test_samples(cohort),
        labels=list(learners),
        output=AnalysisOutput(notes=notes, settings=settings),
    )
    runner = create_runner(run, analyses, to_names(by))
    run.held_out = learners
    return build_result(runner, {"data": cohort.compute_digest(*(columns[name] for name in names))})


def _add_missing_counts(cohort: Cohort, missing_masks: Mapping[str, Mask]) -> Cohort:
    """Add a stage to the flow for each incomplete column of predictions."""
    outcome = cohort.sample.outcome
    y = outcome.encode(cohort.frame)
    stages = (
        FlowStage.from_outcomes(f"missing in {name}", y[mask], outcome, "missing")
        for name, mask in missing_masks.items()
        if mask.any()
    )
    return attrs.evolve(cohort, flow=(*cohort.flow, *stages))


def _describe_missing_predictions(missing_masks: Mapping[str, Mask]) -> list[Note]:
    """Return a note if one model's missing predictions exclude rows that another predicted."""
    masks = list(missing_masks.values())
    if np.array_equal(np.any(masks, axis=0), np.all(masks, axis=0)):
        return []
    counts = format_list(
        f"{name} in {format_count(int(mask.sum()))}"
        for name, mask in missing_masks.items()
        if mask.any()
    )
    text = f"Predictions are missing ({counts}). Those rows are excluded from every score."
    return [Note("data", "missing", text)]


def _collapse(
    form: LongForm, roles: Roles, x: Features, by: Sequence[str]
) -> tuple[pd.DataFrame, Imputations]:
    """Return the incomplete table, and the imputed values of the predictors `x` and of `by`."""
    for name in dict.fromkeys(name for name in by if name not in x.names):
        column, values = read_column(get_column(form.frame, name), categorical=True)
        x = Features((*x.columns, column), np.column_stack([x.values, values]))
    incomplete = x.values[form.indices[0]]
    for j, values in enumerate(x.values.T):
        incomplete[form.find_imputed(values), j] = np.nan
    imputed = np.array([x.values[rows][np.isnan(incomplete)] for rows in form.indices])
    design = to_names(filter(None, (roles.weights, roles.cluster, roles.strata)))
    frame = form.collapse(to_names(filter(None, (roles.outcome, roles.time))), design, x.names)
    return frame, Imputations(Features(x.columns, incomplete), imputed)


def _add_scores(x: Features, columns: Mapping[str, Array]) -> Features:
    """Append the normal scores of each column's ranks, which suit a risk and a marker alike."""
    names = [name for name in columns if name not in x.names]
    scores = [scipy.stats.rankdata(columns[name]) / (len(x) + 1) for name in names]
    values = np.column_stack([x.values, *map(scipy.special.ndtri, scores)])
    return Features((*x.columns, *map(Column, names)), values)


def _select_ranking_metrics(evaluator: Evaluator, is_named: bool) -> Evaluator:
    """Keep the metrics that suit a marker. Raises if another, or a threshold, was named."""
    unsuited = [repr(m.label) for m in evaluator.metrics if is_named and not m.plugin.ranking]
    if unsuited := unsuited + ["`threshold`"] * bool(evaluator.thresholds):
        raise SettingsError(
            f"Only `markers` were given, and a probability is needed by {format_list(unsuited)}. "
            "Convert a marker to a risk with Assessment(learners=['logistic'])."
        )
    if is_named:
        return evaluator
    outcome = evaluator.sample.outcome
    return attrs.evolve(evaluator, metrics=resolve_matching("metric", outcome, lambda m: m.ranking))


def _parse_sources(predictions: Predictions, names: ColumnNames) -> dict[str, Mapping[str, str]]:
    """Map each label to its columns by parameter. A single column has the parameter ""."""
    if not isinstance(predictions, Mapping):
        predictions = {name: name for name in to_names(predictions)}
    sources = {str(k): v if isinstance(v, Mapping) else {"": v} for k, v in predictions.items()}
    for label, source in sources.items():
        if not source or not all(isinstance(name, str) for name in source.values()):
            raise SettingsError(
                f"The prediction {label!r} must be a column's name, or a mapping to names such "
                'as {"mean": column, "sd": column}.'
            )
    return {
        label: {k: names.resolve(v) for k, v in source.items()} for label, source in sources.items()
    }
