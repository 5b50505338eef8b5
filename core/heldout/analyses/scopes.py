"""Which model and rows each table and figure of a development study describes."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import pandas as pd

from heldout.reporting.blocks import Block, Heading
from heldout.reporting.section import Plot, Section

_SENTENCES = {
    "corrected": "Of the final model, on all the analysed rows, corrected for optimism.",
    "apparent": "Of the final model, on its own training rows. Not corrected, so optimistic.",
    "cross-validated": "Of all the analysed rows, each predicted by a model of the other folds, "
    "and not by the final model.",
}
_CORRECTED_TABLES = (
    "metrics",
    "contrasts",
    "classes",
    "subgroups",
    "group_contrasts",
    "pooled",
    "joined",
)
_PREDICTION_TABLES = (
    *("predictions", "calibration", "roc", "precision_recall", "decision_curve", "over_time"),
    *("incidence", "confusion", "importance", "history"),
)
_CORRECTED_SECTIONS, _PREDICTION_SECTIONS = (
    ("performance", "groups"),
    ("curves", "diagnostics", "importance"),
)


def get_prediction_scope(study: Mapping[str, Any]) -> str | None:
    """Return "apparent" or "cross-validated" for a development study, and otherwise None."""
    return study.get("development")


def label_tables(
    tables: Mapping[str, pd.DataFrame], study: Mapping[str, Any]
) -> dict[str, pd.DataFrame]:
    """Give each table of scores or predictions of a development study the column `scope`."""
    scopes = {}
    if (scope := get_prediction_scope(study)) is not None:
        scopes = dict.fromkeys(_CORRECTED_TABLES, "corrected") | dict.fromkeys(
            _PREDICTION_TABLES, scope
        )
    return {
        name: table.assign(scope=scopes[name]) if name in scopes and len(table) else table
        for name, table in tables.items()
    }


def describe_scope(scope: str) -> str:
    return _SENTENCES[scope]


def label_section(name: str, section: Section, study: Mapping[str, Any]) -> Section:
    """Add the scope to each caption, and under each main heading."""
    scope = get_prediction_scope(study)
    if scope is None or name not in (*_CORRECTED_SECTIONS, *_PREDICTION_SECTIONS):
        return section
    sentence = describe_scope("corrected" if name in _CORRECTED_SECTIONS else scope)

    def label_blocks() -> Iterator[Block]:
        for block in section.blocks:
            yield block
            if isinstance(block, Heading) and block.level == 1 and name != "curves":  # all figures
                yield sentence

    figures = {
        k: Plot(f"{plot.caption} {sentence}", plot.draw) for k, plot in section.figures.items()
    }
    return attrs.evolve(section, figures=figures, blocks=label_blocks())
