"""An xgboost booster that can be saved."""

import json
from collections.abc import Mapping
from typing import Any, Self

import attrs
import numpy as np
lazy import xgboost

import heldout
from heldout import Array, Features
from heldout_plugins.learners.parallel import map_batches

# attrs evaluates field annotations. An alias is not evaluated, so the import stays lazy.
type Booster = xgboost.Booster

_BATCH_ROWS = 2**13  # for cache locality


@heldout.savable("boosted_trees")
@attrs.frozen(eq=False)
class BoostedTrees:
    """Its state has xgboost's JSON model, which later versions of xgboost also read.

    Attributes:
        booster: It was trained on a design whose columns have minimum 0.
        maximum: Those columns' maxima, to which new values are clipped: xgboost separates missing
            from present values by a finite threshold, beyond which a value counts as missing.
    """

    booster: Booster
    maximum: Array | None = None

    def predict_scores(self, x: Features, origin: Array) -> Array:
        """Predict from the design minus `origin`. Threads share the booster, which uses one."""

        def predict_batch(rows: slice) -> Array:
            design = x.take(rows).design()
            design -= origin
            if self.maximum is not None:
                design.clip(0, self.maximum, out=design)
            return np.asarray(self.booster.inplace_predict(design), np.float64)

        return np.concatenate(map_batches(predict_batch, len(x), _BATCH_ROWS))

    def get_state(self) -> dict[str, Any]:
        return {"model": self.booster.save_raw("json"), "maximum": self.maximum}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        _check_model(json.loads(state["model"])["learner"])
        booster = xgboost.Booster(model_file=bytearray(state["model"]))
        booster.set_param({"nthread": 1})
        return cls(booster, state.get("maximum"))


def _check_model(learner: Mapping[str, Any]) -> None:
    """Raise `ValueError` for an index that xgboost would follow out of bounds."""
    parameters, model = learner["learner_model_param"], learner["gradient_booster"]["model"]
    is_valid = set(model["tree_info"]) <= set(range(max(int(parameters["num_class"]), 1)))
    for tree in model["trees"]:
        children = np.array([tree["left_children"], tree["right_children"]])
        splits = np.flatnonzero(children[0] != -1)
        features = np.array(tree["split_indices"])[splits]
        is_valid &= bool(
            (children[0, splits] > splits).all()
            and (children[1, splits] == children[0, splits] + 1).all()
            and children.max() < children.shape[1]
            and ((features >= 0) & (features < int(parameters["num_feature"]))).all()
            and not any(tree["split_type"])
        )
    if not is_valid:
        raise ValueError("a boosted tree has a child, feature or class index out of range")
