"""Each number in a summary, a finding or a figure's annotation is recomputed from the raw rows.

A sentence with a digit must match a pattern in `SENTENCE_CHECKS`. A figure's text with a digit must
be verified by a function in `FIGURE_CHECKS`, or be one of `LABELS`. Numbers that depend on
resamples (limits, pooled estimates, p-values and corrected scores) are compared with their tables.
"""

import itertools
import re
from decimal import Decimal

import attrs
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.colors import same_color
from matplotlib.text import Text
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import confusion_matrix
from statsmodels.stats.weightstats import DescrStatsW

import heldout
from heldout.analyses.diagnostics.blocks import _TITLES
from heldout.analyses.groups.blocks import _list_metric_sets
from heldout.analyses.relabelling import relabel_view
from heldout.reporting.blocks import Bullets, Grid, Heading
from heldout.reporting.canvas import get_colour
from heldout.reporting.titles import Titles
from heldout.results.page import collect_sections, collect_view_figures
from tests import recomputation_support as recompute
from tests.support import PREDICTORS, make_bootstrap, run_study

HORIZONS, THRESHOLDS, CLASSES = [2, 401], [0.2, 0.35], ["ill", "mild", "well"]
KINDS = {
    "binary": {"outcome": "event"},
    "continuous": {"outcome": "sbp"},
    "multiclass": {"outcome": "grade", "outcome_kind": "multiclass"},
    "survival": {"outcome": "status", "time": "time", "horizon": HORIZONS[1]},
}
LEARNERS = {
    "binary": "logistic",
    "continuous": "linear",
    "multiclass": "logistic",
    "survival": "cox",
}
SPLITTERS = {
    "holdout": {"train_share": 0.3},
    "kfold": {"folds": 2, "repeats": 2},
    "leave_group_out": {"column": "ward"},
    "temporal": {"column": "year", "test_from": 2},
    "rolling_origin": {"column": "year", "test_from": [2, 3]},
}
ENTRY_POINTS = [*SPLITTERS, "test", "evaluate", "assess"]
# To save time, only these cases draw every figure, and have every default metric.
FIGURE_CASES = {
    "binary": ("kfold",),
    "continuous": ("holdout",),
    "multiclass": ("evaluate",),
    "survival": ("evaluate",),
}
SELECTED_FIGURES = {
    ("binary", "assess"): ["calibration", "roc"],
    ("binary", "temporal"): ["decision_curve", "effects"],
    ("binary", "leave_group_out"): ["pooled"],
    ("continuous", "kfold"): ["predictions"],
    ("multiclass", "kfold"): ["confusion", "roc"],
    ("survival", "leave_group_out"): ["pooled"],
    ("survival", "temporal"): ["incidence", "effects"],
}
SELECTED_METRICS = {
    "binary": ["auc", "calibration_slope", "net_benefit", "brier"],
    "continuous": ["r2", "cover_95", "crps"],
    "multiclass": ["auc", "brier"],
    "survival": ["auc", "oe_ratio", "net_benefit"],
}
TERMS = {"full": PREDICTORS, "reduced": ["exposed", "age"]}
METRIC_NAMES = {
    "AUC": "auc",
    "Uno's C": "uno_c",
    "O:E ratio": "oe_ratio",
    "O:E": "oe_ratio",
    "In the large": "citl",
    "Calibration slope": "calibration_slope",
    "Slope": "calibration_slope",
    "ICI": "ici",
    "Net benefit": "net_benefit",
    "Brier score": "brier",
    "Log loss": "log_loss",
    "Accuracy": "accuracy",
    "R²": "r2",
    "RMSE": "rmse",
    "CRPS": "crps",
    "95% coverage": "cover_95",
}
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?%?"
METRIC = rf"(?:{'|'.join(METRIC_NAMES)})(?: at \d+%)?"
# In a pattern, `{name}` captures one of these, or else a number.
FIELDS = {
    "metric": METRIC,
    "measure": "|".join(recompute.DRIFTS),
    "region": r"overall|where .+",
    "values": ".+",
    **dict.fromkeys(["learner", "name", "noun", "side", "direction"], r"[a-z-]+"),
}
AT_HORIZON = "(?: at horizon {horizon})?"
ESTIMATE = r"{estimate}(?: \(95% interval {lower} to {upper}\))?"
# Names with a digit, which quote nothing.
LABELS = rf"{METRIC}|1 . specificity|(Calibration slope|Mean z²) minus 1|P\d+|exposed = [01]"
SENTENCE_CHECKS, FIGURE_CHECKS = {}, {}


def simulate_rows(seed, row_count=600):
    """The outcomes are convex in age, with another slope in one ward. No learner allows for it."""
    rng = np.random.default_rng(seed)
    x, exposed = rng.normal(size=row_count), rng.integers(2, size=row_count)
    ward, site = rng.choice(list("uvwxz"), row_count), rng.choice(list("ab"), row_count)
    signal = x * np.where(ward == "u", -1, 1.4) + 0.9 * x**2 + 0.5 * exposed - 1.6
    event, risk = rng.binomial(1, expit(signal)), expit(1.5 * x - 0.7)
    times = rng.exponential(
        [100 * np.exp(-3 * signal.clip(-2, 1)), *[np.full(row_count, 1500)] * 2]
    )
    columns = {"age": 50 + 10 * x, "exposed": exposed, "site": site, "ward": ward}
    return pd.DataFrame(columns).assign(
        year=rng.integers(1, 4, row_count),
        weight=rng.uniform(1, 2, row_count) * (1 + exposed),
        event=event,
        sbp=120 + 5 * signal + 3 * rng.standard_t(3, row_count),
        grade=np.where(event, "ill", rng.choice(CLASSES[1:], row_count, p=[0.15, 0.85])),
        time=times.min(axis=0),
        status=np.array([1, 2, 0])[times.argmin(axis=0)],
        risk=risk,
    )


@attrs.frozen
class Case:
    """A result, with the table that it scored and the separate training table, if any."""

    kind: str
    entry_point: str
    data: pd.DataFrame
    training: pd.DataFrame | None
    is_weighted: bool
    result: heldout.Result
    report: heldout.Report | None = None
    _cache: dict = attrs.field(factory=dict)

    @property
    def learners(self):
        return list(self.result.reports)

    @property
    def horizons(self):
        return self.result.outcome.horizons or [None]

    def add_outcome(self, rows, horizon=None):
        rows = rows.assign(
            y=rows[KINDS[self.kind]["outcome"]], w=rows["weight"] ** self.is_weighted
        )
        if horizon is None:
            return rows
        return rows.assign(horizon=horizon, y=1.0 * ((rows["y"] == 1) & (rows["time"] <= horizon)))

    def list_repeats(self, learner=None, horizon=None, label=None):
        """Return the rows of each repeat. Only predictions and folds come from the result."""
        key = learner or self.learners[0], float(horizon) if horizon else self.horizons[0]
        if key not in self._cache:
            table = select_rows(self.result.predictions, learner=key[0], horizon=key[1])
            parts = table.groupby(table.get("repeat", np.ones(len(table))))
            self._cache[key] = [self._join_predictions(part, *key) for _, part in parts]
        return [recompute.select_class(rows, label) if label else rows for rows in self._cache[key]]

    def get_rows(self, learner=None, horizon=None, label=None):
        """Return the first repeat, which the diagnostics and the curves describe."""
        return self.list_repeats(learner, horizon, label)[0]

    def compute_prevalences(self, rows):
        """Return the event rate in the training rows of each row's fold."""
        horizon, rates = rows["horizon"].iloc[0] if "horizon" in rows else None, {}
        for fold, tested in rows.groupby("fold"):
            training = self.data.drop(tested.index) if self.training is None else self.training
            if self.entry_point == "rolling_origin":
                training = training[training["year"] < tested["year"].min()]
            rates[fold] = recompute.compute_event_rate(self.add_outcome(training, horizon))
        return rows["fold"].map(rates)

    def find_score(self, table, metric, **keys):
        """Return the one row of a table for a metric's title, such as 'Net benefit at 20%'."""
        title, _, threshold = metric.partition(" at ")
        keys |= {"metric": METRIC_NAMES.get(title, title)}
        rows = select_rows(table, threshold=parse_number(threshold) if threshold else None, **keys)
        (row,) = rows.drop_duplicates([c for c in ("estimate", "lower") if c in rows]).to_dict(
            "records"
        )
        return row

    def assert_score(
        self, texts, metric, learner, horizon=None, label=None, by=None, group=None, table=None
    ):
        """Recompute the estimate, and compare the limits with `table`, by default the result's."""
        if table is None:
            table = self.result.tables["subgroups" if by else "classes" if label else "metrics"]
        keys = {"learner": learner, "horizon": horizon, "class": label, "by": by, "group": group}
        row, repeats = (
            self.find_score(table, metric, **keys),
            self.list_repeats(learner, horizon, label),
        )
        name, estimates = row["metric"], []
        for rows in repeats:
            if name == "net_benefit":
                given = row.get("threshold", self.result.study["threshold"])
                rows = rows.assign(threshold=given or self.compute_prevalences(rows))
            # The ICI over folds has a term chosen by a test. Later repeats' z is not stored.
            is_stored = (name == "ici" and rows["fold"].nunique() > 1) or (
                name in ("crps", "cover_95") and len(repeats) > 1
            )
            rows = rows[rows[by].astype(str) == group] if by else rows
            estimates.append(row["estimate"] if is_stored else recompute.METRICS[name](rows))
        assert_estimate(texts, row | {"estimate": np.mean(estimates)})

    def fit_all_rows(self, learner):
        """Return statsmodels' fit to all the rows, as a function that adds `p` to them."""
        rows = self.add_outcome(self.data if self.training is None else self.training).assign(
            fold=0
        )
        family = sm.families.Binomial() if self.kind == "binary" else sm.families.Gaussian()
        formula = f"y ~ {' + '.join(TERMS[learner])}"
        fit = sm.GLM.from_formula(formula, rows, family=family, var_weights=rows["w"]).fit()
        return lambda **columns: rows.assign(p=fit.predict(rows.assign(**columns)))

    def _join_predictions(self, table, learner, horizon):
        table = table.set_index("row")
        rows = self.add_outcome(self.data.iloc[table.index], horizon).assign(fold=table["fold"])
        if self.kind == "multiclass":
            return rows.join(table.filter(regex="^p_"))
        if self.kind == "continuous":
            z = self.result.reports[learner].scores.set_index("row")["z"]
            return rows.assign(p=table["mean"], z=z)
        return rows.assign(p=table["predicted"])


def run_case(kind, entry_point, is_weighted):
    data, training, report = simulate_rows(0), None, None
    roles, settings = KINDS[kind] | {"weights": "weight" if is_weighted else None}, {}
    learners = [{"name": LEARNERS[kind], "label": "full"}]
    is_resampled = kind == "binary" or entry_point == "leave_group_out"
    is_resampled |= entry_point in FIGURE_CASES[kind] and kind != "survival"
    settings["resampler"] = make_bootstrap(20) if is_resampled else None
    if entry_point not in (*FIGURE_CASES[kind], "assess"):
        settings["metrics"] = SELECTED_METRICS[kind]
    if (kind, entry_point) in (("binary", "test"), ("continuous", "evaluate")):
        settings["by"] = "ward"
    if entry_point in ("temporal", "evaluate") and kind == "survival":
        roles["horizon"] = HORIZONS
    if entry_point in ("test", "assess"):
        training = simulate_rows(1, 300)
    if kind in ("binary", "survival") and entry_point in ("temporal", "evaluate"):
        settings["threshold"] = THRESHOLDS if is_weighted else THRESHOLDS[0]
    if entry_point == "evaluate":
        data, predictions = add_predictions(data, kind)
        result = heldout.evaluate(
            data, predictions=predictions, predictors="age", n_jobs=1, **roles, **settings
        )
    elif entry_point == "assess":
        fit = heldout.fit(learners[0], training, predictors=PREDICTORS, **roles)
        report = heldout.assess(fit, data, uncertainty="conditional", n_jobs=1, **settings)
        result = heldout.Result._from_view(report._view.get_value())  # the report's page
    elif entry_point == "test":
        data, training = (add_leaked_predictor(rows, kind) for rows in (data, training))
        learners[0]["formula"], roles["predictors"] = "age", ["age", "stay"]
        result = run_study(training, data, learners=learners, **roles, **settings)
    else:
        if entry_point == "holdout" and kind in ("binary", "continuous"):
            learners.append(
                {"name": LEARNERS[kind], "label": "reduced", "formula": "exposed + age"}
            )
        if len(learners) > 1 or (entry_point == "temporal" and kind in ("binary", "survival")):
            settings |= {"exposure": "exposed", "refit_resampler": make_bootstrap(3)}
        if entry_point == "temporal":
            settings["optimism_resampler"] = make_bootstrap(5)
        splitter = {"name": entry_point} | SPLITTERS[entry_point]
        result = run_study(data, learners=learners, splitter=splitter, **roles, **settings)
    return Case(kind, entry_point, data, training, is_weighted, result, report)


def add_leaked_predictor(data, kind):
    leaked = {"continuous": data["sbp"] / 2, "survival": data.eval("status == 1 and time <= 401")}
    noise = np.random.default_rng(2).normal(0, 0.3, len(data))
    return data.assign(stay=leaked.get(kind, data["event"]) + noise)


def add_predictions(data, kind):
    """Return the table with predictions, and `predictions`. `coarse` has only three values."""
    risk, data = data["risk"], data.assign(sd=4.0)
    data = data.assign(coarse=risk.round().clip(0.15, 0.95).mask(risk.between(0.3, 0.5), 0.4))
    data = data.assign(
        mean=115 + 20 * risk, early=risk / 10, mild=(1 - risk) / 4, well=(1 - risk) * 3 / 4
    )
    return data, {
        "binary": {"full": "risk", "coarse": "coarse"},
        "continuous": {"full": {"mean": "mean", "sd": "sd"}},
        "multiclass": {"full": {"ill": "risk", "mild": "mild", "well": "well"}},
        "survival": {"full": dict(zip(HORIZONS, ["early", "coarse"], strict=True))},
    }[kind]


def select_rows(table, **keys):
    for name, value in keys.items():
        if value is not None and name in table:
            table = table[table[name] == (float(value) if name == "horizon" else value)]
    return table


def parse_number(text):
    return float(parse_decimal(text))


def parse_decimal(text):
    return Decimal(text.replace(",", "").removesuffix("%")).scaleb(-2 * text.endswith("%"))


def is_rounding(text, expected, digits=None):
    """Compare to the last printed digit, or to `digits` where trailing zeros are not printed."""
    if text == "<0.001":
        return expected < 0.001
    number = parse_decimal(text)
    exponent = number.as_tuple().exponent
    if digits:
        exponent = min(exponent, number.adjusted() + 1 - digits)
    return abs(float(number) - expected) <= 0.501 * 10.0**exponent


def assert_rounding(text, expected, digits=None):
    assert is_rounding(text, expected, digits), f"{text} is printed for {expected}"


def assert_estimate(texts, row, scale=1):
    """`texts` is the estimate and its limits, or a cell such as '0.82 (0.80, 0.85)'."""
    texts = re.findall(NUMBER, texts) if isinstance(texts, str) else filter(None, texts)
    values = [row[name] for name in ("estimate", "lower", "upper") if np.isfinite(row[name])]
    for text, value in zip(texts, values, strict=True):
        assert_rounding(text, scale * value)


@attrs.frozen
class Scope:
    """The learner, horizon, class and group that a sentence is about."""

    case: Case
    learner: str | None = None
    horizon: str | None = None
    label: str | None = None
    by: str | None = None
    group: str | None = None

    @property
    def rows(self):
        rows = self.case.get_rows(self.learner, self.horizon, self.label)
        return rows if self.by is None else rows[rows[self.by].astype(str) == self.group]


def register_sentence(*patterns):
    """Register a check, which receives the `Scope` and each field that a pattern captures."""

    def register(check):
        for pattern in patterns:
            pattern = re.sub(
                r"{([a-z_]+)}", lambda m: f"(?P<{m[1]}>{FIELDS.get(m[1], NUMBER)})", pattern
            )
            SENTENCE_CHECKS[re.compile(pattern + r"\.?", re.IGNORECASE)] = check
        return check

    return register


def check_text(scope, text):
    """Check each sentence of `text` that has a digit, and yield the name of its check."""
    if match := re.fullmatch(rf"({'|'.join(scope.case.learners)}): (.+)", text):
        scope, text = attrs.evolve(scope, learner=match[1]), match[2]
    # These sentences continue the one before them.
    for sentence in re.split(r"(?<=\.) (?!In a new|About )", text):
        pattern = r"(?:At horizon (\d+), |For class (\w+), )?(?:[Ww]here (\w+) is (\w+), )?(.*)"
        horizon, label, by, group, sentence = re.fullmatch(pattern, sentence).groups()
        if re.search(r"\d", sentence):
            matches = [(m, c) for p, c in SENTENCE_CHECKS.items() if (m := p.fullmatch(sentence))]
            assert len(matches) == 1, f"No single check accounts for {sentence!r}"
            ((match, check),) = matches
            try:
                keys = {"horizon": horizon, "label": label, "by": by, "group": group}
                check(attrs.evolve(scope, **keys), **match.groupdict())
            except AssertionError as error:
                error.add_note(text)
                raise
            yield check.__name__


@register_sentence("Scores are from {row_count} rows(?:, with {values})?")
def check_counts(scope, row_count, values):
    case = scope.case
    assert parse_number(row_count) == scope.rows.index.nunique()
    expected = [
        f"{case.get_rows(horizon=horizon)['y'].sum():,.0f} events"
        + (f" by horizon {horizon:g}" if horizon else "")
        for horizon in (case.horizons if case.kind in ("binary", "survival") else [])
    ]
    assert (values or "").removesuffix(".") == ", ".join(expected)


@register_sentence(
    "They are averaged over {count} repeats; the findings on calibration are from the first"
)
def check_repeats(scope, count):
    assert int(count) == len(scope.case.list_repeats())


def get_shown_contrasts(case):
    view = relabel_view(case.result._view, include_learners=False)
    names = [name for labels in _list_metric_sets(view) for name in labels]
    return view.select_metrics("group_contrasts", names).dropna(subset="p_adjusted")


@register_sentence(
    r"Scores were compared by [\w, ]+: adjusted p < 0.05 in {count} of {total} contrasts"
)
def check_contrast_count(scope, count, total):
    p_values = get_shown_contrasts(scope.case)["p_adjusted"]
    assert (int(count), int(total)) == ((p_values < 0.05).sum(), len(p_values))


@register_sentence(
    r"The smallest p \([^)]+\) is for .+: (?P<difference>[-+][\d.e-]+) "
    r"in (?P<groups>.+ against \w+)"
)
def check_smallest_contrast(scope, difference, groups):
    contrasts = get_shown_contrasts(scope.case)
    row = contrasts.iloc[contrasts["p_adjusted"].argmin()]
    assert float(difference) == pytest.approx(row["estimate"], rel=0.005)
    assert groups == f"{row['by']} {row['group']} against {row['reference']}"


@register_sentence("The event is {name} = {value}")
def check_event(scope, name, value):
    assert (name, value) == (KINDS[scope.case.kind]["outcome"], "1")


@register_sentence(
    r"The competing events are status = 2 \({count} rows\), "
    "at any time, among {total} analysed rows"
)
def check_competing_events(scope, count, total):
    tables = [table for table in (scope.case.data, scope.case.training) if table is not None]
    assert (int(count), int(total)) in [((t["status"] == 2).sum(), len(t)) for t in tables]


@register_sentence(
    "{count} of the {total} (?:test )?rows(?: of `[a-z]+`)? match a "
    "(?:training row|row used to fit this model)"
)
def check_reuse(scope, count, total):
    data = scope.case.data
    assert (int(count), int(total)) == (len(data.merge(scope.case.training)), len(data))


@register_sentence("{count} of the {total} rows have a predictor outside the training range")
def check_support(scope, count, total):
    is_inside = scope.rows["age"].between(*scope.case.training["age"].agg(["min", "max"]))
    assert (int(count), int(total)) == ((~is_inside).sum(), len(is_inside))


@register_sentence("The thresholds? (?:is|are) {values}, as given")
def check_given_thresholds(scope, values):
    assert list(map(float, values.split(", "))) == THRESHOLDS[: 1 + scope.case.is_weighted]


@register_sentence(
    "The threshold is the training (?:prevalence|risk by [a-z]+ horizon), {low}(?: to {high})?"
)
def check_default_threshold(scope, low, high):
    case = scope.case
    repeats = (rows for horizon in case.horizons for rows in case.list_repeats(horizon=horizon))
    prevalences = pd.concat(map(case.compute_prevalences, repeats))
    assert_rounding(low, prevalences.min(), digits=4)
    assert_rounding(high or low, prevalences.max(), digits=4)


@register_sentence(
    f"{{metric}}{AT_HORIZON} is {ESTIMATE} for {{learner}}",
    f"{{metric}}{AT_HORIZON} is best for {{learner}}(?:, [a-z]+)?, at {ESTIMATE}",
)
def check_headline(scope, metric, horizon, learner, estimate, lower, upper):
    case = scope.case
    case.assert_score([estimate, lower, upper], metric, learner, horizon)
    estimates = [
        case.find_score(case.result.metrics, metric, learner=other, horizon=horizon)["estimate"]
        for other in case.learners
    ]
    assert_rounding(estimate, (min if metric in ("Brier score", "CRPS") else max)(estimates))


@register_sentence(
    r"{metric}(?: at {horizon})? is {estimate}, and its 95% interval \({lower} to {upper}\) "
    "excludes {ideal}"
)
def check_interval(scope, metric, horizon, estimate, lower, upper, ideal):
    scope.case.assert_score([estimate, lower, upper], metric, scope.learner, horizon)
    assert float(ideal) == {"95% coverage": 0.95}.get(metric, 1)
    assert not float(lower) <= float(ideal) <= float(upper)


@register_sentence(
    r"(?:Risks|Predictions) are (?:too |uninformative or )?{direction} {region} "
    r"\({measure} {value}\)",
    r"Too many outcomes fall at {direction} centiles {region} \(mean outcome {observed} and mean "
    r"prediction {predicted}, with {measure} {value}\)",
)
def check_drift(scope, direction, region, measure, value, observed=None, predicted=None):
    rows = scope.rows
    for condition in region.removeprefix("where ").split(" and ") if region != "overall" else []:
        name, _, level = condition.partition(" is ")
        match level.split():
            case ["from", low, "to", high]:
                rows = rows[rows[name].between(float(low), float(high))]
            case [limit, "or", "less"]:
                rows = rows[rows[name] <= float(limit)]
            case [limit, "or", "more"]:
                rows = rows[rows[name] >= float(limit)]
            case _:
                rows = rows[rows[name].astype(str) == level]
    assert_rounding(value, recompute.DRIFTS[measure](rows), digits=2)
    ideal = measure in ("calibration slope", "variance of z")
    sign = 1 if direction in ("low", "moderate", "narrow") else -1
    if observed:  # predictions that are too low put the outcomes at high centiles
        sign = -sign
        assert_rounding(observed, recompute.compute_mean(rows, rows["y"]), digits=4)
        assert_rounding(predicted, recompute.compute_mean_prediction(rows), digits=4)
    assert np.sign(float(value) - ideal) == sign
    assert direction != "reversed" or float(value) < 0


@register_sentence(
    "The {side} {share} of risks are too {direction} "
    r"\({observed} observed, {predicted} predicted\)"
)
def check_risk_tail(scope, side, share, direction, observed, predicted):
    rows, tails = scope.rows, {}
    values = rows["p"] * (1 if side == "lowest" else -1)
    for level in (0.01, 0.05, 0.1):
        tail = rows[values <= recompute.compute_quantiles(values, rows["w"], level)]
        if "horizon" not in rows and side == "highest":
            tail = rows[rows["p"] >= recompute.compute_quantiles(rows["p"], rows["w"], 1 - level)]
        tails[f"{max(tail['w'].sum() / rows['w'].sum(), level):.0%}"] = tail
    tail = tails[share]
    rates = recompute.compute_event_rate(tail), recompute.compute_mean_prediction(tail)
    assert_rounding(observed, rates[0])
    assert_rounding(predicted, rates[1])
    assert direction == ("low" if rates[0] > rates[1] else "high")


@register_sentence(
    "Too {direction} outcomes fall {side} (?:the central|centile) {level} "
    r"\({observed}, not {expected}\)"
)
def check_centile_tail(scope, direction, side, level, observed, expected):
    centiles, level = norm.cdf(scope.rows["z"]), parse_number(level.removesuffix("%") + "%")
    is_in_tail, nominal = {
        "below": (centiles < level, level),
        "above": (centiles > level, 1 - level),
        "outside": (abs(centiles - 0.5) > level / 2, 1 - level),
    }[side]
    assert_rounding(observed, rate := recompute.compute_mean(scope.rows, is_in_tail))
    assert parse_number(expected) == pytest.approx(nominal)
    assert direction == ("many" if rate > nominal else "few")


@register_sentence(
    r"With only {count} {noun}, this validation is imprecise, and its tests have little "
    r"power\. About {required} test rows would give the 100 [a-z-]+ that are usually "
    "required"
)
def check_imprecision(scope, count, noun, required):
    rows = scope.rows
    is_counted = (rows["y"] == noun.startswith("event"))[recompute.compute_weights(rows) > 0]
    assert int(count) == is_counted.sum() < 100
    assert parse_number(required) == float(f"{100 * len(rows) / int(count):.2g}")


@register_sentence(
    "No miscalibration was found in {count} tests",
    "That may be chance, given the {count} tests made",
)
def check_test_count(scope, count):
    report = scope.case.result.reports[scope.learner]
    p_values = [
        report.conditional[["location_p", "scale_p"]],
        report.tail.filter(regex="p_value|er_p"),
    ]
    assert int(count) == 2 + sum(table.count().sum() for table in p_values)  # with two overall


@register_sentence("Its diagnostics show {count} more")
def check_finding_count(scope, count):
    kinds = scope.case.result.reports[scope.learner].findings["kind"]
    assert int(count) == kinds.isin(["miscalibration", "possible"]).sum() - 2


@register_sentence(
    f"{{metric}}{AT_HORIZON} varies by {{name}} "
    r"\(I² {share}\)"
    r"(?:\. In a new group, expect {lower} to {upper})?"
)
def check_heterogeneity(scope, metric, horizon, name, share, lower, upper):
    case = scope.case
    row = case.find_score(
        case.result.pooled, metric, learner=scope.learner, horizon=horizon, by=name
    )
    assert row["p_value"] < 0.05
    assert_rounding(share, row["i2"])
    assert bool(lower) == (name == SPLITTERS.get(case.entry_point, {}).get("column"))
    if lower:
        assert_rounding(lower, row["prediction_lower"], digits=3)
        assert_rounding(upper, row["prediction_upper"], digits=3)


@register_sentence("The pooled estimates show {count} more")
def check_heterogeneity_count(scope, count):
    names = ["auc", "uno_c", "oe_ratio", "calibration_slope"]
    names = ["r2", "cover_95", "crps", "rmse"] if scope.case.kind == "continuous" else names
    rows = select_rows(scope.case.result.pooled, learner=scope.learner)
    rows = rows[rows["metric"].isin(names) & (rows["p_value"] < 0.05)]
    assert int(count) == len(rows.drop(columns="threshold", errors="ignore").drop_duplicates()) - 2


def get_effect(case, estimand, learner, horizon):
    """Return the row of `effects`. Except for a Cox model, its estimate is recomputed."""
    rows = select_rows(case.result.effects, estimand=estimand, learner=learner, horizon=horizon)
    (row,) = rows.to_dict("records")
    if case.kind == "survival":
        return row
    predict = case.fit_all_rows(learner)
    unexposed, exposed = (recompute.compute_mean_prediction(predict(exposed=k)) for k in (0, 1))
    ratio = exposed / unexposed
    ratios = {
        "risk_ratio": ratio,
        "mean_ratio": ratio,
        "odds_ratio": ratio * (1 - unexposed) / (1 - exposed),
    }
    return row | {"estimate": ratios.get(estimand, exposed - unexposed)}


@register_sentence(
    r"{name} difference(?: \(percentage points\))? for exposed"
    f"{AT_HORIZON} in all {{count}} rows, by standardization: "
    f"{ESTIMATE} with {{learner}}(?:, and from {{low}} to {{high}} across the models)?"
)
def check_effect(scope, name, horizon, count, learner, low, high, **texts):
    case, scale = scope.case, 100 if name == "Risk" else 1
    rows = {k: get_effect(case, f"{name.lower()}_difference", k, horizon) for k in case.learners}
    assert_rounding(count, len(case.data))
    assert_estimate(texts.values(), rows[learner], scale)
    estimates = [scale * row["estimate"] for row in rows.values()]
    assert_rounding(low or texts["estimate"], min(estimates))
    assert_rounding(high or texts["estimate"], max(estimates))


@register_sentence(
    f"On all the rows, corrected for optimism, {{metric}}{AT_HORIZON} is {{corrected}} for "
    r"{learner} \(apparent {apparent}\)"
)
def check_optimism(scope, metric, horizon, corrected, learner, apparent):
    case = scope.case
    row = case.find_score(case.result.optimism, metric, learner=learner, horizon=horizon)
    assert_rounding(corrected, row["apparent"] - row["optimism"])
    assert_rounding(apparent, row["apparent"])
    if case.kind in ("binary", "continuous"):
        assert_rounding(apparent, recompute.METRICS[row["metric"]](case.fit_all_rows(learner)()))


@register_sentence(
    "{name} alone gives (?:an AUC|a rank correlation) of {value}(?: for class {noun})?" + AT_HORIZON
)
def check_leakage(scope, name, value, noun, horizon):
    rows = scope.case.get_rows(None, horizon, noun)
    if scope.case.kind == "continuous":
        ranks = [np.sign(np.subtract.outer(v, v)) @ rows["w"] for v in rows[[name, "y"]].values.T]
        assert_rounding(value, DescrStatsW(np.transpose(ranks), rows["w"]).corrcoef[0, 1])
    else:
        assert_rounding(value, recompute.compute_auc(rows.assign(p=rows[name], fold=0)))


@register_sentence(
    "Performance" + AT_HORIZON + r"(?: \(95% intervals\))?",
    "Estimates with 95% intervals",
    r"\w+ difference(?: \(percentage points\))? for exposed in all rows(?: \(95% intervals\))?",
    r"(?:Other estimands|.+ by group)(?:, with \w+)? \(95% intervals\)",
)
def check_heading(scope, horizon=None):
    assert horizon is None or float(horizon) in scope.case.horizons


@register_sentence("The effects describe all {count} rows")
def check_effect_rows(scope, count):
    assert_rounding(count, len(scope.case.data))


@register_sentence("The {measure} changes along age where exposed is {level}")
def check_level(scope, measure, level):
    assert int(level) in set(scope.rows["exposed"])


@register_sentence("The test that censoring depends on .+ gives p = {p_value}")
def check_censoring_test(scope, p_value):
    assert_rounding(p_value, scope.case.result.study["censoring"]["p_value"], digits=2)


def check_summary(case):
    """Check the summary, with the longest lists that it prints, and yield the checks' names."""
    for block in case.result._prepare_summary()(40):
        match block:
            case Heading(text):
                horizon = next(iter(re.findall(r"horizon (\d+)", text)), None)
                yield from check_text(Scope(case), text)
            case Grid(["Estimand" | "Group", *_, "Standardization"]):
                pass  # tests/core/analyses/effects/test_summary.py checks these tables
            case Grid([*key_names, "Standardization"], rows):
                name, scale = ("mean", 1) if case.kind == "continuous" else ("risk", 100)
                for *labels, cell in rows:
                    keys = dict(zip(key_names, labels, strict=True))
                    learner = keys.get("Model", case.learners[0])
                    row = get_effect(case, f"{name}_difference", learner, keys.get("Horizon"))
                    assert_estimate(cell, row, scale)
            case Grid(header, rows):
                for metric, *cells in rows:
                    for learner, cell in zip(header[1:], cells, strict=True):
                        case.assert_score(cell, metric, learner, horizon)
            case Bullets(items):
                for text in items:
                    tables = case.result.metrics, case.result._view.tables.get("effects")
                    if not any(is_stored_note(text, table) for table in tables):
                        yield from check_text(Scope(case), text)
            case _:
                yield from check_text(Scope(case), block)
    if section := collect_sections(case.result._view).get("effects"):
        for text in section.findings:
            yield from check_text(Scope(case), text)
    for learner, report in case.result.reports.items():
        for text in report.findings["finding"]:
            yield from check_text(Scope(case, learner), text)


def is_stored_note(text, table):
    """Return whether `text` is a footnote that repeats a `note` of `table`."""
    notes = [] if table is None else "; ".join(table["note"]).split("; ")
    return any(note and text.endswith(note) for note in notes)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("kind", KINDS)
def test_quoted_numbers_are_those_of_the_rows(kind, entry_point):
    is_weighted = (ENTRY_POINTS.index(entry_point) + list(KINDS).index(kind)) % 2 == 1
    case = run_case(kind, entry_point, is_weighted)
    expected = {"counts", "headline", "drift"}
    expected |= {
        "holdout": {"effect"} if kind in ("binary", "continuous") else set(),
        "kfold": {"repeats"},
        "leave_group_out": {"heterogeneity"},
        "temporal": {"optimism"},
        "test": {"leakage"},
        "evaluate": {"centile_tail" if kind == "continuous" else "risk_tail"},
    }.get(entry_point, set())
    expected |= {"imprecision"} if kind == "multiclass" or len(case.horizons) > 1 else set()
    assert {name.removeprefix("check_") for name in check_summary(case)} >= expected
    if case.report is not None:
        check_report_summary(case)
    names = SELECTED_FIGURES.get((kind, entry_point), [])
    for name in (
        collect_view_figures(case.result._view) if entry_point in FIGURE_CASES[kind] else names
    ):
        check_figure(case, name, (case.report or case.result).plot(name))


def check_report_summary(case):
    """Check a printed `Report`. Each row of its four tables must be a row of the stored table."""
    titles = Titles.from_plugins("metric").extend(_TITLES)
    labels = {titles.get(label): label for label in case.report.metrics["metric"]}
    for block in case.report._prepare_summary()(40):
        match block:
            case Heading(text):
                table = None if text == "Notes" else case.report.tables.get(text.lower())
                list(check_text(Scope(case), text))
            case Grid(_, rows) if table is None:
                for title, cell in rows:
                    if (metric := labels[title]) in recompute.METRICS:
                        case.assert_score(cell, metric, "full", table=case.report.metrics)
                    else:
                        assert_estimate(cell, case.find_score(case.report.metrics, metric))
            case Grid(header, rows, key_count):
                if header[0] == "":  # transposed
                    header, *rows = zip(header, *rows, strict=True)
                columns = {titles.get(name.removesuffix("_drift")): name for name in table}
                names = [columns[title] for title in header[key_count:]]
                for cells in rows:
                    assert any(
                        all(map(is_cell_of, cells[key_count:], values, strict=True))
                        for values in table[names].to_numpy(float)
                    ), cells
            case Bullets(items):
                for text in items:
                    if not is_stored_note(text, table):
                        list(check_text(Scope(case, "full"), text))
            case _:
                list(check_text(Scope(case, "full"), block))


def is_cell_of(cell, value):
    return np.isnan(value) if cell == "\u2013" else is_rounding(cell, value)


@register_sentence(r"These are the {count} most significant of the {total} rows of `{name}`")
def check_truncation(scope, count, total, name):
    assert (int(count), int(total)) == (40, len(scope.case.report.tables[name]))


@register_sentence("{count} more in `notes`")
def check_note_count(scope, count):
    assert int(count) == scope.case.report.notes["note"].nunique() - 5


def register_figure(name):
    """Register a check of one panel, which yields the `Text` objects that it has verified."""
    return lambda check: FIGURE_CHECKS.setdefault(name, check)


def check_figure(case, name, figure):
    texts = {t for t in figure.findobj(Text) if t.get_visible() and re.search(r"\d", t.get_text())}
    for panel in figure.axes:
        title = panel.get_title("left")
        horizon, label = (
            next(iter(re.findall(rf"{k} (\w+)", title)), None) for k in ("Horizon", "Class")
        )
        learner = next((line for line in title.splitlines() if line in case.learners), "full")
        if name in FIGURE_CHECKS:
            texts -= set(FIGURE_CHECKS[name](Scope(case, learner, horizon, label), panel))
    if name == "incidence":
        texts -= set(check_risk_groups(case, figure.legends[0]))
    titles = "|".join([LABELS, *(f"Horizon {horizon}" for horizon in HORIZONS)])
    lines = [
        line for text in texts for line in text.get_text().splitlines() if re.search(r"\d", line)
    ]
    unchecked = [line for line in lines if not re.fullmatch(rf"({titles})( by [a-z]+)?", line)]
    assert not unchecked, f"No check accounts for {unchecked} in the figure {name!r}"


@register_figure("roc")
def check_auc_labels(scope, panel):
    learners = scope.case.learners
    for learner in learners:
        (text,) = [
            t for t in panel.texts if same_color(t.get_color(), get_colour(learner, learners))
        ]
        repeats = scope.case.list_repeats(learner, scope.horizon, scope.label)
        assert_rounding(
            text.get_text().removeprefix("AUC "), np.mean(list(map(recompute.compute_auc, repeats)))
        )
        yield text


@register_figure("precision_recall")
def check_event_rate_line(scope, panel):
    assert panel.lines[-1].get_ydata()[0] == pytest.approx(recompute.compute_event_rate(scope.rows))
    return []


@register_figure("risks")
def check_risk_histograms(scope, panel):
    for outcome, patch in enumerate(panel.patches):
        rows, (heights, edges, _) = scope.rows.query(f"y == {outcome}"), patch.get_data()
        expected = np.histogram(rows["p"], edges, weights=rows["w"] / rows["w"].sum())[0]
        np.testing.assert_allclose(abs(heights), 100 * expected, atol=1e-9)
    return []


@register_figure("predictions")
def check_points(scope, panel):
    np.testing.assert_allclose(panel.collections[0].get_offsets(), scope.rows[["p", "y"]])
    return []


@register_figure("decision_curve")
def check_threshold_labels(scope, panel):
    case = scope.case
    for text in panel.texts:
        assert_rounding(text.get_text(), threshold := text.xy[0], digits=3)
        if case.result.study["threshold"] is None:
            np.testing.assert_allclose(case.compute_prevalences(scope.rows), threshold, atol=0.0025)
        else:
            assert threshold in THRESHOLDS
        yield text


@register_figure("calibration")
def check_calibration_statistics(scope, panel):
    (text,) = panel.texts
    lines = [line for line in text.get_text().splitlines() if re.search(r"\d", line)]
    assert lines
    for line in lines:
        metric, cell = re.fullmatch(rf"({METRIC}) (.+)", line).groups()
        scope.case.assert_score(cell, metric, scope.learner, scope.horizon, scope.label)
    yield text


def list_risk_groups(rows):
    cuts = recompute.compute_quantiles(rows["p"], rows["w"], [0.25, 0.5, 0.75])
    return [group for _, group in rows.groupby(cuts.searchsorted(rows["p"]))]


@register_figure("incidence")
def check_numbers_at_risk(scope, panel):
    ticks = panel.get_xticklabels()
    times = [parse_number(tick.get_text()) for tick in ticks]
    assert times == pytest.approx(panel.get_xticks())
    expected = [(rows["time"] >= t).sum() for rows in list_risk_groups(scope.rows) for t in times]
    assert [parse_number(text.get_text()) for text in panel.texts] == expected
    yield from (*ticks, *panel.texts)


def check_risk_groups(case, legend):
    pairs = itertools.product(case.learners, case.horizons)
    counts = [len(list_risk_groups(case.get_rows(*pair))) for pair in pairs]
    noun = "Quartile" if min(counts) == 4 else "Risk group"
    labels = [t.get_text() for t in legend.texts if re.search(r"\d", t.get_text())]
    assert labels == [f"{noun} {k + 1}" for k in range(max(counts))]
    return legend.texts


@register_figure("confusion")
def check_confusion_percentages(scope, panel):
    rows = scope.rows
    for ticks in (panel.get_xticklabels(), panel.get_yticklabels()):
        assert [tick.get_text() for tick in ticks] == CLASSES
    predicted = recompute.predict_classes(rows)
    expected = confusion_matrix(rows["y"], predicted, sample_weight=rows["w"], normalize="true")
    assert len(panel.texts) == expected.size
    for text in panel.texts:
        assert_rounding(
            text.get_text().removesuffix("%"), 100 * expected[text.get_position()[::-1]]
        )
        yield text


@register_figure("pooled")
def check_forest(scope, panel):
    case, keys = scope.case, {"learner": scope.learner, "horizon": scope.horizon}
    metric, by = panel.get_title("left").splitlines()[0].split(" by ")
    pooled = case.find_score(case.result.pooled, metric, by=by, **keys)
    for tick, text in zip(panel.get_yticklabels(), panel.texts, strict=True):
        assert tick.get_position()[1] == text.get_position()[1]
        group, cell = tick.get_text(), text.get_text()
        if group == "New site":
            limits = {name: pooled[f"prediction_{name}"] for name in ("lower", "upper")}
            assert_estimate(cell, limits | {"estimate": np.nan})
        elif match := re.fullmatch(r"Pooled(?: \(I² (\d+%)\))?", group):
            assert_estimate(cell, pooled)
            assert is_cell_of(match[1] or "\u2013", pooled["i2"])
        elif re.search(r"\d", cell):
            case.assert_score(cell, metric, by=by, group=group, **keys)
        yield from (tick, text)


@register_figure("effects")
def check_effect_labels(scope, panel):
    title = panel.get_title("left").splitlines()[0]
    estimand = "_".join(title.lower().split()[:2])
    for text in panel.texts:
        learner = scope.case.learners[round(text.get_position()[1])]
        row = get_effect(scope.case, estimand, learner, scope.horizon)
        assert_estimate(text.get_text(), row, 100 if "percentage points" in title else 1)
        yield text


def evaluate_calibrated(row_count, slope=1, shift=0, **settings):
    """Score risks whose events are allocated systematically, so that there is little noise."""
    log_odds = norm.ppf((np.arange(row_count) + 0.5) / row_count)
    events = np.diff(expit(slope * log_odds + shift).cumsum().round(), prepend=0)
    data = pd.DataFrame({"event": events, "full": expit(log_odds), "weight": 1.0})
    result = heldout.evaluate(data, outcome="event", predictions="full", n_jobs=1, **settings)
    return Case("binary", "evaluate", data, None, False, result)


@pytest.mark.parametrize(
    ("shift", "expected"),
    [(0, {"check_test_count"}), (0.2, {"check_test_count", "check_interval"})],
)
def test_findings_without_a_significant_test(shift, expected):
    case = evaluate_calibrated(600, shift=shift, resampler=make_bootstrap(100))
    assert set(check_summary(case)) >= expected


def test_small_drift_is_not_rounded_to_its_ideal():
    case = evaluate_calibrated(50_000, slope=1.04, resampler=None, metrics="brier")
    (finding, *_) = case.result.reports["full"].findings["finding"]
    assert list(check_text(Scope(case), finding)) == ["check_drift"]
    assert "calibration slope 1.04" in finding


def test_rank_correlation_is_weighted():
    case = run_case("continuous", "test", is_weighted=True)
    assert "check_leakage" in set(check_summary(case))
    rows = case.get_rows()
    unweighted = rows["stay"].corr(rows["y"], method="spearman")
    assert case.result.leakage["estimate"].item() != pytest.approx(unweighted, abs=1e-6)


def test_unchecked_number_fails():
    case = evaluate_calibrated(200, resampler=None)
    with pytest.raises(AssertionError, match="No single check"):
        list(check_text(Scope(case), "The event is event = 1. There are 12 new numbers."))
    (figure := case.result.plot("roc")).suptitle("n = 200")
    with pytest.raises(AssertionError, match="No check accounts"):
        check_figure(case, "roc", figure)


def test_every_splitter_is_covered():
    entries = heldout.registry.registry.get_registry().list_entries("splitter")
    assert {entry.plugin.name for entry in entries} == set(SPLITTERS)
