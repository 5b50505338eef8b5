"""Write a saved fit of each built-in learner, with its predictions, for later releases to load.

    python scripts/write_saved_fits.py [NAME ...]

Name only new cases. Released files stay as they are: a new format version gets its own directory.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import heldout
from heldout.fitted.saving.archive import FORMAT_VERSION

FIXTURE_ROOT = Path(__file__).parents[1] / "tests/reference/saved_fits"
ROLES: dict[str, dict[str, Any]] = {
    "binary": {"outcome": "case"},
    "continuous": {"outcome": "level"},
    "count": {"outcome": "visits", "outcome_kind": "continuous"},
    "survival": {"outcome": "status", "time": "years", "horizon": [1, 2], "event": 1},
    "multiclass": {"outcome": "stage", "outcome_kind": "multiclass"},
    "ordinal": {"outcome": "stage", "outcome_kind": "ordinal", "classes": ["I", "II", "III"]},
}
_FORMULA = "rcs(age, 3) + site * np.log(bmi)"
_STRATIFIED_FORMULA = "age + offset(log(bmi)) + strata(site)"
ROW_HOLDERS = "forest-continuous", "forest-survival", "tree-survival", "stack-survival"
_ALL_KINDS = "binary continuous survival multiclass"
_SMALL_TREE = {"name": "tree", "depth": 2, "prune": False}
_SMALL_BOOSTER = {"name": "boosting", "rounds": 20, "depth": 1, "eta": 0.3}
_FEW_IMPUTATIONS = {"name": "multiple", "imputations": 2}
_LEARNERS: dict[str, tuple[str, dict[str, Any]]] = {
    "logistic": ("binary multiclass ordinal", {"formula": _FORMULA}),
    "linear": ("continuous", {}),
    "cox": ("survival", {"formula": _FORMULA}),
    "elastic_net": (_ALL_KINDS, {"folds": 2}),
    "poisson": ("count", {}),
    "glm": ("continuous", {"family": "tweedie"}),
    "mixed": ("binary continuous", {"group": "site"}),
    "rff": ("binary continuous multiclass", {"features": 8}),
    "tree": (_ALL_KINDS, {"depth": 3, "prune": False}),
    "forest": (_ALL_KINDS, {"trees": 3, "node_size": 60}),
    "boosting": (_ALL_KINDS, {"rounds": 3, "depth": 2}),
    "neural_net": ("binary continuous multiclass", {"hidden": [4], "epochs": 5}),
    "auto": (_ALL_KINDS, {}),
    "gaussian": ("continuous", {}),
    "shash": ("continuous", {}),
    "best_of": ("binary", {"learners": ["logistic", _SMALL_TREE], "folds": 2}),
    "stack": ("survival", {"learners": ["cox", _SMALL_TREE], "folds": 2}),
    "published": (
        "binary continuous",
        {
            "coefficients": {"Intercept": -3, "rcs(age, [40, 50, 60])[1]": 0.06, "site[b]": 1},
            "levels": {"site": ["a", "b", "c"]},
        },
    ),
}
# Each case is a kind of outcome, a learner, an imputer and a calibration method.
CASES: dict[str, tuple[str, Any, Any, str | None]] = {
    **{
        f"{name}-{kind}": (kind, {"name": name, **options}, None, None)
        for name, (kinds, options) in _LEARNERS.items()
        for kind in kinds.split()
    },
    "cox-stratified": ("survival", {"name": "cox", "formula": _STRATIFIED_FORMULA}, None, None),
    "imputer-median": ("binary", "logistic", "median", "logistic"),
    "imputer-iterative": ("binary", "logistic", "iterative", "isotonic"),
    "imputer-native": ("binary", {"name": "boosting", "rounds": 3}, "native", "intercept"),
    "multiple-pooled": ("survival", "cox", _FEW_IMPUTATIONS, None),
    "multiple-averaged": ("binary", _SMALL_TREE, _FEW_IMPUTATIONS, "logistic"),
    "calibrated-continuous": ("continuous", "linear", None, "logistic"),
    "conformal-continuous": ("continuous", _SMALL_BOOSTER, None, "conformal"),
    "calibrated-survival": ("survival", "cox", None, "logistic"),
    "calibrated-multiclass": ("multiclass", "logistic", None, "logistic"),
    "isotonic-multiclass": ("multiclass", "logistic", None, "isotonic"),
    "calibrated-ordinal": ("ordinal", "logistic", None, "logistic"),
    "isotonic-ordinal": ("ordinal", "logistic", None, "isotonic"),
}


def simulate_rows(row_count: int, seed: int) -> pd.DataFrame:
    """Return predictors, of which `bmi` is sometimes missing, and an outcome of each kind."""
    rng = np.random.default_rng(seed)
    age, site = rng.normal(50, 10, row_count), rng.choice(["a", "b", "c"], row_count)
    bmi = np.exp(rng.normal(3.3 + (age - 50) / 200, 0.1))
    signal = (age - 50) / 10 + (site == "b")
    years, is_censored = rng.exponential(3 * np.exp(-signal)), rng.random(row_count) < 0.2
    return pd.DataFrame(
        {
            "age": age,
            "site": site,
            "bmi": np.where(np.arange(row_count) % 7 == 3, np.nan, bmi),
            "case": (signal + rng.logistic(size=row_count) > 0.5) * 1,
            "level": 10 + signal + rng.exponential(size=row_count),
            "visits": rng.poisson(np.exp(1 + signal / 2)),
            "years": years.round(1) + 0.1,
            "status": np.where(is_censored, 0, rng.choice([1, 1, 1, 2], row_count)),
            "stage": np.array(["I", "II", "III"])[
                np.digitize(signal + rng.logistic(size=row_count), [-0.5, 1])
            ],
        }
    )


def fit_case(name: str) -> heldout.Fit:
    kind, learner, imputer, method = CASES[name]
    roles = ROLES[kind] | {"predictors": ["age", "site", "bmi"], "imputer": imputer}
    row_count = 600 if name == "cox-stratified" else 200  # each stratum has its own baselines
    fit = heldout.fit(learner, simulate_rows(row_count, 0), n_jobs=1, **roles)
    if method is None:
        return fit
    return heldout.calibrate(fit, simulate_rows(600, 1), by="site", method=method)  # type: ignore[arg-type]


def save_case(name: str, fit: heldout.Fit, directory: Path) -> None:
    fit.save(directory / f"{name}.heldout", include_fingerprints=name in ROW_HOLDERS)


def compute_predictions(fit: heldout.Fit, rows: pd.DataFrame) -> list[list[float]]:
    """Return the numeric columns of the prediction table under both uncertainty settings."""
    tables = [fit.predict_table(rows, uncertainty=setting) for setting in ("total", "conditional")]
    table = pd.concat(tables).drop(columns="mean", errors="ignore")  # the fixtures lack it
    return table.select_dtypes("float").to_numpy().tolist()  # type: ignore[no-any-return]


def main() -> None:
    directory = FIXTURE_ROOT / f"format{FORMAT_VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / "rows.csv").exists():
        simulate_rows(6, 2).to_csv(directory / "rows.csv", index=False)
    rows = pd.read_csv(directory / "rows.csv")
    for name in sys.argv[1:] or CASES:
        save_case(name, fit_case(name), directory)
        fit = heldout.load_fit(directory / f"{name}.heldout")  # with its pooled baseline hazards
        (directory / f"{name}.json").write_text(json.dumps(compute_predictions(fit, rows)) + "\n")


if __name__ == "__main__":
    main()
