"""The one reader: it encodes a table, and excludes the rows that cannot be analysed."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index, Mask
from heldout.data.cells import read_labels
from heldout.data.class_labels import read_numbers
from heldout.data.features import Column, Features, read_column
from heldout.data.gaps import describe_class_gaps
from heldout.data.imputer_spec import bind_imputer
from heldout.data.long_form import check_unstacked
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.roles import DESIGN_ROLES, Roles
from heldout.data.sample import Sample, normalize_weights
from heldout.data.table import get_column, get_source, has_column
from heldout.errors import DataError, format_count, format_list
from heldout.messages import Note
from heldout.state import savable
from heldout.stats.weights import Memoized
from heldout.threads import MIN_CELLS_PER_THREAD, map_in_threads

type FlowKind = Literal["read", "excluded", "analysed", "missing", "skipped", "split"]

_INCOMPLETE_STAGE = "missing predictor"


@savable("schema")
@attrs.frozen
class Schema:
    """The encoding of a table, by which another table can be encoded identically."""

    outcome: OutcomeEncoding[Sample]
    columns: tuple[Column, ...]

    def encode_features(self, frame: pd.DataFrame) -> Features:
        """Return the predictors of every row of `frame`."""
        values = _allocate_columns(len(frame), len(self.columns))
        series = [get_column(frame, column.name) for column in self.columns]

        def fill_column(j: int) -> None:
            values[:, j] = self.columns[j].encode(series[j])

        map_in_threads(fill_column, range(len(series)), values.size // MIN_CELLS_PER_THREAD)
        return Features(self.columns, values)

    def read_cohort(
        self, frame: pd.DataFrame, roles: Roles, required_columns: Sequence[str] = ()
    ) -> Cohort:
        """Read another table with this encoding. See `read_cohort`."""
        features = self.encode_features(frame)
        return read_cohort(frame, roles, self.outcome, features, required_columns)


@attrs.frozen
class FlowStage:
    """One row of the participant flow."""

    stage: str
    rows: int
    events: float
    kind: FlowKind

    @classmethod
    def from_outcomes(
        cls, stage: str, y: Array, outcome: OutcomeEncoding[Sample], kind: FlowKind
    ) -> Self:
        is_unknown = len(y) > 0 and np.isnan(y).all()
        return cls(stage, len(y), np.nan if is_unknown else outcome.count_events(y), kind)


@attrs.frozen(eq=False, slots=False)
class Cohort(Memoized):
    """The analysed rows of a table. `rows` are their indices in `frame`.

    `class_gaps` is the text of `describe_class_gaps`, which is usually empty.
    `original_rows` has, for each row of `frame`, the index of its first copy, if any were found.
    """

    frame: pd.DataFrame
    roles: Roles
    rows: Index
    sample: Sample
    flow: tuple[FlowStage, ...]
    class_gaps: str = ""
    original_rows: Index | None = None

    @property
    def schema(self) -> Schema:
        return Schema(self.sample.outcome, self.sample.x.columns)

    @property
    def categorical(self) -> tuple[str, ...]:
        return self.roles.categorical

    @property
    def incomplete_row_count(self) -> int:
        """The number of rows that were excluded for a missing predictor."""
        return sum(stage.rows for stage in self.flow if stage.stage == _INCOMPLETE_STAGE)

    def compute_digest(self, *extra_values: Array) -> str:
        """Return a SHA-256 of the analysed values, independent of file format and dtypes."""
        sample = self.sample
        digest = hashlib.sha256(repr(self.schema).encode())
        design = sample.weights, sample.cluster, sample.strata
        extra_values += tuple(sample.outcome_values[1:])
        for values in (sample.y, sample.x.values, *design, *extra_values):
            digest.update(b"-" if values is None else np.ascontiguousarray(values, "<f8").data)
        return digest.hexdigest()

    def read_people(self) -> Index | None:
        """Return each row's person code, or None unless a value of `id` is repeated."""
        roles = attrs.evolve(self.roles, cluster=None)
        return _read_clusters(self.frame, roles, self.rows, self.sample.strata)

    def select(self, predictors: Sequence[str]) -> Self:
        """Return the same rows with only these predictors."""
        reserved = tuple(name for name in self.sample.reserved if name in predictors)
        sample = attrs.evolve(self.sample, x=self.sample.x.select(predictors), reserved=reserved)
        roles = attrs.evolve(self.roles, predictors=predictors)
        return attrs.evolve(self, roles=roles, sample=sample)

    def reserve(self, names: Sequence[str]) -> Self:
        """Return the same rows, with these predictors as `Sample.reserved`."""
        return attrs.evolve(self, sample=attrs.evolve(self.sample, reserved=tuple(names)))

    def read_series(self, name: str, rows: Index) -> pd.Series[Any]:
        """Return any column in these rows of `frame`: numbers, dates or a pandas categorical."""
        if (series := get_column(self.frame, name)).dtype.kind in "mM":
            return series.iloc[rows].reset_index(drop=True)
        column, values = read_column(series, categorical=name in self.categorical)
        return Features((column,), values[rows, None]).frame()[column.name]

    def describe_exclusions(self) -> list[Note]:
        """Return a note on the excluded rows, if there are any."""
        reasons = _format_exclusions([s for s in self.flow if s.kind in ("excluded", "skipped")])
        return [Note("data", "flow", f"Set aside: {reasons}.")] if reasons else []


def read_cohort(
    frame: pd.DataFrame,
    roles: Roles,
    outcome: OutcomeEncoding[Sample],
    features: Features | None = None,
    required_columns: Sequence[str] = (),
    required_masks: Mapping[str, Mask] | None = None,
    keep_missing_outcomes: bool = False,
    auxiliary_predictors: Collection[str] = (),
) -> Cohort:
    """Encode a table, and exclude the rows that lack a required value.

    Args:
        features: The predictors of every row, if they are already encoded.
        required_columns: Further columns in which a row must have a value.
        required_masks: Maps a further reason for exclusion to the rows that it does not exclude.
        keep_missing_outcomes: Keep a row that lacks its outcome or time, with a `y` of NaN, if it
            has a value in every design column.
        auxiliary_predictors: Predictors in which a missing value excludes no row, since they serve
            only the models of censoring and imputation.
    """
    check_unstacked(frame)
    y = outcome.encode(frame)
    x = read_features(frame, roles) if features is None else features
    masks, time = {"missing outcome": ~np.isnan(y)}, outcome.encode_time(frame)
    if time is not None:
        masks["missing time"] = ~np.isnan(time)
    if keep_missing_outcomes:
        is_known = np.logical_and.reduce(list(masks.values()))
        y = np.where(is_known, y, np.nan)
        is_kept = is_known if is_known.all() else is_known | _has_design_values(frame, roles)
        masks = {"missing outcome and design value": is_kept}
    required_x = x
    if auxiliary_predictors:
        required_x = x.select([name for name in x.names if name not in auxiliary_predictors])
    if required_x.columns and roles.imputer is None:
        masks[_INCOMPLETE_STAGE] = ~np.isnan(required_x.values).any(axis=1)
    for name in required_columns:
        masks[f"missing {name}"] = ~np.isnan(read_labels(get_column(frame, name)).values)
    masks |= required_masks or {}
    weights = None if roles.weights is None else read_numbers(get_column(frame, roles.weights))
    if weights is not None:
        masks["zero weight"] = weights != 0
    included = np.ones(len(frame), dtype=bool)
    flow = [FlowStage.from_outcomes("read", y, outcome, "read")]
    for reason, mask in masks.items():
        flow.append(FlowStage.from_outcomes(reason, y[included & ~mask], outcome, "excluded"))
        included &= mask
    rows = np.flatnonzero(included)
    if len(rows) == 0:
        raise _make_empty_cohort_error(flow, required_x, roles)
    flow.append(FlowStage.from_outcomes("analysed", y[rows], outcome, "analysed"))
    columns = {outcome.name: y, roles.time: time}
    if len(rows) < len(y) or roles.imputer is not None:
        columns |= dict(zip(x.names, x.values.T, strict=True))
    for column, values in columns.items():
        if values is not None and (is_missing := np.isnan(values)).any():
            flow.append(
                FlowStage.from_outcomes(f"missing in {column}", y[is_missing], outcome, "missing")
            )
    if (source := get_source(frame)) is not None:
        for reason, row_count in source.skipped_counts.items():
            flow.append(
                FlowStage(f"skipped {reason}", row_count, outcome.count_events(y[:0]), "skipped")
            )
    sample = Sample(x if included.all() else x.take(rows), y[rows], outcome)
    strata = _read_codes(frame, roles.strata, rows)
    sample = attrs.evolve(
        sample,
        weights=normalize_weights(_select_weights(weights, roles, rows), sample.counts),
        cluster=_read_clusters(frame, roles, rows, strata),
        strata=strata,
        time=None if time is None else time[rows],
        imputer=bind_imputer(roles.imputer, sample.x),
    )
    class_gaps = describe_class_gaps(required_x, outcome.mask_classes(y), roles.imputer is not None)
    return Cohort(frame, roles, rows, _prepare_sample(sample, roles), tuple(flow), class_gaps)


def _has_design_values(frame: pd.DataFrame, roles: Roles) -> Mask:
    is_complete = np.ones(len(frame), dtype=bool)
    for name in filter(None, (getattr(roles, role) for role in DESIGN_ROLES)):
        is_complete &= ~np.isnan(read_labels(get_column(frame, name)).values)
    return is_complete


def _prepare_sample(sample: Sample, roles: Roles) -> Sample:
    """A censoring model is fitted to the known outcomes. The other rows' indices are not used."""
    if (is_known := ~np.isnan(sample.y)).all():
        return sample.outcome.prepare_sample(sample, roles)
    table = sample.outcome.prepare_sample(sample.take(is_known), roles).censoring_table
    indices = None if table is None else is_known.cumsum() - 1
    return attrs.evolve(sample, censoring_table=table, censoring_indices=indices)


def read_features(frame: pd.DataFrame, roles: Roles) -> Features:
    """Return the predictors of every row of `frame`."""
    for name in roles.categorical:
        get_column(frame, name)
    values = _allocate_columns(len(frame), len(roles.predictors))
    series = [get_column(frame, name) for name in roles.predictors]

    def fill_column(j: int) -> Column:
        is_declared = roles.predictors[j] in roles.categorical
        column, values[:, j] = read_column(series[j], categorical=is_declared)
        return column

    columns = map_in_threads(fill_column, range(len(series)), values.size // MIN_CELLS_PER_THREAD)
    return Features(tuple(columns), values)


def adapt_roles(
    frame: pd.DataFrame, roles: Roles, **overrides: str | None
) -> tuple[Roles, list[Note]]:
    """Return a fit's roles for another table, and a note on each design column that it lacks."""
    notes, names = [], {role: name for role, name in overrides.items() if name}
    absent: dict[str, None] = {}
    for role in DESIGN_ROLES:
        name = getattr(roles, role)
        if role not in names and name is not None and not has_column(frame, name):
            text = f"These rows have no column {name!r}, so `{role}` is not used for them."
            notes.append(Note("data", "caveat", text))
            absent[role] = None
    return attrs.evolve(roles, **names, **absent), notes  # type: ignore[arg-type]


def _allocate_columns(row_count: int, column_count: int) -> Array:
    """Return a column-major matrix, because most operations work by column."""
    return np.empty((row_count, column_count), order="F")


def _format_exclusions(stages: Sequence[FlowStage]) -> str:
    return format_list(f"{s.stage} ({format_count(s.rows)})" for s in stages if s.rows)


def _make_empty_cohort_error(flow: list[FlowStage], x: Features, roles: Roles) -> DataError:
    advice = describe_missing_columns(x) if roles.imputer is None else ""
    return DataError(f"No row can be analysed: {_format_exclusions(flow[1:])}.{advice}")


def describe_missing_columns(x: Features) -> str:
    """Return the end of an error that names the predictors with most gaps, or "" for none."""
    counts = dict(zip(x.names, np.isnan(x.values).sum(axis=0).tolist(), strict=True))
    if empty := [repr(name) for name, count in counts.items() if count == len(x)]:
        return (
            f" Every cell is empty in {format_list(empty)}, which no `imputer` can fill: remove "
            "such a column from `predictors`."
        )
    worst = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    if not worst:
        return ""
    listed = format_list((f"{name!r} ({counts[name]:,})" for name in worst), max_count=5)
    return (
        f" The predictors missing most often, of {format_count(len(x))}, are {listed}. "
        "Remove the worst from "
        '`predictors`, or keep incomplete rows with `imputer`, as in imputer="multiple".'
    )


def _select_weights(weights: Array | None, roles: Roles, rows: Index) -> Array | None:
    if weights is None:
        return None
    if invalid_count := int((~(weights[rows] > 0)).sum()):
        raise DataError(
            f"The weight {roles.weights!r} is missing or negative in "
            f"{format_count(invalid_count)}. Give those rows a weight, or 0 to exclude them."
        )
    return weights[rows]


def _read_codes(frame: pd.DataFrame, name: str | None, rows: Index) -> Index | None:
    if name is None:
        return None
    values = read_labels(get_column(frame, name)).values[rows]
    if missing_count := int(np.isnan(values).sum()):
        raise DataError(f"Column {name!r} is missing in {format_count(missing_count)}. Fill it in.")
    return np.unique(values, return_inverse=True)[1]


def _read_clusters(
    frame: pd.DataFrame, roles: Roles, rows: Index, strata: Index | None
) -> Index | None:
    person = _read_codes(frame, roles.id, rows)
    if person is not None and person.max() + 1 == len(rows):
        person = None
    cluster = _read_codes(frame, roles.cluster, rows) if roles.cluster else person
    if cluster is None:
        return None
    if strata is not None:
        cluster = np.unique(strata * (cluster.max() + 1) + cluster, return_inverse=True)[1]
    if person is not None and len(np.unique([person, cluster], axis=1).T) > person.max() + 1:
        raise DataError(
            f"Some values of {roles.id!r} occur in more than one cluster or stratum, so a person "
            "could fall on both sides of a split. If the identifiers restart, make them unique."
        )
    return cluster
