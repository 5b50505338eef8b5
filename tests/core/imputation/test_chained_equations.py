import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from heldout.data.features import Column, Features
from heldout.imputation.chained_equations import draw_imputations

COEFFICIENTS = np.array([-0.5, 0.4, 0.5, 0.7, 0.5, -0.5, 0.8])


def build_features(*columns, level_counts=None):
    levels = {j: tuple(range(count)) for j, count in (level_counts or {}).items()}
    definitions = tuple(Column(f"x{j}", levels.get(j)) for j in range(len(columns)))
    return Features(definitions, np.column_stack(columns).astype(float))


def impute(x, auxiliary=None, count=5, counts=None, seed=0):
    auxiliary = x.select([]) if auxiliary is None else auxiliary
    counts = np.ones(len(x), np.intp) if counts is None else counts
    return draw_imputations(x, auxiliary, counts, count, np.random.default_rng(seed))


def simulate_mixed(rng, incomplete, row_count=300):
    """A complete number, a number, an indicator and a factor; about 40% missing at random."""
    z = rng.normal(size=row_count)
    factor = (np.outer(z, [0, 0.5, -0.5, 0.2]) + rng.gumbel(size=(row_count, 4))).argmax(axis=1)
    number, indicator = z / 2 + rng.normal(size=row_count), rng.binomial(1, expit(z - 0.5))
    x = build_features(z, number, indicator, factor, level_counts={3: 4})
    y = x.design(intercept=True) @ COEFFICIENTS + rng.normal(size=row_count)
    for j in incomplete:
        x.values[rng.random(row_count) < expit(-0.45 + 0.4 * y - 0.4 * z), j] = np.nan
    return x, y


def pool_least_squares(imputations, y):
    """Return the estimates and the half-widths of their 95% intervals, by Rubin's rules."""
    count = len(imputations)
    designs = np.array([imputations.complete(i).design(intercept=True) for i in range(count)])
    inverses = np.linalg.inv(designs.mT @ designs)
    estimates = np.matvec(inverses, y @ designs)
    noise = np.square(y - np.matvec(designs, estimates)).sum(axis=1) / (len(y) - designs.shape[2])
    between = (1 + 1 / count) * estimates.var(axis=0, ddof=1)
    total = noise @ inverses.diagonal(axis1=1, axis2=2) / count + between
    quantiles = stats.t.ppf(0.975, (count - 1) * (total / between) ** 2)
    return estimates.mean(axis=0), quantiles * np.sqrt(total)


def assert_values_were_observed(imputations):
    for j, values in enumerate(imputations.x.values.T):
        assert np.isin(imputations.get_column(j), values).all()


@pytest.mark.parametrize(("column", "terms"), [(1, [2]), (2, [3]), (3, [4, 5, 6])])
def test_rubin_intervals_cover(column, terms):
    rng, is_covered = np.random.default_rng(column), []
    for seed in range(300):
        x, y = simulate_mixed(rng, [column])
        estimates, half_widths = pool_least_squares(impute(x, build_features(y), seed=seed), y)
        is_covered.append(np.abs(estimates - COEFFICIENTS)[terms] < half_widths[terms])
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.03)


def test_coefficients_are_recovered_with_several_incomplete_columns():
    x, y = simulate_mixed(np.random.default_rng(0), [1, 2, 3], row_count=10_000)
    imputations = impute(x, build_features(y), count=3)
    assert_values_were_observed(imputations)
    np.testing.assert_allclose(pool_least_squares(imputations, y)[0], COEFFICIENTS, atol=0.1)


def test_chains_converge_with_correlated_and_jointly_missing_columns():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 1)) * 0.95**0.5 + rng.normal(size=(3000, 3)) * 0.05**0.5
    values[rng.random(values.shape) < 0.3] = np.nan
    values[:900, :2] = np.nan
    completed = impute(build_features(*values.T), count=1).complete(0).values
    np.testing.assert_allclose(np.corrcoef(completed.T)[0, 1:], 0.95, atol=0.01)


def test_units_and_numeric_coding_of_an_indicator_do_not_matter():
    x, y = simulate_mixed(np.random.default_rng(0), [1, 2, 3])
    scales, shifts = np.array([1e6, 1e-6, 3, 1]), np.array([5, 1e-5, 1, 0])
    rescaled = impute(Features(x.columns, x.values * scales + shifts), build_features(y * 1e3))
    expected = impute(x, build_features(y)).complete(4).values * scales + shifts
    np.testing.assert_array_equal(rescaled.complete(4).values, expected)


def test_order_of_levels_does_not_matter():
    x, y = simulate_mixed(np.random.default_rng(0), [3], row_count=60)
    original = impute(x, build_features(y), count=2000).values
    reordered = 3 - impute(x.assign("x3", 3 - x.values[:, 3]), build_features(y), 2000).values
    for level in range(4):
        expected = (original == level).mean(axis=0)
        np.testing.assert_allclose((reordered == level).mean(axis=0), expected, atol=0.06)


def test_counts_equal_repeated_rows():
    rng = np.random.default_rng(0)
    x, _ = simulate_mixed(rng, [3])
    counts = np.where(np.isnan(x.values[:, 3]), 1, rng.integers(3, size=len(x)))
    x = x.select(["x2", "x3"])
    repeated = impute(x.take(np.arange(len(x)).repeat(counts)))
    np.testing.assert_array_equal(impute(x, counts=counts).values, repeated.values)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_small_clusters_act_as_random_intercepts(correlation):
    rng, clusters = np.random.default_rng(0), np.arange(12_000) // 4
    values = rng.normal(0, correlation**0.5, 3000)[clusters]
    values += rng.normal(0, (1 - correlation) ** 0.5, 12_000)
    x = build_features(np.where(np.arange(12_000) % 4, values, np.nan))
    imputed = impute(x, build_features(clusters, level_counts={0: 3000})).values
    assert imputed.var() == pytest.approx(1, abs=0.15)
    assert np.mean(imputed * values[1::4]) == pytest.approx(correlation, abs=0.05)


@pytest.mark.parametrize("level_counts", [None, {0: 2}])
def test_cluster_level_indicator_is_recovered(level_counts):
    clusters = np.arange(2000) // 10
    values, is_missing = clusters % 2, np.arange(2000) % 10 < 3
    x = build_features(np.where(is_missing, np.nan, values), level_counts=level_counts)
    imputed = impute(x, build_features(clusters, level_counts={0: 200})).values
    assert (imputed == values[is_missing]).mean() > 0.98


def test_factor_of_200_levels_predicts_and_is_imputed():
    rng, codes = np.random.default_rng(0), np.arange(2000) % 200
    number = codes / 50 + rng.normal(0, 0.3, 2000)
    x = build_features(codes, number, level_counts={0: 201})
    x.values[:200, 0] = x.values[200:400, 1] = np.nan
    imputations = impute(x, count=1)
    assert_values_were_observed(imputations)
    assert np.corrcoef(imputations.get_column(0), codes[:200])[0, 1] > 0.7
    assert np.corrcoef(imputations.get_column(1), number[200:400])[0, 1] > 0.8


@pytest.mark.parametrize(("row_count", "column_count"), [(40, 10), (20, 40)])
def test_small_tables_keep_the_spread(row_count, column_count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, column_count))
    values[rng.random(values.shape) < 0.35] = np.nan
    imputations = impute(build_features(*values.T))
    assert_values_were_observed(imputations)
    assert imputations.values.std() == pytest.approx(1, abs=0.25)


def test_separation_and_collinearity_are_followed():
    z = np.linspace(-2, 2, 100)
    x = build_features(z, 2 * z, z > 0, -z, np.ones(100), level_counts={2: 2})
    x.values[::5, 2] = x.values[1::5, 3] = np.nan
    imputations = impute(x, count=20)
    assert (imputations.get_column(2) == (z[::5] > 0)).mean() > 0.9
    assert np.abs(imputations.get_column(3) + z[1::5]).mean() < 0.15


def test_one_observed_value_is_the_only_donor():
    single = [np.nan, 2, np.nan]
    x = build_features(single, single, [1, 2, 3], level_counts={1: 3})
    assert (impute(x).values == 2).all()


def test_complete_table_is_returned_as_it_is():
    imputations = impute(build_features([1, 2]), count=3)
    assert len(imputations) == 3
    assert imputations.complete(2).values.tolist() == [[1], [2]]
