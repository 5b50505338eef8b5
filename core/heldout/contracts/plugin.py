"""The declarations common to all plugins."""

import abc
from typing import ClassVar

import attrs

from heldout.data.roles import OutcomeKind
from heldout.state import savable


class Plugin(abc.ABC):
    """An immutable configuration. The constructor's parameters are the plugin's options.

    Attributes:
        name: The name that selects the plugin in a study.
        title: The display name in reports. By default, `name` with spaces and a capital letter.
        outcomes: The supported outcome kinds. A learner or metric of "multiclass" also serves an
            ordinal outcome.
        requires: The packages that the plugin imports at run time.
    """

    _plugin_kind: ClassVar[str] = ""  # set by each contract
    name: ClassVar[str]
    title: ClassVar[str] = ""
    outcomes: ClassVar[tuple[OutcomeKind, ...]] = ("binary", "continuous")
    requires: ClassVar[tuple[str, ...]] = ()


@savable("labelled_plugin")
@attrs.frozen
class LabelledPlugin[T: Plugin]:
    """A plugin instance and its label in result tables."""

    label: str
    plugin: T
