"""The estimand contract."""

import abc
from typing import ClassVar

from heldout.arrays import Array
from heldout.contracts.plugin import Plugin


class Estimand(Plugin):
    """A function of the mean outcomes with everyone unexposed and with everyone exposed.

    Attributes:
        contrast: Whether it compares the two means, so that 0 (for a ratio, 1) means no effect.
        ratio: Whether it is always positive. Symmetric limits are then computed on the log scale.
        default: Whether a study that names no estimands reports it.
        base_estimand: The estimand that this one is a transformation of, or None. If it is set,
            the limits are those of the base, mapped by `transform_limits`.
    """

    _plugin_kind = "estimand"
    contrast: ClassVar[bool] = True
    ratio: ClassVar[bool] = False
    default: ClassVar[bool] = True
    base_estimand: ClassVar[Estimand | None] = None

    @abc.abstractmethod
    def value(self, unexposed: Array, exposed: Array) -> Array:
        """Compute the estimand elementwise.

        Args:
            unexposed: Mean outcomes with everyone unexposed, shape (pairs,).
            exposed: Mean outcomes with everyone exposed, shape (pairs,).

        Returns:
            One value per pair of means, shape (pairs,).
        """

    def transform_limits(self, lower: float, upper: float) -> tuple[float, float, str]:
        """Map the interval of `base_estimand` to this estimand's scale.

        Args:
            lower: The base's lower limit.
            upper: The base's upper limit.

        Returns:
            The lower limit, the upper limit, and a note that may be empty. If the image of the
                interval is not an interval, the limits are NaN and the note describes it.

        Raises:
            NotImplementedError: If an estimand sets `base_estimand` but does not override this.
        """
        raise NotImplementedError(
            f"{self.name!r} sets base_estimand, so it must define transform_limits()"
        )
