"""Independent random streams from one seed."""

import enum
import numbers

import numpy as np

from heldout.errors import SettingsError


class Stream(enum.IntEnum):
    """The purpose of a random stream. Results depend on these values: never renumber them."""

    SPLIT = 0
    LEARNER = 1
    SCORING = 2
    REFIT = 3
    BUCKETS = 4
    IMPUTATION = 5


def check_seed(seed: object) -> None:
    """Raise `SettingsError` unless `seed` is a non-negative integer."""
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise SettingsError(f"`seed` must be a whole number, 0 or more; got {seed!r}.")


def make_generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    """Return the generator of batch `index` of a stream. It is the same in every process."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def derive_learner_seed(seed: int) -> int:
    """Return the seed of every fit, so that no learner's numbers depend on the other learners."""
    return int(make_generator(seed, Stream.LEARNER).integers(2**31))
