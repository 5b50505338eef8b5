import attrs
import numpy as np
import pandas as pd
import pytest

from heldout_plugins.resamplers import Bootstrap, StratifiedBootstrap
from heldout_plugins.splitters import Holdout
from tests.support import make_sample, simulate_cohort


def draw_replicates(resampler, sample, cohort=None, count=4000):
    draw, rng = resampler.prepare(sample, cohort or sample), np.random.default_rng(0)
    return draw(rng, count)


def test_event_rate_variance_matches_sampling_design():
    cohort = make_sample(simulate_cohort(1000))
    (fold,) = Holdout().split(cohort, np.random.default_rng(0))
    test = cohort.take(fold.test)

    def compute_event_rate_sd(*arguments):
        return (draw_replicates(*arguments) @ test.y / len(test)).std()

    assert compute_event_rate_sd(StratifiedBootstrap(), test) == pytest.approx(0, abs=1e-12)
    assert compute_event_rate_sd(Bootstrap(), test) == pytest.approx(
        test.y.std() / len(test) ** 0.5, rel=0.04
    )
    assert compute_event_rate_sd(Bootstrap(), test, cohort) == pytest.approx(
        cohort.y.std() / 1000**0.5, rel=0.04
    )


def test_two_clusters_per_stratum_match_closed_form_variance():
    data = simulate_cohort(600).assign(stratum=np.arange(600) % 15, psu=np.arange(600) // 15 % 2)
    sample = make_sample(data, cluster="psu", strata="stratum")
    totals = data.groupby(["stratum", "psu"]).sbp.sum().unstack()
    expected = np.sqrt(((totals[0] - totals[1]) ** 2).sum())
    assert (draw_replicates(Bootstrap(), sample) @ data.sbp).std() == pytest.approx(
        expected, rel=0.04
    )


def test_singleton_stratum_contributes_variance():
    data = pd.DataFrame({"y": [0, 1, 0, 1], "stratum": [1, 1, 2, 2], "psu": [1, 2, 1, 1]})
    multipliers = draw_replicates(
        Bootstrap(), make_sample(data, predictors=[], cluster="psu", strata="stratum")
    )
    np.testing.assert_allclose(multipliers.mean(axis=0), 1, atol=0.05)
    np.testing.assert_allclose(multipliers.var(axis=0), 1, atol=0.01)


def test_holdout_bootstrap_uses_strata():
    data = simulate_cohort(2000).assign(stratum=lambda d: (d.age // 5).clip(7, 12))
    cohort = make_sample(data, strata="stratum")
    (fold,) = Holdout().split(cohort, np.random.default_rng(0))
    test, rows = cohort.take(fold.test), data.iloc[fold.test]
    within_strata, within_classes = (
        (rows.age - rows.groupby(key).age.transform("mean")).var() for key in ("stratum", "y")
    )
    expected = within_strata / len(cohort) + within_classes * (1 / len(test) - 1 / len(cohort))
    means = draw_replicates(Bootstrap(), test, cohort) @ rows.age.to_numpy() / len(test)
    assert means.var() == pytest.approx(expected, rel=0.07)
    assert expected < 0.8 * within_classes / len(test)


def test_every_class_share_has_cohort_variance():
    cohort = make_sample(simulate_cohort(1500))
    cohort = attrs.evolve(cohort, y=np.random.default_rng(0).choice([0.0, 1.0, 2.0], 1500))
    test = cohort.take(np.arange(450))
    shares = draw_replicates(Bootstrap(), test, cohort) @ (test.y[:, None] == [0, 1, 2]) / 450
    np.testing.assert_allclose(shares.std(axis=0), (2 / 9 / 1500) ** 0.5, rtol=0.06)
