import numpy as np

from heldout.execution.replicates import bind_resampler
from heldout.execution.seeds import Stream
from heldout.training.refits import Measurement, RefitStatistic, _refit_block
from heldout_plugins.learners.regression import Logistic
from tests.support import PREDICTORS, make_bootstrap, make_sample, simulate_cohort


class FailingLogistic(Logistic):
    def fit(self, sample, seed):
        if len(sample) % 4 == 1:
            raise ValueError("fit failed")
        return super().fit(sample, seed)


class MeanRisk(RefitStatistic):
    """The mean risk of a resample, which an unpenalised fit makes equal to its event rate."""

    value_count = 1

    def is_defined(self, resample):
        return len(resample) % 4 != 2

    def measure(self, model, resample, sample, counts):
        if len(resample) % 4 == 3:
            raise ValueError("measure failed")
        mean_risk = np.average(model.predict(sample.x).mean, weights=counts)
        return Measurement(np.array([mean_risk]), np.ones(()), [])


def test_batched_refits_keep_their_indices_when_others_fail():
    sample, block = make_sample(simulate_cohort(), predictors=PREDICTORS), range(3, 43)
    replicates = bind_resampler(make_bootstrap(50), sample, sample, 0, Stream.REFIT)
    counts = np.vstack([replicates.draw(range(index, index + 1)) for index in block])
    remainders = np.count_nonzero(counts, axis=1) % 4
    assert set(remainders) == {0, 1, 2, 3}

    refits = _refit_block(FailingLogistic(), MeanRisk(), block, 0, replicates)

    expected = np.where(remainders == 0, counts @ sample.y / len(sample), np.nan)
    np.testing.assert_allclose(refits.values[:, 0], expected)
    assert refits.sums == np.count_nonzero(remainders == 0)
    assert len(refits.errors) == np.count_nonzero(remainders % 2)
