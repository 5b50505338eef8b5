"""Errors that a user can correct, and the formatting that their messages share."""

import difflib
from collections.abc import Iterable


class HeldoutError(Exception):
    """An error that the user can correct. The message gives the cause and the remedy."""


class DataError(HeldoutError):
    """The table cannot be used as given."""


class ReuseError(DataError):
    """The rows were used to fit or to calibrate the model, so they cannot validate it."""


class SettingsError(HeldoutError):
    """A name or an option is unknown, out of range, or does not suit the data."""


class PluginError(HeldoutError):
    """A plugin failed, or violated its contract."""


class PoolingError(HeldoutError):
    """A learner's fits to imputed tables cannot be pooled. The message is a clause on why not."""


class PluginWarning(UserWarning):
    """A plugin failed, and the run continued without it."""


class DataWarning(UserWarning):
    """Rows or columns were excluded, or values were substituted, where no report says so."""


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of the `known` words, or "" if none is close."""
    by_lower_case = {name.casefold().strip(): name for name in known}
    closest = difflib.get_close_matches(word.casefold(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[closest[0]]!r}?" if closest else ""


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the items with commas, and truncate the list after `max_count` of them."""
    texts = list(map(str, items))
    remainder = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + remainder


def format_count(count: int, noun: str = "row") -> str:
    """Return text such as '1 row' or '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_error(error: BaseException) -> str:
    """Return the error's message on one line, with its type unless it is a `HeldoutError`."""
    message = " ".join(str(error).split())
    return message if isinstance(error, HeldoutError) else f"{type(error).__name__}: {message}"
