"""The page, the figures and the printed summary, assembled from the sections of the analyses."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import attrs
lazy from matplotlib.figure import Figure

from heldout.analyses.catalog import list_builtin_analyses
from heldout.analyses.models.analysis import Models
from heldout.analyses.participants.analysis import Participants
from heldout.analyses.performance.sentences import describe_sample
from heldout.analyses.relabelling import relabel_view
from heldout.analyses.scopes import label_section
from heldout.analyses.suppression import SUPPRESSION_TEXT, suppress_small_groups
from heldout.analyses.view import ResultView
from heldout.errors import SettingsError, format_list, format_suggestion
from heldout.messages import Failure
from heldout.reporting.blocks import Block, Bullets, Details, Grid, Heading, Image, ImageFormat
from heldout.reporting.section import (
    Plot,
    Section,
    insert_images,
    list_figure_names,
    render_figures,
)
from heldout.reporting.titles import format_options
from heldout.results.checklist import build_checklist
from heldout.results.parallel_figures import has_running_workers, render_in_workers
lazy from heldout.reporting.canvas import add_warning


def prepare_view(view: ResultView) -> tuple[ResultView, bool]:
    """Return the view as it is published, and whether a small group was suppressed."""
    tables, is_suppressed = suppress_small_groups(view.tables)
    reports = {label: suppress_small_groups(part) for label, part in view.reports.items()}
    view = attrs.evolve(view, tables=tables, reports={k: part for k, (part, _) in reports.items()})
    return relabel_view(view), is_suppressed or any(flag for _, flag in reports.values())


def collect_sections(view: ResultView) -> dict[str, Section]:
    """Return each analysis's section by its label, in the order of the page."""
    built = {analysis.name: analysis.present(view) for analysis in list_builtin_analyses()}
    sections = {k: label_section(k, part, view.study) for k, part in built.items() if part}
    return sections | {label: stored.restore() for label, stored in view.sections.items()}


def collect_figures(sections: Iterable[Section], label: str) -> dict[str, Plot]:
    """Return every figure by name. With a reuse `label`, each is marked with it."""
    figures = {name: plot for section in sections for name, plot in section.figures.items()}
    if not label:
        return figures
    return {
        k: Plot(plot.caption, partial(_draw_marked, plot, label)) for k, plot in figures.items()
    }


def collect_view_figures(view: ResultView) -> dict[str, Plot]:
    return _collect_prepared_figures(prepare_view(view)[0])


def draw_figure(figures: Mapping[str, Plot], kind: str) -> Figure:
    """Draw one of `figures`. Raises `SettingsError` if it is not among them."""
    if kind not in figures:
        raise SettingsError(
            f"Plot kind {kind!r} is unavailable.{format_suggestion(kind, figures)} There are: "
            f"{format_list(figures, max_count=30) or 'none'}."
        )
    return figures[kind].draw()


def list_findings(view: ResultView, sections: Collection[Section]) -> list[str]:
    """Return the findings, after the failures and the leading findings, which qualify them."""
    failures = [str(Failure(*row)) for row in view.tables["failures"].to_numpy()]
    leading = [text for section in sections for text in section.leading_findings]
    return failures + leading + [text for section in sections for text in section.findings]


def build_page(
    view: ResultView, image_format: ImageFormat, worker_count: int = 1
) -> Iterator[Block]:
    """Yield the blocks of the whole page, with its figures drawn."""
    view, is_suppressed = prepare_view(view)
    sections = collect_sections(view)
    findings = list_findings(view, sections.values())
    yield Heading(
        f"Findings ({view.label}: not a held-out assessment)" if view.label else "Findings"
    )
    yield Bullets(findings or ["No score could be computed. The notes below say why."])
    yield " ".join([describe_sample(view), *view.get_notes("data", "event")])
    yield from view.get_notes("data", "reuse", "caveat", "flow")
    yield from [SUPPRESSION_TEXT] * is_suppressed
    yield from _render_sections(view, sections.values(), image_format, worker_count)
    yield Heading("Methods")
    for name in dict.fromkeys([Participants.name, Models.name, *sections]):
        yield from filter(None, [" ".join(sections[name].methods)])
    yield _describe_software(view)
    yield Details("Definitions", [_define_metrics(view)])
    yield Heading("TRIPOD+AI")
    yield (
        "What this report supplies toward the reporting guideline of Collins and others (BMJ "
        "2024;385:e078378), and what it cannot."
    )
    yield build_checklist({item for section in sections.values() for item in section.checklist})


def _render_sections(
    view: ResultView, sections: Collection[Section], image_format: ImageFormat, worker_count: int
) -> Iterator[Block]:
    """Return the sections' blocks with their images. Running workers draw the built-in figures."""
    figures = collect_figures(sections, view.label)
    contents: Iterable[Block] = (block for section in sections for block in section.blocks)
    images: dict[str, Image] = {}
    if has_running_workers(worker_count):
        stored = {name for s in view.sections.values() for name in s.contents["figures"]}
        names = [name for name in figures if name not in stored]
        source = partial(_collect_prepared_figures, attrs.evolve(view, sections={}))
        with ThreadPoolExecutor(1) as thread:  # formats the tables while the workers draw
            formatting = thread.submit(list[Block], contents)
            images = render_in_workers(source, names, image_format, worker_count)
        contents = formatting.result()
    contents = list(contents)
    shown = set(list_figure_names(contents))
    remaining = {k: plot for k, plot in figures.items() if k in shown and k not in images}
    return insert_images(contents, images | render_figures(remaining, image_format))


def _collect_prepared_figures(view: ResultView) -> dict[str, Plot]:
    return collect_figures(collect_sections(view).values(), view.label)


def _draw_marked(plot: Plot, label: str) -> Figure:
    add_warning(figure := plot.draw(), label)
    return figure


def _describe_software(view: ResultView) -> str:
    entries: list[Any] = [
        e for v in view.study.values() for e in (v if isinstance(v, list) else [v])
    ]
    plugins = {
        f"{entry['distribution']} {entry['version']}"
        for entry in entries
        if isinstance(entry, dict)
        and entry.get("version")
        and entry.get("distribution") != "heldout"
    }
    clause = f" with {format_list(sorted(plugins))}" if plugins else ""
    version = view.provenance["versions"]["heldout"]
    return f"We used heldout {version}{clause}, with seed {view.study['seed']}."


def _describe_metric(metric: Mapping[str, Any]) -> str:
    options = format_options(metric)
    return str(metric["summary"]) + f" Here {options}." * bool(options)


def _define_metrics(view: ResultView) -> Grid:
    defined = {*view.tables["metrics"].dropna(subset="estimate")["metric"]}
    defined |= {*view.tables["classes"]["metric"]}
    summaries = {
        metric.get("base_label", metric["label"]): _describe_metric(metric)
        for metric in view.study["metrics"]
        if metric["label"] in defined
    }
    return Grid(["Measure", "Meaning"], list(map(list, summaries.items())), key_count=2)
