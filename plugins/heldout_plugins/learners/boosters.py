"""An xgboost booster that can be saved."""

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
        return cls(heldout.load_booster(state["model"]), state.get("maximum"))
