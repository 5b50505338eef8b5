"""python -m tests.simulations.transfer

Leaves out each fcon1000 site of 50 rows or more, adapts `shash` to it on 10 and on 25 rows, and
scores the site's other rows on 30 measures. HELDOUT_TEST_DATA is the directory of fcon1000.csv.
Exits with 1 if a target is missed.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import heldout

MEASURE_COUNT = 30


def score_site(data, site, measures, predictors):
    """Yield the scores of each method, for each measure and number of adaptation rows."""
    training, rows = data[data.site != site], data[data.site == site].sample(frac=1, random_state=0)
    fit = heldout.fit("shash", training, outcome=measures, predictors=predictors, n_jobs=1)
    unchanged = fit.predict(rows, average_over=[name for name in predictors if name == "site"])
    for row_count in (10, 25):
        calibrated = heldout.calibrate(fit, rows[:row_count]).predict(rows)
        for measure in measures:
            y = rows[measure].to_numpy()
            z, log_density = unchanged[measure].z(y), unchanged[measure].log_density(y)
            shifted = z - z[:row_count].mean()
            methods = {
                "no change": (z, log_density),
                "mean shift": (shifted, log_density + (z**2 - shifted**2) / 2),
                "calibrate": (calibrated[measure].z(y), calibrated[measure].log_density(y)),
            }
            for method, (scores, log_densities) in methods.items():
                yield {
                    "predictors": " ".join(predictors),
                    "rows": row_count,
                    "method": method,
                    "beyond": np.mean(np.abs(scores[row_count:]) > 1.96),
                    "sd": scores[row_count:].std(ddof=1),
                    "log_score": log_densities[row_count:].mean(),
                }


def main():
    data = pd.read_csv(Path(os.environ.get("HELDOUT_TEST_DATA", "."), "fcon1000.csv"))
    candidates = [name for name in data.columns[3:-1] if (data[name] == 0).mean() < 0.5]
    indices = np.linspace(0, len(candidates) - 1, MEASURE_COUNT).astype(int)
    measures, site_sizes = [candidates[index] for index in indices], data.site.value_counts()
    scores = pd.DataFrame(
        row
        for predictors in (["age", "sex"], ["age", "sex", "site"])
        for site in site_sizes.index[site_sizes >= 50]
        for row in score_site(data, site, measures, predictors)
    )
    summary = scores.groupby(["predictors", "rows", "method"]).agg(
        beyond=("beyond", "mean"), max_sd=("sd", "max"), log_score=("log_score", "mean")
    )
    print(summary.round(4))
    actual = summary.xs("calibrate", level="method")
    is_best = actual.log_score >= summary.log_score.groupby(["predictors", "rows"]).max()
    return int(not (is_best & (actual.beyond <= 0.06) & (actual.max_sd <= 1.6)).all())


if __name__ == "__main__":
    raise SystemExit(main())
