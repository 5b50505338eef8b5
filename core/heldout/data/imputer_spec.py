"""The values of `imputer`."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from heldout.data.features import Features
from heldout.errors import SettingsError

MULTIPLE = "multiple"
SINGLE_IMPUTERS = ("median", "iterative", "native")
MAX_IMPUTATIONS = 1000
_MIN_DEFAULT_COUNT = 20
# Refits are averaged over replicates, which also averages their imputations.
_REFIT_COUNT = 5


@attrs.frozen
class MultipleImputer:
    """imputer="multiple", with the number of imputations settled for one table."""

    count: int

    def reduce_for_refits(self) -> MultipleImputer:
        return MultipleImputer(min(self.count, _REFIT_COUNT))


def split_imputer(imputer: Any) -> tuple[Any, dict[str, Any]]:
    """Return a name or a transformer, and its options."""
    options = dict(imputer) if isinstance(imputer, Mapping) else {"name": imputer}
    return options.pop("name", ""), options


def is_multiple(imputer: Any) -> bool:
    """Return whether a value of the keyword `imputer` asks for multiple imputation."""
    return bool(split_imputer(imputer)[0] == MULTIPLE)


def check_imputer(imputer: Any) -> None:
    """Raise `SettingsError` unless `imputer` has a valid form. Nothing is imported."""
    name, options = split_imputer(imputer)
    if is_multiple(imputer):
        count = options.pop("imputations", _MIN_DEFAULT_COUNT)
        if not isinstance(count, int | np.integer) or not 2 <= count <= MAX_IMPUTATIONS:
            raise SettingsError(
                f"`imputations` must be a whole number from 2 to {MAX_IMPUTATIONS:,}; "
                f"got {count!r}."
            )
    elif is_transformer(name) or (isinstance(name, str) and {".", ":"} & set(name)):
        return
    elif not (imputer is None or (isinstance(name, str) and name in SINGLE_IMPUTERS)):
        raise SettingsError(
            "`imputer` must be 'multiple', 'median', 'iterative', 'native', or a scikit-learn "
            f"transformer or its import path; got {imputer!r}."
        )
    if options:
        hint = " Its one option is 'imputations'." * is_multiple(imputer)
        raise SettingsError(f"The imputer {name!r} has no option {next(iter(options))!r}.{hint}")


def is_transformer(candidate: object) -> bool:
    return hasattr(candidate, "transform") and hasattr(candidate, "get_params")


def bind_imputer(imputer: Any, x: Features) -> Any:
    """Return `Sample.imputer`. By default, one imputation for each 1% of rows with a gap."""
    name, options = split_imputer(imputer)
    if not is_multiple(imputer):
        return imputer if options else name
    percentage = math.ceil(100 * np.isnan(x.values).any(axis=1).mean() - 1e-9)
    return MultipleImputer(int(options.get("imputations", max(percentage, _MIN_DEFAULT_COUNT))))
