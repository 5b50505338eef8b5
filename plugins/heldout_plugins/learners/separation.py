"""The terms whose coefficients diverge when a likelihood has no finite maximum."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from heldout import Array, Mask, Sample
from heldout.stats import compute_weighted_gram
from heldout_plugins.learners.terms import Terms

# Relative to the weighted sum of squares. The solvers stop below 1e-9.
_MAX_FLAT_INFORMATION = 1e-7
# A term is named if it spans at least this fraction of the widest term's divergent part.
_MIN_RELATIVE_SPAN = 0.05
# A value is an outlier beyond this multiple of its term's median nonzero deviation.
_MAX_DEVIATION = 10
_MAX_NAMED_COUNT = 5


def list_separated_terms(
    terms: Terms,
    design: Array,
    weights: Array,
    coefficients: Array,
    information: Array,
    contrasts: Array | None = None,
) -> tuple[str, ...]:
    """Return the terms that make up the part of `coefficients` along which the likelihood is flat.

    An outlier can hold nearly all of a term's variance and, if its prediction is at a limit, none
    of the information. So flatness and spans are measured with each row's influence bounded.

    Args:
        terms: The map from `design` to the orthonormal basis.
        design: The centred design.
        weights: Each row's weight, on the scale of `information`.
        coefficients: On the basis: a row for each class, or a vector that any thresholds end.
        information: That of the raveled `coefficients`.
        contrasts: For a likelihood that ignores the intercept, the directions in the basis that
            `coefficients` multiply.
    """
    deviations = np.abs(design - np.median(design, axis=0))
    limits = _MAX_DEVIATION * np.array(
        [np.median(d[d > 0]) if d.any() else 1 for d in deviations.T]
    )
    weights = weights / (deviations / limits).max(axis=1, initial=1) ** 2
    columns, to_basis = terms.rotate(design), np.eye(len(terms.names) - terms.aliased_count)
    if contrasts is not None:
        columns, to_basis = (columns - weights @ columns / weights.sum()) @ contrasts, contrasts
    row_count = len(np.atleast_2d(coefficients))
    size, gram = row_count * columns.shape[1], weights.sum() * np.eye(coefficients.size)
    gram[:size, :size] = np.kron(np.eye(row_count), compute_weighted_gram(columns, weights))
    divergence = _project_divergence(coefficients.ravel(), information, gram)[:size]
    slopes = terms.unrotate(divergence.reshape(row_count, -1) @ to_basis.T)
    spans = np.abs(slopes).max(axis=0) * np.minimum(np.ptp(design, axis=0), limits)
    return tuple(compress(terms.names, spans > _MIN_RELATIVE_SPAN * spans.max()))


def _project_divergence(coefficients: Array, information: Array, gram: Array) -> Array:
    """Return the component of `coefficients` whose information is negligible against `gram`."""
    variances, directions = np.linalg.eigh(gram)
    sds = np.sqrt(variances.clip(np.finfo(float).eps * variances.max()))
    whitening = directions / sds
    values, vectors = np.linalg.eigh(whitening.T @ information @ whitening)
    flat = vectors[:, values < _MAX_FLAT_INFORMATION]
    return np.asarray(whitening @ flat @ (coefficients @ directions * sds @ flat))


def format_separators(
    separated: Sequence[str], terms: Terms, sample: Sample, limit_masks: Sequence[Mask]
) -> str:
    """Return a noun phrase for the separated factor levels, largest first, and any other terms.

    A separated reference level makes every contrast of its factor diverge, so the terms in
    `separated` do not identify the levels. A level is separated if one of `limit_masks` contains
    all its rows, as the mask of the non-events does for a level without events.
    """
    predictors = dict(zip(terms.names, terms.term_predictors, strict=True))
    involved = {predictor for name in separated for predictor in predictors[name]}
    row_counts, factors = dict[str, int](), set[str]()
    for column, codes in zip(sample.x.columns, sample.x.values.T, strict=True):
        for code, level in enumerate(column.levels or () if column.name in involved else ()):
            rows = (codes == code) & (sample.case_weights > 0)
            if rows.any() and any(mask[rows].all() for mask in limit_masks):
                row_counts[f"{column.name}[{level}]"] = int(sample.counts[rows].sum())
                factors.add(column.name)
    if not row_counts:
        return format_terms(separated)
    text = format_terms(sorted(row_counts, key=lambda level: -row_counts[level]), "level")
    others = [name for name in separated if factors.isdisjoint(predictors[name])]
    return f"{text} and {format_terms(others)}" if others else text


def format_terms(names: Sequence[str], noun: str = "term") -> str:
    """Return a noun phrase for the terms `names`, which may be empty if they are unknown."""
    if not names:
        return "some terms"
    excess = len(names) - _MAX_NAMED_COUNT
    text = ", ".join(map(repr, names[:_MAX_NAMED_COUNT])) + f" and {excess:,} more" * (excess > 0)
    return f"the {noun}{'s' * (len(names) > 1)} {text}"
