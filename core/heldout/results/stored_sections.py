"""The sections of third parties' analyses, rendered so that a result needs none of their code."""

from collections.abc import Iterator

import attrs
import pandas as pd

from heldout.analyses.catalog import list_builtin_analyses
from heldout.analyses.contract import Analysis
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.runner import AnalysisRunner, check_names
from heldout.analyses.view import ResultView
from heldout.contracts.plugin import LabelledPlugin
from heldout.reporting.blocks import Block, FigureBlock, Heading
from heldout.reporting.grids import build_grid
from heldout.reporting.section import StoredSection
from heldout.reporting.titles import get_display_name, humanize_name
from heldout.results import page

_MAX_ROW_COUNT = 40


def store_sections(runner: AnalysisRunner, view: ResultView) -> dict[str, StoredSection]:
    """Render each section that is not built in. One that cannot be rendered is a failure."""
    builtin, stored = list_builtin_analyses(), {}
    labels = [label for label in runner.outputs if type(runner.analyses[label]) not in builtin]
    if not labels:
        return {}
    figure_names, view = set(page.collect_view_figures(view)), page.prepare_view(view)[0]
    for label in labels:
        with runner.isolate_failure(label, "its section"):
            analysis, output = runner.analyses[label], runner.outputs[label]
            section = analysis.present(view) or output
            check_names("figure", section.figures, figure_names)
            if section is output and not output.blocks:
                blocks = _build_default_blocks(LabelledPlugin(label, analysis), output, view)
                section = attrs.evolve(output, blocks=blocks)
            stored[label] = StoredSection.from_section(section)
            figure_names.update(section.figures)
    return stored


def _build_default_blocks(
    analysis: LabelledPlugin[Analysis], output: AnalysisOutput, view: ResultView
) -> Iterator[Block]:
    yield Heading(get_display_name(analysis))
    yield from map(FigureBlock, output.figures)
    for name in output.tables:
        if len(table := view.tables[name]):
            yield from [Heading(humanize_name(name), 2)] * (len(output.tables) > 1)
            key_count = max(int((table.dtypes == "str").cumprod().sum()), 1)
            yield build_grid(_format_integers(table.head(_MAX_ROW_COUNT)), view.titles, key_count)
            if len(table) > _MAX_ROW_COUNT:
                yield f"These are the first {_MAX_ROW_COUNT} of {len(table):,} rows of `{name}`."


def _format_integers(table: pd.DataFrame) -> pd.DataFrame:
    """Write whole numbers without separators, since they may be years or identifiers."""
    numbers = table.select_dtypes("number")
    whole = numbers.loc[:, (numbers.fillna(0) % 1 == 0).all()]
    return table.assign(**whole.map("{:.0f}".format, na_action="ignore"))
