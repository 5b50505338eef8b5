"""Detecting bulk overlap with a model's rows, from a record that can confirm no single person."""

import math
import secrets
from functools import partial
from typing import Self

import attrs
import numpy as np
import scipy
from numpy.typing import NDArray

from heldout.arrays import Index, Mask
from heldout.data.cohort import Cohort
from heldout.guard.chance import (
    CHANCE_MULTIPLE,
    MAX_UNIQUE_MATCH_RATE,
    make_probes,
    scale_odds,
    select_unique_rows,
)
from heldout.guard.fingerprints import (
    MAX_DUPLICATE_PROPORTION,
    Fingerprints,
    Overlap,
    hash_comparable_ids,
)
from heldout.guard.hashing import Hashes, hash_cohort, list_values
from heldout.state import savable

# Saved filters are read with this value, so it cannot change. It gives epsilon = ln 3.
_FLIP_PROBABILITY = 0.25
_MIN_BYTES_PER_ITEM, _MIN_BYTE_COUNT = 2, 128
_SIGNIFICANCE_LEVEL = 1e-6
# An overlap of this multiple of the square root of the row count is detected with power 0.99.
_DETECTION_MULTIPLE = 8


@savable("noisy_bloom_filter")
@attrs.frozen(eq=False)
class NoisyBloomFilter:
    """A Bloom filter with one hash function, each of whose bits was flipped at random.

    An item sets at most one bit, so this is randomised response: the filter is at most three times
    as probable with an item as without it.
    """

    packed_bits: NDArray[np.uint8]

    @classmethod
    def from_hashes(cls, hashes: Hashes) -> Self:
        byte_count = 1 << (max(_MIN_BYTES_PER_ITEM * len(hashes), _MIN_BYTE_COUNT) - 1).bit_length()
        bits = np.zeros(8 * byte_count, bool)
        bits[_compute_bit_indices(hashes, len(bits))] = True
        # The flips come from the operating system: a seeded generator's could be reproduced, or
        # inferred from the bits. The conjunction of two fair bits has `_FLIP_PROBABILITY`.
        first, second = np.frombuffer(secrets.token_bytes(2 * byte_count), np.uint8).reshape(2, -1)
        return cls(np.packbits(bits, bitorder="little") ^ (first & second))

    def check_state(self) -> None:
        bits = self.packed_bits
        if bits.dtype != np.uint8 or bits.ndim != 1 or len(bits) < _MIN_BYTE_COUNT:
            raise ValueError(f"a Bloom filter has dtype={bits.dtype} and shape={bits.shape}")

    def get_bits(self, hashes: Hashes) -> Mask:
        indices = _compute_bit_indices(hashes, 8 * len(self.packed_bits))
        return np.asarray(self.packed_bits[indices // 8] >> (indices % 8) & 1, bool)

    def estimate_proportion(self, hashes: Hashes, margin: float = 0) -> float:
        """Estimate the proportion of `hashes` that are items, less `margin` standard errors."""
        rate = self.get_bits(hashes).mean() - margin * 0.5 / math.sqrt(len(hashes))
        density = self._compute_density()
        return float(np.clip((rate - density) / (1 - _FLIP_PROBABILITY - density), 0, 1))

    def exceeds_proportion(self, hashes: Hashes, proportion: float) -> bool:
        """Return whether significantly more than `proportion` of distinct `hashes` are items."""
        rate = proportion * (1 - _FLIP_PROBABILITY) + (1 - proportion) * self._compute_density()
        p_value = scipy.special.bdtrc(self.get_bits(hashes).sum() - 1, len(hashes), rate)
        return bool(p_value < _SIGNIFICANCE_LEVEL)

    def _compute_density(self) -> float:
        """Return the proportion of set bits, which is the probability of a false positive."""
        return float(np.bitwise_count(self.packed_bits).mean() / 8)


@savable("sketch")
@attrs.frozen(eq=False)
class Sketch:
    """Noisy filters of the people that a model has used.

    Attributes:
        rows: The filter of the unique rows' outcome and predictors. With `id`, only one row of each
            person counts, so that repeated visits do not add up to evidence of that person.
        ids: The filter of the ids, if there are any.
        chance_bound: The proportion of new rows that may match by chance, to a whole percentage.
    """

    rows: NoisyBloomFilter
    ids: NoisyBloomFilter | None
    chance_bound: float

    @classmethod
    def from_fingerprints(cls, fingerprints: Fingerprints) -> Self:
        rows, id_filter = fingerprints.rows, None
        if fingerprints.ids is not None:
            ids, first_rows = np.unique(fingerprints.ids, return_index=True)
            rows, id_filter = rows[first_rows], NoisyBloomFilter.from_hashes(ids)
        unique_rows = select_unique_rows(rows)
        bound = CHANCE_MULTIPLE * (1 - float(np.isin(rows, unique_rows).mean()))
        bound = min(max(round(bound, 2), MAX_DUPLICATE_PROPORTION), MAX_UNIQUE_MATCH_RATE)
        return cls(NoisyBloomFilter.from_hashes(unique_rows), id_filter, bound)

    def compare(self, cohort: Cohort) -> Overlap:
        """Return the overlap of `cohort` with the sketched people."""
        row_count, person_count = len(cohort.rows), 0
        if self.ids is not None and (ids := hash_comparable_ids(cohort)) is not None:
            ids = np.unique(ids)
            if self.ids.exceeds_proportion(ids, 0):
                count = round(row_count * self.ids.estimate_proportion(ids))
                return Overlap("ids", count, is_exact=False)
            person_count = len(ids)
        unique_rows = select_unique_rows(cohort.compute_once(hash_cohort))
        exceeds_proportion = partial(self.rows.exceeds_proportion, unique_rows)
        if exceeds_proportion(self.chance_bound) and exceeds_proportion(self._probe_bound(cohort)):
            count = round(row_count * self.rows.estimate_proportion(unique_rows))
            return Overlap("rows", count, is_exact=False)
        if person_count:
            limit = _describe_limit(person_count, 0, "people")
        else:
            limit = _describe_limit(len(unique_rows), self.chance_bound, "rows")
        return Overlap("unknown", 0, f"The fit was saved without fingerprints, so {limit}.")

    def _probe_bound(self, cohort: Cohort) -> float:
        """Return the proportion that may match by chance among rows like those of `cohort`."""
        rows = cohort.compute_once(hash_cohort)
        probes = make_probes(np.column_stack(list_values(cohort)), rows, self.rows.get_bits(rows))
        # Without the margin, the largest of many noisy rates would conceal reuse.
        rates = (self.rows.estimate_proportion(hashes, margin=2.5) for hashes in probes)
        return scale_odds(max(rates, default=0))


def _compute_bit_indices(hashes: Hashes, bit_count: int) -> Index:
    return (hashes % np.uint64(bit_count)).astype(np.intp)


def _describe_limit(item_count: int, bound: float, unit: str) -> str:
    """Describe the overlap that a test of `item_count` items against `bound` can miss."""
    limit = bound + _DETECTION_MULTIPLE / math.sqrt(max(item_count, 1))
    if limit >= 1:
        return f"whether the two share some {unit} cannot be checked"
    return f"an overlap of under about {limit:.0%} of these {unit} may go undetected"
