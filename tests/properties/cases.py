"""Cases: one value of each dimension, and a seed."""

import itertools
import random

import numpy as np

from tests.properties import dimensions
from tests.properties.dimensions import DIMENSIONS, REQUIREMENTS
from tests.properties.study import Study
from tests.properties.tables import PREDICTORS, simulate_table
from tests.support import make_bootstrap

DEFAULTS = {name: next(iter(values)) for name, values in DIMENSIONS.items()}


def format_case(case):
    """Return the values that are not defaults, as `parse_case` reads them."""
    return ",".join(f"{k}={value}" for k, value in case.items() if value != DEFAULTS.get(k))


def parse_case(text):
    return DEFAULTS | {"seed": "0"} | dict(item.split("=") for item in text.split(","))


def build_study(case):
    rng = np.random.default_rng(int(case["seed"]))
    simulate_outcome, outcome_settings = dimensions.KINDS[case["kind"]]
    tables = []
    for first_id in (0, 1000):
        table = simulate_table(simulate_outcome, dimensions.ROW_COUNTS[case["rows"]], rng, first_id)
        for name in ("outcome_defect", "predictor_defect"):
            if add_defect := DIMENSIONS[name][case[name]]:
                add_defect(table, rng)
        tables.append(table)
    settings = outcome_settings | {
        "outcome": "y",
        "predictors": PREDICTORS,
        "learners": [
            dimensions.LEARNERS[case["learner"]],
            *dimensions.COMPARATORS[case["comparator"]],
        ],
        "resampler": make_bootstrap(40),
        "refit_resampler": make_bootstrap(2),
        "seed": int(case["seed"]),
    }
    for name, values in dimensions.SETTINGS.items():
        settings |= values[case[name]]
    return Study(settings, *tables)


def is_feasible(partial_case):
    """Return whether the other dimensions have values with which `REQUIREMENTS` are met."""
    for item in partial_case.items():
        for name, allowed in REQUIREMENTS.get(item, {}).items():
            if name not in partial_case:
                return any(is_feasible(partial_case | {name: value}) for value in allowed)
            if partial_case[name] not in allowed:
                return False
    return True


def draw_case(seed):
    """Draw a case that favours the defaults. One in twenty ignores `REQUIREMENTS`."""
    rng, case = random.Random(seed), {}
    is_constrained = rng.random() > 0.05
    for name in DIMENSIONS:
        values = _list_feasible_values(case, name) if is_constrained else list(DIMENSIONS[name])
        is_default = name not in ("kind", "learner") and rng.random() < 0.3
        case[name] = values[0] if is_default else rng.choice(values)
    return case | {"output": "files", "seed": str(seed)}


def list_pairs():
    """List the pairs of values of two dimensions that the fixed sample covers."""
    items = [(name, value) for name, values in DIMENSIONS.items() for value in values]
    return [
        (a, b)
        for a, b in itertools.combinations(items, 2)
        if a[0] != b[0]
        and not (a[0] == "learner" and b[0] in dimensions.LEARNER_INDEPENDENT)
        and is_feasible(dict([a, b]))
    ]


def build_covering_cases():
    """Build cases that together have every pair, greedily. A tie goes to the earlier value."""
    pairs = list_pairs()
    pairs.sort(key=lambda pair: -len(DIMENSIONS[pair[0][0]]) * len(DIMENSIONS[pair[1][0]]))
    uncovered, cases = set(map(frozenset, pairs)), []
    for pair in pairs:
        if frozenset(pair) in uncovered:
            case = dict(pair)
            for name in (name for name in DIMENSIONS if name not in case):
                gains = {
                    value: sum(frozenset([(name, value), b]) in uncovered for b in case.items())
                    for value in _list_feasible_values(case, name)
                }
                case[name] = max(gains, key=gains.get)
            uncovered -= set(map(frozenset, itertools.combinations(case.items(), 2)))
            cases.append(DEFAULTS | case | {"seed": str(len(cases))})
    return cases


def _list_feasible_values(partial_case, name):
    return [value for value in DIMENSIONS[name] if is_feasible(partial_case | {name: value})]
