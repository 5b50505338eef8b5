"""The part of an outcome type that a `Sample` needs."""

import abc
from typing import ClassVar, Protocol, Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index, Mask
from heldout.data.roles import OutcomeKind, Roles
from heldout.distributions.predictive import Distribution, Predictive
from heldout.labels import Label
from heldout.stats.censoring import FollowUp


class _Outcomes(Protocol):
    @property
    def y(self) -> Array: ...


@attrs.frozen
class OutcomeEncoding[S: _Outcomes](abc.ABC):
    """An outcome column, as reading and fitting need it. `S` is `Sample`, which holds one.

    Attributes:
        name: The column's name.
        labels: The class labels in the order of their codes, or None if it has no classes.
        horizons: The times by which a risk is predicted, if the outcome is a time to event.
        kind: The name by which plugins declare it in `outcomes`.
    """

    name: str
    labels: tuple[Label, ...] | None = None
    horizons: tuple[float, ...] = attrs.field(default=(), kw_only=True)

    kind: ClassVar[OutcomeKind]
    # Whether each view scores one class or event against the rest, by a predicted risk.
    has_classes: ClassVar[bool] = True
    # Whether a model may predict a bare point in place of a distribution.
    allows_points: ClassVar[bool] = False
    # Whether an observed outcome has a z-score and a centile.
    has_centiles: ClassVar[bool] = False
    # Whether `y` is the index of a class in `labels`.
    is_categorical: ClassVar[bool] = False
    # Whether each row has a follow-up time, and may be censored.
    has_follow_up: ClassVar[bool] = False

    @property
    def event(self) -> Label | None:
        """The label whose risk is predicted, if there is one."""
        return None

    def generalize(self) -> OutcomeEncoding[S]:
        """Return the outcome as one of its kind's entry in `GENERAL_KINDS`, with the same codes."""
        return self

    @classmethod
    @abc.abstractmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        """Describe the outcome of a table. Raises `DataError` if it is not of this kind."""

    @abc.abstractmethod
    def encode(self, frame: pd.DataFrame) -> Array:
        """Return each row's outcome as a number, NaN where it is missing."""

    def encode_time(self, frame: pd.DataFrame) -> Array | None:
        """Return each row's follow-up time, if the kind has one."""
        return None

    def prepare_sample(self, sample: S, roles: Roles) -> S:
        """Validate a table's analysed rows, and add what the kind needs from `roles`."""
        return sample

    def build_follow_up(self, sample: S, horizon: float | None = None) -> FollowUp | None:
        """Return the follow-up to `horizon`, by default the first, if the kind has one."""
        return None

    def is_constant(self, sample: S) -> bool:
        """Return whether the outcomes are all the same, so that nothing can be learned."""
        return bool(np.ptp(sample.y) == 0)

    def count_events(self, y: Array) -> float:
        """Return the number of events, or NaN if the kind has none."""
        return np.nan

    def get_classes(self, y: Array) -> Index | None:
        """Return the codes by which splits are stratified, or None if they are not."""
        return y.astype(np.intp) if self.is_categorical else None

    def mask_classes(self, y: Array) -> dict[str, Mask]:
        """Return the rows of each class, if the kind has any, by a plural noun such as "events"."""
        if self.event is not None:
            return {"events": y == 1, "non-events": (y != 1) & ~np.isnan(y)}
        return {f"rows of class {k!r}": y == code for code, k in enumerate(self.labels or ())}

    def build_imputation_terms(self, sample: S) -> list[Array]:
        """Return the columns by which the outcome predicts a missing predictor."""
        if not self.is_categorical:
            return [sample.y]
        return [1.0 * (sample.y == code) for code in range(1, len(self.labels or ()))]

    @abc.abstractmethod
    def fit_baseline(self, sample: S) -> Distribution:
        """Return the prediction from the outcomes alone, as one row."""

    def get_default_threshold(self, baseline: Predictive) -> Array | None:
        """Return each row's threshold when the user gives none."""
        return None

    @abc.abstractmethod
    def convert_prediction(self, prediction: Predictive | Array) -> Predictive:
        """Interpret a model's output. Raises `PluginError` if it is of another kind."""

    def compute_squared_errors(self, sample: S, prediction: Predictive) -> Array:
        """Return each row's loss as importance and optimism measure it."""
        return (sample.y - prediction.point) ** 2
