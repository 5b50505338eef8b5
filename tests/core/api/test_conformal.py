"""`calibrate(method="conformal")` keeps its finite-sample guarantee."""

import attrs
import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import LinearRegression

import heldout
from heldout.cli.calibrate import calibrate as run_calibrate_command
from heldout.outcomes.continuous.conformal import ConformalCalibrator
from heldout.stats.survey import SurveyDesign

ROLES = {"outcome": "y", "predictors": ["x"], "n_jobs": 1}
LEVELS = np.array([0.02, 0.05, 0.1, 0.3, 0.5, 0.77, 0.9, 0.95, 0.98])


def simulate_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(1, 0.6, row_count)
    y = x * rng.lognormal(0, 0.5, row_count)
    return pd.DataFrame({"x": x, "y": y, "site": np.arange(row_count) % 4})


TRAIN, SPARE, NEW = simulate_rows(400, 0), simulate_rows(399, 1), simulate_rows(1000, 2)


@pytest.fixture(scope="module")
def fit():
    return heldout.fit(LinearRegression(), TRAIN, **ROLES)


def compute_limits(y, weights=None, cluster=None):
    """Return the conformal quantiles at `LEVELS` around a standard normal prediction."""
    rows = heldout.Scored(y, heldout.Normal(0 * y, 0 * y + 1))
    rows = attrs.evolve(
        rows,
        weights=heldout.Weights(np.ones((1, len(y))), weights),
        design=SurveyDesign.from_codes(len(y), cluster),
    )
    base = heldout.Normal(0 * LEVELS, 0 * LEVELS + 1)
    return ConformalCalibrator.fit(rows, "").apply(base).quantile(LEVELS)


def assert_guarantee(centiles, max_excess):
    """`centiles` are the true ones of the limits, shape (replicates, levels)."""
    excess = np.where(LEVELS < 0.5, -1, 1) * (np.mean(centiles, axis=0) - LEVELS)
    assert (excess > -3 * scipy.stats.sem(centiles)).all()
    assert excess.max() < max_excess


@pytest.mark.parametrize("row_count", [5, 19, 200])
def test_guarantee_holds_at_every_level_under_a_wrong_model(row_count):
    rng, truth = np.random.default_rng(0), scipy.stats.gumbel_r(1, 3)
    limits = [compute_limits(rng.gumbel(1, 3, row_count)) for _ in range(300)]
    assert_guarantee(truth.cdf(limits), 1 / (row_count + 1) + 0.02 + 0.1 / row_count)
    is_infinite = np.minimum(LEVELS, 1 - LEVELS) < 1 / (row_count + 1) - 1e-9
    assert (np.isinf(limits) == is_infinite).all()


def test_guarantee_holds_for_the_population_of_a_weighted_sample():
    rng, limits = np.random.default_rng(0), []
    for _ in range(300):
        y = rng.normal(size=300)
        y = y[(y < 0.5) | (rng.random(300) < 0.1)][:60]
        limits.append(compute_limits(y, weights=np.where(y < 0.5, 1.0, 10.0)))
    assert_guarantee(scipy.special.ndtr(limits), 0.15)


def test_guarantee_holds_for_a_new_cluster():
    rng, cluster = np.random.default_rng(0), np.arange(19).repeat(10)
    samples = 0.96 * rng.normal(size=(300, 19))[:, cluster] + 0.28 * rng.normal(size=(300, 190))
    limits = [compute_limits(y, cluster=cluster) for y in samples]
    assert_guarantee(scipy.special.ndtr(limits), 0.06)


def test_limits_vary_and_survive_saving(fit, tmp_path):
    conformal = heldout.calibrate(fit, SPARE, method="conformal")
    conformal.save(tmp_path / "fit.heldout")
    quantiles = [0.001, 0.05, 0.95, 0.999]
    table = heldout.load_fit(tmp_path / "fit.heldout").predict_table(NEW, quantiles)
    pd.testing.assert_frame_equal(table, conformal.predict_table(NEW, quantiles))
    np.testing.assert_array_equal(table.predicted, fit.predict(NEW).point)
    assert (table[["q0.001", "q0.999"]] == [-np.inf, np.inf]).all(axis=None)
    assert "399 rows; a central interval of over 99.5% is infinite" in conformal.notes["y"][-1]
    widths = table["q0.95"] - table["q0.05"]
    assert widths.max() > 4 * widths.min()
    coverage = NEW.y.between(table["q0.05"], table["q0.95"]).mean()
    assert coverage == pytest.approx(0.9, abs=0.04)
    report = heldout.assess(conformal, NEW, n_jobs=1)
    assert report.marginal.cover_90[0] == pytest.approx(coverage)
    assert len(report.plot("centiles").axes[0].lines) == 7
    calibrator = conformal.fitted["y"].calibrations[0].calibrators["total"][0]
    assert (calibrator.upper.limits * 64 % 1 == 0).all()  # a grid, and not the rows' scores


def test_overdispersed_counts_are_covered():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=3000), "y": rng.negative_binomial(1, 0.02, 3000)})
    fit = heldout.fit("poisson", rows[:200], **ROLES)
    prediction = heldout.calibrate(fit, rows[200:1500], method="conformal").predict(rows[1500:])
    for level in 0.05, 0.5, 0.95:
        assert (rows.y[1500:] <= prediction.quantile(level)).mean() == pytest.approx(
            level, abs=0.04
        )


def test_negative_outcomes_remove_the_lower_limit(fit):
    spare = SPARE.assign(y=SPARE.y.mask(SPARE.index < 30, -1))
    prediction = heldout.calibrate(fit, spare, method="conformal").predict(NEW)
    assert (prediction.quantile(0.05) == -np.inf).all()
    assert (prediction.quantile(0.1) >= 0).all()


def test_groups_and_clusters(fit):
    by_site = heldout.calibrate(fit, SPARE[:78], "site", "conformal")
    table = by_site.predict_table(NEW[:4].assign(x=[3, 3, 3, np.nan]), [0.951])
    assert np.isinf(table["q0.951"]).tolist() == [False, False, True, False]
    assert np.isnan(table["q0.951"][3])
    assert heldout.assess(by_site, NEW, n_jobs=1).tables["centiles"].empty
    clustered = heldout.calibrate(fit, SPARE, method="conformal", cluster="site")
    assert np.isinf(clustered.predict(NEW).quantile(0.85)).all()
    assert "in 4 clusters" in clustered.notes["y"][-1]
    with pytest.raises(heldout.DataError, match="cluster=False"):
        heldout.calibrate(fit, SPARE, "site", "conformal", cluster="site")


def test_person_is_the_unit_and_absent_level_is_unbounded():
    roles = ROLES | {"predictors": ["x", "site"], "categorical": ["site"], "id": "person"}
    fit = heldout.fit("linear", TRAIN.assign(person=TRAIN.index), **roles)
    spare = SPARE.assign(person=1000 + SPARE.index // 40)
    assert "in 10 clusters" in heldout.calibrate(fit, spare, method="conformal").notes["y"][-1]
    by_site = heldout.calibrate(fit, spare.replace({"site": {0: 9}}), "site", "conformal")
    assert np.isinf(by_site.predict(NEW[:2]).quantile(0.8)).tolist() == [True, False]


def test_whatever_voids_the_guarantee_is_refused(fit):
    for model, rows in (fit, TRAIN), (heldout.calibrate(fit, SPARE), SPARE):
        with pytest.raises(heldout.ReuseError, match="Set some rows aside"):
            heldout.calibrate(model, rows, method="conformal")
    with pytest.raises(heldout.SettingsError, match="further calibration"):
        heldout.calibrate(heldout.calibrate(fit, SPARE, method="conformal"), NEW)
    with pytest.raises(heldout.SettingsError, match="takes no `imputer`"):
        heldout.calibrate(fit, SPARE, method="conformal", imputer="multiple")


def test_command(fit, tmp_path):
    model, rows, output = (tmp_path / name for name in ("a.heldout", "rows.csv", "b.heldout"))
    fit.save(model)
    SPARE.to_csv(rows, index=False)
    run_calibrate_command(model, rows, output, method="conformal")
    assert "conformal limits from 399 rows" in heldout.load_fit(output).notes["y"][-1]
