"""Encoded rows, ready for fitting, splitting and resampling."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from heldout.arrays import Array, Index, Mask
from heldout.data.cells import ColumnValues
from heldout.data.features import Features
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.roles import OutcomeKind, match_kind
from heldout.stats.survey import SurveyDesign
from heldout.stats.weights import Memoized

type _OptionalTable = CensoringTable | None


@attrs.frozen(eq=False)
class Sample:
    """Encoded rows. Every array has one entry a row.

    Attributes:
        x: The predictors.
        y: The outcome. If it is binary, 0 or 1; if multiclass or ordinal, the class's index; if a
            time to event, 0 for censored, 1 for the event and 2 for a competing event.
        outcome: The `OutcomeType`.
        counts: How many times a resample holds the row. They act as repeated rows.
        weights: Sampling weights with mean one, or None.
        cluster: Codes of the groups that were sampled together, unique across strata, or None.
        strata: Codes of the strata within which rows or clusters were sampled, or None.
        keys: The column that a splitter reads, or None. `keys.values` has a number for each row:
            for `reads="groups"` the index of its label in `keys.levels`, and for "times" the
            column's number, or its date as days since 1970-01-01.
        time: The follow-up time of a time-to-event outcome, or None.
        imputer: How `heldout.train` is to impute `x`. A learner's sample has None.
        censoring_table: For a time to event, what the censoring weights are modelled from.
        censoring_indices: Each row's index in `censoring_table`.
        columns: The further columns that the metrics have asked for, by name.
        reserved: The columns of `x` that `heldout.train` gives only to a learner that has them in
            `list_groups`.
    """

    x: Features
    y: Array
    outcome: OutcomeEncoding[Sample]
    counts: Index = attrs.field()
    weights: Array | None = None
    cluster: Index | None = None
    strata: Index | None = None
    keys: ColumnValues | None = None
    time: Array | None = None
    imputer: Any = None
    censoring_table: _OptionalTable = None
    censoring_indices: Index | None = None
    columns: Mapping[str, NDArray[Any]] = attrs.field(factory=dict)
    reserved: tuple[str, ...] = ()

    @counts.default
    def _make_unit_counts(self) -> Index:
        return np.ones(len(self.y), dtype=np.intp)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def kind(self) -> OutcomeKind:
        """The outcome's kind."""
        return self.outcome.kind

    @property
    def outcome_values(self) -> list[Array]:
        """`y` and then, if the outcome has one, the follow-up time."""
        return [self.y] if self.time is None else [self.y, self.time]

    @property
    def classes(self) -> Index | None:
        """Each row's outcome class, by which splits are stratified, or None if it has none."""
        return self.outcome.get_classes(self.y)

    @property
    def case_weights(self) -> Array:
        """Counts times sampling weights: each row's weight in a loss."""
        return self.counts * (np.ones(len(self)) if self.weights is None else self.weights)

    @property
    def units(self) -> Index:
        """Codes from 0 of the sampling units: the clusters, or else the rows."""
        if self.cluster is None:
            return np.arange(len(self))
        return np.unique(self.cluster, return_inverse=True)[1]

    @property
    def design(self) -> SurveyDesign:
        """How the rows were sampled."""
        design = SurveyDesign.from_codes(len(self), self.cluster, self.strata)
        return design if self.strata is None else design.add_first_phase(self.y, self.weights)

    @property
    def independent(self) -> bool:
        """Whether the rows have no sampling weights, clusters or strata."""
        return self.weights is None and self.cluster is None and self.strata is None

    def sandwich(self, inverse: Array, columns: Array, residuals: Array) -> Array:
        """Estimate the covariance of regression coefficients under the sampling design.

        Args:
            inverse: The inverse information matrix, which is the answer for independent rows.
            columns: The design matrix, shape (rows, k).
            residuals: The weighted residuals, such that the score is `residuals @ columns`. Shape
                (rows,), or (m, rows) for m linear predictors.

        Returns:
            The covariance, shape (k, k), or (m * k, m * k) in row-major order.
        """
        if self.independent:
            return inverse
        products = np.multiply(np.atleast_2d(residuals)[:, None], columns.T, order="C")
        scores = products.reshape(-1, len(self)).T
        scores -= scores.mean(axis=0)
        return inverse @ self.design.estimate_covariance(scores) @ inverse

    def take(self, rows: Index | Mask) -> Self:
        """Select rows.

        Args:
            rows: Their indices, or a mask.

        Returns:
            A sample of those rows, with its sampling weights rescaled to mean one.
        """
        counts = self.counts[rows]
        return attrs.evolve(
            self,
            x=self.x.take(rows),
            y=self.y[rows],
            counts=counts,
            weights=normalize_weights(_take_optional(self.weights, rows), counts),
            cluster=_take_optional(self.cluster, rows),
            strata=_take_optional(self.strata, rows),
            time=_take_optional(self.time, rows),
            censoring_indices=_take_optional(self.censoring_indices, rows),
            columns={name: values[rows] for name, values in self.columns.items()},
            keys=self.keys and attrs.evolve(self.keys, values=self.keys.values[rows]),
        )

    def adapt_outcome(self, kinds: Collection[OutcomeKind]) -> Self:
        """Present the outcome as a kind that a learner declares, as `heldout.train` does.

        Args:
            kinds: The learner's `outcomes`.

        Returns:
            The same rows. An ordinal outcome becomes multiclass if `kinds` has only the latter.
        """
        if match_kind(self.kind, kinds) in (None, self.kind):
            return self
        return attrs.evolve(self, outcome=self.outcome.generalize())

    def attach_censoring(self, learner: Any, covariates: Features) -> Self:
        """Make these rows the source of their own censoring model.

        Args:
            learner: The value of `censoring_learner`.
            covariates: The columns on which censoring may depend.

        Returns:
            A sample that shares one censoring model with every subset of it.
        """
        rows = attrs.evolve(self, x=covariates, censoring_table=None, censoring_indices=None)
        table = CensoringTable(learner, rows)
        return attrs.evolve(self, censoring_table=table, censoring_indices=np.arange(len(self)))

    def isolate_censoring(self) -> Self:
        """Prepare training rows, whose censoring weights must not depend on the test rows.

        Returns:
            A sample whose censoring model is selected and fitted on these rows alone.
        """
        if (table := self.censoring_table) is None or self.censoring_indices is None:
            return self
        return self.attach_censoring(table.learner, table.sample.x.take(self.censoring_indices))

    def resample(self, multiples: Array) -> Self:
        """Build the sample that a replicate drew.

        Args:
            multiples: How many times the replicate holds each row. The remainder of a fractional
                multiple goes into the sampling weights.

        Returns:
            Each drawn row once, with its count.
        """
        drawn = np.flatnonzero(multiples)
        sample = self.take(drawn)
        copies = np.maximum(np.rint(multiples[drawn]), 1).astype(np.intp)
        weights = multiples[drawn] / copies * (1.0 if sample.weights is None else sample.weights)
        counts = sample.counts * copies
        return attrs.evolve(sample, counts=counts, weights=normalize_weights(weights, counts))

    def repeated(self) -> Self:
        """Expand the counts.

        Returns:
            Each row as many times as its count. Copies of a row share a cluster.
        """
        if self.counts.max() == 1:
            return self
        distinct = attrs.evolve(self, counts=self._make_unit_counts(), cluster=self.units)
        return distinct.take(np.repeat(np.arange(len(self)), self.counts))


@attrs.frozen(eq=False, slots=False)
class CensoringTable(Memoized):
    """The inputs of a censoring model, which is fitted on first use through `compute_once`.

    Attributes:
        learner: The value of `censoring_learner`.
        sample: The rows, with the covariates of censoring as their predictors.
    """

    learner: Any
    sample: Sample


def normalize_weights(weights: Array | None, counts: Index) -> Array | None:
    """Return sampling weights rescaled to mean one, or None if they are all equal."""
    if weights is None or len(weights) == 0 or np.ptp(weights) <= 1e-12 * weights.max():
        return None
    return weights / float(np.average(weights, weights=counts))


def _take_optional(values: NDArray[Any] | None, rows: Index | Mask) -> NDArray[Any] | None:
    return None if values is None else values[rows]
