"""Sample quantiles under frequency weights."""

from typing import Literal

import numpy as np

from heldout.arrays import Array


def compute_weighted_quantiles(
    values: Array,
    weights: Array,
    probabilities: Array,
    *,
    method: Literal["linear", "median_unbiased"] = "linear",
    row_counts: Array | None = None,
) -> Array:
    """Compute quantiles, treating a weight as a number of repeated rows.

    Args:
        values: Shape (rows,), or (vectors, rows) if the values differ between weight vectors.
        weights: Non-negative weights, shape (vectors, rows), or (rows,) for one vector.
        probabilities: Quantile levels in [0, 1], shape (levels,).
        method: Hyndman and Fan's type 7 ("linear") or type 8 ("median_unbiased"), named as in
            NumPy. Type 8 returns the minimum and maximum of `values` at levels 0 and 1.
        row_counts: The sample size to which each weight vector is rescaled, shape (vectors,).
            By default the weights are not rescaled.

    Returns:
        The quantiles, shape (vectors, levels). NaN for a vector with sample size zero.

    Raises:
        ValueError: If `method` is not one of the two supported names.
    """
    values = np.atleast_2d(values)
    order = np.argsort(values, axis=1)
    sorted_values = np.take_along_axis(values, order, axis=1)
    cumulative = np.take_along_axis(np.atleast_2d(weights), order, axis=1).cumsum(axis=1)
    n = cumulative[:, -1:] if row_counts is None else row_counts[:, None]
    if row_counts is not None:
        cumulative = cumulative * (n / np.maximum(cumulative[:, -1:], 1e-300))
    # The tolerances make a quantile that coincides with a row equal that row's value exactly.
    if method == "linear":
        rank, fraction = np.divmod(probabilities * np.maximum(n - 1, 0) + 1e-9, 1)
        fraction = (fraction - 1e-9).round(9)
        bounds = [np.minimum(rank + step + 1e-7, n - 1e-6) for step in (0, 1)]
    elif method == "median_unbiased":
        rank, fraction = np.divmod(np.round((n + 1 / 3) * probabilities - 2 / 3, 8), 1)
        rank = np.select([probabilities == 0, probabilities == 1], [-np.inf, np.inf], rank)
        bounds = [rank + step + 1e-8 for step in (0, 1)]
    else:
        raise ValueError(f"`method` must be 'linear' or 'median_unbiased'; got {method!r}.")

    def select_values(bound: Array) -> Array:
        index = np.array([(cumulative < level[:, None]).sum(axis=1) for level in bound.T]).T
        return np.take_along_axis(sorted_values, np.minimum(index, order.shape[1] - 1), axis=1)

    lower, upper = map(select_values, bounds)
    return np.where(n > 0, lower + fraction * (upper - lower), np.nan)
