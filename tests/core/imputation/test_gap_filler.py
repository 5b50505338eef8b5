import attrs
import numpy as np
import pytest
from scipy.special import expit

from heldout.data.features import Column, Features
from heldout.distributions.predictive import Point
from heldout.fitted.saving.codec import Decoder, Encoder
from heldout.imputation.chained_equations import draw_imputations
from heldout.imputation.gap_filler import GapFiller
from heldout.imputation.imputations import Imputations
from heldout.state import find_savable_class

COLUMNS = (*map(Column, ["age", "marker", "visits", "smoker"]), Column("site", tuple("abcd")))


def simulate_predictors(row_count, rng):
    """Normal, skewed, count and 0/1 columns, and a factor whose level 'b' never occurs."""
    z = 0.7 * rng.normal(size=row_count) + 0.7 * rng.normal(size=(5, row_count))
    site = np.array([0, 2, 3])[np.digitize(z[4], [-0.5, 0.5])]
    values = 60 + 10 * z[0], np.exp(z[1]), rng.poisson(np.exp(z[2] / 2)), z[3] > 0.5, site
    return Features(COLUMNS, np.column_stack(values))


def delete_values(x, shares, rng):
    return Features(x.columns, np.where(rng.random(x.values.shape) < shares, np.nan, x.values))


def predict_risk(x):
    age, marker, visits, smoker, site = x.values.T
    return Point(expit((age - 60) / 15 + np.log(marker) + visits / 4 + smoker + (site == 3) - 2))


def fit_filler(x, weights=None):
    counts = np.ones(len(x), np.intp)
    imputations = draw_imputations(x, x.select([]), counts, 3, np.random.default_rng(0))
    return GapFiller.fit(imputations, counts * 1.0 if weights is None else weights)


def collect_copies(filler, x):
    batches = []

    def record_batch(batch):
        batches.append(batch.values)
        return Point(np.zeros(len(batch)))

    filler.predict(record_batch, x)
    return np.concatenate(batches)


@pytest.fixture(scope="module")
def training():
    rng = np.random.default_rng(0)
    return delete_values(simulate_predictors(4000, rng), [0, 0.3, 0.3, 0.3, 0.3], rng)


@pytest.fixture(scope="module")
def filler(training):
    return fit_filler(training)


def test_averaged_risks_are_calibrated(filler):
    rng = np.random.default_rng(1)
    complete = simulate_predictors(20_000, rng)
    x = delete_values(complete, 0.5, rng)
    rows = np.isnan(x.values).any(axis=1)
    risks, expected = filler.predict(predict_risk, x).mean[rows], predict_risk(complete).mean[rows]
    assert expected.mean() / risks.mean() == pytest.approx(1, abs=0.02)
    for decile in np.array_split(risks.argsort(), 10):
        assert risks[decile].mean() == pytest.approx(expected[decile].mean(), abs=0.02)


def test_rows_are_independent_and_complete_rows_are_unchanged(filler):
    rng = np.random.default_rng(1)
    x = delete_values(simulate_predictors(30, rng), 0.2, rng)
    risks = filler.predict(predict_risk, x).mean
    alone = [filler.predict(predict_risk, x.take([row])).mean.item() for row in range(len(x))]
    np.testing.assert_allclose(risks, alone, rtol=1e-10)
    rows = ~np.isnan(x.values).any(axis=1)
    np.testing.assert_array_equal(risks[rows], predict_risk(x.take(rows)).mean)


def test_draws_are_valid_even_beside_extreme_values(filler, training):
    values = np.full((3, 5), np.nan)
    values[:2, 0] = -1e6, 1e6
    copies = collect_copies(filler, Features(COLUMNS, values))
    assert (copies[:20, 0] == -1e6).all()
    assert (copies[:, 1:] >= np.nanmin(training.values, axis=0)[1:]).all()
    assert (copies[:, 1:] <= np.nanmax(training.values, axis=0)[1:]).all()
    assert (copies[:, 2] % 1 == 0).all()
    assert set(copies[:, 3]) == {0, 1}
    assert set(copies[:, 4]) == {0, 2, 3}


def test_row_without_any_value_gets_the_mean_risk(filler):
    expected = predict_risk(simulate_predictors(50_000, np.random.default_rng(1))).mean.mean()
    risk = filler.predict(predict_risk, Features(COLUMNS, np.full((1, 5), np.nan))).mean
    assert risk.item() == pytest.approx(expected, abs=0.02)


def test_weights_define_the_population():
    x = Features((Column("a"),), np.array([[0.0], [1], [2]]))
    filler = fit_filler(x, weights=np.array([30.0, 10, 0]))
    prediction = filler.predict(lambda x: Point(x.values[:, 0]), x.assign("a", np.nan))
    np.testing.assert_allclose(prediction.mean, 0.25)


@pytest.mark.parametrize("row_count", [1, 4, 50])
def test_constant_and_collinear_columns(row_count):
    z = np.arange(row_count) + 0.5
    x = Features(COLUMNS, np.column_stack([z, 2 * z, z * 0 + 7, z > 2, z * 0]))
    values = np.where(np.eye(5), np.nan, x.values[row_count // 2])
    copies = collect_copies(fit_filler(x), Features(COLUMNS, values))
    assert ((copies >= x.values.min(axis=0)) & (copies <= x.values.max(axis=0))).all()


def test_state_does_not_grow_with_the_rows(filler):
    x = simulate_predictors(300, np.random.default_rng(1))
    smaller = GapFiller.fit(Imputations(x, np.empty((1, 0))), np.ones(300))

    def list_shapes(filler):
        fields = [v for margin in filler.margins for v in attrs.astuple(margin)]
        return [np.shape(v) for v in (*fields, *attrs.astuple(filler, recurse=False)[1:])]

    assert list_shapes(smaller) == list_shapes(filler)


def test_saved_filler_predicts_the_same(filler, training):
    encoder, x = Encoder(), training.take(slice(20))
    state = encoder.encode(filler)
    restored = Decoder(encoder.buffer, find_savable_class).decode(state)
    np.testing.assert_array_equal(collect_copies(restored, x), collect_copies(filler, x))


def test_draws_spread_over_a_factor_of_many_levels():
    x = Features((Column("site", tuple(range(200))),), np.arange(2000.0)[:, None] % 200)
    copies = collect_copies(fit_filler(x), x.take(slice(1)).assign("site", np.nan))
    np.testing.assert_allclose(np.sort(copies[:, 0]), np.arange(4.5, 200, 10), atol=5)
