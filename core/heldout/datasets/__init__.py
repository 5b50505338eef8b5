"""Embedded example data."""

from importlib import resources

import pandas as pd


def nhanes() -> pd.DataFrame:
    """Load the US adults of the 2017-18 National Health and Nutrition Examination Survey.

    `cvd_indicator` is 1 for people ever told that they had a heart attack or a stroke, and
    `smoker_indicator` for people who have smoked 100 cigarettes. `age_yr` is top-coded at 80 and
    `inc_to_pov_ratio` at 5. Some cells are missing. There are no survey weights, so results
    describe these people and not the US population.

    The data are in the public domain, from the National Center for Health Statistics of the CDC,
    by way of Russ Poldrack's `nhanes` package (0.5.1, MIT licence).

    Returns:
        A new frame with one row per adult and the columns `seqn`, `cvd_indicator`,
        `smoker_indicator`, `age_yr`, `gender`, `race`, `educ_lvl`, `inc_to_pov_ratio` and `bmi`.
    """
    return _read_data_set("nhanes")


def gbsg2() -> pd.DataFrame:
    """Load the 686 women with node-positive breast cancer of the German GBSG2 trial.

    `status` is 1 for a recurrence or death after `days` of follow-up, and 0 for censored. `nodes`
    counts the positive lymph nodes. `progesterone` and `estrogen` are receptor levels in fmol.

    The data are from Schumacher et al. (1994), Journal of Clinical Oncology 12, 2086-2093, by way
    of the `lifelines` package (0.30.3, MIT licence, copyright 2017 Cameron Davidson-Pilon).

    Returns:
        A new frame with one row per woman and the columns `days`, `status`, `hormone_therapy`,
        `age`, `menopause`, `size_mm`, `grade`, `nodes`, `progesterone` and `estrogen`.
    """
    return _read_data_set("gbsg2")


def _read_data_set(name: str) -> pd.DataFrame:
    with (resources.files(__package__) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
