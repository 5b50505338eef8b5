"""`heldout plugins`."""

import json
import shutil
import textwrap
from typing import Annotated, Any

import typer

from heldout.registry import hooks, registry
from heldout.registry.descriptions import describe_capabilities, describe_entry


def plugins(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the installed plugins, their options, and any that failed to load."""
    installed = registry.get_registry()
    entries = [
        describe_entry(entry) for kind in hooks.KINDS for entry in installed.list_entries(kind)
    ]
    if as_json:
        broken = [
            {"distribution": f.plugin, "entry_point": f.stage, "cause": f.cause}
            for f in installed.broken
        ]
        print(json.dumps({"plugins": entries, "broken": broken}, indent=1))
        return
    for kind, plural in hooks.KINDS.items():
        typer.secho(f"\n{plural.title()}", bold=True)
        kind_entries = [entry for entry in entries if entry["kind"] == kind]
        # One distribution may have a class of one name for each outcome kind.
        full_names = {(entry["distribution"], entry["name"]) for entry in kind_entries}
        names = [name for _, name in full_names]
        for entry in kind_entries:
            _print_entry(entry, is_ambiguous=names.count(entry["name"]) > 1)
    if installed.broken:
        typer.secho("\nBroken", bold=True, fg="red")
    for point in installed.broken:
        print(f"  {point.plugin} ({point.stage}): {point.cause}")


def _print_entry(entry: dict[str, Any], is_ambiguous: bool) -> None:
    name = f"{entry['distribution']}:{entry['name']}" if is_ambiguous else entry["name"]
    lines = [
        f"{entry['distribution']} {entry['version']}: {', '.join(describe_capabilities(entry))}"
    ]
    if options := [f"{key}={json.dumps(value)}" for key, value in entry["options"].items()]:
        lines.append("options: " + ", ".join(options).replace('"(required)"', "(required)"))
    if entry["missing"]:
        lines.append(f"cannot run without {', '.join(entry['missing'])}")
    indent, width = " " * 30, max(shutil.get_terminal_size((100, 24)).columns, 60)
    for index, line in enumerate(lines):
        prefix = indent if index else f"  {name:27} "
        print(textwrap.fill(line, width, initial_indent=prefix, subsequent_indent=indent + "  "))
