"""Writing and reading a fit, with the checks that it is shareable and intact."""

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

import attrs
import importlib_metadata
lazy from sklearn.base import clone

from heldout.contracts.learner import Learner, Model
from heldout.data.roles import KAPLAN_MEIER, Roles
from heldout.data.sample import Sample
from heldout.errors import DataError, PluginError, PluginWarning, SettingsError, describe_error
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.saving.anonymization import anonymize_curves
from heldout.fitted.saving.archive import FORMAT_VERSION, Archive, read_archive, write_archive
from heldout.fitted.saving.codec import Decoder, Encoder
from heldout.fitted.saving.migrations import parse_state
from heldout.fitted.saving.probes import Probe
from heldout.messages import warn_user
from heldout.registry import registry
from heldout.state import find_savable_class, get_package_name, savable


@savable("saved_learner")
@attrs.frozen
class SavedLearner(Learner):
    """The learner of a loaded fit. Its options are not saved, since they may name code to run."""

    name = "saved"

    def fit(self, sample: Sample, seed: int) -> Model:
        raise SettingsError(
            "A loaded fit cannot be refitted, as calibration on its training table requires. "
            "Calibrate it before saving, or on other rows."
        )


class SavableFit(Protocol):
    """A `Fit`."""

    @property
    def fitted(self) -> Mapping[str, OutcomeModel]: ...


class _UnknownClassError(Exception):
    """A class in the file is not among those that installed code has declared savable."""


def save_fit(fit: SavableFit, path: str | os.PathLike[str], include_fingerprints: bool) -> None:
    """Write `fit` to `path`, after checking that it loads. See `Fit.save`."""
    subject = f"The fit of {next(iter(fit.fitted.values())).learner.label!r}"
    encoder = Encoder()
    try:
        models = {
            name: _prepare_model(fitted, include_fingerprints, include_sketch=index == 0)
            for index, (name, fitted) in enumerate(fit.fitted.items())
        }
        probes = {name: Probe.from_model(fitted) for name, fitted in models.items()}
        data = encoder.encode([attrs.evolve(cast(Any, fit), fitted=models), probes])
        header = {
            "heldout_version": importlib_metadata.version("heldout"),
            "distributions": _list_distributions(encoder.class_names),
        }
        state = json.dumps(data, allow_nan=False, separators=(",", ":")).encode()
        archive = Archive(header, state, encoder.buffer)
        _restore_fit(archive, _create_decoder(archive), type(fit))
    except Exception as error:
        raise SettingsError(f"{subject} cannot be saved. {describe_error(error)}") from error
    write_archive(Path(path).expanduser(), archive)


def read_fit[F: SavableFit](path: str | os.PathLike[str], fit_type: type[F]) -> F:
    """Read and verify a file. See `load_fit`."""
    archive = read_archive(Path(path).expanduser())
    decoder = _create_decoder(archive)
    try:
        fit = _restore_fit(archive, decoder, fit_type)
    except _UnknownClassError as error:
        raise PluginError(f"Cannot load {str(path)!r}. {error}") from error
    except Exception as error:
        cause = decoder.version_mismatch or (
            "It is damaged, or needs the package versions that saved it (heldout "
            f"{archive.header.get('heldout_version')})."
        )
        raise DataError(
            f"Cannot load {str(path)!r}: {describe_error(error).rstrip('.')}. {cause}"
        ) from error
    if decoder.version_mismatch:
        warn_user(
            f"{str(path)!r} reproduces its stored predictions, but may differ on other rows. "
            f"{decoder.version_mismatch}",
            PluginWarning,
        )
    return fit


def _check_shareable(fitted: OutcomeModel) -> None:
    """Raise `SettingsError` if a person's values could be read from the saved model."""
    if disclosures := fitted.list_disclosures():
        raise SettingsError(
            f"A person's values could be read from the saved model of {fitted.roles.outcome!r}. "
            f"{' '.join(disclosures)} To save it as it is, pass include_fingerprints=True, and "
            "protect the file as you do the data."
        )


def _prepare_model(
    fitted: OutcomeModel, include_fingerprints: bool, include_sketch: bool
) -> OutcomeModel:
    if not include_fingerprints:
        _check_shareable(fitted)
        model = anonymize_curves(fitted.model, fitted.schema.outcome.horizons)
        fitted = attrs.evolve(fitted, model=model)
    roles, guards = fitted.roles, fitted.guards
    if not isinstance(roles.imputer, str | None):  # the user's own instance may have been fitted
        roles = attrs.evolve(roles, imputer=clone(roles.imputer, safe=False))
    _check_censoring_learner(roles)
    return attrs.evolve(
        fitted,
        learner=attrs.evolve(fitted.learner, plugin=SavedLearner()),
        roles=roles,
        guards=guards
        if include_fingerprints
        else tuple(g.anonymize(include_sketch) for g in guards),
    )


def _create_decoder(archive: Archive) -> Decoder:
    return Decoder(archive.arrays, partial(_find_class, archive.header))


def _restore_fit[F: SavableFit](archive: Archive, decoder: Decoder, fit_type: type[F]) -> F:
    fit, probes = decoder.decode(
        parse_state(archive.state, archive.header.get("format_version", FORMAT_VERSION))
    )
    if not isinstance(fit, fit_type) or not fit.fitted:
        raise ValueError("it holds no fit")
    for name, fitted in fit.fitted.items():
        if not isinstance(fitted.learner.plugin, SavedLearner):
            raise ValueError(f"the learner of {name!r} is invalid")
        _check_censoring_learner(fitted.roles)
        probes[name].check_model(fitted)
    return fit


def _check_censoring_learner(roles: Roles) -> None:
    """`assess` resolves this specification, so it must not be able to name an import path."""
    if (spec := roles.censoring_learner) in (None, KAPLAN_MEIER):
        return
    settings = spec if isinstance(spec, Mapping) else {"name": spec}
    entries = registry.get_registry().list_entries("learner")
    names = [name for entry in entries for name in (entry.plugin.name, entry.full_name)]
    are_scalars = all(isinstance(value, str | int | float | None) for value in settings.values())
    if not are_scalars or settings.get("name") not in names:
        raise SettingsError(
            "`censoring_learner` must be the name of an installed learner, with options that are "
            f"single numbers or strings; got {spec!r}."
        )


def _list_distributions(class_names: set[str]) -> dict[str, str]:
    """Map the package of each plugin's class to the name and version of its distribution."""
    packages = set(map(get_package_name, class_names))
    return {
        package: f"{entry.distribution} {entry.version}"
        for entry in registry.load_entry_points().entries
        if (package := get_package_name(entry.plugin.__module__)) in packages
    }


def _find_class(header: Mapping[str, Any], name: str) -> type:
    registry.load_entry_points()  # installed plugins declare their classes when imported
    if (cls := find_savable_class(name)) is not None:
        return cls
    package = get_package_name(name)
    fallback = f"heldout {header['heldout_version']}" if package == "heldout" else None
    source = header["distributions"].get(package, fallback)
    remedy = f"Install {source}, which saved it." if source else "Define or import it first."
    failures = "".join(f" {failure}" for failure in registry.load_entry_points().broken)
    raise _UnknownClassError(f"No installed code declares its class {name}. {remedy}{failures}")
