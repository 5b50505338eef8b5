"""The dimensions of a case. To extend one, add a line. The first value of each is its default."""

from functools import partial

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.properties import invariances, tables
from tests.support import make_bootstrap

# The simulation of the outcome, and its keywords.
KINDS = {
    "binary": (tables.simulate_binary, {}),
    "continuous": (tables.simulate_continuous, {"outcome_kind": "continuous"}),
    "count": (tables.simulate_count, {"outcome_kind": "continuous"}),
    "multiclass": (tables.simulate_multiclass, {"outcome_kind": "multiclass"}),
    "censored": (tables.simulate_censored, {"time": "years", "horizon": 2}),
    "competing": (tables.simulate_competing, {"time": "years", "horizon": 2}),
}
_CANDIDATES = [{"name": "tree", "min_split": 10, "min_leaf": 5}, {"name": "forest", "trees": 3}]
LEARNERS = {
    "logistic": "logistic",
    "linear": "linear",
    "poisson": "poisson",
    "cox": "cox",
    "elastic_net": {"name": "elastic_net", "folds": 2},
    "rff": {"name": "rff", "features": 8},
    "tree": {"name": "tree", "min_split": 10, "min_leaf": 5},
    "forest": {"name": "forest", "trees": 5, "node_size": 5},
    "boosting": {"name": "boosting", "rounds": 4, "eta": 0.3, "min_child_weight": 1},
    "neural_net": {"name": "neural_net", "hidden": [4], "epochs": 4},
    "auto": "auto",
    "glm": "glm",
    "mixed": {"name": "mixed", "group": "site"},
    "gaussian": {"name": "gaussian", "sd": ["treated"], "interactions": []},
    "shash": {"name": "shash", "sd": [], "interactions": []},
    "best_of": {"name": "best_of", "learners": _CANDIDATES, "folds": 2},
    "stack": {"name": "stack", "learners": _CANDIDATES, "folds": 2},
    "sklearn_classifier": DecisionTreeClassifier(max_depth=2),
    "sklearn_regressor": DecisionTreeRegressor(max_depth=2, min_samples_leaf=5),
}
COMPARATORS = {"none": [], "stump": [{"name": "tree", "depth": 1, "label": "stump"}]}
ROW_COUNTS = {"80": 80, "24": 24, "8": 8}
# Functions that change a table in place.
OUTCOME_DEFECTS = {
    "none": None,
    "one_event": partial(tables.limit_events, event_count=1),
    "two_events": partial(tables.limit_events, event_count=2),
    "separation": tables.separate_outcome,
    "ties": tables.tie_outcome,
    "missing": tables.drop_outcomes,
}
PREDICTOR_DEFECTS = {
    "none": None,
    "constant": tables.add_constant,
    "collinear": tables.add_collinearity,
    "rare_level": tables.add_rare_level,
    "tiny_group": tables.add_tiny_group,
    "ties": tables.tie_predictors,
    "missing": tables.drop_predictors,
}
# Keywords of `Assessment`, but for "test", which passes a second table to `run`.
SETTINGS = {
    "splitter": {
        "holdout": {"splitter": "holdout"},
        "kfold": {"splitter": {"name": "kfold", "folds": 3}},
        "repeated_kfold": {"splitter": {"name": "kfold", "folds": 2, "repeats": 2}},
        "leave_group_out": {"splitter": {"name": "leave_group_out", "column": "site"}},
        "temporal": {"splitter": {"name": "temporal", "column": "day"}},
        "rolling_origin": {"splitter": {"name": "rolling_origin", "column": "day", "windows": 2}},
        "test_table": {"test": True},
    },
    "design": {
        "none": {},
        "weights": {"weights": "weight"},
        "clusters": {"cluster": "psu"},
        "strata": {"strata": "layer"},
        "repeated_id": {"id": "person"},
        "survey": {"weights": "weight", "cluster": "psu", "strata": "layer"},
    },
    "imputer": {
        "none": {},
        "median": {"imputer": "median"},
        "iterative": {"imputer": "iterative"},
        "native": {"imputer": "native"},
        "multiple": {"imputer": {"name": "multiple", "imputations": 2}},
    },
    "metrics": {"one": {"metrics": "mean_log_score"}, "default": {}},
    "by": {"none": {}, "sex": {"by": "sex"}},
    "threshold": {"default": {}, "two": {"threshold": [0.2, 0.5]}},
    "exposure": {
        "none": {},
        "treated": {"exposure": "treated", "estimators": ["standardization", "aipw", "tmle"]},
    },
    "optimism": {"none": {}, "bootstrap": {"optimism_resampler": make_bootstrap(2)}},
    "importance": {"no": {}, "yes": {"importance": True}},
    "final_fit": {"no": {}, "yes": {"final_fit": True}},
    "uncertainty": {"conditional": {}, "total": {"uncertainty": "total"}},
}
INVARIANCES = {
    "none": None,
    "rename": invariances.RENAME,
    "rescale": invariances.RESCALE,
    "reorder_levels": invariances.REORDER_LEVELS,
}
# "files" also builds the reports, and prints, saves and loads: several times the cost of a study.
OUTPUTS = ["tables", "files"]
DIMENSIONS = {
    "kind": KINDS,
    "learner": LEARNERS,
    "rows": ROW_COUNTS,
    "outcome_defect": OUTCOME_DEFECTS,
    "predictor_defect": PREDICTOR_DEFECTS,
    **SETTINGS,
    "comparator": COMPARATORS,
    "invariance": INVARIANCES,
    "output": OUTPUTS,
}
# These see a learner only through its predictions, so the fixed sample does not pair them with it.
LEARNER_INDEPENDENT = ["metrics", "by", "threshold", "comparator", "output"]
_RISKS = ["binary", "censored", "competing"]
_NUMBERS = ["continuous", "count"]
# A value that is listed here needs one of these values of another dimension, or is always refused.
REQUIREMENTS = {
    ("learner", "logistic"): {"kind": ["binary", "multiclass"]},
    ("learner", "linear"): {"kind": _NUMBERS},
    ("learner", "poisson"): {"kind": ["count"]},
    ("learner", "cox"): {"kind": ["censored", "competing"]},
    ("learner", "rff"): {"kind": ["binary", "multiclass", *_NUMBERS]},
    ("learner", "neural_net"): {"kind": ["binary", "multiclass", *_NUMBERS]},
    ("learner", "auto"): {"splitter": ["holdout", "test_table"]},  # only for speed
    ("learner", "glm"): {"kind": ["binary", *_NUMBERS]},
    ("learner", "mixed"): {"kind": ["binary", *_NUMBERS], "design": ["none", "clusters"]},
    ("learner", "gaussian"): {"kind": _NUMBERS},
    ("learner", "shash"): {"kind": _NUMBERS},
    ("learner", "sklearn_classifier"): {"kind": ["multiclass", *_RISKS]},
    ("learner", "sklearn_regressor"): {"kind": _NUMBERS},
    ("rows", "8"): {"splitter": ["holdout", "temporal", "test_table"]},
    ("outcome_defect", "one_event"): {"splitter": ["temporal", "test_table"]},
    ("imputer", "native"): {"learner": ["boosting", "auto"], "comparator": ["none"]},
    ("output", "files"): {"invariance": ["none"]},  # only for speed: random cases have both
    ("threshold", "two"): {"kind": _RISKS},
    ("exposure", "treated"): {"kind": [*_RISKS, *_NUMBERS]},
}
