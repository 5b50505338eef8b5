"""A small table for each kind of outcome, and functions that make it degenerate."""

import numpy as np
import pandas as pd

PREDICTORS = ["age", "marker", "region", "treated"]


def simulate_table(simulate_outcome, row_count, rng, first_id=0):
    """Simulate the predictors, the outcome `y`, and a column for every design and splitter."""
    index = np.arange(row_count)
    table = pd.DataFrame(
        {
            "age": rng.normal(50, 10, row_count),
            "marker": rng.lognormal(0, 0.7, row_count),
            "region": rng.choice(["east", "north", "west"], row_count),
            "treated": rng.integers(0, 2, row_count),
            "sex": rng.choice(["female", "male"], row_count),
            "weight": rng.lognormal(5, 0.6, row_count),
            # People are nested in clusters, and clusters in strata and in sites.
            "person": first_id + index // 2,
            "psu": first_id + index // 4,
            "layer": index // 4 % 2,
            "site": np.array(["site_a", "site_b", "site_c"])[index // 8 % 3],
            "day": index,
        }
    )
    signal = (table.age - 50) / 12 + 0.5 * table.treated + 0.6 * (table.region == "north") - 0.5
    return table.assign(**simulate_outcome(signal.to_numpy(), rng))


def simulate_binary(signal, rng):
    return {"y": (signal + rng.logistic(size=len(signal)) > 0).astype(int)}


def simulate_continuous(signal, rng):
    return {"y": 120 + 8 * signal + rng.normal(0, 8, len(signal))}


def simulate_count(signal, rng):
    return {"y": rng.poisson(np.exp(1 + 0.5 * signal))}


def simulate_multiclass(signal, rng):
    codes = np.digitize(signal + rng.logistic(size=len(signal)), [-0.8, 0.8])
    return {"y": np.array(["class_a", "class_b", "class_c"])[codes]}


def simulate_censored(signal, rng):
    return _observe_first([rng.uniform(0.5, 8, len(signal)), rng.exponential(3 * np.exp(-signal))])


def simulate_competing(signal, rng):
    censoring, competing = rng.uniform(0.5, 8, len(signal)), rng.exponential(6, len(signal))
    return _observe_first([censoring, rng.exponential(3 * np.exp(-signal)), competing])


def _observe_first(times_by_status):
    return {"y": np.argmin(times_by_status, axis=0), "years": np.min(times_by_status, axis=0)}


def limit_events(table, rng, event_count):
    """Give all but `event_count` events the lowest outcome: no event, 0 or the first class."""
    is_labelled = table.y.dtype.kind == "O"
    is_event = table.y == 1 if "years" in table else table.y > table.y.min()
    events = table.index[table.y == table.y.max() if is_labelled else is_event]
    table.loc[rng.permutation(events)[event_count:], "y"] = table.y.min()


def separate_outcome(table, rng):
    """Order `marker` as the outcome is ordered."""
    rank = (-table.years if "years" in table else table.y).rank(method="first")
    table["marker"] = np.sort(table.marker)[rank.to_numpy(int) - 1]


def tie_outcome(table, rng):
    if "years" in table:
        table["years"] = np.ceil(table.years)  # many rows end at the horizon
    elif table.y.dtype.kind != "O":
        table["y"] = table.y // (step := max(round(table.y.std()), 1)) * step


def drop_outcomes(table, rng):
    table["y"] = table.y.mask(rng.random(len(table)) < 0.15)


def add_constant(table, rng):
    table["marker"] = 0.1
    table["region"] = table.region.iloc[0] if rng.random() < 0.5 else table.region


def add_collinearity(table, rng):
    table["marker"] = 0.3 * table.age + 2 * table.treated


def add_rare_level(table, rng):
    """The level sorts first, and so is the reference, or last."""
    table.loc[rng.integers(len(table)), "region"] = rng.choice(["abroad", "zone"])


def add_tiny_group(table, rng):
    table.loc[rng.choice(len(table), rng.integers(1, 4), replace=False), "sex"] = "other"
    table.loc[table.psu == rng.choice(table.psu), "site"] = "site_d"


def tie_predictors(table, rng):
    table["age"] = (table.age // 20) * 20
    table["marker"] = (table.marker > 2.5).astype(float)


def drop_predictors(table, rng):
    for name in ("age", "marker", "region", "sex"):
        table[name] = table[name].mask(rng.random(len(table)) < 0.1)
