"""Every metric of every learner in every group, on the observed rows and in each replicate."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.contracts.metric import Metric
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.scored import Scored
from heldout.errors import describe_error
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates
from heldout.execution.tasks import limit_threads
from heldout.execution.workers import run_in_threads, split_into_blocks
from heldout.messages import Failure, join_notes
from heldout.stats.buckets import BucketWeights, RowCountsNeeded
from heldout.stats.significance import compute_effective_size
from heldout.stats.weights import Weights
from heldout.threads import map_in_threads

_UNMET_NEEDS = {
    "threshold": "needs a `threshold`, or a `baseline` to stand in for it",
    "baseline": "needs a `baseline` from the training data",
    "distribution": "needs a predicted sd, and not a bare point",
}
# With fewer rows, scoring them once holds the GIL for most of its time.
MIN_ROWS_PER_THREAD = 10_000
_MIN_DF = 2
_LARGE_DF = 20_000
# Three events are all absent from 5% of replicates, so whether they give an se depends on the seed.
MIN_EVENT_COUNT = 4
# Smaller replicates count as 0, since the moments from which limits are built would underflow.
_MIN_MAGNITUDE = 1e-50


@attrs.frozen(eq=False)
class EffectiveSize:
    """The amount of information in some rows. The scores of the same rows share one instance.

    Attributes:
        df: The effective count of the rows outside the largest class, or of all rows, less 1.
        has_classes: Whether the outcome has classes.
        is_large: Whether the replicates alone give accurate limits, with no skewness correction.
        has_few_events: Whether fewer than `MIN_EVENT_COUNT` rows are outside the largest class.
    """

    df: float
    has_classes: bool
    is_large: bool
    has_few_events: bool

    @classmethod
    def from_rows(cls, rows: Scored, classes: Index | None) -> EffectiveSize:
        weights, has_few_events = rows.weights.matrix[0], False
        if classes is not None:
            minority = weights[classes != np.bincount(classes, weights > 0).argmax()]
            has_few_events = bool(np.count_nonzero(minority) < MIN_EVENT_COUNT)
            weights = minority if minority.any() else weights
        size = compute_effective_size(weights) if weights.any() else 0
        df = min(max(size - 1, _MIN_DF), rows.design.cluster_df or np.inf)
        is_large = df >= _LARGE_DF and rows.weights.sampling is None
        return cls(df, classes is not None, is_large, has_few_events)


@attrs.define(eq=False)
class Score:
    """One metric on one learner's rows, averaged over the splitter's repeats.

    Attributes:
        replicates: Empty when there is no resampling.
        size: How much information the rows hold.
        fold_changes: For each pair of dependent folds, how the score changes when either fold is
            predicted by a model trained on neither, shape (pairs, 2). They are scaled so that the
            mean product is the covariance between folds. None if no folds are dependent.
    """

    metric: LabelledPlugin[Metric]
    repeats: Sequence[Scored]
    estimate: float = np.nan
    note: str = ""
    replicates: Array = attrs.field(factory=lambda: np.empty(0))
    failure: Failure | None = None
    size: EffectiveSize | None = None
    fold_changes: Array | None = None

    @classmethod
    def compute(
        cls,
        metric: LabelledPlugin[Metric],
        repeats: Sequence[Scored],
        size: EffectiveSize | None = None,
    ) -> Score:
        """Score the rows as they were observed."""
        score, plugin, first = cls(metric, repeats, size=size), metric.plugin, repeats[0]
        if unmet := [_UNMET_NEEDS[need] for need in plugin.needs if getattr(first, need) is None]:
            score.note = unmet[0]
        elif problem := next((rows.problem for rows in repeats if rows.problem), None):
            score.note = f"the predictions are invalid: {problem}"
        elif first.weights.sampling is not None and not plugin.takes_weights:
            score.note = "has no valid form under sampling weights"
        else:
            try:
                values = [score_block(plugin, rows, rows.weights)[0] for rows in repeats]
                score.estimate = float(np.mean(values))
                explain = plugin.why_undefined if np.isnan(score.estimate) else plugin.note
                score.note = explain(repeats[int(np.isnan(values).argmax())])
            except Exception as error:
                score._record_failure(error)
        return score

    @property
    def row_count(self) -> int:
        return len(self.repeats[0])

    @property
    def imputed_estimates(self) -> Array | None:
        """The estimate in each imputation, if the score is pooled over some."""
        return None

    def score_replicates(self, weights: Weights, block: range) -> None:
        """Fill in one block of `replicates`."""
        if self.failure is None:
            try:
                values = [
                    score_block(self.metric.plugin, rows, rows.adjust_weights(weights))
                    for rows in self.repeats
                ]
                means = np.asarray(sum(values) / len(values))
                means[np.abs(means) < _MIN_MAGNITUDE] = 0
                self.replicates[block.start : block.stop] = means
            except Exception as error:
                self._record_failure(error)

    def compute_influence(self) -> Array | None:
        """Return values whose squares sum to the analytic variance, if the metric has one."""
        plugin = self.metric.plugin
        if type(plugin).influence is Metric.influence or not np.isfinite(self.estimate):
            return None
        if not self.repeats[0].independent:
            self.note = join_notes(self.note, "no analytic se under weights, clusters or strata")
            return None
        return self._average_row_values(plugin.influence)

    def linearize(self) -> Array | None:
        """Return the values of `Metric.linearize`, if they exist and the limits need them."""
        if len(self.replicates) == 0 or (self.size is not None and self.size.is_large):
            return None
        return self._average_row_values(self.metric.plugin.linearize)

    def count_trials(self) -> float | None:
        """Return the effective number of trials, if the metric is a proportion."""
        if (trials := self._average_row_values(self.metric.plugin.count_trials)) is None:
            return None
        weights = self.repeats[0].weights.matrix[0]
        if not (is_trial := trials * weights > 0).any():
            return None
        return compute_effective_size(weights[is_trial]) * float(trials[is_trial].mean())

    def is_outcome_free(self) -> bool:
        """Return whether the metric is descriptive, and unchanged when every row's class is."""
        if self.metric.plugin.better is not None:
            return False
        rows = self.repeats[0]
        recoded = attrs.evolve(rows, y=1.0 * (rows.y == 0))
        return Score.compute(self.metric, [recoded]).estimate == self.score_rows(rows)

    def score_rows(self, rows: Scored) -> float:
        """Return the metric on other rows, or NaN if it has failed."""
        value = self._call_plugin(lambda r: score_block(self.metric.plugin, r, r.weights), rows)
        return np.nan if value is None else float(value[0])

    def _average_row_values(self, method: Callable[[Scored], Array | None]) -> Array | None:
        def compute_values(rows: Scored) -> Array | None:
            if (values := method(rows)) is not None and np.shape(values) != rows.y.shape:
                raise ValueError(
                    f"{method.__name__}() must return shape {rows.y.shape}; "
                    f"got shape {np.shape(values)}"
                )
            return values

        by_repeat = [self._call_plugin(compute_values, rows) for rows in self.repeats]
        defined = [values for values in by_repeat if values is not None]
        if len(defined) < len(by_repeat):
            return None
        return np.asarray(defined[0], np.float64) if len(defined) == 1 else np.mean(defined, axis=0)

    def _call_plugin[T](self, method: Callable[[Scored], T], rows: Scored) -> T | None:
        """Return `method(rows)`, or None if the metric fails now or has failed before."""
        if self.failure is None:
            try:
                return method(rows)
            except Exception as error:
                self._record_failure(error)
        return None

    def _record_failure(self, error: Exception) -> None:
        self.failure = Failure("metric", self.metric.label, "scoring", describe_error(error))
        self.estimate, self.note = np.nan, f"the metric failed: {describe_error(error)}"


def score_block(metric: Metric, rows: Scored, weights: Weights) -> Array:
    """Return the metric's value under each weight vector, after checking its shape."""
    if rows.problem:
        return np.full(len(weights), np.nan)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        values = np.asarray(metric.score(rows, weights), dtype=np.float64)
    if values.shape != (len(weights),):
        raise ValueError(
            f"score() must return one number for each of the {len(weights)} weight vectors; "
            f"got shape {values.shape}"
        )
    return values


def resample_scores(
    groups: Sequence[tuple[Index | None, Sequence[Score]]],
    replicates: Replicates,
    context: RunContext,
) -> None:
    """Fill in the replicates of each group's scores. None stands for all the rows."""
    by_group = [[score for score in scores if _needs_replicates(score)] for _, scores in groups]
    resampled = [score for group in by_group for score in group]
    table = np.full((len(resampled), len(replicates)), np.nan)
    for score, row in zip(resampled, table, strict=True):
        score.replicates = row
    group_indices = [indices for indices, _ in groups]
    # The scores of all the rows, if they are given, hold every group's inputs.
    whole = groups[0][1] if group_indices[0] is None else resampled
    inputs = list(
        map(_get_inputs, dict.fromkeys(rows for score in whole for rows in score.repeats))
    )
    metrics = [score.metric for score in whole]
    estimates = [score.estimate for score in resampled]
    cache = context.checkpoints.open_cache(replicates, metrics, (inputs, group_indices, estimates))

    def compute_block(block: range) -> None:
        all_weights = replicates.draw_weights(block)
        for indices, group in zip(group_indices, by_group, strict=True):
            weights = all_weights if indices is None else all_weights.take(indices)
            _score_group(group, weights, block, replicates.row_batch_size)

    def is_current(block: range, arrays: Mapping[str, Array]) -> bool:
        if block.stop > len(replicates):
            return False
        with limit_threads():
            compute_block(block)
        return np.array_equal(table[:, block], arrays["scores"], equal_nan=True)

    def fill_block(block: range) -> None:
        if (arrays := cache.read_block(block)) is not None:
            table[:, block] = arrays["scores"]
            return
        compute_block(block)
        if not any(score.failure for score in resampled):
            cache.write_block(block, {"scores": table[:, block]})

    if resampled:
        cache.verify(is_current)
        blocks = split_into_blocks(range(len(replicates)), replicates.batch_size)
        run_in_threads(fill_block, blocks, context.worker_count, "Resampling")


def measure_fold_changes(
    groups: Sequence[tuple[Index | None, Sequence[Score]]],
    pairs: Sequence[Iterable[Scored]],
    pair_count: float,
) -> None:
    """Fill in `fold_changes` for one learner's scores, from two substitutions for each of `pairs`.

    `pair_count` is the number of ordered pairs of folds that they represent.
    """
    resampled = [(rows, [s for s in scores if len(s.replicates)]) for rows, scores in groups]
    scores = [score for _, group in resampled for score in group]

    def score_substitution(rows: Scored) -> list[float]:
        values = []
        for indices, group in resampled:
            selected = rows if indices is None else rows.take(indices)
            values += [score.score_rows(selected) for score in group]
            selected.clear_cache()
        return values

    limit = scores[0].row_count // MIN_ROWS_PER_THREAD if scores else 1
    values = map_in_threads(lambda pair: list(map(score_substitution, pair)), pairs, limit)
    by_score = np.reshape(values, (len(pairs), 2, len(scores))).transpose(2, 0, 1)
    for score, substituted in zip(scores, by_score, strict=True):
        score.fold_changes = (score.score_rows(score.repeats[0]) - substituted) * pair_count**0.5


def _score_group(scores: Sequence[Score], weights: Weights, block: range, size: int) -> None:
    """Score one block. A metric that cannot use buckets gets it again, `size` vectors at a time."""
    deferred = []
    for score in scores:
        try:
            score.score_replicates(weights, block)
        except RowCountsNeeded:
            deferred.append(score)
    for start in range(0, len(block) if deferred else 0, size):
        assert isinstance(weights, BucketWeights)
        vectors = slice(start, start + size)
        _score_group(deferred, weights.expand(vectors), block[vectors], size)


def _needs_replicates(score: Score) -> bool:
    if np.isfinite(score.estimate) and not score.metric.plugin.resampled:
        score.note = join_notes(score.note, "no interval: resampling does not suit it")
    return bool(np.isfinite(score.estimate)) and score.metric.plugin.resampled


def _get_inputs(rows: Scored) -> object:
    """Return the fields that scores depend on, without the cached values."""
    parameters = [part and part.parameters() for part in (rows.prediction, rows.baseline)]
    return parameters, rows.y, rows.weights.matrix, rows.fold, rows.threshold, rows.columns
