"""Refits without pairs of folds, from which the covariance between folds is estimated."""

from collections.abc import Iterator, Sequence
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Index
from heldout.contracts.repeat import Repeat
from heldout.contracts.splitter import Fold
from heldout.distributions.predictive import Predictive
from heldout.execution.seeds import Stream, make_generator
from heldout.imputation.multiple import reduce_imputations
from heldout.splitting.partition import Partition

_MAX_PAIR_COUNT = 20


@attrs.frozen(eq=False)
class FoldPairs:
    """Pairs of the first repeat's folds in which each fold's test rows train the other's model.

    Attributes:
        partition: One fold for each pair that can be refitted. It tests the rows of both folds.
        indices: For each of those, the indices of its sorted test rows among all the test rows.
        baselines: For each of those, the prediction from the training outcomes alone.
        total_count: The number of ordered pairs of dependent folds that they represent.
        predictions: For each of those, one learner's predictions. Empty if a refit failed.
    """

    partition: Partition
    indices: Sequence[Index]
    baselines: Sequence[Predictive]
    total_count: float
    predictions: Sequence[Predictive] = ()

    @classmethod
    def select(cls, partition: Partition, seed: int) -> Self | None:
        """Return all the pairs, or a sample if there are many. None if no folds are dependent."""
        folds = [partition.folds[index] for index in partition.group_by_repeat()[0]]
        candidates = np.transpose(np.triu_indices(len(folds), 1))
        sampled = make_generator(seed, Stream.SPLIT, 1).permutation(candidates)[:_MAX_PAIR_COUNT]
        pairs = [(folds[i], folds[j]) for i, j in sampled if _are_dependent(folds[i], folds[j])]
        if not pairs:
            return None
        tested = np.sort(np.concatenate([fold.test for fold in folds]))
        refits, indices, baselines = [], [], []
        for number, (first, second) in enumerate(pairs):
            train = first.train[np.isin(first.train, second.train)]
            if len(np.unique(partition.training.y[train])) > 1:
                test = np.union1d(first.test, second.test)
                refits.append(Fold(train, test, repeat=number))
                indices.append(np.searchsorted(tested, test))
                training = partition.training.take(train)
                baselines.append(training.outcome.fit_baseline(training))
        total_count = 2 * len(candidates) * len(pairs) / len(sampled)
        testing = partition.testing
        if (imputations := partition.join_imputations()) is not None:
            values = testing.x.values.copy()
            values[tested] = imputations.complete(0).values
            testing = attrs.evolve(testing, x=attrs.evolve(testing.x, values=values))
        training = reduce_imputations(partition.training)
        return cls(Partition(training, testing, refits), indices, baselines, total_count)

    def substitute_folds(
        self, prediction: Predictive, repeat: Repeat, pair_index: int
    ) -> Iterator[tuple[Predictive, Repeat]]:
        """Yield two versions of the first repeat, each with one of a pair's folds refitted."""
        assert repeat.baseline is not None
        indices, row_count = self.indices[pair_index], len(repeat.fold)
        predictions = Predictive.concatenate([prediction, self.predictions[pair_index]])
        baselines = Predictive.concatenate([repeat.baseline, self.baselines[pair_index]])
        for fold in np.unique(repeat.fold[indices]):
            selected = np.flatnonzero(repeat.fold[indices] == fold)
            order = np.arange(row_count)
            order[indices[selected]] = row_count + selected
            substituted = baselines.take(np.minimum(order, row_count))
            yield predictions.take(order), attrs.evolve(repeat, baseline=substituted)


def _are_dependent(first: Fold, second: Fold) -> bool:
    return bool(np.isin(first.test, second.train).any() and np.isin(second.test, first.train).any())
