"""The conformance check of a model that declares itself savable."""

import json

import attrs
import numpy as np

from heldout.contracts.learner import Model
from heldout.errors import PluginError, describe_error
from heldout.fitted.saving.codec import Decoder, Encoder
from heldout.fitted.saving.probes import summarize_prediction
from heldout.state import find_savable_class, is_savable
from heldout.testing.case import Case, require
from heldout.training.trained import UNCERTAINTY_SETTINGS, Trained, train


def check_saving(case: Case) -> None:
    """Saving is optional, but a model that defines either state method must round-trip.

    A fixed rule is exempt: it may wrap a function, which is refused on saving.
    """
    sample = case.sample
    original = train(case.plugin, sample, 1)
    if case.plugin.is_fixed or not _offers_saving(original):
        return
    encoder = Encoder()
    try:
        data = json.loads(json.dumps(encoder.encode(original.model), allow_nan=False))
        model = Decoder(encoder.buffer, find_savable_class).decode(data)
    except Exception as error:
        raise PluginError(
            f"The model cannot be saved and loaded. {describe_error(error)}"
        ) from error
    restored = attrs.evolve(original, model=model)
    value = float(np.median(sample.outcome_values[-1]))
    for setting in UNCERTAINTY_SETTINGS:
        expected, actual = (
            summarize_prediction(item.select_uncertainty(setting).predict(sample.x), value)
            for item in (original, restored)
        )
        require(
            np.allclose(actual, expected, rtol=1e-12, atol=0, equal_nan=True),
            "The model's predictions change after saving and loading. get_state() must return "
            "everything that predict() uses, unrounded, and from_state() must restore it.",
        )


def _offers_saving(model: Model) -> bool:
    if isinstance(model, Trained):
        return _offers_saving(model.model)
    return is_savable(type(model)) or bool({"get_state", "from_state"} & vars(type(model)).keys())
