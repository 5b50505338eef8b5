"""A study written as TOML."""

import tomllib
from pathlib import Path
from typing import Any

from heldout.api.assessment import Assessment
from heldout.data.formats.file import File
from heldout.errors import SettingsError, format_suggestion
from heldout.registry import options
from heldout.registry.resolution import Spec

# TOML has no None.
_OPTIONAL_RESAMPLERS = ("resampler", "refit_resampler", "optimism_resampler")


def read_study(path: Path) -> tuple[Assessment, File, File | None]:
    """Return the study, its data, and its test table if it has one."""
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"Cannot read the study file {str(path)!r}: {error}.") from error
    known = ["data", "test", *options.get_parameters(Assessment)]
    for key in settings:
        if key not in known:
            raise SettingsError(
                f"The study file has an unknown key {key!r}.{format_suggestion(key, known)}"
            )
    if "data" not in settings:
        raise SettingsError('The study file needs its table, as in data = "cohort.csv".')
    data = _parse_file(path, "data", settings.pop("data"))
    test = _parse_file(path, "test", settings.pop("test")) if "test" in settings else None
    for key in _OPTIONAL_RESAMPLERS:
        if settings.get(key) in (False, "none"):
            settings[key] = None
    return options.instantiate(Assessment, settings, "study"), data, test


def select_learner(study: Assessment, label: str | None) -> Spec:
    """Return the specification of the study's learner with that label, or of its only one."""
    if study.learners is None:
        if label is None:
            raise SettingsError("The study names no `learners`, so name one with --learner.")
        return label
    specs = study.learners if isinstance(study.learners, list | tuple) else [study.learners]
    labels = [
        str(spec.get("label", spec.get("name")) if isinstance(spec, dict) else spec)
        for spec in specs
    ]
    matches = [spec for spec, name in zip(specs, labels, strict=True) if label in (None, name)]
    if len(matches) != 1:
        raise SettingsError(
            f"--learner must name exactly one of the study's learners, {labels}; got {label!r}."
        )
    return matches[0]


def _parse_file(study_path: Path, key: str, value: Any) -> File:
    settings = dict(value) if isinstance(value, dict) else {"path": value}
    if not isinstance(settings.get("path"), str):
        raise SettingsError(f"`{key}` must be a path, or a table with a `path`; got {value!r}.")
    settings["path"] = study_path.parent / Path(settings["path"]).expanduser()
    return options.instantiate(File, settings, f"`{key}` table")
