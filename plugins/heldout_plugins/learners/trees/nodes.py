"""The arrays of a fitted tree. Loading a fit needs these classes declared, without numba."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import heldout
from heldout import Array, Index

type Integers = NDArray[Any]

LEAF = -1


@heldout.savable("tree")
class Tree(NamedTuple):
    """Nodes, parents first. A node's right child follows its left one.

    `value` is a leaf's mean, a numeric split's threshold (x <= threshold goes left), or a factor
    split's offset in `subsets`, which holds the number of left levels followed by their codes.
    """

    predictor: Integers
    left: Integers
    value: Array
    subsets: Integers


@heldout.savable("leaf_events")
class LeafEvents(NamedTuple):
    """The exits in each leaf, at 8 bytes for each. Leaf k has `starts[k] : starts[k + 1]`."""

    starts: Index
    exits: NDArray[np.uint32]
    shares: NDArray[np.float32]  # of the leaf's weight
