"""The names in saved fits are stable, whatever the classes are called."""

import inspect
import json

import attrs

import heldout
from heldout import state
from heldout.fitted.saving.codec import Decoder, Encoder
from heldout.registry.registry import load_entry_points
from tests.support import REFERENCE


def list_fields(cls):
    """Map each stored field to whether a file must have it."""
    if not attrs.has(cls) and not hasattr(cls, "_fields"):
        return {}
    parameters = inspect.signature(cls).parameters
    return {name: parameter.default is parameter.empty for name, parameter in parameters.items()}


def collect_builtin_classes():
    load_entry_points()
    heldout.load_fit  # noqa: B018  (it imports the classes that only saving uses)
    classes = {state.get_stored_name(cls): cls for cls in state._CLASSES.values()}
    return {
        k: v
        for k, v in classes.items()
        if state.get_package_name(k) in ("heldout", "heldout_plugins")
    }


def test_recorded_tags_and_fields_still_decode():
    """A renamed field needs its earlier name as `alias`, and a new field needs a default."""
    recorded = json.loads((REFERENCE / "saved_fits/tags.json").read_text())
    classes = collect_builtin_classes()
    assert classes.keys() == recorded.keys(), "Give each new class a tag, and add it to tags.json."
    for tag, names in recorded.items():
        fields = list_fields(classes[tag])
        assert (
            {name for name, is_required in fields.items() if is_required} <= {*names} <= {*fields}
        )
        assert "." not in tag


def test_tagged_class_can_be_renamed():
    @heldout.savable("points")
    @attrs.frozen
    class Earlier:
        weight: float

    data = Encoder().encode(Earlier(2.0))

    @heldout.savable("points")
    @attrs.frozen
    class Later:
        slope: float = attrs.field(alias="weight")

    assert Decoder(b"", state.find_savable_class).decode(data) == Later(2.0)
