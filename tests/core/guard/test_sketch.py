"""The noisy filters of a fit that is saved without fingerprints.

Their noise has no seed. Each assertion fails by chance with a probability below 1e-5.
"""

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.data.cohort import read_cohort
from heldout.data.roles import Roles
from heldout.guard.reuse import ReuseGuard
from heldout.guard.sketch import NoisyBloomFilter
from heldout.outcomes import detect_outcome
from tests.support import PREDICTORS, simulate_cohort

NHANES = heldout.datasets.nhanes().dropna()


def make_cohort(frame, **roles):
    roles = Roles(**{"outcome": "sbp", "predictors": PREDICTORS} | roles)
    return read_cohort(frame, roles, detect_outcome(frame, roles))


def test_default_file_refuses_bulk_overlap(tmp_path):
    training, fresh = simulate_cohort(1000), simulate_cohort(1000, seed=1)
    heldout.fit("logistic", training, outcome="y", predictors=PREDICTORS).save(tmp_path / "fit")
    loaded = heldout.load_fit(tmp_path / "fit")
    for rows in (training[1:], training[:150], pd.concat([training[:400], fresh[:600]])):
        with pytest.raises(heldout.ReuseError, match=r"About \d+ of the"):
            heldout.assess(loaded, rows)
    assert "under about 26% of these rows" in heldout.assess(loaded, fresh).notes.note.str.cat()
    assert heldout.assess(loaded, training[1:], allow_in_sample=True).label == "in-sample"


@pytest.mark.parametrize(
    "predictors",
    [["gender"], ["bmi"], ["age_yr", "gender", "race"], ["age_yr", "inc_to_pov_ratio"]],
)
def test_fresh_rows_of_coarse_tables_are_accepted(predictors):
    training = make_cohort(NHANES[::2], outcome="cvd_indicator", predictors=predictors)
    guard, fresh = ReuseGuard.from_cohort(training, "fit").anonymize(), NHANES[1::2]
    for rows in (fresh, fresh[:60], fresh[fresh.cvd_indicator == 0], fresh[fresh.age_yr > 70]):
        assert not guard.check(training.schema.read_cohort(rows, training.roles), "", "").is_reused


def test_one_item_changes_the_odds_by_at_most_three():
    members, others = np.random.default_rng(0).integers(2**64, size=(2, 50_000), dtype=np.uint64)
    bloom_filter = NoisyBloomFilter.from_hashes(members)
    others = others[~np.isin(others % 2**20, members % 2**20)]
    assert bloom_filter.get_bits(members).mean() == pytest.approx(0.75, abs=0.012)
    assert bloom_filter.get_bits(others).mean() == pytest.approx(0.25, abs=0.012)


def test_noise_is_new_for_each_fit_and_shared_by_its_files():
    cohort = make_cohort(simulate_cohort())
    guard, refitted = (ReuseGuard.from_cohort(cohort, "fit") for _ in range(2))
    first, second, resaved, other = (
        g.anonymize().sketch.rows.packed_bits.tobytes()
        for g in (guard, guard, guard.anonymize(), refitted)
    )
    assert first == second == resaved != other


def test_repeated_visits_add_no_evidence_of_a_person():
    cohort = make_cohort(simulate_cohort(4000).assign(person=np.arange(4000) // 200), id="person")
    guard = ReuseGuard.from_cohort(cohort, "fit")
    assert guard.anonymize().sketch.rows.get_bits(guard.fingerprints.rows).mean() < 0.4


def test_guard_without_a_sketch_refuses_only_the_whole_table():
    cohort = make_cohort(simulate_cohort())
    guard = ReuseGuard.from_cohort(cohort, "fit").anonymize(include_sketch=False)
    assert guard.check(cohort, "data", "", allow=True).is_reused
    part = make_cohort(simulate_cohort()[1:])
    assert "cannot be checked" in guard.check(part, "data", "").note.text
