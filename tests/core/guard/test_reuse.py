import io
import pickle

import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import NHANES_PREDICTORS, PREDICTORS, read_real_data, run_study, simulate_cohort

NHANES = heldout.datasets.nhanes().dropna().sample(frac=1, random_state=0)
TRAIN, TEST = NHANES[:2500], NHANES[2500:]
ALL_PREDICTORS, THREE_PREDICTORS = NHANES_PREDICTORS, ["age_yr", "gender", "bmi"]
CATEGORICAL_PREDICTORS = ["gender", "race", "educ_lvl"]


def fit_logistic(predictors=ALL_PREDICTORS, data=TRAIN, **roles):
    return heldout.fit("logistic", data, outcome="cvd_indicator", predictors=predictors, **roles)


def get_assessment_notes(model, data, **settings):
    return heldout.assess(model, data, **settings).notes.note.str.cat(sep=" ")


@pytest.mark.parametrize("predictors", [ALL_PREDICTORS, THREE_PREDICTORS])
@pytest.mark.parametrize(
    "transform",
    [
        lambda d: d.sample(frac=1, random_state=1),
        lambda d: d[:300],
        lambda d: d[d.age_yr < 40],
        lambda d: d.astype({"bmi": "float32", "age_yr": int, "cvd_indicator": bool}),
        lambda d: pd.read_csv(io.StringIO(d.to_csv(float_format="%.15g"))),
        lambda d: pd.concat([d, d]),
        lambda d: d.sample(frac=1, replace=True, random_state=1),
        lambda d: pd.concat([d[:1500], TEST]),
    ],
)
def test_transformed_training_rows_raise_reuse_error(predictors, transform):
    with pytest.raises(heldout.ReuseError, match="were used to fit this model"):
        heldout.assess(fit_logistic(predictors), transform(TRAIN))


def test_small_overlap_is_detected_with_continuous_predictors():
    model = heldout.fit("linear", simulate_cohort(), outcome="sbp", predictors=PREDICTORS)
    for rows in (
        simulate_cohort()[:1],
        simulate_cohort()[:3],
        pd.concat([simulate_cohort()[:10], simulate_cohort(990, seed=1)]),
    ):
        with pytest.raises(heldout.ReuseError):
            heldout.assess(model, rows)


def test_duplicated_training_rows_do_not_mask_reuse():
    model = fit_logistic(data=pd.concat([TRAIN] * 3))
    with pytest.raises(heldout.ReuseError, match=r"20\d of the 2,177 rows"):
        heldout.assess(model, pd.concat([TRAIN[:200], TEST]))
    assert "match a row used to fit" in get_assessment_notes(model, TEST)


@pytest.mark.parametrize(
    "predictors",
    [ALL_PREDICTORS, THREE_PREDICTORS, ["age_yr", "gender"], ["bmi"], CATEGORICAL_PREDICTORS],
)
def test_disjoint_rows_and_subgroups_are_accepted(predictors):
    model = fit_logistic(predictors)
    subgroups = [TEST[TEST.age_yr == 80], TEST[TEST.cvd_indicator == 1], TEST[TEST.bmi < 22]]
    for rows in (
        TEST,
        *subgroups,
        *(TEST[start : start + size] for start in range(5) for size in (2, 30)),
    ):
        assert "match a row used to fit" in get_assessment_notes(model, rows)


def test_categorical_predictors_reject_only_identical_row_set():
    assert "An `id` would settle it" in get_assessment_notes(
        fit_logistic(CATEGORICAL_PREDICTORS),
        TRAIN[["cvd_indicator", *CATEGORICAL_PREDICTORS]][:900],
    )
    with pytest.raises(heldout.ReuseError):
        heldout.assess(fit_logistic(CATEGORICAL_PREDICTORS), TRAIN[::-1])


def test_one_shared_id_is_reuse_in_any_dtype():
    with pytest.raises(heldout.ReuseError, match="1 of the"):
        heldout.assess(
            fit_logistic(CATEGORICAL_PREDICTORS, id="seqn"),
            pd.concat([TRAIN[:1], TEST]).astype({"seqn": str}),
        )


def test_renumbered_training_rows_are_reuse():
    with pytest.raises(heldout.ReuseError, match="300 of the 300 rows"):
        heldout.assess(fit_logistic(id="seqn"), TRAIN[:300].assign(seqn=range(300)))


def test_allowed_reuse_is_labelled_in_all_outputs():
    report = heldout.assess(fit_logistic(), TRAIN, allow_in_sample=True)
    assert all((table.label == "in-sample").all() for table in report.tables.values() if len(table))
    assert "in-sample" in repr(report).splitlines()[0]
    assert "in-sample" in report._repr_html_()
    assert report.plot("calibration").axes[0].get_title("right") == "in-sample"


def test_calibration_row_reuse_raises_error():
    model = heldout.calibrate(fit_logistic(), TEST[:1000])
    with pytest.raises(heldout.ReuseError, match="allow_calibration_reuse"):
        heldout.assess(model, TEST[:500], allow_in_sample=True)
    assert heldout.assess(model, TEST, allow_calibration_reuse=True).label.startswith("calibration")
    assert heldout.assess(model, TEST[1000:]).label == ""


def test_study_rejects_test_rows_duplicated_from_training():
    with pytest.raises(heldout.ReuseError, match="100 of the 100 rows of `test`"):
        run_study(simulate_cohort(), simulate_cohort()[:100])


def test_pickled_fit_contains_no_training_rows():
    data = simulate_cohort(2000)
    serialized = pickle.dumps(heldout.fit("gaussian", data, outcome="sbp", predictors=PREDICTORS))
    assert sum(np.float64(value).tobytes() in serialized for value in data.sbp) == 0
    assert sum(np.float64(value).tobytes() in serialized for value in data.age) <= 30  # the knots


@pytest.mark.parametrize("predictors", [ALL_PREDICTORS, THREE_PREDICTORS, CATEGORICAL_PREDICTORS])
def test_consecutive_nhanes_cycles_are_not_flagged(predictors):
    model, next_cycle = (
        fit_logistic(predictors, read_real_data("nhanes_2015_2016")),
        read_real_data("nhanes_2017_2018"),
    )
    for rows in (next_cycle, next_cycle[next_cycle.age_yr == 80]):
        assert heldout.assess(model, rows).label == ""
