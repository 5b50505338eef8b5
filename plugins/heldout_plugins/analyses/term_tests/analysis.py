"""The table of term tests, with its figure, findings and section."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

import heldout
from heldout import Array, Equation, Features, Sample, reporting
from heldout_plugins.analyses import targets
from heldout_plugins.analyses.equations import (
    NO_EQUATION_REASON,
    Design,
    build_final_equation,
    evaluate_design,
    label_model,
    prepare_features,
)
from heldout_plugins.analyses.term_tests import proportionality, wald

_GLOBAL = "(global)"
_LEVEL = 0.05
_MAX_PLOTTED_PREDICTORS = 25
_MAX_DISPLAYED_DF = 10_000
_FULL_MODEL_NOTE = "of the full model, before selection or shrinkage"
_CAPTION = (
    "Each predictor's Wald chi-square minus its degrees of freedom, in the model fitted to all the "
    "analysed rows. Correlated predictors mask each other."
)
_TABLE_TEXT = (
    "Tests in the model fitted to all the analysed rows. Each statistic is a chi-square. With "
    "denominator degrees of freedom, the p-value is that of F, the statistic divided by its df."
)


@attrs.frozen
class TermTests(heldout.Analysis):
    """Tests of each predictor of a regression: its effect, shape, interactions and hazards."""

    name = "term_tests"
    title = "Tests of predictors"
    default = True
    columns: ClassVar = {
        "term_tests": "learner cause predictor test statistic df denominator_df p_value note"
    }

    def validate(self, context: heldout.AnalysisContext) -> None:
        if context.training_sample is None:
            raise heldout.SettingsError(
                f"The analysis {self.name!r} needs a study's learners. Run it in an Assessment."
            )

    def run(self, context: heldout.AnalysisContext) -> heldout.AnalysisOutput:
        rows = [(learner, *row) for learner in context.fits for row in _list_rows(context, learner)]
        table = pd.DataFrame(rows, columns=self.columns[self.name].split())
        reason = f"{NO_EQUATION_REASON}, or it has no predictor"
        notes = targets.describe_omissions(context, self.name, set(table["learner"]), reason)
        return heldout.AnalysisOutput(tables={self.name: table}, notes=notes)

    @classmethod
    def present(cls, view: heldout.ResultView) -> heldout.Section | None:
        table = view.tables[cls.name].fillna({"cause": "", "note": ""})
        if table.empty:
            return None
        blocks: list[Any] = [reporting.Heading(cls.title), reporting.FigureBlock(cls.name)]
        blocks.append(_TABLE_TEXT)
        for (learner, cause), rows in table.groupby(["learner", "cause"], sort=False):
            shown = rows.drop(columns=["learner", "cause", "note"]).dropna(axis=1, how="all")
            shown["test"] = shown["test"].str.replace("_", " ")
            if "denominator_df" in shown:
                shown["denominator_df"] = shown["denominator_df"].map(_format_denominator_df)
            grid, notes = reporting.build_grid(shown, view.titles, 2), _build_footnotes(rows)
            blocks.append(reporting.Details(label_model(learner, cause), [grid, *notes]))
        overall = table[table["test"] == "overall"].dropna(subset="statistic")
        plot = heldout.Plot(_CAPTION, lambda: _plot_statistics(overall, view.learners))
        return heldout.Section(
            figures={cls.name: plot} if len(overall) else {},
            findings=[*_describe_untested(table), *_list_findings(table)],
            blocks=blocks,
            methods=list(_describe_methods(table)),
        )


def _list_rows(context: heldout.AnalysisContext, learner: str) -> Iterator[tuple[Any, ...]]:
    final, sample = build_final_equation(context, learner), context.training_sample
    if final is None or sample is None:
        return
    model = context.get_model(learner)
    # The `Trained` discards the covariance if single imputation has invalidated it.
    equation = attrs.evolve(model, model=_Carrier(final.full or final)).build_equation() or final
    x = prepare_features(model, sample.x)
    hypotheses, terms = list(wald.list_hypotheses(equation, x)), wald.find_terms(equation, x)
    designs = []
    if equation.ratio == "hazard_ratio" and equation.build_design is not None and terms:
        tables = _impute_tables(context, learner, sample) if model.imputation_count else [x]
        designs = [evaluate_design(equation, table) for table in tables]
    for index, label in enumerate(equation.labels or [""]):
        tests = [(h.predictor, h.test, wald.run_hypothesis(equation, index, h)) for h in hypotheses]
        if designs:
            tests += _test_proportionality(equation, index, sample, designs, terms)
        for predictor, name, (*values, note) in tests:
            notes = note, "" if final.full is None else _FULL_MODEL_NOTE
            yield label, predictor, name, *values, "; ".join(filter(None, notes))


def _test_proportionality(
    equation: Equation,
    index: int,
    sample: Sample,
    designs: Sequence[Design],
    terms: dict[str, heldout.Mask],
) -> list[tuple[str, str, wald.TermTest]]:
    is_slope = np.logical_or.reduce(list(terms.values()))
    groups = {name: mask[is_slope] for name, mask in (terms | {_GLOBAL: is_slope}).items()}
    if reason := wald.explain_untestable(equation, index, is_slope):
        tests = [wald.skip_test(int(mask.sum()), reason) for mask in groups.values()]
    else:
        scores = [
            proportionality.compute_trend_scores(
                sample, design._replace(values=design.values[:, is_slope]), index + 1
            )
            for design in designs
        ]
        tests = [proportionality.run_trend_test(sample, scores, mask) for mask in groups.values()]
    return [(name, "proportional_hazards", test) for name, test in zip(groups, tests, strict=True)]


@attrs.frozen(eq=False)
class _Carrier(heldout.Model):
    """Takes an equation into a `Trained`, or the training tables out of one."""

    equation: Equation | None = None
    tables: Sequence[Features] = ()

    def build_equation(self) -> Equation | None:
        return self.equation

    def predict(self, x: Features) -> Array:
        raise NotImplementedError


class _TableCollector(heldout.Learner):
    """Collects the completed tables, which only a learner is given."""

    takes_counts = takes_weights = True

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        return self.fit_imputed([sample], seed)

    def fit_imputed(self, samples: Sequence[Sample], seed: int) -> heldout.Model:
        return _Carrier(tables=[sample.x for sample in samples])


def _impute_tables(
    context: heldout.AnalysisContext, learner: str, sample: Sample
) -> Sequence[Features]:
    """Return the imputations to which the final model was fitted."""
    (fitted,) = context.fits[learner].fitted.values()
    model = heldout.train(_TableCollector(), sample, fitted.seed).model
    assert isinstance(model, _Carrier)
    return model.tables


def _format_denominator_df(df: float) -> str:
    """Rubin's rules give millions of degrees of freedom if almost no information is missing."""
    if df > _MAX_DISPLAYED_DF:
        return f"> {_MAX_DISPLAYED_DF:,}"
    return reporting.format_estimate(df, np.nan, np.nan)


def _build_footnotes(rows: pd.DataFrame) -> Iterator[reporting.Bullets]:
    notes = [
        f"{'All' if len(part) == len(rows) else ', '.join(part['predictor'].unique())}: {note}"
        for note, part in rows[rows["note"] != ""].groupby("note", sort=False)
    ]
    if notes:
        yield reporting.Bullets(notes, is_footnote=True)


def _describe_untested(table: pd.DataFrame) -> Iterator[str]:
    for (learner, cause), rows in table.groupby(["learner", "cause"], sort=False):
        if rows["statistic"].isna().all():
            reason = rows["note"].iloc[0]
            yield f"{label_model(learner, cause)} has no tests of predictors: {reason}."


def _list_findings(table: pd.DataFrame) -> Iterator[str]:
    """Report a significant global test, or a predictor's after Bonferroni's correction."""
    tests = table[table["test"] == "proportional_hazards"]
    for (learner, cause), rows in tests.groupby(["learner", "cause"], sort=False):
        predictors, global_p = rows[:-1].sort_values("p_value"), rows["p_value"].iloc[-1]
        is_significant = predictors["p_value"] < _LEVEL / len(predictors)
        if is_significant.any():
            evidence = f"for {', '.join(predictors.loc[is_significant, 'predictor'])}"
        elif global_p < _LEVEL:
            evidence = f"in the global test (p = {global_p:.2g})"
        else:
            continue
        yield (
            f"{label_model(learner, cause)} has nonproportional hazards {evidence}. Its hazard "
            "ratios are averages over follow-up, so check calibration at each horizon."
        )


def _describe_methods(table: pd.DataFrame) -> Iterator[str]:
    is_trend, is_defined = table["test"] == "proportional_hazards", table["statistic"].notna()
    if (is_defined & ~is_trend).any():
        yield (
            "Each predictor's terms, and separately its nonlinear and interaction terms, were "
            "tested by Wald tests in the model with all its candidate terms."
        )
    if (is_defined & is_trend).any():
        yield (
            "Proportional hazards were tested by Grambsch and Therneau's score test, against a "
            "linear trend in Kaplan-Meier time."
        )
    for (learner, cause), rows in table.groupby(["learner", "cause"], sort=False):
        if (is_undefined := rows["statistic"].isna()).any():
            subject = "No test" if is_undefined.all() else "Not every test"
            yield f"{subject} of the predictors of {label_model(learner, cause)} could be computed."


def _plot_statistics(table: pd.DataFrame, learners: Sequence[str]) -> Figure:
    table = table.assign(excess=table["statistic"] - table["df"])
    parts = {
        label_model(learner, cause): rows.nlargest(_MAX_PLOTTED_PREDICTORS, "excess")[::-1]
        for (learner, cause), rows in table.groupby(["learner", "cause"], sort=False)
    }
    size = (2.9, 0.7 + 0.2 * max(map(len, parts.values())))
    figure, panels = reporting.create_facets(parts, size=size, sharex=False, sharey=False)
    for panel, _, rows in panels:
        colour = reporting.get_colour(rows["learner"].iloc[0], learners)
        panel.plot(rows["excess"], range(len(rows)), "o", color=colour)
        panel.set_yticks(range(len(rows)), list(map(reporting.format_label, rows["predictor"])))
        panel.set_ylim(-0.6, len(rows) - 0.4)
        reporting.draw_reference_line(panel, x=0)
    reporting.set_axis_labels(figure, "Chi-square minus df")
    if sum(map(len, parts.values())) < len(table):
        reporting.add_note(figure, f"Each model's {_MAX_PLOTTED_PREDICTORS} largest.")
    return figure
