"""From significance tests to findings in plain language."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from heldout.analyses.diagnostics.conditional import PARTS, ConditionalTest, Region
from heldout.analyses.suppression import MIN_GROUP_SIZE
from heldout.arrays import Array
from heldout.contracts.calibration_tests import Claim, DriftWording, LevelTest
from heldout.contracts.metric import Metric
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.scored import Scored
from heldout.reporting.titles import get_display_name
from heldout.stats.multiplicity import adjust_holm
from heldout.stats.significance import TestResult, run_wald_test

_REVERSAL_LEVEL = 1e-3
# Risks are saturated if a class is observed this many times as often as it is predicted.
_MIN_SATURATION_RATIO = 20
_MAX_POSSIBLE_FINDINGS = 2


def describe_drifts(
    wording: Mapping[str, DriftWording], overall: LevelTest, tests: Sequence[ConditionalTest]
) -> list[Claim]:
    """Return one claim for each test of location or scale."""
    claims, by_key = [], {_get_key(test): test for test in tests}
    for part in PARTS:
        pooled = getattr(overall, part)
        text = _format_drift(overall.get_wording(part) or wording[part], pooled.drift, "overall")
        claims.append(Claim(part, text, pooled.p, is_overall=True, table_p=pooled.p))
    table_p = adjust_holm(
        np.array([[test.result.location.p, test.result.scale.p] for test in tests])
    )
    for test, p_values in zip(tests, table_p, strict=True):
        for part, p_value in zip(PARTS, p_values, strict=True):
            result = getattr(test.result, part)
            implied_by = tuple(_find_implying_topics(test, part, getattr(overall, part), by_key))
            text = _describe_region(test, part, wording[part])
            claims.append(
                Claim(_get_topic(test, part), text, result.p, implied_by, table_p=p_value)
            )
    return claims


def describe_reversal(rows: Scored, has_classes: bool, claims: list[Claim]) -> list[Claim]:
    """If higher predictions go with lower outcomes, have each claim say that."""
    if not (weights := rows.weights.matrix[0]).any():
        return claims
    scores = weights * rows.within_folds(rows.prediction.point) * rows.within_folds(rows.y)
    if scores.sum() >= 0 or not run_wald_test(rows, scores[:, None]) < _REVERSAL_LEVEL:
        return claims
    text = "The predictions seem reversed: higher ones go with " + (
        "fewer events. Check whether they are the probabilities of survival, or of the other class."
        if has_classes
        else "lower outcomes. Check their sign."
    )
    return _replace_claims(claims, "reversed", text)


def describe_saturation(rows: Scored, claims: list[Claim]) -> list[Claim]:
    """If the risks are near 0 or near 1, and the outcomes are not, have each claim say that."""
    if not (is_weighted := rows.weights.matrix[0] > 0).any():
        return claims
    for limit in (0, 1):
        observed, predicted = np.abs(rows.y - limit), np.abs(rows.prediction.mean - limit)
        ratio_bound = _MIN_SATURATION_RATIO * rows.weights.mean(predicted)[0]
        is_counted = observed[is_weighted].sum() >= MIN_GROUP_SIZE
        if is_counted and rows.weights.mean(observed)[0] > ratio_bound:
            text = (
                f"Nearly all risks are close to {('zero', 'one')[limit]}, unlike the outcomes. For "
                "a published model, check that the coefficients are the logarithms of the odds or "
                "hazard ratios, the intercept or `centre`, and the units of the predictors and "
                "of any follow-up time."
            )
            return _replace_claims(claims, "saturated", text)
    return claims


def _replace_claims(claims: Sequence[Claim], topic: str, text: str) -> list[Claim]:
    """The p-values stay, so that the adjustment for the number of tests is the same."""
    return [Claim(topic, text, c.p_value, is_overall=True, table_p=c.table_p) for c in claims]


def describe_intervals(
    table: pd.DataFrame, metrics: Sequence[LabelledPlugin[Metric]]
) -> Iterator[Claim]:
    """Yield a claim for each headline calibration metric whose interval excludes its ideal."""
    for metric in metrics:
        if isinstance(ideal := metric.plugin.better, float) and metric.plugin.headline:
            rows = table[table["metric"] == metric.label]
            for horizon, text in describe_excluded_ideal(rows, get_display_name(metric), ideal):
                yield Claim(metric.label + horizon, text, np.nan, is_overall=True, table_p=0)


def describe_excluded_ideal(
    rows: pd.DataFrame, title: str, ideal: float
) -> Iterator[tuple[str, str]]:
    """Yield the horizon's suffix and a sentence for each row whose interval excludes `ideal`."""
    for row in rows.to_dict("records"):
        if row["lower"] > ideal or row["upper"] < ideal:
            horizon = f" at {row['horizon']:g}" if "horizon" in row else ""
            estimate, lower, upper = (
                _format_distinct(row[key], ideal, 3) for key in ("estimate", "lower", "upper")
            )
            text = (
                f"{title}{horizon} is {estimate}, and its 95% interval ({lower} to {upper}) "
                f"excludes {ideal:g}."
            )
            yield horizon, text


def select_findings(
    claims_by_outcome: Mapping[str, Sequence[Claim]], imprecision: Mapping[str, Sequence[str]]
) -> list[tuple[str, str, float, str]]:
    """Return the rows of the `findings` table.

    Its `kind` is "miscalibration" for a claim that is significant after Holm's adjustment for all
    tests. If there is none, it is "possible" for one that a table or an interval shows as
    significant, and otherwise "none". "imprecision" says that there are too few rows to judge.
    """
    claims = [(name, claim) for name, group in claims_by_outcome.items() for claim in group]
    adjusted = adjust_holm(np.array([claim.p_value for _, claim in claims]))
    test_count = int(np.isfinite(adjusted).sum())
    rows = [
        (name, c.finding, p, "miscalibration") for name, c, p in _select_claims(claims, adjusted)
    ]
    if not rows:
        possible = _select_claims(claims, np.array([claim.table_p for _, claim in claims]))
        # An interval and a test of all the rows would report the same miscalibration twice.
        with_interval = {name for name, claim, _ in possible if claim.table_p == 0}
        possible = [
            (name, claim, p)
            for name, claim, p in possible
            if claim.table_p == 0 or not (claim.is_overall and name in with_interval)
        ]
        qualifier = f"That may be chance, given the {test_count:,} tests made."
        rows = [
            (name, f"{claim.finding} {qualifier}", np.nan, "possible")
            for name, claim, _ in possible[:_MAX_POSSIBLE_FINDINGS]
        ]
    rows += [
        (name, text, np.nan, "imprecision") for name, texts in imprecision.items() for text in texts
    ]
    if test_count and not rows:
        text = f"No miscalibration was found in {test_count:,} tests. That is not proof of none."
        rows = [("", text, np.nan, "none")]
    return rows


def _select_claims(
    claims: Sequence[tuple[str, Claim]], p_values: Array
) -> list[tuple[str, Claim, float]]:
    """Return the strongest significant claim of each topic that no other implies, overall first."""
    significant = sorted(
        np.flatnonzero(p_values < 0.05).tolist(),
        key=lambda i: (not claims[i][1].is_overall, p_values[i]),
    )
    topics = {(claims[i][0], claims[i][1].topic) for i in significant}
    selected, seen = [], set[tuple[str, str]]()
    for index in significant:
        name, claim = claims[index]
        # Different topics have the same text if it omits the details of a small group.
        keys = {(name, claim.topic), (name, claim.finding)}
        if not seen & keys and not topics & {(name, topic) for topic in claim.implied_by}:
            selected.append((name, claim, float(p_values[index])))
            seen |= keys
    return selected


type _Key = tuple[str, str, str, str]


def _get_key(test: ConditionalTest) -> _Key:
    return (
        test.covariate,
        test.level,
        *((test.group.by, test.group.label) if test.group else ("", "")),
    )


def _get_topic(test: ConditionalTest, part: str) -> str:
    """Level a within group b has the same rows, and so the same topic, as b within a."""
    key = _get_key(test)
    return repr((part, *sorted([key[:2], key[2:]])))


def _find_implying_topics(
    test: ConditionalTest, part: str, overall: TestResult, tests: Mapping[_Key, ConditionalTest]
) -> Iterator[str]:
    """Yield the topics of wider sets of rows whose drift accounts for that of `test`."""
    result, pooled = getattr(test.result, part), tests.get((test.covariate, test.level, "", ""))
    if test.level:
        wider = [pooled, tests.get((test.group.by, test.group.label, "", ""))] if test.group else []
        parents = [(_get_topic(t, part), getattr(t.result, part)) for t in wider if t]
        yield from (
            topic for topic, parent in [(part, overall), *parents] if _explains(parent, result)
        )
    elif test.group and pooled and part in test.curves and part in pooled.curves:
        assert test.grid is not None
        assert pooled.grid is not None
        curve = test.curves[part]
        expected = np.interp(test.grid[0], pooled.grid[0], pooled.curves[part].fitted)
        if np.mean(np.abs(curve.fitted - expected) / np.maximum(curve.se, 1e-300)) < 1.5:
            yield _get_topic(pooled, part)


def _explains(whole: TestResult, subset: TestResult) -> bool:
    """Return whether a subset drifts the same way as the whole, and not clearly further."""
    excess = (subset.drift - whole.drift) * np.sign(whole.drift)
    se = np.sqrt(max(subset.se**2 - whole.se**2, 0))  # of their difference
    return bool(subset.drift * whole.drift > 0 and excess <= 2 * se + 1e-12)


def _format_drift(wording: DriftWording, drift: float, region: str) -> str:
    direction = wording.describe_direction(drift)
    value = _format_distinct(wording.ideal + drift, wording.ideal, 2)
    return f"{direction} {region} ({wording.measure} {value})."


def _format_distinct(value: float, ideal: float, digits: int) -> str:
    """Format `value` with `digits` significant digits, or more if it would round to `ideal`."""
    rounded = (float(f"{value:.{count}g}") for count in range(digits, 7))
    return f"{next((number for number in rounded if number != ideal), value):g}"


def _describe_region(test: ConditionalTest, part: str, wording: DriftWording) -> str:
    """Return the finding of one test. Any figure in it is that of the rows that it names."""
    name, drift = test.covariate, getattr(test.result, part).drift
    group = "" if test.group is None else f" and {test.group.by} is {test.group.label}"
    if test.n < MIN_GROUP_SIZE:
        return f"Predictions are miscalibrated in a group of {name} with too few rows to show."
    if test.level:
        wording = test.result.get_wording(part) or wording
        return _format_drift(wording, drift, f"where {name} is {test.level}{group}")
    low, high, drift = test.regions.get(part, Region(np.nan, np.nan, np.nan))
    if np.isnan(drift):
        return f"The {wording.measure} changes along {name}{group.replace('and', 'where', 1)}."
    span = f"{low:,.10g}" if low == high else f"from {low:,.10g} to {high:,.10g}"
    if np.isinf(low) or np.isinf(high):
        span = f"{high:,.10g} or less" if np.isinf(low) else f"{low:,.10g} or more"
    return _format_drift(wording, drift, f"where {name} is {span}{group}")
