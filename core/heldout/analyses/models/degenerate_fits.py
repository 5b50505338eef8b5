"""The findings of a final regression that has no equation, or a coefficient that diverges."""

from collections.abc import Iterator, Mapping
from typing import Any

from heldout.errors import format_list
from heldout.fitted.fit import Fit
from heldout.training.trained import POOLING_REMEDY


def find_degenerate_fits(fits: Mapping[str, Fit]) -> list[dict[str, Any]]:
    """Return a JSON record for each such model."""
    records: list[dict[str, Any]] = []
    for learner, fit in fits.items():
        for model in (fitted.model for fitted in fit.fitted.values()):
            if model.pooling_note:
                records.append({"learner": learner, "pooling_note": model.pooling_note})
            elif (equation := model.build_equation()) is not None and equation.separated:
                records.append({"learner": learner, "separated": list(equation.separated)})
    return records


def describe_degenerate_fits(study: Mapping[str, Any]) -> Iterator[str]:
    for record in study.get("degenerate_fits", ()):
        if "pooling_note" in record:
            note = record["pooling_note"]
            yield f"The final model of {record['learner']}: {note}. {POOLING_REMEDY}"
        else:
            yield (
                f"The final model of {record['learner']} has no finite coefficient for "
                f"{format_list(record['separated'], max_count=5)}, as when a level has no events. "
                "The sizes shown are arbitrary, and some predictions are too extreme. Merge rare "
                "levels, remove the predictor, or use 'elastic_net'."
            )


def describe_averaging(study: Mapping[str, Any]) -> Iterator[str]:
    """Yield the Methods sentence of each model whose coefficients could not be pooled."""
    for record in study.get("degenerate_fits", ()):
        if "pooling_note" in record:
            yield f"For the final model of {record['learner']}, {record['pooling_note']}."
