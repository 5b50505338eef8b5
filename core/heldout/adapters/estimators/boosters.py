"""xgboost's JSON model, whose indices xgboost follows without bounds checks."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import xgboost

from heldout.adapters.estimators.components import get_library

_MAX_CATEGORY = 2**24


def load_booster(content: bytes) -> Any:
    """Load an xgboost model from a saved fit, after validating its indices.

    Args:
        content: The result of `Booster.save_raw("json")`.

    Returns:
        An `xgboost.Booster` that uses one thread.

    Raises:
        ValueError: If an index is out of range, or a tree has vector leaves.
    """
    if not all(_check_learner(json.loads(content, object_pairs_hook=_build_object)["learner"])):
        raise ValueError("a boosted tree has a child, feature or class index out of range")
    booster = xgboost.Booster(model_file=bytearray(content))
    booster.set_param({"nthread": 1})
    return booster


def is_fitted_xgboost(value: Any) -> bool:
    """Return whether `value` is one of xgboost's scikit-learn estimators, with a model."""
    return get_library(value) == "xgboost" and "_Booster" in getattr(value, "__dict__", ())


def read_leaf_hessians(estimator: Any) -> list[float]:
    """Return the sum of second derivatives in each leaf that has rows."""
    learner = json.loads(estimator.get_booster().save_raw("json"))["learner"]
    return [
        hessian
        for tree in learner["gradient_booster"]["model"].get("trees", ())
        for hessian, child in zip(tree["sum_hessian"], tree["left_children"], strict=True)
        if child == -1 and hessian > 0
    ]


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a repeated key, xgboost might read another value than the one that was validated."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a boosted model repeats a key")
    return members


def _check_learner(learner: Mapping[str, Any]) -> Iterator[bool]:
    parameters, booster = learner["learner_model_param"], learner["gradient_booster"]
    model, feature_count = booster["model"], int(parameters["num_feature"])
    class_count = max(int(parameters["num_class"]), 1)
    if booster["name"] == "gblinear":
        yield len(model["weights"]) == (feature_count + 1) * class_count
        return
    trees = model["trees"]
    yield booster["name"] == "gbtree"
    yield [tree["id"] for tree in trees] == list(range(len(trees)))
    yield len(model["tree_info"]) == len(trees) and _are_indices(model["tree_info"], class_count)
    yield _are_offsets(model["iteration_indptr"], len(trees))
    yield all(len(part.get("weight_drop", trees)) == len(trees) for part in (booster, model))
    yield from _check_encoding(model["cats"], feature_count)
    for tree in trees:
        yield from _check_tree(tree, feature_count)


def _check_tree(tree: Mapping[str, Any], feature_count: int) -> Iterator[bool]:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise ValueError("multi_strategy='multi_output_tree' is not supported; use the default")
    left, right = np.array([tree["left_children"], tree["right_children"]])
    splits = np.flatnonzero(left != -1)
    yield bool((left[splits] > splits).all() and (right[splits] == left[splits] + 1).all())
    yield _are_indices(right[splits], len(left)) and _are_indices(tree["parents"][1:], len(left))
    yield _are_indices(np.array(tree["split_indices"])[splits], feature_count)
    segments, sizes = tree["categories_segments"], tree["categories_sizes"]
    yield len(tree["split_type"]) == len(left) and _are_indices(tree["split_type"], 2)
    yield tree["categories_nodes"] == np.flatnonzero(tree["split_type"]).tolist()
    yield len(sizes) == len(tree["categories_nodes"]) and min(sizes, default=1) > 0
    yield [*segments, len(tree["categories"])] == np.cumsum([0, *sizes]).tolist()
    yield _are_indices(tree["categories"], _MAX_CATEGORY)


def _check_encoding(encoding: Mapping[str, Any], feature_count: int) -> Iterator[bool]:
    """Check the training levels of each factor, by which xgboost recodes new rows."""
    columns, order, ends = encoding["enc"], encoding["sorted_idx"], [0]
    yield len(columns) in (0, feature_count)
    for column in columns:
        if offsets := column.get("offsets"):
            yield _are_offsets(offsets, len(column.get("utf8_bytes", column.get("values"))))
        level_count = len(offsets) - 1 if offsets else len(column.get("values", ()))
        ends.append(ends[-1] + level_count)
        yield _are_indices(order[ends[-2] : ends[-1]], level_count)
    yield len(order) == ends[-1] and encoding["feature_segments"] == (ends if columns else [])


def _are_indices(values: Any, count: int) -> bool:
    return bool(np.all(np.greater_equal(values, 0) & np.less(values, count)))


def _are_offsets(values: list[int], end: int) -> bool:
    return values[0] == 0 and values[-1] == end and values == sorted(values)
