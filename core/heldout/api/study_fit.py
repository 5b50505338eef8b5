"""One learner of a study, fitted to all the rows with the study's settings."""

from typing import Any

import attrs

from heldout.api.fit import fit, prepare_jobs
from heldout.api.output import describe_missing_data
from heldout.api.study_settings import StudySettings
from heldout.data.roles import Roles, to_names
from heldout.data.table import Table, read_table
from heldout.fitted.fit import Fit
from heldout.registry.resolution import Spec
from heldout.training.trained import describe_uncertainty


def fit_study(study: StudySettings, learner: Spec, data: Table) -> tuple[Fit, list[str]]:
    """Return the fit, and sentences about its rows."""
    frame = read_table(data, to_names(study.outcome)[0])
    study, selection = study._select_predictors(frame, None)
    roles: Any = {field.name: getattr(study, field.name) for field in attrs.fields(Roles)}
    outcome = roles.pop("outcome")
    _, cohort = next(iter(prepare_jobs(learner, frame, outcome, roles)[0].values()))
    fitted = fit(learner, frame, outcome=outcome, seed=study.seed, **roles)
    notes = [
        *(selection.list_notes() if selection else ()),
        *cohort.describe_exclusions(),
        *describe_missing_data(cohort),
        describe_uncertainty(study.uncertainty),
    ]
    texts = [note.text for note in notes]
    return attrs.evolve(fitted, uncertainty=study.uncertainty), texts
