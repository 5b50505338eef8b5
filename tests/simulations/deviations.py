"""python -m tests.simulations.deviations

Scores held-out healthy people: their change in simulated visits, and their deviations and
harmonized values in fcon1000. HELDOUT_TEST_DATA is the directory of fcon1000.csv. Exits with 1 if a
target is missed.
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

import heldout
from tests.normative_support import simulate_visits

FOLD_COUNT = 2


def check_change():
    reference, visits = simulate_visits(500, 0), simulate_visits(5000, 1)
    fit = heldout.fit("gaussian", reference, outcome="y", predictors="age", id="person", n_jobs=1)
    scores = heldout.score_change(fit, visits, reference=reference, id="person", time="age")
    sds = scores.groupby(scores.lag.round()).z_change.std()
    print("sd of z_change by lag:", sds.round(3).to_dict())
    return sds.between(0.95, 1.05).all()


def compute_site_p_values(data, measures):
    """Test site in each measure, after a cubic in age and sex. Also return the partial R²."""
    age = (data.age - data.age.mean()) / data.age.std()
    reduced = np.column_stack([np.vander(age, 4), data.sex])
    full = np.column_stack([reduced, pd.get_dummies(data.site, drop_first=True, dtype=float)])
    null, residual = (np.linalg.lstsq(x, data[measures].to_numpy())[1] for x in (reduced, full))
    site_df, df = full.shape[1] - reduced.shape[1], len(data) - full.shape[1]
    statistics = (null - residual) / site_df / (residual / df)
    return scipy.stats.f.sf(statistics, site_df, df), 1 - residual / null


def check_fcon1000():
    data = pd.read_csv(Path(os.environ.get("HELDOUT_TEST_DATA", "."), "fcon1000.csv"))
    measures = [name for name in data.columns[3:-1] if (data[name] == 0).mean() < 0.5]
    fold = data.sample(frac=1, random_state=0).groupby("site").cumcount().sort_index() % FOLD_COUNT
    results, harmonized = [], []
    for index in range(FOLD_COUNT):
        start, test = time.process_time(), data[fold == index]
        roles = {"outcome": measures, "predictors": ["age", "sex", "site"]}
        fit = heldout.fit("gaussian", data[fold != index], n_jobs=1, **roles)
        middle = time.process_time()
        results.append(heldout.score_deviations(fit, test, by="site"))
        print(f"fit {middle - start:.1f} s, first score {time.process_time() - middle:.1f} s")
        harmonized.append(fit.harmonize(test, average_over="site"))
    people, groups, z = (
        pd.concat(getattr(result, name) for result in results) for name in ("people", "groups", "z")
    )
    flagged = (people.joint_centile > 0.99).mean()
    plain = ((z**2).sum(axis=1) > scipy.stats.chi2.ppf(0.99, z.shape[1])).mean()
    print(f"{z.shape[1]} measures; above the 99th joint centile: {flagged:.2%}")
    print(f"above the 95th: {(people.joint_centile > 0.95).mean():.2%}; sum of squares {plain:.2%}")
    print(f"sites that deviate: {groups.deviates.sum()} of {groups.p_value.count()} tests")
    nominal = (groups.mean_p_value < 0.05).mean()
    print(f"sites with a shifted mean: {groups.shifted.sum()}; p < 0.05 in {nominal:.1%}")
    print(f"median joint centile: {people.joint_centile.median():.3f}")
    tables = {f"harmonized, fold {index}": table for index, table in enumerate(harmonized)}
    for name, table in (tables | {"raw": data, "harmonized": pd.concat(harmonized)}).items():
        p_values, r2 = compute_site_p_values(table, list(z))
        print(f"{name}: p < 0.05 in {np.mean(p_values < 0.05):.1%}, partial R² {r2.mean():.3f}")
    return 0.005 <= flagged <= 0.02 and np.mean(p_values < 0.05) <= 0.1


if __name__ == "__main__":
    raise SystemExit(int(not all([check_change(), check_fcon1000()])))
