"""Splitters: holdout, k-fold, leave-group-out, temporal and rolling-origin validation."""

import datetime
import itertools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from attrs.validators import and_, ge, gt, le, lt, max_len, min_len, optional

import heldout
from heldout import Array, Fold, Index, Sample

type Time = float | str | datetime.date

_MAX_FOLD_COUNT = 2_000
_MAX_INDEX_COUNT = 250_000_000  # each fold stores an index for every row: 2 GB in all
_MAX_WINDOW_COUNT = 200
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)


@attrs.frozen
class Holdout(heldout.Splitter):
    """One split, with the same share of each outcome class (or of the clusters) in training."""

    name = "holdout"
    title = "Random holdout"
    caveat = (
        "The intervals are for the performance of these fitted models on new rows like these. "
        "They leave out how a model would change with another training sample."
    )
    train_share: float = attrs.field(default=0.7, validator=[gt(0), lt(1)])

    def split(self, sample: Sample, rng: np.random.Generator) -> Iterator[Fold]:
        units = sample.units
        classes = sample.classes if sample.cluster is None else None
        stratified = classes is not None
        if classes is None:
            classes = np.zeros(units.max() + 1, dtype=np.intp)
        in_training = np.zeros(len(classes), dtype=bool)
        for value in np.unique(classes):
            indices = rng.permutation(np.flatnonzero(classes == value))
            # The tolerance makes 0.7 * 90 floor to 63; in floating point it is just below 63.
            in_training[indices[: int(self.train_share * len(indices) + 1e-9)]] = True
        if in_training.all() or not in_training.any():
            raise heldout.DataError(
                f"Splitter 'holdout' has too few {_get_unit_name(sample)} ({len(classes)}) to "
                f"split with train_share={self.train_share}."
            )
        train = in_training[units]
        yield Fold(np.flatnonzero(train), np.flatnonzero(~train), stratified=stratified)


@attrs.frozen
class KFold(heldout.Splitter):
    """Cross-validation, balanced by outcome class and stratum. Clusters stay whole."""

    name = "kfold"
    title = "K-fold cross-validation"
    caveat = (
        "A cross-validated interval is for the average performance, on new rows like these, of "
        "the models fitted in these folds. It allows for the dependence between folds. It is not "
        "for the model fitted to all the rows, nor for the learner over other training samples."
    )
    folds: int = attrs.field(default=5, validator=[ge(2), le(1000)])
    repeats: int = attrs.field(default=1, validator=[ge(1), le(100)])

    def split(self, sample: Sample, rng: np.random.Generator) -> Iterator[Fold]:
        fold_count = self.folds * self.repeats
        if fold_count > _MAX_FOLD_COUNT or fold_count * len(sample) > _MAX_INDEX_COUNT:
            raise heldout.SettingsError(
                f"Splitter 'kfold' would make {fold_count:,} folds of {len(sample):,} rows; the "
                f"limits are {_MAX_FOLD_COUNT:,} folds, and {_MAX_INDEX_COUNT:,} for folds times "
                "rows. Lower `folds` or `repeats`."
            )
        for repeat in range(self.repeats):
            yield from _generate_folds(self._assign_folds(sample, rng), repeat)

    def _assign_folds(self, sample: Sample, rng: np.random.Generator) -> Index:
        """Shuffle the units, sort them by class and stratum, and assign folds round-robin."""
        units = sample.units
        unit_count = int(units.max()) + 1
        if unit_count < self.folds:
            raise heldout.DataError(
                f"{self.folds} folds need at least {self.folds} {_get_unit_name(sample)}; there "
                f"are {unit_count}. Lower the option `folds` of the splitter 'kfold'."
            )
        stratum, unit_class = np.zeros(unit_count), np.zeros(unit_count, dtype=np.intp)
        if sample.strata is not None:
            stratum[units] = sample.strata
        if (classes := sample.classes) is not None:
            np.maximum.at(unit_class, units, classes)  # a cluster takes its highest class code
        fold = np.empty(unit_count, dtype=np.intp)
        order = np.lexsort((rng.permutation(unit_count), stratum, unit_class))
        fold[order] = np.arange(unit_count) % self.folds
        return fold[units]


@attrs.frozen
class LeaveGroupOut(heldout.Splitter):
    """Each group is predicted by a model fitted to the other groups, and is scored separately."""

    name = "leave_group_out"
    title = "Leave-one-group-out cross-validation"
    reads = "groups"
    caveat = (
        "Each group was predicted by a model of the other groups. The overall scores compare "
        "rows within a group. Their intervals are for these groups, unless `cluster` names the "
        "same column: then they are for groups in general."
    )
    column: str

    def split(self, sample: Sample, rng: np.random.Generator) -> Iterator[Fold]:
        assert sample.keys is not None
        group = sample.keys.values.astype(np.intp)
        if np.ptp(group) == 0:
            raise heldout.DataError(
                f"Splitter 'leave_group_out' needs at least 2 groups; column {self.column!r} has 1."
            )
        if len(np.unique([sample.units, group], axis=1).T) > sample.units.max() + 1:
            raise heldout.DataError(
                f"A cluster or person occurs under more than one value of {self.column!r}, so "
                "splitter 'leave_group_out' would put its rows in both the training and test sets."
            )
        yield from _generate_folds(group, 0)


@attrs.frozen
class Temporal(heldout.Splitter):
    """Trains on the earlier rows and tests on the later ones. Rows of one time stay together.

    Attributes:
        column: Numbers or dates.
        train_share: The approximate proportion of rows in the training set.
        test_from: The first test time, as a number or a YYYY-MM-DD date. Overrides `train_share`.
        date_format: The `strptime` format of dates written as text, such as "%d/%m/%y".
        keep_returning: Test the later rows of a person or cluster that is in training too. By
            default they are left out, so that the scores are for new people.
    """

    name = "temporal"
    title = "Temporal split"
    reads = "times"
    caveat = (
        "The intervals are for the performance of these fitted models in the later period. They "
        "say nothing of further drift."
    )
    column: str
    train_share: float = attrs.field(default=0.7, validator=[gt(0), lt(1)])
    test_from: float | str | datetime.date | None = None
    date_format: str | None = None
    keep_returning: bool = False

    def split(self, sample: Sample, rng: np.random.Generator) -> Iterator[Fold]:
        if self.test_from is None:
            (start,) = _find_cutoffs(sample, [self.train_share])
        else:
            start = _parse_time(self, sample, self.test_from)
        yield _make_window_fold(self, sample, start, np.inf)


@attrs.frozen
class RollingOrigin(heldout.Splitter):
    """Tests on successive time windows, each with a model fitted to all the rows before it.

    Attributes:
        column: Numbers or dates.
        windows: The number of test windows, which have about equally many rows.
        train_share: The approximate proportion of rows before the first window.
        test_from: The first time of each window, in increasing order, as numbers or YYYY-MM-DD
            dates. Overrides `windows` and `train_share`.
        date_format: As in `temporal`.
        keep_returning: As in `temporal`.
    """

    name = "rolling_origin"
    title = "Rolling-origin validation"
    reads = "times"
    scores_folds = True
    caveat = (
        "Each window was predicted by a model of all earlier rows. The intervals hold those models "
        "fixed, and say nothing of drift after the last window."
    )
    column: str
    windows: int = attrs.field(default=5, validator=[ge(2), le(_MAX_WINDOW_COUNT)])
    train_share: float = attrs.field(default=0.5, validator=[gt(0), lt(1)])
    test_from: Sequence[float | str | datetime.date] | None = attrs.field(
        default=None, validator=optional(and_(min_len(1), max_len(_MAX_WINDOW_COUNT)))
    )
    date_format: str | None = None
    keep_returning: bool = False

    def split(self, sample: Sample, rng: np.random.Generator) -> Iterator[Fold]:
        if self.test_from is None:
            shares = np.linspace(self.train_share, 1, self.windows, endpoint=False)
            starts = _find_cutoffs(sample, shares.tolist())
            if len(set(starts)) < self.windows:
                raise heldout.DataError(
                    f"Column {self.column!r} has too many tied times for {self.windows} windows "
                    f"after train_share={self.train_share}. Lower either, or set `test_from`."
                )
        else:
            starts = [_parse_time(self, sample, time) for time in self.test_from]
            if (np.diff(starts) <= 0).any():
                raise heldout.SettingsError(
                    "Option 'test_from' of splitter 'rolling_origin' must be increasing; got "
                    f"{self.test_from!r}."
                )
        for start, stop in itertools.pairwise([*starts, np.inf]):
            yield _make_window_fold(self, sample, start, stop)


def _get_times(sample: Sample) -> tuple[Array, bool]:
    """Return each row's time, and whether the times are dates."""
    assert sample.keys is not None
    return sample.keys.values, sample.keys.is_date


def _find_cutoffs(sample: Sample, shares: Sequence[float]) -> list[float]:
    """Return, for each share, the time before which the nearest proportion of rows lies."""
    times, counts = np.unique(_get_times(sample)[0], return_counts=True)
    cdf = counts.cumsum()[:-1] / len(sample)
    return [times[np.abs(cdf - share).argmin() + 1 if len(cdf) else 0] for share in shares]


def _parse_time(splitter: Temporal | RollingOrigin, sample: Sample, time: Time) -> float:
    times, is_date = _get_times(sample)
    try:
        if not is_date:
            return float(str(time))
        moment = datetime.datetime.fromisoformat(str(time))
        return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / _DAY
    except ValueError as error:
        raise heldout.SettingsError(
            f"Option 'test_from' of splitter {splitter.name!r} must have the format of column "
            f"{splitter.column!r}, such as {_format_time(times.min(), is_date)}; got {time!r}."
        ) from error


def _format_time(time: float, is_date: bool) -> str:
    if not is_date:
        return f"{time:.15g}"
    moment = _EPOCH + datetime.timedelta(seconds=round(time * _DAY.total_seconds()))
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def _make_window_fold(
    splitter: Temporal | RollingOrigin, sample: Sample, start: float, stop: float
) -> Fold:
    """Return the fold that trains before `start`, and tests from `start` until before `stop`."""
    times, is_date = _get_times(sample)
    train, test = times < start, (times >= start) & (times < stop)
    later_count = test.sum()
    if not splitter.keep_returning:
        test &= ~np.isin(sample.units, sample.units[train])
    if not train.any() or not test.any():
        hint = " Set `keep_returning` to test the others." if later_count > test.sum() else ""
        raise heldout.DataError(
            f"Splitter {splitter.name!r} on {splitter.column!r} leaves {train.sum()} earlier rows "
            f"and {test.sum()} later rows of new people or clusters; both must be positive.{hint}"
        )
    limits = (_format_time(time, is_date) for time in (times[test].min(), times[test].max()))
    label = " to ".join(dict.fromkeys(limits))
    return Fold(np.flatnonzero(train), np.flatnonzero(test), label=label)


def _generate_folds(group: Index, repeat: int) -> Iterator[Fold]:
    for label in np.unique(group):
        yield Fold(np.flatnonzero(group != label), np.flatnonzero(group == label), repeat=repeat)


def _get_unit_name(sample: Sample) -> str:
    return "rows" if sample.cluster is None else "clusters"


@heldout.hookimpl
def heldout_splitters() -> list[type[heldout.Splitter]]:
    return [Holdout, KFold, LeaveGroupOut, Temporal, RollingOrigin]
