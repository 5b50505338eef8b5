"""The result of a study or of an evaluation."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import pandas as pd
lazy from matplotlib.figure import Figure

from heldout.evaluation.characteristics import CHARACTERISTIC_COLUMNS
from heldout.evaluation.group_tables import GROUP_CONTRAST_COLUMNS
from heldout.evaluation.optimism import OPTIMISM_COLUMNS
from heldout.evaluation.pooling import POOLED_COLUMNS
from heldout.outcomes import serialize_outcome
from heldout.outcomes.base import OutcomeType
from heldout.results.container import PAGE_NAME, TableContainer, TableFiles, declare_table
from heldout.results.display.blocks import Block
from heldout.results.figures import REPORT_FIGURES, RESULT_FIGURES, get_file_name
from heldout.results.relabelling import relabel_view
from heldout.results.report import Report
from heldout.results.view import ResultView
from heldout.training.fit import Fit
lazy from heldout.results import plots
lazy from heldout.results.display.document import build_document
lazy from heldout.results.display.summary import build_summary


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Result(TableContainer):
    """The long tables of a study. An undefined value is NaN, and its `note` gives the reason.

    A table that does not apply to the run is empty.

    Attributes:
        outcome: The outcome's `name`, `kind` and `event`.
        reports: Each learner's four-table `Report`, computed on first access.
        fits: With `final_fit`, each learner's `Fit` to all the analysed rows. They are not saved
            with the tables: use `Fit.save`.
        metrics: Each learner's scores, with 95% intervals. For AUC, `analytic_se` is DeLong's.
        subgroups: The same within each group of each `by` column.
        contrasts: Paired differences: learner minus reference. `p_adjusted` is Holm's, over the
            pairs of learners. For AUC, `analytic_p` is DeLong's paired test.
        group_contrasts: Each `by` group's scores minus those of the column's largest group.
        pooled: Random-effects means over held-out groups, or over five or more `by` groups, with
            the prediction interval for a new group. `p_value` tests homogeneity.
        optimism: With `optimism_resampler`, the scores on all rows, corrected for optimism.
        coefficients: With `final_fit`, the coefficients of each learner that has them.
        equations: Their equations.
        characteristics: Each column's summary in the training, test and excluded rows.
        classes: For a multiclass outcome, the binary metrics of each class against the rest.
        effects: Each estimand by each learner and estimator.
        subgroup_effects: The same within each group of each `by` column.
        joined: Test scores beside the effects, and the sd across people of the predictions under
            each scenario and of their difference. Those are not standard errors.
        overlap: By exposure group, the propensities and the effective sample size.
        propensities: Their histogram.
        balance: Standardized differences in the covariates, before and after weighting.
        instability: The variance across refits of the fitted value, for up to 1,000 people.
        importance: How much shuffling a predictor adds to the held-out mean squared error.
        predictions: The held-out predictions. `row` is the index in the table, from 0.
        calibration: Observed against predicted risk, in up to ten groups.
        roc: The ROC curve.
        precision_recall: The precision-recall curve.
        decision_curve: Net benefit by threshold, with pointwise 95% limits.
        over_time: For a time to event, the AUC and the Brier score up to each horizon.
        incidence: The observed incidence in each risk group, with the numbers at risk.
        confusion: For a multiclass outcome, the most probable class against the observed one.
        flow: Rows and events at each stage.
        history: The training loss of iterative learners.
        notes: What a reader should know.
        failures: The plugins that failed, and why.
    """

    outcome: OutcomeType
    reports: Mapping[str, Report]
    fits: Mapping[str, Fit] = attrs.field(factory=dict)
    metrics: pd.DataFrame
    subgroups: pd.DataFrame
    contrasts: pd.DataFrame
    group_contrasts: pd.DataFrame = declare_table(" ".join(GROUP_CONTRAST_COLUMNS))
    pooled: pd.DataFrame = declare_table(" ".join(POOLED_COLUMNS))
    optimism: pd.DataFrame = declare_table(" ".join(OPTIMISM_COLUMNS))
    coefficients: pd.DataFrame = declare_table(
        "learner outcome term estimate se lower upper p_value"
    )
    equations: pd.DataFrame = declare_table("learner equation")
    characteristics: pd.DataFrame = declare_table(" ".join(CHARACTERISTIC_COLUMNS))
    classes: pd.DataFrame = declare_table("class learner metric estimate se lower upper n note")
    effects: pd.DataFrame = declare_table(
        "learner estimator estimand estimate se lower upper percentile_lower percentile_upper note"
    )
    subgroup_effects: pd.DataFrame = declare_table(
        "by group learner estimator estimand estimate se lower upper percentile_lower "
        "percentile_upper note"
    )
    joined: pd.DataFrame = declare_table("learner estimator")
    overlap: pd.DataFrame = declare_table("group n effective_n bounded min q25 median q75 max")
    propensities: pd.DataFrame = declare_table("group lower upper share")
    balance: pd.DataFrame = declare_table("term unweighted weighted")
    instability: pd.DataFrame = declare_table("learner row fitted variance")
    importance: pd.DataFrame = declare_table(
        "learner predictor estimate se lower upper p_value note"
    )
    predictions: pd.DataFrame
    calibration: pd.DataFrame = declare_table("learner group n events predicted observed se")
    roc: pd.DataFrame = declare_table("learner threshold false_positive_rate sensitivity")
    precision_recall: pd.DataFrame = declare_table("learner threshold recall precision")
    decision_curve: pd.DataFrame = declare_table(
        "learner threshold net_benefit treat_all treat_none se lower upper"
    )
    over_time: pd.DataFrame = declare_table("learner time auc brier")
    incidence: pd.DataFrame = declare_table("learner group time observed predicted at_risk")
    confusion: pd.DataFrame = declare_table("learner observed predicted n proportion")
    flow: pd.DataFrame
    history: pd.DataFrame = declare_table("learner fold step loss")
    notes: pd.DataFrame
    failures: pd.DataFrame

    def plot(self, kind: str) -> Figure:
        """Draw one of the report's figures.

        Args:
            kind: "performance", "calibration", "roc", "precision_recall", "risks",
                "decision_curve", "incidence", "over_time", "confusion", "pooled", "predictions",
                "centiles", "worm", "coverage", "drift", "importance", "history", "effects" or
                "overlap". Each horizon or class has its own panels.

        Returns:
            A matplotlib figure.

        Raises:
            SettingsError: If the figure does not apply to the run.
        """
        return plots.plot_result(kind, self._build_view())

    def _build_view(self, include_learners: bool = True) -> ResultView:
        reports = {label: report.tables for label, report in self.reports.items()}
        view = ResultView(self.outcome, self.study, self.provenance, self.tables, reports)
        return relabel_view(view, include_learners)

    def _collect_files(self) -> TableFiles:
        files = super()._collect_files()
        for label, report in self.reports.items():
            for name, table in report.tables.items():
                files.setdefault(REPORT_FILE_STEMS[name], {})[label] = table
        return files

    def _describe(self) -> dict[str, Any]:
        return {"outcome": serialize_outcome(self.outcome), "reports": list(self.reports)}

    def _get_title(self) -> str:
        return f"Validation of predictions of {self.outcome.name}"

    def _build_limited_summary(self, limit: int) -> Iterator[Block]:
        return build_summary(self._build_view(include_learners=False), limit)

    def _build_document(self) -> Iterator[Block]:
        return build_document(self._build_view())


# A report's table is stored under its own name, unless a result's table has that name.
REPORT_FILE_STEMS = {
    name: f"report_{name}" if name in Result._list_table_names() else name
    for name in Report._list_table_names()
}
RESULT_FILE_NAMES = [
    PAGE_NAME,
    *map(get_file_name, RESULT_FIGURES | REPORT_FIGURES),
    *(f"{stem}.csv" for stem in (*Result._list_table_names(), *REPORT_FILE_STEMS.values())),
]
