"""heldout tells you honestly how good a prediction model is."""

import sys

import importlib_metadata

from heldout import datasets, keywords, reporting, stats
from heldout.adapters.estimators.boosters import load_booster
from heldout.adapters.function_adapters import fixed_rule, function_metric, loss_metric
from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.refits import Refit, RefitPlan
from heldout.analyses.view import ResultView
from heldout.api.assess import assess, crossfit
from heldout.api.assessment import Assessment
from heldout.api.calibrate import calibrate
from heldout.api.define_fit import define_fit
from heldout.api.evaluate import evaluate
from heldout.api.fit import fit
from heldout.api.normative.change import score_change
from heldout.api.normative.chart import plot_centiles
from heldout.api.normative.deviations import Deviations, score_deviations
from heldout.api.plan import SampleSizePlan, plan_development, plan_validation
from heldout.arrays import Array, Index, Mask
from heldout.contracts.equation import Equation
from heldout.contracts.estimand import Estimand
from heldout.contracts.learner import Learner, Model
from heldout.contracts.linearization import Linearization
from heldout.contracts.metric import MeanLoss, Metric
from heldout.contracts.outcome_type import OutcomeType
from heldout.contracts.resampler import Draw, Resampler
from heldout.contracts.scored import Scored
from heldout.contracts.splitter import Fold, Splitter
from heldout.data.features import Column, Features
from heldout.data.formats.file import File
from heldout.data.sample import Sample
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.bounded import Bounded
from heldout.distributions.categorical import Categorical
from heldout.distributions.continuous import Continuous
from heldout.distributions.discrete import Discrete, NegativeBinomial, Poisson
from heldout.distributions.gamma import Gamma
from heldout.distributions.incidence import Incidence, IncidenceFunction
from heldout.distributions.mixture import Mixture
from heldout.distributions.normal import Normal, StudentT
from heldout.distributions.outcome_scale import OutcomeScale
from heldout.distributions.predictive import Distribution, Point, Predictive
from heldout.distributions.shash import Shash
from heldout.distributions.tweedie import Tweedie
from heldout.errors import (
    DataError,
    DataWarning,
    HeldoutError,
    PluginError,
    PluginWarning,
    PoolingError,
    ReuseError,
    SettingsError,
)
from heldout.fitted.fit import Fit, load_fit
from heldout.registry.hooks import hookimpl
from heldout.registry.registry import register
from heldout.registry.resolution import resolve
from heldout.reporting.section import Plot, Section
from heldout.results.loading import load
from heldout.results.report import Report
from heldout.results.result import Result
from heldout.results.result_set import ResultSet
from heldout.splitting.folds import draw_inner_folds
from heldout.state import savable
from heldout.stats.scaling import Scaling
from heldout.stats.weights import Weights
from heldout.threads import get_thread_count, map_in_threads
from heldout.training.cross_fitting import out_of_fold
from heldout.training.trained import Trained, train
lazy from heldout.api.estimators import HeldoutClassifier, HeldoutRegressor

__version__ = importlib_metadata.version("heldout")

__all__ = [
    "Analysis",
    "AnalysisContext",
    "AnalysisOutput",
    "Array",
    "Assessment",
    "Bernoulli",
    "Bounded",
    "Categorical",
    "Column",
    "Continuous",
    "DataError",
    "DataWarning",
    "Deviations",
    "Discrete",
    "Distribution",
    "Draw",
    "Equation",
    "Estimand",
    "Features",
    "File",
    "Fit",
    "Fold",
    "Gamma",
    "HeldoutClassifier",
    "HeldoutError",
    "HeldoutRegressor",
    "Incidence",
    "IncidenceFunction",
    "Index",
    "Learner",
    "Linearization",
    "Mask",
    "MeanLoss",
    "Metric",
    "Mixture",
    "Model",
    "NegativeBinomial",
    "Normal",
    "OutcomeScale",
    "OutcomeType",
    "Plot",
    "PluginError",
    "PluginWarning",
    "Point",
    "Poisson",
    "PoolingError",
    "Predictive",
    "Refit",
    "RefitPlan",
    "Report",
    "Resampler",
    "Result",
    "ResultSet",
    "ResultView",
    "ReuseError",
    "Sample",
    "SampleSizePlan",
    "Scaling",
    "Scored",
    "Section",
    "SettingsError",
    "Shash",
    "Splitter",
    "StudentT",
    "Trained",
    "Tweedie",
    "Weights",
    "assess",
    "calibrate",
    "crossfit",
    "datasets",
    "define_fit",
    "draw_inner_folds",
    "evaluate",
    "fit",
    "fixed_rule",
    "function_metric",
    "get_thread_count",
    "hookimpl",
    "load",
    "load_booster",
    "load_fit",
    "loss_metric",
    "map_in_threads",
    "out_of_fold",
    "plan_development",
    "plan_validation",
    "plot_centiles",
    "register",
    "reporting",
    "resolve",
    "savable",
    "score_change",
    "score_deviations",
    "stats",
    "train",
]

# In what users call, an unknown keyword is a `SettingsError` with a suggestion.
keywords.check_function_keywords(datasets, "heldout.datasets")
keywords.check_function_keywords(
    sys.modules[__name__], "heldout.adapters", "heldout.api", "heldout.fitted", "heldout.results"
)
keywords.check_method_keywords(
    Assessment, Deviations, Distribution, File, Fit, Report, Result, ResultSet, SampleSizePlan
)
