"""The terminal and notebook summary of a result."""

from collections.abc import Iterator

import attrs

from heldout.analyses.effects.analysis import build_effects_summary
from heldout.analyses.groups.blocks import describe_group_contrasts
from heldout.analyses.performance.blocks import build_headline_blocks
from heldout.analyses.performance.sentences import describe_sample
from heldout.analyses.suppression import suppress_small_groups
from heldout.analyses.view import ResultView
from heldout.reporting.blocks import Block, Heading, truncate_list
from heldout.reporting.grids import build_footnotes, format_interval_suffix

# A summary's rows of learners and of effects, and its horizons, for each unit of its limit.
_LEARNERS_PER_UNIT, _EFFECT_ROWS_PER_UNIT, _HORIZONS_PER_UNIT = 2, 2, 0.5
# The tables of effects must not displace the findings that qualify them.
_MIN_FINDINGS = 3


def build_summary(view: ResultView, findings: list[str], limit: int) -> Iterator[Block]:
    """Yield any effects, findings, scores and the other tables' names. `limit` bounds each list."""
    yield Heading(f"{view.outcome.name}: {view.outcome.kind} outcome")
    notes = [*view.get_notes("data", "event"), *view.get_notes("scoring", "censoring")]
    yield " ".join([describe_sample(view), *notes])
    yield from (effects := list(build_effects_summary(view, limit * _EFFECT_ROWS_PER_UNIT)))
    yield from [Heading("Findings")] * bool(effects and findings)
    yield truncate_list(findings, max(limit, _MIN_FINDINGS * bool(effects)), "in the report")
    if notes := view.get_notes("data", "reuse", "caveat", "flow"):
        yield truncate_list(notes, limit, "in `notes`")
    parts = view.split_by_horizon()
    shown_parts = parts[: max(int(limit * _HORIZONS_PER_UNIT), 1)]
    learners = view.learners[: limit * _LEARNERS_PER_UNIT]
    for part in shown_parts:
        metrics = part.select_metrics("metrics", part.headline)
        yield Heading("Performance" + part.suffix + format_interval_suffix(metrics))
        yield from build_headline_blocks(part, learners)
        for footnotes in build_footnotes(metrics, "learner", "metric"):
            yield truncate_list(footnotes.items, limit // 2 + 1, "in `metrics`")
    if len(learners) < len(view.learners):
        yield f"These are the first {len(learners)} of {len(view.learners)} models."
    if len(shown_parts) < len(parts):
        yield f"These are the first {len(shown_parts)} of {len(parts)} horizons."
    if set(view.headline) & set(view.threshold_metrics):
        yield from view.get_notes("scoring", "threshold")
    yield from describe_group_contrasts(
        attrs.evolve(view, tables=suppress_small_groups(view.tables)[0])
    )
    yield Heading("The rest is in these tables")
    names = [name for name, table in view.tables.items() if len(table)]
    yield ", ".join([*names, *["reports"] * bool(view.reports)])
