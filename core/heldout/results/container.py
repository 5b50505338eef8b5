"""The one table container, which `Result` and `Report` extend."""

import abc
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from heldout.analyses.view import Tables
from heldout.output_files import check_replaceable, replace_file
from heldout.progress import show_progress
from heldout.reporting.blocks import Block, ImageFormat
from heldout.reporting.section import StoredSection, get_file_name
from heldout.results.storage.csv_tables import describe_table, write_csv_table
from heldout.results.storage.directory import replace_contents
lazy from heldout.reporting.html import find_images, render_fragment, render_page
lazy from heldout.reporting.terminal import LIST_LIMITS, fit_to_screen, render_text
lazy from heldout.reporting.word import render_document
lazy from heldout.reporting.word_package import check_document_replaceable

PAGE_NAME = "report.html"
# The head of the page that every release has written.
_PAGE_SIGNATURE = re.compile(
    rb"<!DOCTYPE html>.*default-src 'none'; img-src data:;.*<style>\s+body \{ font: 15px/1\.5 ",
    re.DOTALL,
)

# Maps a file's stem to its parts: one under the key "", or one for each learner.
type TableFiles = dict[str, dict[str, pd.DataFrame]]


@attrs.frozen(eq=False, repr=False, kw_only=True)
class TableContainer(abc.ABC):
    """Long tables that can be printed, rendered and saved. Each table is also an attribute.

    Attributes:
        study: The settings as they were resolved, with every plugin's options and version.
        provenance: A hash of the analysed data, and the versions of packages.
    """

    _tables: Tables
    study: Mapping[str, Any] = attrs.field(factory=dict)
    provenance: Mapping[str, Any] = attrs.field(factory=dict)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by name."""
        return dict(self._tables)

    def __getattr__(self, name: str) -> pd.DataFrame:
        if not name.startswith("_") and (table := self._find_table(name)) is not None:
            return table
        raise AttributeError(f"A {type(self).__name__} has no attribute or table {name!r}.")

    def __dir__(self) -> list[str]:
        return [*object.__dir__(self), *self._tables]

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one page that needs no network.

        Args:
            path: The file to write. An earlier report there is replaced atomically.

        Raises:
            HeldoutError: If `path` is not writable, or is a file other than a report.
        """
        check_replaceable(Path(path), _PAGE_SIGNATURE, "an earlier report")
        page = render_page(self._get_title(), self._build_document())
        with replace_file(Path(path)) as staging:
            staging.write_text(page, encoding="utf-8")

    def to_docx(self, path: str | os.PathLike[str]) -> None:
        """Write the report as an editable Word document, with the contents of `to_html`.

        Args:
            path: The file to write. An earlier Word report there is replaced atomically, unless
                it was edited.

        Raises:
            HeldoutError: If `path` is not writable, or is a file other than an unedited report.
        """
        check_document_replaceable(Path(path))
        document = render_document(self._get_title(), self._build_document("png"))
        check_document_replaceable(Path(path))  # it may have been edited during rendering
        with replace_file(Path(path)) as staging:
            staging.write_bytes(document)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the report, its figures as SVG, a manifest, and each non-empty table as CSV.

        Args:
            folder: The output directory. An earlier result there is replaced atomically, and
                other files are not touched.

        Raises:
            HeldoutError: If the directory is not writable, or if a file that heldout did not
                write would be overwritten.
        """
        files, sections = self._collect_files(), self._get_sections()
        descriptions = {
            stem: {key: describe_table(part) for key, part in parts.items()}
            for stem, parts in files.items()
        }
        manifest = {
            **self._describe(),
            "study": self.study,
            **self.provenance,
            "tables": descriptions,
            "sections": {label: section.contents for label, section in sections.items()},
        }
        with show_progress("Saving"), replace_contents(Path(folder), manifest) as staging:
            for stem, parts in files.items():
                if any(map(len, parts.values())):
                    write_csv_table(staging / f"{stem}.csv", parts, by_learner="" not in parts)
            for name, content in (item for s in sections.values() for item in s.files.items()):
                (staging / name).write_bytes(content)
            self._write_report(staging)

    def __repr__(self) -> str:
        return render_text(self._build_summary())

    def _repr_html_(self) -> str:
        return render_fragment(self._prepare_summary()(LIST_LIMITS[0]))

    def _build_summary(self) -> list[Block]:
        return fit_to_screen(self._prepare_summary())

    def _write_report(self, directory: Path) -> None:
        blocks = list(self._build_document())
        (directory / PAGE_NAME).write_text(render_page(self._get_title(), blocks), encoding="utf-8")
        for figure in find_images(blocks):
            (directory / get_file_name(figure.name)).write_bytes(figure.content)

    def _find_table(self, name: str) -> pd.DataFrame | None:
        return self._tables.get(name)

    def _get_sections(self) -> Mapping[str, StoredSection]:
        return {}

    def _collect_files(self) -> TableFiles:
        return {name: {"": table} for name, table in self._tables.items()}

    @abc.abstractmethod
    def _describe(self) -> dict[str, Any]:
        """Return the manifest entries that `load` needs besides the tables."""

    @abc.abstractmethod
    def _get_title(self) -> str: ...

    @abc.abstractmethod
    def _prepare_summary(self) -> Callable[[int], Iterator[Block]]:
        """Return a function that yields the summary, whose lists shrink with its argument."""

    @abc.abstractmethod
    def _build_document(self, image_format: ImageFormat = "svg") -> Iterator[Block]: ...
