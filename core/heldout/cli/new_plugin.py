"""`heldout new-plugin`."""

import keyword
import re
from importlib import resources
from pathlib import Path
from string import Template
from typing import Annotated, get_args

import typer

from heldout.data.roles import GENERAL_KINDS, OutcomeKind
from heldout.errors import HeldoutError, SettingsError, format_list, format_suggestion
from heldout.registry import hooks, registry

OUTCOME_KINDS = get_args(OutcomeKind.__value__)
_TEMPLATES = resources.files(__package__) / "templates"


def new_plugin(
    name: Annotated[str, typer.Argument(help="The name of the plugin and its directory.")],
    kind: Annotated[str, typer.Option(help=f"One of: {', '.join(hooks.KINDS)}.")],
    outcome: Annotated[
        str, typer.Option(help=f"The outcome kind to serve. One of: {', '.join(OUTCOME_KINDS)}.")
    ] = "binary",
) -> None:
    """Write an installable package with one working plugin and its test."""
    if kind not in hooks.KINDS:
        hint = format_suggestion(kind, hooks.KINDS) or f" Choose from {format_list(hooks.KINDS)}."
        raise SettingsError(f"Unknown kind {kind!r}.{hint}")
    if outcome not in OUTCOME_KINDS:
        raise SettingsError(f"`--outcome` must be one of {list(OUTCOME_KINDS)}; got {outcome!r}.")
    general_kind = GENERAL_KINDS.get(outcome, outcome)
    if (kind, general_kind) == ("estimand", "multiclass"):
        raise SettingsError(f"Effects, and so estimands, are not supported for {outcome} outcomes.")
    if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name):
        raise SettingsError(f"A plugin's name is lower-case words joined by _ or -; got {name!r}.")
    for entry in registry.get_registry().list_entries(kind):
        if entry.plugin.name == name:
            raise SettingsError(f"{entry.distribution} already has a {kind} named {name!r}.")
    words = re.split("[_-]", name)
    title, module = "".join(map(str.title, words)), "_".join(["heldout", *words])
    substitutions = {
        "name": name,
        "identifier": "_".join(words),
        "kind": kind,
        "module": module,
        "distribution": module.replace("_", "-"),
        "Class": title + "Plugin" * (keyword.iskeyword(title) or title == "Array"),
    }
    variant = f"{kind}_{general_kind}"  # without a variant, the kind's own template serves
    templates_by_path = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"src/{module}/__init__.py": variant if (_TEMPLATES / f"{variant}.txt").is_file() else kind,
        f"tests/test_{module}.py": "test",
    }
    try:
        Path(name).mkdir()
        for path, template in templates_by_path.items():
            text = (_TEMPLATES / f"{template}.txt").read_text()
            Path(name, path).parent.mkdir(parents=True, exist_ok=True)
            Path(name, path).write_text(Template(text).substitute(substitutions))
    except OSError as error:
        raise HeldoutError(f"Cannot create the directory {name!r}: {error.strerror}.") from error
    print(f"Wrote {name}/. Next:\n\n    pip install -e ./{name} pytest\n    pytest {name}\n")
    print(f"Then edit {name}/src/{module}/__init__.py, and name {name!r} in a study.")
