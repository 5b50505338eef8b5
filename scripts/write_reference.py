"""Write docs/reference.md from the hooks, the contracts and the built-in plugins.

python scripts/write_reference.py
"""

import inspect
import json
import re
from pathlib import Path

import heldout
from heldout.plugins import hooks, registry
from heldout.plugins.base import Plugin
from heldout.plugins.descriptions import describe_capabilities, describe_entry

PAGE = Path(__file__).parents[1] / "docs/reference.md"
GIVEN = [heldout.Model, heldout.MeanLoss, heldout.Sample, heldout.Features, heldout.Scored]
GIVEN += [heldout.Weights, heldout.Fold, heldout.Predictive, heldout.Distribution]


def attributes(thing):
    """The entries under `Attributes:` in the docstrings of a class and of its bases."""
    found = {}
    for base in thing.__mro__[::-1]:
        section = inspect.cleandoc(base.__doc__ or "").partition("Attributes:\n")[2]
        entries = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", section, re.MULTILINE)
        found |= {name: " ".join(text.split()) for name, text in entries}
    return found


def summary(thing):
    return " ".join(inspect.cleandoc(thing.__doc__ or "").split("Attributes:")[0].split())


def contract(kind):
    yield f"### `{kind.__name__}`\n\n{summary(kind)}\n"
    for name, text in attributes(kind).items():
        if kind is Plugin or name not in attributes(Plugin):
            yield f"- `{name}`: {text}"
    for name, member in vars(kind).items():
        function = getattr(member, "fget", getattr(member, "func", member))
        if inspect.isfunction(function) and not name.startswith("_") and function.__doc__:
            arguments = ", ".join(list(inspect.signature(function).parameters)[1:])
            call = f"({arguments})" if function is member else ""
            required = " (required)" if name in getattr(kind, "__abstractmethods__", ()) else ""
            yield f"- `{name}{call}`{required}: {summary(function)}"
    yield ""


def built_ins(kind):
    yield f"## Built-in {kind}s\n\n| name | what it is | declares | options |\n|---|---|---|---|"
    for entry in registry.get_registry().list_entries(kind):
        if entry.distribution == "heldout":
            described, meanings = describe_entry(entry), attributes(entry.plugin)
            options = "<br>".join(
                f"`{name} = {json.dumps(value)}` {meanings.get(name, '')}".strip()
                for name, value in described["options"].items()
            )
            declares = ", ".join(describe_capabilities(described))
            yield f"| `{entry.plugin.name}` | {summary(entry.plugin)} | {declares} | {options} |"
    yield ""


def page():
    lines = [
        "# Reference\n\nWritten by `scripts/write_reference.py`; a test keeps it in step.\n",
        "## Hooks\n\nEach is marked with `@heldout.hookimpl` and returns a list of classes.\n",
        *(
            f"- `heldout_{k}s()`: subclasses of `heldout.{v.__name__}`"
            for k, v in hooks.KINDS.items()
        ),
        "\n## Contracts\n",
        *(line for kind in (Plugin, *hooks.KINDS.values()) for line in contract(kind)),
        "## What plugins are given, and give back\n",
        *(line for kind in GIVEN for line in contract(kind)),
        *(line for kind in hooks.KINDS for line in built_ins(kind)),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
