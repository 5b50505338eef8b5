"""Run the manual's examples, and rewrite their outputs and figures.

    python scripts/write_manual.py [PAGE ...]

A page's `python`, `toml` and `console` blocks run in order, in one namespace and an empty
directory. A TOML block is saved under the name in its first line. A console block holds `heldout`
commands, each of which may end with `> FILE`.

- A `text` block straight after a block is that block's standard output.
- An image `figures/<page>/<name>.png` is the figure that the page's code saved as
  `<name>.png`. The path is relative to the page, as in `docs/worked/figures/censored/roc.png`,
  except that the figures of README.md are in `docs/figures/README`.

tests/test_docs.py calls `check_page`, which runs the same code and writes nothing.
"""

import contextlib
import difflib
import io
import math
import os
import re
import shlex
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.spines import Spine
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator
from PIL import Image, PngImagePlugin
from typer.testing import CliRunner

from heldout.cli import app
from heldout.registry import registry

ROOT = Path(__file__).resolve().parents[1]
BLOCK_PATTERN = re.compile(
    r"(?P<block>^```(?P<language>python|toml|console)\n(?P<code>.*?)^```\n)"
    r"(?:\n*^```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
IMAGE_PATTERN = re.compile(r"\]\(((?:[^()\s]*/)?figures/[^()\s]+\.png)\)")
NUMBER_PATTERN = re.compile(r"([-+]?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?(?:e[-+]?\d+)?%?)")
TERMINAL_WIDTH = 100
# No colours, and one worker: starting another takes longer than most examples do.
ENVIRONMENT = {"COLUMNS": str(TERMINAL_WIDTH), "TTY_COMPATIBLE": "0", "LOKY_MAX_CPU_COUNT": "1"}
PANDAS_OPTIONS = {
    "display.width": TERMINAL_WIDTH,
    "display.max_columns": None,
    "display.max_colwidth": TERMINAL_WIDTH,
    "display.max_rows": 60,
    "display.precision": 3,
}
# An equation prints more digits than an iterative fit reproduces on another processor.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = Decimal("1e-9"), Decimal("1e-6")
MAX_VALUE_COUNT = 24
FIGURE_DPI, MAX_FIGURE_WIDTH, PALETTE_SIZE = 130, 1200, 64
save_figure = Figure.savefig


def list_pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def get_figure_directory(page):
    return (ROOT / "docs" if page.parent == ROOT else page.parent) / "figures" / page.stem


def list_figures(page):
    """Return the paths of the generated images that `page` shows."""
    links = IMAGE_PATTERN.findall(page.read_text(encoding="utf-8"))
    return {(page.parent / link).resolve() for link in links}


def find_orphaned_figures(pages, directory):
    """Return the files in `figures` directories under `directory` that none of `pages` shows."""
    shown = set().union(*map(list_figures, pages))
    return sorted({*directory.glob("**/figures/**/*.png")} - shown)


def are_numbers_close(first, second):
    """Allow one unit in the last printed digit. Whole numbers are counts, and must be equal."""
    if first.endswith("%") != second.endswith("%"):
        return False
    a, b = (Decimal(text.replace(",", "").removesuffix("%")) for text in (first, second))
    exponents = [
        number.as_tuple().exponent
        for number, text in ((a, first), (b, second))
        if re.search("[.e%]", text)
    ]
    last_digit = Decimal(10) ** max(exponents) if exponents else 0
    return abs(a - b) <= last_digit + ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * abs(a)


def are_texts_close(first, second):
    """Compare two outputs, ignoring the rounding and padding that vary between processors."""
    parts = [NUMBER_PATTERN.split(text) for text in (first, second)]
    words = [[re.sub("─+", "─", part).split() for part in split[::2]] for split in parts]
    numbers = [split[1::2] for split in parts]
    return words[0] == words[1] and all(map(are_numbers_close, *numbers, strict=True))


def summarize_values(values):
    """Format the means of consecutive runs of `values`, to three digits of the largest."""
    values = np.ma.masked_invalid(np.ma.asarray(values, dtype=float)).compressed()
    if not values.size:
        return ""
    means = [run.mean() for run in np.array_split(values, min(values.size, MAX_VALUE_COUNT))]
    exponent = math.floor(math.log10(max(np.abs(values).max(), 1e-6))) - 2
    return " ".join(f"{round(mean / 10.0**exponent)}e{exponent}" for mean in means)


def describe_artist(artist):
    """Yield lines with the texts and plotted values of `artist` that no font or layout changes."""
    if not artist.get_visible():
        return
    points = []
    match artist:
        case Text() if artist.get_text():
            yield artist.get_text()
        case Legend():
            yield " | ".join(text.get_text() for text in (artist.get_title(), *artist.get_texts()))
        case Axis():
            yield f"{artist.get_label_text()} ({artist.get_scale()})"
            yield summarize_values(artist.get_view_interval())
            if isinstance(locator := artist.get_major_locator(), FixedLocator | StrCategoryLocator):
                yield " | ".join(artist.get_major_formatter().format_ticks(locator()))
        case Line2D():
            points = [artist.get_xydata()]
        case Collection():
            points = [artist.get_offsets(), *(path.vertices for path in artist.get_paths())]
            if artist.get_array() is not None:
                yield summarize_values(artist.get_array())
        case Patch() if not isinstance(artist, Spine):
            points = [artist.get_patch_transform().transform(artist.get_path().vertices)]
        case AxesImage():
            yield summarize_values(artist.get_array())
        case Figure() | Axes():
            for child in artist.get_children():
                if child is not artist.patch:
                    yield from describe_artist(child)
    if points:
        x, y = np.ma.concatenate(points).T
        yield f"{type(artist).__name__} x {summarize_values(x)} y {summarize_values(y)}"


def read_description(path):
    if not path.exists():
        return ""
    with Image.open(path) as image:
        return image.info.get("Description", "")


def write_figure(figure, description, path):
    """Write `figure` as a palette PNG, with `description` in its metadata."""
    dpi = min(FIGURE_DPI, MAX_FIGURE_WIDTH / figure.get_figwidth())
    save_figure(figure, buffer := io.BytesIO(), format="png", dpi=dpi)
    image = Image.open(buffer).convert("RGB").quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("Description", description, zip=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, optimize=True, pnginfo=metadata)


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program != "heldout":
        raise ValueError(f"A console block runs only heldout; use an sh block for {line!r}.")
    is_redirected = arguments[-2:-1] == [">"]
    result = CliRunner().invoke(
        app, arguments[:-2] if is_redirected else arguments, catch_exceptions=False
    )
    if result.exit_code:
        raise RuntimeError(f"{line!r} exited with status {result.exit_code}:\n{result.output}")
    if is_redirected:
        Path(arguments[-1]).write_text(result.stdout, encoding="utf-8")
    else:
        print(result.stdout, end="")


def run_block(block, page, namespace):
    """Run a match of `BLOCK_PATTERN`, and return its standard output without outer blank lines."""
    code = block["code"]
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        if block["language"] == "python":
            padding = "\n" * block.string.count("\n", 0, block.start("code"))  # for tracebacks
            exec(compile(padding + code, page, "exec"), namespace)
        elif block["language"] == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_command(line)
    return "\n".join(line.rstrip() for line in stdout.getvalue().splitlines()).strip("\n")


def run_page(page, working_directory, handle_figure):
    """Run the blocks of `page`, and return each block's match with its output.

    `handle_figure(figure, description, path)` is called for each figure that the page shows. Every
    saved figure file is blank, since layout and encoding are slow and no example reads one.
    """
    directory, unsaved = get_figure_directory(page), list_figures(page)

    def intercept_figure(figure, target, *, format=None, **_):
        if isinstance(target, str | Path) and (path := directory / Path(target).name) in unsaved:
            unsaved.remove(path)
            handle_figure(figure, "\n".join(describe_artist(figure)), path)
        save_figure(Figure((0.1, 0.1)), target, format=format)

    namespace = {"__name__": "__main__"}
    with (
        contextlib.chdir(working_directory),
        mock.patch.dict(os.environ, ENVIRONMENT),
        mock.patch.object(registry, "_REGISTERED", {}),
        mock.patch.object(Figure, "savefig", intercept_figure),
        pd.option_context(PANDAS_OPTIONS),
        np.printoptions(precision=3, linewidth=TERMINAL_WIDTH),
    ):
        blocks = BLOCK_PATTERN.finditer(page.read_text(encoding="utf-8"))
        outputs = [(block, run_block(block, page, namespace)) for block in blocks]
    if unsaved:
        raise ValueError(
            f"{page.name} shows {sorted(map(str, unsaved))}, but each image must be in {directory} "
            "and have the name that the page's code passes to savefig."
        )
    return outputs


def check_page(page, working_directory):
    """Run `page`, and return a diff for each output or figure that is stale."""
    diffs = []

    def compare_texts(label, stored, actual):
        if not are_texts_close(stored, actual):
            lines = stored.splitlines(), actual.splitlines()
            diffs.append("\n".join(difflib.unified_diff(*lines, label, "actual", lineterm="", n=1)))

    def compare_figure(_, description, path):
        compare_texts(path.name, read_description(path), description)

    for block, output in run_page(page, working_directory, compare_figure):
        line_number = block.string.count("\n", 0, block.start()) + 1
        compare_texts(f"{page.name}:{line_number}", block["output"] or "", output)
    return diffs


def update_page(page, working_directory):
    """Run `page`, rewrite its outputs and stale figures, and delete its orphaned figures."""

    def update_figure(figure, description, path):
        if not are_texts_close(read_description(path), description):
            write_figure(figure, description, path)

    outputs = run_page(page, working_directory, update_figure)
    # The page is read again, so that prose edited during the run is kept.
    text, results = page.read_text(encoding="utf-8"), iter(outputs)

    def format_block(block):
        executed, output = next(results)
        if executed["block"] != block["block"]:
            raise RuntimeError(f"The code of {page.name} changed while it ran. Run it again.")
        return block["block"] + (f"\n```text\n{output}\n```\n" if output else "")

    page.write_text(BLOCK_PATTERN.sub(format_block, text), encoding="utf-8")
    for path in {*get_figure_directory(page).glob("*.png")} - list_figures(page):
        path.unlink()


def main():
    pages = [Path(argument).resolve() for argument in sys.argv[1:]] or list_pages()
    failures = []
    # Worker processes outlive a page, so its working directory must too.
    with tempfile.TemporaryDirectory() as directory:
        for page in pages:
            print(os.path.relpath(page), flush=True)
            try:
                update_page(page, tempfile.mkdtemp(dir=directory))
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)
                failures.append(os.path.relpath(page))
    if failures:
        sys.exit(f"These pages failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
