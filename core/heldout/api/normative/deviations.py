"""`score_deviations`: how far people and their groups lie from a normative model."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd
import scipy
lazy from matplotlib.figure import Figure

from heldout.analyses.suppression import MIN_GROUP_SIZE
from heldout.arrays import Array, Mask
from heldout.data.cells import read_labels
from heldout.data.cohort import Cohort, adapt_roles
from heldout.data.groups import Group, read_groups
from heldout.data.roles import to_names
from heldout.data.table import Table, get_column, has_column
from heldout.errors import DataError, format_count, format_list
from heldout.fitted.fit import Fit, select_continuous
from heldout.fitted.outcome_model import AVERAGE_LEVEL, OutcomeModel
from heldout.fitted.prediction_table import read_identifiers
from heldout.fitted.reference import (
    EXTREME_Z,
    MAX_Z,
    MIN_OBSERVED_SHARE,
    MIN_REFERENCE_ROWS,
    Reference,
    compute_distances,
)
from heldout.reporting.blocks import Bullets
from heldout.reporting.terminal import render_text
lazy from heldout.api.normative.deviation_plot import plot_deviations

_FALSE_DISCOVERY_RATE = 0.05
_SIDES = "below", "above"
_MAX_COMPARED_OUTCOMES = 5
_NOMINAL_SHARE = float(scipy.special.ndtr(-EXTREME_Z))
# The variance of the true share beyond one limit, if one row estimated the mean and the sd.
_SHARE_VARIANCE = np.exp(-(EXTREME_Z**2)) / (2 * np.pi) * (1 + EXTREME_Z**2 / 2)
_AVERAGED_NOTE = (
    "The z-scores are on the population's curve, so they include the effect of {}. No group is "
    "tested, since its people may share that effect, and the joint centile is approximate."
)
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
            `above` and `extremes`, then `distance`, `joint_centile`, `note` and `support`.
        groups: For each group and outcome: `by`, `group`, `outcome`, `n`, `mean_z`, the shares
            `below`, `above` and `extreme`, and their norms `expected_below`, `expected_above` and
            `expected`. Too many extremes on a side give `p_value`, `q_value` (Benjamini-Hochberg,
            over the table), `deviates` (q < 0.05), `deviates_below` and `deviates_above`. A
            `mean_z` other than 0 gives `mean_p_value`, `mean_q_value` and `shifted`.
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
        return plot_deviations(self.groups)

    def __repr__(self) -> str:
        heading = f"Deviations of {format_count(len(self.people))} from the normative model"
        return render_text([heading, Bullets([*self.findings, *self.notes])])


def score_deviations(
    fit: Fit,
    data: Table,
    *,
    by: str | Sequence[str] | None = None,
    average_over: str | Sequence[str] | None = None,
    allow_in_sample: bool = False,
) -> Deviations:
    """Score people, such as patients, against a fit to healthy people.

    The joint centile ranks z' R^-1 z among the fit's training rows, predicted out of fold. The
    first call on a fit of several outcomes cross-fits them, which takes as long as five fits.

    Args:
        fit: A fit of one or more continuous outcomes.
        data: The people, with the outcomes and the predictors.
        by: Columns whose groups are each compared with the reference, such as a diagnosis.
        average_over: As in `Fit.predict`, for a site without healthy people. No group is tested.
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
    averaged = to_names(average_over)
    z = pd.DataFrame(fit._compute_z(frame, averaged))
    if not (is_observed := z.notna().any()).any():
        raise DataError("No row of `data` has both an outcome and all the predictors.")
    frame = frame.assign(
        **{name: AVERAGE_LEVEL for name in averaged if not has_column(frame, name)}
    )
    names = z.columns[is_observed][:_MAX_COMPARED_OUTCOMES]
    models = [fit.fitted[name].accept_any_level(frame, averaged) for name in names]
    cohorts = [_read_cohort(model, frame) for model in models]
    model, cohort = models[0], cohorts[0]
    notes = _guard_rows(models, cohorts, allow_in_sample)
    notes += [_AVERAGED_NOTE.format(format_list(averaged))] * bool(averaged)
    everyone = attrs.evolve(cohort, rows=np.arange(len(frame)))
    groups = read_groups(everyone, to_names(by), everyone.rows)
    reference = None if fit.reference is None else fit.reference.resolve()
    if omitted := [name for name in z if reference and name not in reference.outcomes]:
        notes.append(f"The joint centile omits {format_list(omitted)}: cross-fitting failed.")
    scores = _score_people(z, reference)
    keys = {"row": everyone.rows, **read_identifiers(frame, model.roles.id, slice(None))}
    keys |= {g.by: get_column(frame, g.by, allow_ambiguous=True) for g in groups}
    people = pd.DataFrame(keys | scores).assign(support="unknown")
    predicting, rows = fit.fitted[names[0]].average_over(frame, averaged)
    if (is_outside := predicting.find_outside(predicting.schema.encode_features(rows))) is not None:
        support = np.where(is_outside, "outside", "inside")
        people["support"] = np.where(people["measures"] > 0, support, "unknown")
    if count := int((people["support"] == "outside").sum()):
        notes.append(
            f"A predictor is outside its training range in {format_count(count)}, whose scores "
            "are extrapolated: see `support`."
        )
    if count := sum(int(group.members.sum()) < MIN_GROUP_SIZE for group in groups):
        notes.append(
            f"{count:,} of the {len(groups):,} groups have fewer than {MIN_GROUP_SIZE} rows. `by` "
            "makes a group of each distinct value, so bin a numeric column first."
        )
    for reason, count in people.loc[people["note"] != "", "note"].value_counts().items():
        notes.append(f"There is no joint centile in {format_count(count)}: {reason}.")
    groups = groups or [Group("", "all", np.ones(len(frame), bool))]
    tables = [_test_group(z, group, model, frame, reference) for group in groups]
    table = pd.concat(tables, ignore_index=True)
    if averaged:
        table[["p_below", "p_above", "mean_p_value"]] = np.nan
    table = _control_false_discoveries(table)
    findings = tuple(_describe_group(group, table, people) for group in groups)
    index = data.index if isinstance(data, pd.DataFrame) else frame.index
    return Deviations(people.set_axis(index), table, z.set_axis(index), findings, tuple(notes))


def _read_cohort(model: OutcomeModel, frame: pd.DataFrame) -> Cohort:
    roles = attrs.evolve(model.roles, weights=None, cluster=None, strata=None)
    return model.schema.read_cohort(frame, adapt_roles(frame, roles)[0])


def _guard_rows(
    models: Sequence[OutcomeModel], cohorts: Sequence[Cohort], allow: bool
) -> list[str]:
    """Check the first outcome's rows. One that matches in under half its outcomes is not reused."""
    remedy = (
        "Such rows deviate less than new people do. Leave them out, or pass allow_in_sample=True."
    )
    checks = []
    for guards in zip(*(model.select_guards() for model in models), strict=True):
        votes = np.zeros(len(cohorts[0].frame))
        for guard, cohort in zip(guards, cohorts, strict=True):
            if (is_match := guard.find_matches(cohort)) is not None:
                votes[cohort.rows] += np.where(is_match, 1, -1)
        max_match_count = int((votes[cohorts[0].rows] >= 0).sum())
        checks.append(guards[0].check(cohorts[0], "data", remedy, allow, max_match_count))
    return [check.note.text for check in checks if check.is_reused]


def _control_false_discoveries(table: pd.DataFrame) -> pd.DataFrame:
    """Replace each side's p-value by the columns of the tests of extremes and of means."""

    def adjust_p_values(p_values: pd.Series[float]) -> pd.Series[float]:
        tested = p_values.dropna()
        return pd.Series(scipy.stats.false_discovery_control(tested), tested.index, float)

    sides = pd.DataFrame({side: table.pop(f"p_{side}") for side in _SIDES})
    table["p_value"] = sides.min(axis=1)
    table["q_value"] = adjust_p_values(table["p_value"])
    table["deviates"] = table["q_value"] < _FALSE_DISCOVERY_RATE
    for side in _SIDES:
        table[f"deviates_{side}"] = sides[side] <= table.loc[table["deviates"], "p_value"].max()
    table["mean_p_value"] = table.pop("mean_p_value")
    table["mean_q_value"] = adjust_p_values(table["mean_p_value"])
    return table.assign(shifted=table["mean_q_value"] < _FALSE_DISCOVERY_RATE)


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

    Each person counts once, by their share of extreme visits. The standard error of the mean
    z-score also includes the fit's error.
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
    shared_error = _estimate_shared_error(model, frame, group.members)
    variance = _SHARE_VARIANCE * shared_error
    size = max(_NOMINAL_SHARE * (1 - _NOMINAL_SHARE) / max(variance, 1e-9) - 1, 1)
    counts = np.nan_to_num(shares * n).round()
    # The lower tail of the other people, since `sf` is 1 - cdf, and so 0 below about 1e-15.
    tails = scipy.stats.betabinom.cdf(n - counts, n, size * (1 - expected), size * expected)
    p_values = np.where(n > 0, np.clip(2 * tails, 0, 1), np.nan)
    means = rows.clip(-MAX_Z, MAX_Z).groupby(people[group.members]).mean()
    # A few people may vary less than the reference does by chance.
    standard_errors = np.sqrt(np.fmax(means.var().to_numpy(), 1) / n.clip(1) + shared_error)
    mean_z = means.mean().to_numpy()
    return pd.DataFrame(
        {"by": group.by, "group": group.label, "outcome": z.columns, "n": n}
        | {"mean_z": mean_z, "below": shares[0], "above": shares[1]}
        | {"extreme": shares.sum(axis=0), "expected_below": expected[0]}
        | {"expected_above": expected[1], "expected": expected.sum(axis=0)}
        | {"p_below": p_values[0], "p_above": p_values[1]}
        | {"mean_p_value": 2 * scipy.special.ndtr(-np.abs(mean_z) / standard_errors)}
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
    shifts = [
        f"{row['outcome']} ({row['mean_z']:+.2f})"
        for row in rows[rows["shifted"]].sort_values("mean_p_value").to_dict("records")
    ]

    def describe_outcomes(items: Sequence[str]) -> str:
        if not items:
            return "no outcome"
        total = format_count(len(rows), "outcome")
        return f"{len(items):,} of {total}: {format_list(items, max_count=3)}"

    text = (
        f"{subject} has a shifted mean z-score in {describe_outcomes(shifts)}. It has too many "
        f"extremes in {describe_outcomes(listed)}. The false discovery rate is "
        f"{_FALSE_DISCOVERY_RATE:.0%} for each test."
        if rows["p_value"].notna().any()
        else f"{subject} is not tested."
    )
    if len(centiles := people.loc[group.members, "joint_centile"].dropna()):
        text += (
            f" The joint centile is above the 99th in {(centiles > 0.99).sum():,} of its "
            f"{format_count(len(centiles))}."
        )
    return text
