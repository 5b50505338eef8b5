"""Regressions with offset(), and Cox regression with strata()."""

import heldout
from tests.parity.analyses import fit_formula, get_coefficients
from tests.parity.comparison import compare

_PIMA, _LUNG = "MASS::Pima.te", "survival::lung"
_LOGISTIC = "bmi + age + bp + skin + offset(glu / 25)"
_COX = "age + `ph.ecog` + `wt.loss` + strata(sex) + offset(`ph.karno` / 100)"
_FOLLOW_UP = {"time": "time", "horizon": 365, "censored": 1, "event": 2}


def get_estimated(fit):
    """Return the estimates and errors, apart from the offset's, by R's names."""
    table = fit.coefficients.dropna(subset="se")
    return get_coefficients(table.assign(term=table["term"].str.replace("`", "")))


@compare("Poisson coefficients and means with an offset", "glm", "MASS::Insurance")
def estimate_poisson(data):
    fit = fit_formula("poisson", data, "Claims", "District + Age + offset(log(Holders))")
    return [*fit.coefficients["estimate"], *fit.predict(data).mean]


@compare("Logistic coefficients and errors with an offset", "glm", _PIMA)
def estimate_logistic(data):
    return get_estimated(fit_formula("logistic", data, "type", _LOGISTIC))


@compare("Backward selection with an offset", "MASS::stepAIC", _PIMA)
def select_logistic(data):
    fit = fit_formula("logistic", data, "type", _LOGISTIC, {"selection": "backward"})
    return fit.predict(data).mean


@compare("Linear limits with an offset", "predict.lm", _PIMA)
def predict_linear(data):
    fit = fit_formula("linear", data, "bp", "age + npreg + offset(bmi)")
    return fit.predict_table(data, interval=0.95)[["lower", "upper"]].T


@compare("Cox coefficients and errors with strata and an offset", "coxph", _LUNG)
def estimate_cox(data):
    return get_estimated(fit_formula("cox", data, "status", _COX, **_FOLLOW_UP))


@compare("Cox risks and limits with strata and an offset", "survfit.coxph", _LUNG)
def predict_cox(data):
    fit = fit_formula("cox", data, "status", _COX, **_FOLLOW_UP)
    limits = fit.predict_table(data, interval=0.95)[["lower", "upper"]]
    return [fit.predict(data).mean, *limits.to_numpy().T]


@compare("Proportional hazards with strata and an offset", "cox.zph", _LUNG)
def run_trend_tests(data):
    study = heldout.Assessment(
        outcome="status",
        predictors=["age", "ph.ecog", "wt.loss", "sex", "ph.karno"],
        learners={"name": "cox", "formula": _COX},
        analyses=["term_tests"],
        resampler=None,
        **_FOLLOW_UP,
    )
    table = study.run(data, n_jobs=1).term_tests
    return table.loc[table["test"] == "proportional_hazards", "statistic"]


@compare("Backward selection with strata and an offset", "MASS::stepAIC", _LUNG)
def select_cox(data):
    fit = fit_formula("cox", data, "status", _COX, {"selection": "backward"}, **_FOLLOW_UP)
    return [estimate for estimate in fit.coefficients["estimate"][:-1] if estimate]


@compare(
    "Cox errors with strata and clusters",
    "coxph",
    _LUNG,
    reason="With k clusters the variance is R's times k/(k - 1), as in `svycoxph`.",
)
def estimate_clustered(data):
    return get_estimated(fit_formula("cox", data, "status", _COX, cluster="inst", **_FOLLOW_UP))
