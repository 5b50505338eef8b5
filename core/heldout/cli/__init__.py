"""The `heldout` command."""

import gc
import io
import sys
import warnings

import typer

from heldout.cli.assess import assess
from heldout.cli.calibrate import calibrate
from heldout.cli.demo import demo
from heldout.cli.evaluate import evaluate
from heldout.cli.fit import fit
from heldout.cli.new_plugin import new_plugin
from heldout.cli.plan import plan
from heldout.cli.plugins import plugins
from heldout.cli.predict import predict
from heldout.cli.run import run
from heldout.errors import HeldoutError, PluginWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (demo, run, evaluate, fit, predict, assess, calibrate, plugins, new_plugin):
    app.command()(command)
app.add_typer(plan, name="plan")


@app.callback()
def _describe_app() -> None:
    """Tells you honestly how good a prediction model is."""


def main() -> None:
    """Run the command line, printing a `HeldoutError` as one message without a traceback."""
    warnings.simplefilter("ignore", PluginWarning)  # the commands print plugin failures
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the encoding may not cover every label
    gc.freeze()  # exclude imported objects from garbage collection, including at exit
    gc.set_threshold(100_000)  # the remaining imports create many objects, and little garbage
    try:
        app(prog_name="heldout")
    except HeldoutError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()
