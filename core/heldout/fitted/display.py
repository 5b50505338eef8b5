"""A fit as text and as HTML. Both show only estimates, counts and notes."""

import html
from collections.abc import Mapping, Sequence
from itertools import islice

import pandas as pd

from heldout.errors import format_count, format_list
from heldout.fitted.coefficients import format_equations, tabulate_coefficients
from heldout.fitted.outcome_model import OutcomeModel
from heldout.messages import Failure
from heldout.training.trained import Uncertainty

_MAX_OUTCOME_COUNT, _MAX_TERM_COUNT = 10, 60


def format_fit_text(
    models: Mapping[str, OutcomeModel], failures: Sequence[Failure], uncertainty: Uncertainty
) -> str:
    facts = (f"- {fact}" for fact in _list_facts(models, failures, uncertainty))
    equations = format_equations(_select_shown(models), abbreviate=True)
    return "\n".join([_format_title(models), *facts, *equations.values()])


def format_fit_html(
    models: Mapping[str, OutcomeModel], failures: Sequence[Failure], uncertainty: Uncertainty
) -> str:
    items = "".join(
        f"<li>{html.escape(fact)}</li>" for fact in _list_facts(models, failures, uncertainty)
    )
    parts = [f"<p><strong>{html.escape(_format_title(models))}</strong></p>", f"<ul>{items}</ul>"]
    if equations := format_equations(shown := _select_shown(models), abbreviate=True):
        text = html.escape("\n".join(equations.values()))
        parts += [
            _format_coefficients(shown),
            f"<details><summary>Equation</summary><pre>{text}</pre></details>",
        ]
    return f"<div>{''.join(parts)}</div>"


def _select_shown(models: Mapping[str, OutcomeModel]) -> dict[str, OutcomeModel]:
    return dict(islice(models.items(), _MAX_OUTCOME_COUNT))


def _format_title(models: Mapping[str, OutcomeModel]) -> str:
    first = next(iter(models.values()))
    event = first.schema.outcome.event
    label = first.learner.label
    subject = f"Fit of {label} to" if first.has_training_range else f"The {label} model of"
    return (
        f"{subject} {format_list(models)}"
        + ("" if event is None else f" (event: {event})")
        + f" on {format_list(first.roles.predictors) or 'no predictors'}"
        + (", calibrated" if first.calibrations else "")
    )


def _list_facts(
    models: Mapping[str, OutcomeModel], failures: Sequence[Failure], uncertainty: Uncertainty
) -> list[str]:
    shown = _select_shown(models)
    hidden = format_count(len(models) - len(shown), "more outcome")
    return [
        *(f"{name}: {model.describe_rows()}" for name, model in shown.items() if model.row_count),
        *(f"{name}: {model.coding}" for name, model in shown.items() if model.coding),
        *(
            f"{name}: {note}"
            for name, model in shown.items()
            for note in model.list_notes(uncertainty)
        ),
        *[f"{hidden}: see `notes`"] * (len(shown) < len(models)),
        *map(str, failures),
    ]


def _format_coefficients(models: Mapping[str, OutcomeModel]) -> str:
    table = tabulate_coefficients(models)
    table["note"] = table["note"].mask(table["note"] == "")
    table = table.dropna(axis="columns", how="all").drop(columns=["outcome"] * (len(models) == 1))
    shown = table.head(_MAX_TERM_COUNT)
    notes = shown.get("note", pd.Series(dtype=str)).dropna()
    footnotes = {note: f"Note {n}" for n, note in enumerate(notes[notes.duplicated()].unique(), 1)}
    text = (
        shown.replace({"note": footnotes})
        .fillna({"note": ""})
        .to_html(index=False, border=0, na_rep="", float_format="{:.4g}".format)
    )
    text += "".join(f"<p>{key}: {html.escape(note)}.</p>" for note, key in footnotes.items())
    if len(table) > _MAX_TERM_COUNT:
        text += f"<p>The first {_MAX_TERM_COUNT} of {len(table):,} rows of coefficients.</p>"
    if any(model.calibrations for model in models.values()):
        text += "<p>These coefficients are those before calibration.</p>"
    return text
