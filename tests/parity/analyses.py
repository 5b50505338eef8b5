"""Calls of heldout that several subjects share, with their results in R's form."""

import re

import heldout


def fit_formula(learner, data, outcome, formula, options=None, **roles):
    """Fit `learner` with `formula`, whose variables are the predictors."""
    predictors = [name for name in data if name in re.findall(r"[\w.]+", formula)]
    spec = {"name": learner, "formula": formula} | (options or {})
    return heldout.fit(spec, data, outcome=outcome, predictors=predictors, n_jobs=1, **roles)


def get_coefficients(table, columns=("estimate", "se")):
    """Return `columns` of a table of coefficients by R's names, such as "se.raceblack"."""
    terms = table.term.replace("Intercept", "(Intercept)")
    terms = terms.str.replace(r"\[(?:T\.)?(.*?)\]", r"\1", regex=True)
    return {
        f"{column}.{term}": value
        for column in columns
        for term, value in zip(terms, table[column], strict=True)
    }


def evaluate_metrics(data, metrics, replicates=None, **settings):
    """Return the table of `metrics` for the predictions in the column `risk`, in that order."""
    resampler = replicates and {"name": "bootstrap", "replicates": replicates}
    settings = {"predictions": "risk", "resampler": resampler, "n_jobs": 1} | settings
    table = heldout.evaluate(data, metrics=metrics, **settings).metrics
    return table.set_index("metric").loc[metrics]
