"""Compare the solvers of `mixed` and of statsmodels with lme4's, on simulated data sets.

    python scripts/compare_mixed_solvers.py

It needs Rscript and lme4. For each outcome and solver it prints the median and the largest
difference from lme4 in the slope, in its standard error and in the sd between groups.
"""

import io
import itertools
import subprocess
import warnings

import numpy as np
import pandas as pd
from statsmodels.genmod.bayes_mixed_glm import BinomialBayesMixedGLM
from statsmodels.regression.mixed_linear_model import MixedLM

import heldout

# The number of groups, their mean size and the sd of their intercepts.
DESIGNS = list(itertools.product([5, 15, 40], [5, 30], [0, 0.2, 0.5, 1, 2]))
R_PROGRAM = """
suppressMessages(library(lme4))
options <- list(rhoend = 1e-10)
for (data in split(frame <- read.csv(file("stdin")), frame$index)) for (model in list(
  lmer(value ~ x + (1 | site), data, control = lmerControl("bobyqa", optCtrl = options)),
  glmer(event ~ x + (1 | site), data, binomial, nAGQ = 25,
        glmerControl("bobyqa", optCtrl = options, tolPwrss = 1e-12))
)) {
  values <- c(coef(summary(model))[2, 1:2], attr(VarCorr(model)$site, "stddev"))
  cat(format(values, digits = 12), fill = TRUE)
}
"""


def simulate_groups(index: int) -> pd.DataFrame:
    rng, (group_count, size, sd) = np.random.default_rng(index), DESIGNS[index]
    site = np.arange(group_count).repeat(rng.poisson(size - 2, group_count) + 2)
    x = rng.normal(size=len(site))
    signal = x / 2 + rng.normal(0, sd, group_count)[site]
    outcomes = {
        "value": signal + rng.normal(size=len(x)),
        "event": 1 * (signal - 0.5 > rng.logistic(size=len(x))),
    }
    return pd.DataFrame({"index": index, "site": site, "x": x} | outcomes)


def fit_heldout(data: pd.DataFrame, outcome: str) -> list[float]:
    learner = {"name": "mixed", "group": "site"}
    table = heldout.fit(learner, data, outcome=outcome, predictors=["x"], n_jobs=1).coefficients
    return [table["estimate"][1], table["se"][1], table["estimate"][2]]


def fit_statsmodels(data: pd.DataFrame, outcome: str) -> list[float]:
    design = np.column_stack([np.ones(len(data)), data["x"]])
    if outcome == "value":
        fit = MixedLM(data[outcome].to_numpy(), design, data["site"].to_numpy()).fit()
        return [fit.fe_params[1], fit.bse_fe[1], fit.cov_re[0, 0] ** 0.5]
    sites = pd.get_dummies(data["site"]).to_numpy(float)
    model = BinomialBayesMixedGLM(data[outcome], design, sites, np.zeros(sites.shape[1], int))
    fit = model.fit_vb(mean=np.zeros(3 + sites.shape[1]), sd=np.full(3 + sites.shape[1], 0.5))
    return [fit.fe_mean[1], fit.fe_sd[1], np.exp(fit.vcp_mean[0])]


def main() -> None:
    warnings.simplefilter("ignore")
    tables = list(map(simulate_groups, range(len(DESIGNS))))
    text = pd.concat(tables).to_csv(index=False)
    process = subprocess.run(
        ["Rscript", "-e", R_PROGRAM], input=text, capture_output=True, text=True, check=True
    )
    references = np.loadtxt(io.StringIO(process.stdout)).reshape(len(tables), 2, 3)
    for (j, outcome), solver in itertools.product(
        enumerate(["value", "event"]), [fit_heldout, fit_statsmodels]
    ):
        with warnings.catch_warnings(record=True):
            errors = np.abs([solver(table, outcome) for table in tables] - references[:, j])
        # A fit that reports no standard errors is counted, and not compared.
        table = pd.DataFrame(errors, columns=["slope", "se", "sd"]).dropna()
        summary = table.agg(["median", "max"]).assign(compared=len(table))
        print(outcome, solver.__name__, summary.to_string(float_format="%.1e"), sep="\n")


if __name__ == "__main__":
    main()
