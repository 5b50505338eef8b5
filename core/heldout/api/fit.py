"""`fit`: one learner, fitted to one outcome or to each of several."""

from collections.abc import Mapping, Sequence
from typing import Unpack

import attrs

from heldout.api.output import MAX_LOST_PROPORTION
from heldout.api.predictor_selection import PredictorSelection, check_exclude, select_predictors
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import read_cohort, read_features
from heldout.data.features import Features
from heldout.data.roles import RoleKeywords, Roles, to_names
from heldout.data.table import ColumnNames, Table, get_column, read_table
from heldout.data.validation import check_training_sample, explain_lost_rows
from heldout.errors import DataWarning, HeldoutError, SettingsError
from heldout.execution.context import RunContext
from heldout.fitted.fit import Fit
from heldout.fitted.fitting import TrainingJob, fit_models
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.reference import PendingReference
from heldout.messages import Failure, report_failures, warn_user
from heldout.outcomes import detect_outcome
from heldout.registry.resolution import Spec, resolve
from heldout.threads import allow_threads
from heldout.training.trained import check_learner


def fit(
    learner: Spec,
    data: Table,
    *,
    outcome: str | Sequence[str],
    exclude: str | Sequence[str] | None = None,
    seed: int = 1,
    n_jobs: int = -1,
    **roles: Unpack[RoleKeywords],
) -> Fit:
    """Fit a learner to all the rows of a table.

    Args:
        learner: A name, a mapping of "name" and options, an instance, or a scikit-learn estimator.
        data: A pandas frame, a polars or pyarrow table, a path, or a `File`.
        outcome: The column to predict. With a list, each outcome gets its own model, and one that
            fails is listed in `Fit.failures`.
        exclude: Without `predictors`, further columns that are not predictors. `Fit.notes` and a
            `DataWarning` name any other column that is left out.
        seed: Fixes every random number.
        n_jobs: The number of cores to use; -1 for all.
        **roles: `predictors` and the other column roles of `Assessment`. With `predictors=[]`,
            everyone gets the same distribution: a plain reference interval.

    Returns:
        The fit. Printing it counts the rows that were excluded. If missing values exclude over 5%
        of the rows, there is also a `DataWarning`.

    Raises:
        DataError: If the table cannot be used.
        SettingsError: If a setting is invalid, or does not suit the data.
        PluginError: If the learner fails for every outcome.

    Example:
        >>> import heldout
        >>> data = heldout.datasets.nhanes()
        >>> fit = heldout.fit("logistic", data, outcome="cvd_indicator", predictors=["age_yr"])
        >>> fit.predict(data).mean.shape
        (5265,)
    """
    context = RunContext.create(seed, n_jobs)
    with allow_threads(context.worker_count):
        jobs, failures, selection = prepare_jobs(learner, data, outcome, roles, exclude)
        fitted, fit_failures = fit_models(jobs, context)
    failures += fit_failures
    report_failures(failures, fatal=not fitted)
    class_gaps = {name: text for name in fitted if (text := jobs[name].cohort.class_gaps)}
    fitted |= {name: fitted[name].add_notes(leading=[text]) for name, text in class_gaps.items()}
    _warn_of_exclusions(fitted, class_gaps)
    if selection is not None and (text := selection.describe_left_out()):
        warn_user(text, DataWarning)
        fitted = {name: model.add_notes([text]) for name, model in fitted.items()}
    measures = {name: jobs[name] for name, model in fitted.items() if model.has_centiles}
    return Fit(
        fitted,
        tuple(failures),
        has_outcome_list=not isinstance(outcome, str),
        n_jobs=int(n_jobs),
        reference=PendingReference(measures, context) if len(measures) > 1 else None,
    )


def prepare_jobs(
    learner: Spec,
    data: Table,
    outcome: str | Sequence[str],
    keywords: RoleKeywords,
    exclude: str | Sequence[str] | None = None,
    metrics: Spec | Sequence[Spec] | None = None,
) -> tuple[dict[str, TrainingJob], list[Failure], PredictorSelection | None]:
    """Return a validated job for each outcome. The predictors are encoded once for all of them."""
    names = to_names(outcome)
    if not names:
        raise SettingsError("Name at least one column in `outcome`.")
    check_exclude(keywords.get("predictors"), to_names(exclude))
    frame, selection = read_table(data, names[0]), None
    all_roles = [Roles(outcome=name, **keywords) for name in names]
    if keywords.get("predictors") is None:
        selection = select_predictors(
            frame, all_roles, to_names(exclude), [learner], metrics=metrics
        )
        all_roles = [attrs.evolve(roles, predictors=selection.predictors) for roles in all_roles]
    column_names = ColumnNames(frame)
    all_roles = [roles._resolve_names(column_names) for roles in all_roles]
    for name in names:
        get_column(frame, name)
    jobs, failures, features = {}, list[Failure](), dict[tuple[str, ...], Features]()
    for roles in all_roles:
        try:
            outcome_type = detect_outcome(frame, roles)
            resolved = resolve("learner", learner, outcome_type)
            roles = add_declared_factors(roles, [resolved])
            if roles.categorical not in features:
                features[roles.categorical] = read_features(frame, roles)
            cohort = read_cohort(frame, roles, outcome_type, features[roles.categorical])
            cohort = cohort.reserve(resolved.plugin.list_groups())
            with explain_lost_rows(cohort):
                check_training_sample(cohort.sample)
            check_learner(resolved, cohort.sample)
            jobs[roles.outcome] = TrainingJob(resolved, cohort)
        except HeldoutError as error:
            if len(failures) == len(names) - 1:
                raise
            failures.append(Failure("outcome", roles.outcome, "reading", str(error)))
    return jobs, failures, selection


def add_declared_factors[R: Roles](roles: R, learners: Sequence[LabelledPlugin[Learner]]) -> R:
    """Return `roles` with the learners' groups as predictors, and their factors as such."""
    groups = [name for learner in learners for name in learner.plugin.list_groups()]
    if roles.id in groups:
        raise SettingsError(
            f"The column {roles.id!r} is a learner's group, so it cannot be `id`. Name it as "
            "`cluster`, which also keeps its rows together."
        )
    predictors = dict.fromkeys([*roles.predictors, *groups])
    declared = {*groups, *(name for learner in learners for name in learner.plugin.list_factors())}
    factors = dict.fromkeys([*roles.categorical, *(n for n in predictors if n in declared)])
    return attrs.evolve(roles, predictors=predictors, categorical=factors)


def _warn_of_exclusions(models: Mapping[str, OutcomeModel], class_gaps: Mapping[str, str]) -> None:
    """Warn once, of the outcome that lost the most rows; among those with `class_gaps`, if any."""
    lost = {
        name: sum(n for reason, n in model.excluded_counts.items() if reason != "zero weight")
        for name, model in models.items()
    }
    name = max(class_gaps or lost, key=lost.__getitem__)
    text = f"The model of {name!r} was {models[name].describe_rows()}."
    if class_gaps:
        warn_user(f"{class_gaps[name]} {text}", DataWarning)
    elif lost[name] > MAX_LOST_PROPORTION * (lost[name] + models[name].row_count):
        if "missing predictor" in models[name].excluded_counts:
            text += " An `imputer` keeps the rows with a missing predictor."
        warn_user(text, DataWarning)
