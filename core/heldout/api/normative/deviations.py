"""`score_deviations`: how far people and their groups lie from a normative model."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd
import scipy
lazy from matplotlib.figure import Figure

from heldout.arrays import Array, Mask
from heldout.data.cells import read_labels
from heldout.data.cohort import Cohort, adapt_roles
from heldout.data.groups import Group, read_groups
from heldout.data.roles import to_names
from heldout.data.table import Table, get_column, has_column
from heldout.errors import DataError, format_count, format_list
from heldout.fitted.fit import Fit, select_continuous
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.prediction_table import read_identifiers
from heldout.fitted.reference import (
    EXTREME_Z,
    MIN_OBSERVED_SHARE,
    MIN_REFERENCE_ROWS,
    Reference,
    compute_distances,
)
lazy from heldout.api.normative.deviation_plot import plot_deviations

_FALSE_DISCOVERY_RATE = 0.05
_NOMINAL_SHARE = float(scipy.special.ndtr(-EXTREME_Z))
# The variance of the true share beyond one limit, if one row estimated the mean and the sd.
_SHARE_VARIANCE = np.exp(-(EXTREME_Z**2)) / (2 * np.pi) * (1 + EXTREME_Z**2 / 2)
_NO_REFERENCE_NOTE = (
    f"the fit has no joint reference, which needs {MIN_REFERENCE_ROWS} training rows with the "
    "outcomes; a saved fit keeps it only with more people than outcomes, or with "
    "include_fingerprints=True"
)


@attrs.frozen(eq=False, repr=False)
class Deviations:
    """The result of `score_deviations`. A z-score beyond ±1.96 is extreme.

    Attributes:
        people: For each row: `row`, the `id` and `by` columns, the counts `measures`, `below`,
            `above` and `extremes`, then `distance`, `joint_centile` and `note`.
        groups: For each group and outcome: `by`, `group`, `outcome`, `n`, `mean_z`, the shares
            `below`, `above` and `extreme`, the `expected` share, `p_value` for an excess on either
            side, `q_value` (Benjamini-Hochberg, over the table) and `deviates` (q < 0.05).
        z: Each row's z-scores, with a column for each outcome.
        findings: A sentence for each group.
        notes: What a reader should know.
    """

    people: pd.DataFrame
    groups: pd.DataFrame
    z: pd.DataFrame
    findings: tuple[str, ...]
    notes: tuple[str, ...]

    def plot(self) -> Figure:
        """Draw each group's shares of extremes, for up to 30 outcomes with the least p-values.

        Returns:
            A matplotlib figure.
        """
        return plot_deviations(self.groups, _NOMINAL_SHARE)

    def __repr__(self) -> str:
        heading = f"Deviations of {format_count(len(self.people))} from the normative model"
        return "\n- ".join([heading, *self.findings, *self.notes])


def score_deviations(
    fit: Fit, data: Table, *, by: str | Sequence[str] | None = None, allow_in_sample: bool = False
) -> Deviations:
    """Score people, such as patients, against a fit to healthy people.

    The joint centile ranks z' R^-1 z among the fit's training rows, predicted out of fold. The
    first call on a fit of several outcomes cross-fits them, which takes as long as five fits.

    Args:
        fit: A fit of one or more continuous outcomes.
        data: The people, with the outcomes and the predictors.
        by: Columns whose groups are each compared with the reference, such as a diagnosis.
        allow_in_sample: Accept rows or people that fitted or calibrated the model.

    Returns:
        The tables of people and of groups.

    Raises:
        ReuseError: If the fit was trained or calibrated on these rows or people.
        DataError: If a column is absent, or holds a level that is new to the fit.
        SettingsError: If the fit has no continuous outcome.
    """
    fit = select_continuous(fit, "score_deviations")
    frame = fit._read_table(data, next(iter(fit.fitted)))
    z = pd.DataFrame(fit._compute_z(frame))
    if not (is_observed := z.notna().any()).any():
        raise DataError("No row of `data` has both an outcome and all the predictors.")
    model = fit.fitted[str(is_observed.idxmax())].add_levels(frame)
    roles = attrs.evolve(model.roles, weights=None, cluster=None, strata=None)
    cohort = model.schema.read_cohort(frame, adapt_roles(frame, roles)[0])
    notes = _guard_rows(model, cohort, allow_in_sample)
    everyone = attrs.evolve(cohort, rows=np.arange(len(frame)))
    groups = read_groups(everyone, to_names(by), everyone.rows)
    reference = None if fit.reference is None else fit.reference.resolve()
    if omitted := [name for name in z if reference and name not in reference.outcomes]:
        notes.append(f"The joint centile omits {format_list(omitted)}: cross-fitting failed.")
    scores = _score_people(z, reference)
    keys = {"row": everyone.rows, **read_identifiers(frame, roles.id, slice(None))}
    keys |= {g.by: get_column(frame, g.by, allow_ambiguous=True) for g in groups}
    people = pd.DataFrame(keys | scores)
    for reason, count in people.loc[people["note"] != "", "note"].value_counts().items():
        notes.append(f"There is no joint centile in {format_count(count)}: {reason}.")
    groups = groups or [Group("", "all", np.ones(len(frame), bool))]
    tables = [_test_group(z, group, model, frame, reference) for group in groups]
    table = pd.concat(tables, ignore_index=True).assign(q_value=np.nan)
    is_tested = table["p_value"].notna()
    table.loc[is_tested, "q_value"] = scipy.stats.false_discovery_control(
        table.loc[is_tested, "p_value"]
    )
    table["deviates"] = table["q_value"] < _FALSE_DISCOVERY_RATE
    findings = tuple(_describe_group(group, table, people) for group in groups)
    index = data.index if isinstance(data, pd.DataFrame) else frame.index
    return Deviations(people.set_axis(index), table, z.set_axis(index), findings, tuple(notes))


def _guard_rows(model: OutcomeModel, cohort: Cohort, allow: bool) -> list[str]:
    remedy = (
        "Such rows deviate less than new people do. Leave them out, or pass allow_in_sample=True."
    )
    checks = [guard.check(cohort, "data", remedy, allow) for guard in model.select_guards()]
    return [check.note.text for check in checks if check.is_reused]


def _score_people(z: pd.DataFrame, reference: Reference | None) -> dict[str, object]:
    values, reason = z.to_numpy(), f"under {MIN_OBSERVED_SHARE:.0%} of the outcomes have a z-score"
    if reference is not None:
        distances = compute_distances(z[list(reference.outcomes)].to_numpy(), reference.correlation)
        centiles = reference.compute_centiles(distances)
    elif values.shape[1] == 1:
        distances = values[:, 0] ** 2
        centiles = scipy.special.chdtr(1, distances)
    else:
        distances, centiles, reason = *np.full((2, len(z)), np.nan), _NO_REFERENCE_NOTE
    below, above = (values < -EXTREME_Z).sum(axis=1), (values > EXTREME_Z).sum(axis=1)
    return {
        "measures": (~np.isnan(values)).sum(axis=1),
        "below": below,
        "above": above,
        "extremes": below + above,
        "distance": distances,
        "joint_centile": centiles,
        "note": np.where(np.isnan(centiles), reason, ""),
    }


def _test_group(
    z: pd.DataFrame,
    group: Group,
    model: OutcomeModel,
    frame: pd.DataFrame,
    reference: Reference | None,
) -> pd.DataFrame:
    """Test each side's count of people against a beta-binomial, since they share the fit's error.

    Each person counts once, by their share of extreme visits.
    """
    rows, people = z[group.members], np.arange(len(frame), dtype=np.float64)
    if model.roles.id is not None and has_column(frame, model.roles.id):
        people = read_labels(get_column(frame, model.roles.id)).values
    sides = [
        is_extreme.astype(float).where(rows.notna()).groupby(people[group.members]).mean()
        for is_extreme in (rows < -EXTREME_Z, rows > EXTREME_Z)
    ]
    n, shares = sides[0].count().to_numpy(), np.array([side.mean() for side in sides])
    expected = np.full(shares.shape, _NOMINAL_SHARE)
    if reference is not None:  # where the model fits badly, healthy people are extreme more often
        indices = z.columns.get_indexer(pd.Index(reference.outcomes))
        expected[:, indices] = reference.extreme_shares.clip(_NOMINAL_SHARE, 0.99)
    variance = _SHARE_VARIANCE * _estimate_shared_error(model, frame, group.members)
    size = max(_NOMINAL_SHARE * (1 - _NOMINAL_SHARE) / max(variance, 1e-9) - 1, 1)
    counts = np.nan_to_num(shares * n).round()
    tails = scipy.stats.betabinom.sf(counts - 1, n, size * expected, size * (1 - expected))
    return pd.DataFrame(
        {"by": group.by, "group": group.label, "outcome": z.columns, "n": n}
        | {"mean_z": rows.mean().to_numpy(), "below": shares[0], "above": shares[1]}
        | {"extreme": shares.sum(axis=0), "expected": expected.sum(axis=0)}
        | {"p_value": np.where(n > 0, (2 * np.min(tails, axis=0)).clip(0, 1), np.nan)}
    )


def _estimate_shared_error(model: OutcomeModel, frame: pd.DataFrame, members: Mask) -> float:
    """Return 1 / the effective number of reference rows behind these rows' predictions.

    A level has its calibration rows or, failing those, an equal share of the training rows.
    """

    def compute_squared_shares(codes: Array, level_count: int) -> Array:
        known = codes[members & ~np.isnan(codes)].astype(np.intp)
        return (np.bincount(known, minlength=level_count) / max(len(known), 1)) ** 2

    error = 1.0
    for column, fitted in zip(model.schema.columns, model.model_columns, strict=True):
        if count := len(fitted.levels or ()):
            squares = compute_squared_shares(column.encode(get_column(frame, column.name)), count)
            error += max(count * squares[:count].sum() - 1, 0)
    error = error / model.row_count if model.row_count else 0.0
    for step in model.calibrations:
        if len(sizes := np.array(step.unit_counts)):
            squares = compute_squared_shares(step.encode_groups(frame), len(sizes))
            error += (squares[sizes > 0] / sizes[sizes > 0]).sum()
    return float(error)


def _describe_group(group: Group, table: pd.DataFrame, people: pd.DataFrame) -> str:
    rows = table[(table["by"] == group.by) & (table["group"] == group.label) & (table["n"] > 0)]
    deviating = rows[rows["deviates"]].sort_values("p_value", kind="stable")
    listed = [
        f"{row['outcome']} ({row['below']:.0%} low, {row['above']:.0%} high)"
        for row in deviating.to_dict("records")
    ]
    subject = f"The group {group.by} = {group.label}" if group.by else "The whole group"
    text = (
        f"{subject} deviates in {len(deviating):,} of {len(rows):,} outcomes, at a false discovery "
        f"rate of {_FALSE_DISCOVERY_RATE:.0%}"
        + (f": {format_list(listed, max_count=3)}." if listed else ".")
    )
    if len(centiles := people.loc[group.members, "joint_centile"].dropna()):
        text += (
            f" The joint centile is above the 99th in {(centiles > 0.99).sum():,} of its "
            f"{format_count(len(centiles))}."
        )
    return text
