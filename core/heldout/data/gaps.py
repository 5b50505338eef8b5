"""How the predictors' missing values fall on the events, or on the classes, of an outcome."""

from collections.abc import Mapping

import numpy as np

from heldout.arrays import Mask
from heldout.data.features import Features
from heldout.errors import format_list

# The largest proportion of a class that missing predictors may exclude without comment.
MAX_CLASS_LOSS = 1 / 3
# With this difference in the proportion missing, the missing indicator alone has an AUC of 0.9.
_MIN_LEAKING_DIFFERENCE, _MIN_LEAKING_CLASS_COUNT = 0.8, 15


def is_leaking(is_missing: Mask, classes: Mapping[str, Mask]) -> bool:
    """Return whether a column's missing indicator nearly identifies one of `classes`."""
    if not classes or not is_missing.any():
        return False
    counts = np.array([[rows.sum(), (rows & is_missing).sum()] for rows in classes.values()])
    others = counts.sum(axis=0) - counts
    is_compared = np.minimum(counts[:, 0], others[:, 0]) >= _MIN_LEAKING_CLASS_COUNT
    inside, outside = (part[is_compared, 1] / part[is_compared, 0] for part in (counts, others))
    return bool((np.abs(inside - outside) >= _MIN_LEAKING_DIFFERENCE).any())


def describe_class_gaps(x: Features, classes: Mapping[str, Mask], is_imputed: bool) -> str:
    """Name the classes that missing predictors deplete, and the predictors whose gaps leak."""
    if not classes or not (is_missing := np.isnan(x.values)).any():
        return ""
    gaps = dict(zip(x.names, is_missing.T, strict=True))
    sentences = [] if is_imputed else _describe_losses(gaps, is_missing.any(axis=1), classes)
    if leaks := [repr(name) for name, mask in gaps.items() if is_leaking(mask, classes)]:
        sentences.append(
            f"Whether {format_list(leaks)} is missing nearly reveals the outcome, which is a leak "
            "under an `imputer` too. Remove such a column from `predictors`, unless its gaps are "
            "known at the time of prediction."
        )
    elif sentences:
        sentences.append("Remove such columns from `predictors`, or set an `imputer`.")
    return " ".join(sentences)


def _describe_losses(
    gaps: Mapping[str, Mask], is_incomplete: Mask, classes: Mapping[str, Mask]
) -> list[str]:
    """Return a sentence on the classes that lose most, with the predictors that they lack most."""
    losses = {noun: is_incomplete[rows].mean() for noun, rows in classes.items() if rows.any()}
    depleted = [noun for noun in losses if losses[noun] > MAX_CLASS_LOSS]
    if not depleted:
        return []
    depleted.sort(key=lambda noun: -losses[noun])
    amounts = []
    for noun in depleted:
        lost, total = is_incomplete[classes[noun]].sum(), classes[noun].sum()
        amounts.append(f"{'all' if lost == total else f'{lost:,} of the'} {total:,} {noun}")
    is_depleted = np.any([classes[noun] for noun in depleted], axis=0)
    counts = {name: int(mask[is_depleted].sum()) for name, mask in gaps.items()}
    names = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    causes = format_list((f"{name!r} in {counts[name]:,}" for name in names), max_count=3)
    return [f"Missing predictors exclude {format_list(amounts, 4)} (missing: {causes})."]
