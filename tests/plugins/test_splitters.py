import attrs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import heldout
from heldout.data.cells import ColumnValues
from heldout.splitting.folds import find_fold_violation
from heldout_plugins.splitters import Holdout, KFold, LeaveGroupOut, RollingOrigin, Temporal
from tests.plugins.support import QUICK_SETTINGS
from tests.support import make_sample, simulate_cohort


def test_holdout_trains_on_the_floor_of_seventy_percent_of_each_class():
    sample = make_sample(simulate_cohort(101).assign(y=np.arange(101) < 11))
    (fold,) = Holdout().split(sample, np.random.default_rng(0))
    assert np.bincount(sample.y[fold.train].astype(int)).tolist() == [63, 7]
    assert sorted([*fold.train, *fold.test]) == list(range(101))


def test_kfold_tests_every_row_once_in_balanced_folds():
    sample = make_sample(simulate_cohort(103))
    folds = list(KFold().split(sample, np.random.default_rng(0)))
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(103))
    assert np.ptp([len(fold.test) for fold in folds]) <= 1
    assert np.ptp([sample.y[fold.test].sum() for fold in folds]) <= 1


@pytest.mark.parametrize("splitter", [Holdout(), KFold()])
@pytest.mark.parametrize("role", ["id", "cluster"])
def test_id_and_cluster_groups_are_not_split(splitter, role):
    group = np.arange(400) % 57
    sample = make_sample(simulate_cohort().assign(group=group), **{role: "group"})
    for fold in splitter.split(sample, np.random.default_rng(0)):
        assert not set(group[fold.train]) & set(group[fold.test])


def test_more_folds_than_clusters_raises_data_error():
    with pytest.raises(heldout.DataError, match="5 folds need at least 5 clusters; there are 3"):
        list(
            KFold().split(make_sample(simulate_cohort(), cluster="site"), np.random.default_rng(0))
        )


@st.composite
def generate_cohorts(draw):
    """Generate rows in clusters of 1 to 4, with tied times and with sites that nest clusters."""
    unit_count, clustered = draw(st.integers(12, 40)), draw(st.booleans())
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    unit = np.arange(unit_count).repeat(rng.integers(1, 5, unit_count) if clustered else 1)
    unit = rng.permutation(unit)
    event_count = draw(st.integers(2, len(unit) - 2))
    frame = pd.DataFrame(
        {
            "y": rng.permutation(len(unit)) < event_count,
            "unit": unit,
            "site": unit % draw(st.integers(2, 5)),
            "year": 2000 + unit // 4 + rng.integers(2, size=len(unit)),
        }
    )
    return frame, {"cluster": "unit"} if clustered else {}


def split_and_check(splitter, frame, roles):
    """Return the folds, after asserting the invariants that hold for every splitter."""
    sample = make_sample(frame, predictors=[], **roles)
    if splitter.reads:
        codes, levels = pd.factorize(frame[splitter.column], sort=True)
        keys = ColumnValues(codes.astype(float), tuple(levels))
        if splitter.reads == "times":
            keys = ColumnValues(frame[splitter.column].to_numpy(float))
        sample = attrs.evolve(sample, keys=keys)
    folds = list(splitter.split(sample, np.random.default_rng(0)))
    assert folds
    for fold in folds:
        assert min(len(fold.train), len(fold.test)) > 0
        assert set(fold.train).isdisjoint(fold.test)
        assert set(frame.unit[fold.train]).isdisjoint(frame.unit[fold.test])
    for repeat in {fold.repeat for fold in folds}:
        assert count_tests(folds, repeat, len(frame)).max() == 1
    return folds


def count_tests(folds, repeat, row_count):
    indices = np.concatenate([fold.test for fold in folds if fold.repeat == repeat])
    return np.bincount(indices, minlength=row_count)


@QUICK_SETTINGS
@given(generate_cohorts(), st.integers(50, 90))
def test_holdout_invariants(cohort, percent):
    frame, roles = cohort
    (fold,) = split_and_check(Holdout(percent / 100), frame, roles)
    assert len(fold.train) + len(fold.test) == len(frame)
    assert fold.stratified == (not roles)
    if roles:
        assert frame.unit[fold.train].nunique() == frame.unit.nunique() * percent // 100
    else:
        expected = np.bincount(frame.y) * percent // 100
        np.testing.assert_array_equal(np.bincount(frame.y[fold.train], minlength=2), expected)


@QUICK_SETTINGS
@given(generate_cohorts(), st.integers(2, 12), st.integers(1, 3))
def test_kfold_invariants(cohort, fold_count, repeats):
    frame, roles = cohort
    folds = split_and_check(KFold(fold_count, repeats), frame, roles)
    assert len(folds) == fold_count * repeats
    assert all(len(fold.train) + len(fold.test) == len(frame) for fold in folds)
    assert all(count_tests(folds, repeat, len(frame)).all() for repeat in range(repeats))
    has_event = [frame.iloc[fold.test].groupby("unit").y.any() for fold in folds]
    unit_counts = [(len(flags), flags.sum(), (~flags).sum()) for flags in has_event]
    assert np.ptp(unit_counts, axis=0).max() <= 1


@QUICK_SETTINGS
@given(generate_cohorts())
def test_leave_group_out_invariants(cohort):
    frame, roles = cohort
    folds = split_and_check(LeaveGroupOut("site"), frame, roles)
    for fold, site in zip(folds, np.unique(frame.site), strict=True):
        np.testing.assert_array_equal(fold.test, np.flatnonzero(frame.site == site))
        np.testing.assert_array_equal(fold.train, np.flatnonzero(frame.site != site))


@QUICK_SETTINGS
@given(generate_cohorts(), st.floats(0.1, 0.4), st.sampled_from([None, 2001.5, 2002]))
def test_temporal_invariants(cohort, train_share, test_from):
    frame, roles = cohort
    (fold,) = split_and_check(Temporal("year", train_share, test_from), frame, roles)
    last_year = frame.year[fold.train].max()
    assert last_year < frame.year[fold.test].min()
    np.testing.assert_array_equal(fold.train, np.flatnonzero(frame.year <= last_year))
    is_new_unit = ~frame.unit.isin(frame.unit[fold.train])
    np.testing.assert_array_equal(fold.test, np.flatnonzero(is_new_unit))
    if test_from is not None:
        assert last_year == frame.year[frame.year < test_from].max()


def make_timed_sample(times, **roles):
    frame = simulate_cohort(len(times)).assign(person=np.arange(len(times)) % 90)
    return attrs.evolve(make_sample(frame, **roles), keys=ColumnValues(np.asarray(times, float)))


def test_rolling_origin_expands_training_and_labels_windows():
    folds = list(RollingOrigin("day", 2).split(make_timed_sample(np.arange(100) * 10), None))
    assert [fold.train.tolist() for fold in folds] == [list(range(50)), list(range(75))]
    assert [fold.test.tolist() for fold in folds] == [list(range(50, 75)), list(range(75, 100))]
    assert [fold.label for fold in folds] == ["500 to 740", "750 to 990"]


def test_rolling_origin_rejects_tied_times_and_unordered_windows():
    sample = make_timed_sample(np.arange(100) // 40)
    with pytest.raises(heldout.DataError, match="too many tied times"):
        list(RollingOrigin("day").split(sample, None))
    with pytest.raises(heldout.SettingsError, match="increasing"):
        list(RollingOrigin("day", test_from=[2, 1]).split(sample, None))


def test_returning_people_need_the_declaration_and_later_times():
    sample = make_timed_sample(np.arange(100), id="person")
    splitter = RollingOrigin("day", 2, keep_returning=True)
    folds = list(splitter.split(sample, None))
    assert find_fold_violation(folds, sample, splitter) is None
    assert "same cluster or person" in find_fold_violation(folds, sample, RollingOrigin("day"))
    reversed_fold = heldout.Fold(folds[1].test, folds[1].train)
    assert "must be later" in find_fold_violation([reversed_fold], sample, splitter)
