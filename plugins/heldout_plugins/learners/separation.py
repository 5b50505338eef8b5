"""The terms whose coefficients diverge when a likelihood has no finite maximum."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from heldout import Array
from heldout_plugins.learners.terms import Terms

# Relative to the total weight, on the orthonormal basis. The solvers stop below 1e-9.
_MAX_FLAT_INFORMATION = 1e-7
# A term is named if it spans at least this fraction of the widest term's divergent part.
_MIN_RELATIVE_SPAN = 0.05
_MAX_NAMED_COUNT = 5


def project_divergence(coefficients: Array, information: Array, total_weight: float) -> Array:
    """Return the component of `coefficients` along which the likelihood is flat."""
    values, vectors = np.linalg.eigh(information)
    flat = vectors[:, values < _MAX_FLAT_INFORMATION * total_weight]
    return np.asarray(flat @ (coefficients.ravel() @ flat)).reshape(coefficients.shape)


def list_separated_terms(terms: Terms, design: Array, divergence: Array) -> tuple[str, ...]:
    """Return the terms that make up `divergence`, which is on the orthonormal basis."""
    spans = np.abs(np.atleast_2d(terms.unrotate(divergence))).max(axis=0) * np.ptp(design, axis=0)
    return tuple(compress(terms.names, spans > _MIN_RELATIVE_SPAN * spans.max()))


def format_terms(names: Sequence[str]) -> str:
    """Return a noun phrase for the terms `names`, which may be empty if they are unknown."""
    if not names:
        return "some terms"
    excess = len(names) - _MAX_NAMED_COUNT
    text = ", ".join(map(repr, names[:_MAX_NAMED_COUNT])) + f" and {excess:,} more" * (excess > 0)
    return f"the term{'s' * (len(names) > 1)} {text}"
