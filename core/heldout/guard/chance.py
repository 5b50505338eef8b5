"""How often a new person's row equals a used row by chance."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Mask
from heldout.guard.hashing import Hashes, hash_rows

# Matches are reuse if they exceed this multiple of chance at this significance level.
CHANCE_MULTIPLE = 3
_SIGNIFICANCE_LEVEL = 1e-3
# However coarse the rows are, a given row occurs exactly once in an independent sample with
# probability at most about 1/e.
MAX_UNIQUE_MATCH_RATE = 0.4
# With a smaller proportion of unique rows, probes do not represent them.
_MIN_UNIQUE_PROPORTION = 0.2
_MAX_PROBED_ROWS, _MAX_PROBED_COLUMNS, _MIN_PROBE_COUNT = 2500, 12, 10
_LAGS = (-2, -1, 1, 2)


def compare_values(used: Hashes, rows: Hashes, values: Array, collision_rate: float) -> bool | None:
    """Return whether more `rows` are in `used` than chance gives, or None if they are too coarse.

    Args:
        values: The values that `rows` hash, shape (rows, columns).
        collision_rate: The result of `compute_collision_rate` for `used`.
    """
    distinct, counts = np.unique(used, return_counts=True)
    probe_rate = (float(counts[counts > 1].sum()) + 0.1) / (len(used) + 0.1)
    index = pd.Index(distinct)
    is_match = _find_members(rows, index)
    if probes := make_probes(values, rows, is_match):
        # A few matching rows have few probes, which cannot show that chance is very low.
        resolution = min(0.5 / max(int(is_match.sum()), 1), probe_rate)
        probe_rate = max(
            resolution, *(float(_find_members(hashes, index).mean()) for hashes in probes)
        )
    unique_rows = select_unique_rows(rows)

    def exceeds_rate(members: Hashes, rate: float) -> bool:
        match_count = int(np.isin(unique_rows, members).sum())
        p_value = scipy.special.bdtrc(match_count - 1, len(unique_rows), rate)
        return bool(p_value < _SIGNIFICANCE_LEVEL)

    if exceeds_rate(select_unique_rows(used), max(MAX_UNIQUE_MATCH_RATE, scale_odds(probe_rate))):
        return True
    bound = max(CHANCE_MULTIPLE * probe_rate, scale_odds(collision_rate))
    if bound >= 1 or np.isin(rows, unique_rows).mean() < _MIN_UNIQUE_PROPORTION:
        return None
    return exceeds_rate(distinct, bound)


def is_chance_plausible(used: Hashes, rows: Hashes, values: Array) -> bool:
    """Return whether a few of `rows` are in `used` no more often than their probes are."""
    index, probes = pd.Index(np.unique(used)), make_probes(values, rows, np.ones(len(rows), bool))
    rate = max((float(_find_members(hashes, index).mean()) for hashes in probes), default=0)
    return bool(scipy.special.pdtrc(_find_members(rows, index).sum() - 1, rate * len(rows)) > 0.05)


def select_unique_rows(rows: Hashes) -> Hashes:
    """Return the rows that occur once, or once in each copy of a table appended to itself.

    A frequent row is common in the population, so its match is no evidence of reuse.
    """
    distinct, counts = np.unique(rows, return_counts=True)
    return np.asarray(distinct[counts == np.gcd.reduce(counts)])


def make_probes(values: Array, rows: Hashes, is_match: Mask) -> list[Hashes]:
    """Return sets of hashes of synthetic rows that resemble `rows`, but are not among them.

    How often probes match measures chance in this subgroup, and duplicates among the used rows do
    not inflate it. The matching rows have their own probes, because chance may be high only for
    them, as for those who were censored on one day.
    """
    # `np.unique` sorts by hash, which is a random order.
    distinct, indices = np.unique(rows, return_index=True)
    present, donors = pd.Index(distinct), values[indices[::-1][:_MAX_PROBED_ROWS]]
    probes = (
        pd.unique(hashes[~_find_members(hashes, present)])
        for sources in (indices, indices[is_match[indices]])
        for hashes in _exchange_values(values[sources[:_MAX_PROBED_ROWS]], donors)
    )
    return [hashes for hashes in probes if len(hashes) >= _MIN_PROBE_COUNT]


def compute_collision_rate(rows: Hashes, keys: Hashes) -> float:
    """Return the proportion of people whose row equals another person's in the same table.

    That is Good and Turing's estimate of how often a new person's row matches. Rows with equal
    `keys` may be copies, and count once.
    """
    counts = np.unique(rows[np.unique(keys, return_index=True)[1]], return_counts=True)[1]
    return float(counts[counts > 1].sum() / counts.sum())


def scale_odds(rate: float) -> float:
    """Return the rate whose odds are `CHANCE_MULTIPLE` times those of `rate`."""
    return float(rate / (rate + (1 - rate) / CHANCE_MULTIPLE))


def _exchange_values(values: Array, donors: Array) -> Iterator[Hashes]:
    """Yield the hashes of the rows with one column's values taken from other rows."""
    if values.shape[1] < 2:  # exchanging the only column gives rows that are present
        return
    coarse_first = np.argsort([len(np.unique(column)) for column in values.T], kind="stable")
    for j in coarse_first[:_MAX_PROBED_COLUMNS]:
        ordered = values[np.lexsort([values[:, k] for k in coarse_first[::-1] if k != j])]
        synthetic = np.tile(ordered, (len(_LAGS), 1))
        # A neighbour's value preserves correlations. But where the other columns are coarse, it
        # gives a row that is present, so a random donor's value is tried too.
        neighbours = np.concatenate([np.roll(ordered[:, j], lag) for lag in _LAGS])
        for column in (neighbours, np.resize(donors[:, j], len(synthetic))):
            synthetic[:, j] = column
            yield hash_rows(list(synthetic.T))


def _find_members(hashes: Hashes, index: pd.Index[Any]) -> Mask:
    """Return `np.isin(hashes, index)`, from a hash table that `index` builds only once."""
    return index.get_indexer(pd.Index(hashes)) >= 0
