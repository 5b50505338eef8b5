"""scikit-learn estimators in a saved fit, through skops. xgboost's hold their model as JSON."""

import copy
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import sklearn
lazy import skops.io
lazy from sklearn.exceptions import InconsistentVersionWarning
lazy from sklearn.metrics import get_scorer, get_scorer_names

from heldout.adapters.estimators.boosters import is_fitted_xgboost, load_booster
from heldout.adapters.estimators.inner_splits import unwrap_splitter
from heldout.errors import SettingsError, describe_error, format_list
from heldout.fitted.saving.archive import check_uncompressed

_TREE_TYPE = "sklearn.tree._tree.Tree"
_PREDICTOR_TYPE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
_SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "TimeSeriesSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneOut", "LeaveOneGroupOut"),
)
_XGBOOST_ESTIMATORS = "Classifier", "Regressor", "RFClassifier", "RFRegressor"
# Every estimator's state has this entry, whose JSON string skops nests in a JSON node.
_VERSION_PATTERN = re.compile(rb'"_sklearn_version":\s*{[^{}]*?"content":\s*"\\"([\w.+]+)')
# skops trusts scikit-learn's estimators. These are their parts: data, pure functions, and the two
# kinds of tree, whose indices `_check_trees` validates.
_TRUSTED_PARTS = [
    _TREE_TYPE,
    _PREDICTOR_TYPE,
    "functools.partial",  # its function must be trusted too
    "numpy.dtype",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.impute._iterative._ImputerTriplet",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
    *(f"sklearn.model_selection._split.{name}" for name in _SPLITTERS),
    # `xgboost.Booster` is not trusted: it would load its state without validation.
    *(f"xgboost.sklearn.XGB{name}" for name in _XGBOOST_ESTIMATORS),
]


def dump_estimator(estimator: Any) -> bytes:
    """Serialize an estimator. Raises `SettingsError` if loading would not accept it."""
    name = type(estimator).__name__
    try:
        content: bytes = skops.io.dumps(_copy_for_prediction(estimator))
        untrusted = sorted({*skops.io.get_untrusted_types(data=content)} - {*_list_trusted_types()})
    except Exception as error:
        raise SettingsError(f"skops cannot save the {name}: {describe_error(error)}") from error
    if untrusted:
        raise SettingsError(
            f"The {name} holds {format_list(untrusted)}, which is not among the types that "
            "loading trusts. Replace that part, or use a built-in learner."
        )
    return content


def load_estimator(content: bytes) -> Any:
    """Rebuild an estimator from trusted types alone."""
    with zipfile.ZipFile(io.BytesIO(content)) as source:
        check_uncompressed(source)
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        estimator = skops.io.loads(content, trusted=_list_trusted_types())
    for part in _iterate_parts(estimator, {}):
        _check_trees(part)
        if is_fitted_xgboost(part):
            part._Booster = load_booster(part._Booster.tobytes())
    return estimator


def describe_version_mismatch(content: bytes) -> str:
    """Return a sentence if another version of scikit-learn saved the estimator, and else ""."""
    match = _VERSION_PATTERN.search(content)
    if match is None or (version := match[1].decode()) == sklearn.__version__:
        return ""
    return (
        f"It was saved with scikit-learn {version}, but scikit-learn {sklearn.__version__} is "
        f"installed. Install scikit-learn=={version}."
    )


def _copy_for_prediction(estimator: Any) -> Any:
    """Return a copy without the objects that delivered clusters and weights to its `fit`."""
    estimator = copy.deepcopy(estimator)
    for part in _iterate_parts(estimator, {}):
        state = vars(part)
        state.pop("_metadata_request", None)
        state.update({name: unwrap_splitter(value) for name, value in state.items()})
        if is_fitted_xgboost(part):
            part._Booster = np.frombuffer(part._Booster.save_raw("json"), np.uint8)
    return estimator


def _list_trusted_types() -> list[str]:
    """A search keeps its scorer, so the functions of scikit-learn's named scorers are included."""
    functions = (get_scorer(name)._score_func for name in get_scorer_names())
    return [*_TRUSTED_PARTS, *(f"{item.__module__}.{item.__name__}" for item in functions)]


def _iterate_parts(value: Any, visited: dict[int, Any]) -> Iterator[Any]:
    """Yield every object with attributes that is reachable from `value`."""
    if id(value) in visited or isinstance(value, type):
        return
    visited[id(value)] = value
    children: Any = ()
    if isinstance(value, Mapping):
        children = value.values()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, np.ndarray):
        children = value.flat if value.dtype == object else ()
    elif hasattr(value, "__dict__"):
        yield value
        children = vars(value).values()
    for child in children:
        yield from _iterate_parts(child, visited)


def _check_trees(part: Any) -> None:
    """Validate the indices that scikit-learn follows without bounds checks."""
    if (tree := vars(part).get("tree_")) is not None and hasattr(tree, "children_left"):
        if tree.node_count != tree.capacity:
            raise ValueError(f"a tree has node_count={tree.node_count} of {tree.capacity} nodes")
        left, right = tree.children_left, tree.children_right
        _check_nodes(left != -1, left, right, tree.feature, part.n_features_in_)
    for predictors in vars(part).get("_predictors", ()):
        for nodes in (predictor.nodes for predictor in predictors):
            indices = nodes["left"], nodes["right"], nodes["feature_idx"]
            _check_nodes(nodes["is_leaf"] == 0, *indices, part._n_features)


def _check_nodes(is_split: Any, left: Any, right: Any, feature: Any, feature_count: int) -> None:
    splits = np.flatnonzero(is_split)
    children = np.array([left[splits], right[splits]])
    are_children_valid = ((children > splits) & (children < len(left))).all()
    are_features_valid = ((feature[splits] >= 0) & (feature[splits] < feature_count)).all()
    if not (len(left) and are_children_valid and are_features_valid):
        raise ValueError("a tree has a child or feature index out of range")
