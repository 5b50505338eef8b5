"""A study, or a published model, written as TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from heldout.api.assessment import Assessment
from heldout.api.define_fit import define_fit
from heldout.data.formats.file import File
from heldout.errors import SettingsError
from heldout.fitted.fit import Fit, load_fit
from heldout.keywords import suggest_keyword
from heldout.registry import options
from heldout.registry.resolution import Spec

# TOML has no None.
_OPTIONAL_RESAMPLERS = ("resampler", "refit_resampler", "optimism_resampler")
_MODEL_SUFFIXES = (".toml", ".heldout")


def read_study(path: Path) -> tuple[Assessment, File, File | None]:
    """Return the study, its data, and its test table if it has one."""
    settings = _read_toml(path, "study file", ["data", "test", *options.get_parameters(Assessment)])
    if "data" not in settings:
        raise SettingsError('The study file needs its table, as in data = "cohort.csv".')
    data = _parse_file(path, "data", settings.pop("data"))
    test = _parse_file(path, "test", settings.pop("test")) if "test" in settings else None
    for key in _OPTIONAL_RESAMPLERS:
        if settings.get(key) in (False, "none"):
            settings[key] = None
    if "learners" in settings:
        settings["learners"] = _load_models(path, settings["learners"])
    return options.instantiate(Assessment, settings, "study"), data, test


def read_model_file(path: Path) -> Fit:
    """Return a saved fit, or the one that a TOML file of `define_fit`'s keywords defines."""
    if path.suffix.lower() != ".toml":
        return load_fit(path)
    settings = _read_toml(path.expanduser(), "model file", [*options.get_parameters(define_fit)])
    if absent := [key for key in ("outcome", "coefficients") if key not in settings]:
        raise SettingsError(f"The model file {str(path)!r} needs the key {absent[0]!r}.")
    for section in ("coefficients", "baseline_survival", "centre", "levels"):
        _check_flat_table(section, settings.get(section))
    return define_fit(**settings)


def _check_flat_table(section: str, table: object) -> None:
    """TOML reads an unquoted key with a period, such as 7.5, as a nested table."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if isinstance(value, dict) and value:
            while isinstance(value, dict) and value:
                part, value = next(iter(value.items()))
                key = f"{key}.{part}"
            raise SettingsError(
                f"`{section}` has the unquoted key {key}. In TOML, quote a key that has a period: "
                f'"{key}" = {value!r}.'
            )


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


def _read_toml(path: Path, subject: str, known: list[str]) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        hint = ' Quote any key that has a period, as in "7.5".' * _has_fractional_key(error)
        raise SettingsError(f"Cannot read the {subject} {str(path)!r}: {error}.{hint}") from error
    for key in settings:
        if key not in known:
            raise SettingsError(
                f"The {subject} has an unknown key {key!r}.{suggest_keyword(key, known)}"
            )
    return settings


def _has_fractional_key(error: Exception) -> bool:
    """The keys 5 and 5.5 conflict, since the second makes the first a table."""
    return isinstance(error, tomllib.TOMLDecodeError) and bool(
        re.search(r"(^|[{,])\s*\d+\.\d+\s*=", error.doc, re.MULTILINE)
    )


def _load_models(study_path: Path, spec: Any) -> Any:
    """Replace each learner that is a model file's path with its fit, labelled by the file."""
    if isinstance(spec, list):
        return [_load_models(study_path, item) for item in spec]
    settings = spec if isinstance(spec, dict) else {"name": spec}
    name = settings.get("name")
    if not isinstance(name, str) or (path := Path(name)).suffix.lower() not in _MODEL_SUFFIXES:
        return spec
    fit = read_model_file(study_path.parent / path.expanduser())
    return {"label": path.stem} | settings | {"name": fit}


def _parse_file(study_path: Path, key: str, value: Any) -> File:
    settings = dict(value) if isinstance(value, dict) else {"path": value}
    if not isinstance(settings.get("path"), str):
        raise SettingsError(f"`{key}` must be a path, or a table with a `path`; got {value!r}.")
    settings["path"] = study_path.parent / Path(settings["path"]).expanduser()
    return options.instantiate(File, settings, f"`{key}` table")
