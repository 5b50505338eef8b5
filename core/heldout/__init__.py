"""heldout tells you honestly how good a prediction model is."""

import importlib_metadata

from heldout import datasets, stats
from heldout.api.assess import assess, crossfit
from heldout.api.assessment import Assessment
from heldout.api.calibrate import calibrate
from heldout.api.evaluate import evaluate
from heldout.api.fit import fit
from heldout.arrays import Array, Index, Mask
from heldout.data.features import Column, Features
from heldout.data.files import File
from heldout.data.sample import Sample
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.categorical import Categorical
from heldout.distributions.continuous import Continuous
from heldout.distributions.discrete import Discrete, NegativeBinomial, Poisson
from heldout.distributions.incidence import Incidence, IncidenceFunction
from heldout.distributions.mixture import Mixture
from heldout.distributions.normal import Normal, StudentT
from heldout.distributions.predictive import Distribution, Point, Predictive
from heldout.distributions.shash import Shash
from heldout.errors import (
    DataError,
    DataWarning,
    HeldoutError,
    PluginError,
    PluginWarning,
    ReuseError,
    SettingsError,
)
from heldout.outcomes.base import OutcomeType
from heldout.plugins.equation import Equation
from heldout.plugins.estimand import Estimand
from heldout.plugins.function_adapters import fixed_rule, function_metric, loss_metric
from heldout.plugins.hooks import hookimpl
from heldout.plugins.learner import Learner, Model
from heldout.plugins.metric import MeanLoss, Metric
from heldout.plugins.registry import register
from heldout.plugins.resampler import Draw, Resampler
from heldout.plugins.resolution import resolve
from heldout.plugins.scored import Scored
from heldout.plugins.splitter import Fold, Splitter
from heldout.results.loading import load
from heldout.results.report import Report
from heldout.results.result import Result
from heldout.results.result_set import ResultSet
from heldout.state import savable
from heldout.stats.scaling import Scaling
from heldout.stats.weights import Weights
from heldout.threads import get_thread_count, map_in_threads
from heldout.training.cross_fitting import out_of_fold
from heldout.training.fit import Fit
from heldout.training.saving.fits import load_fit
from heldout.training.trained import Trained, train
lazy from heldout.api.estimators import HeldoutClassifier, HeldoutRegressor

__version__ = importlib_metadata.version("heldout")

__all__ = [
    "Array",
    "Assessment",
    "Bernoulli",
    "Categorical",
    "Column",
    "Continuous",
    "DataError",
    "DataWarning",
    "Discrete",
    "Distribution",
    "Draw",
    "Equation",
    "Estimand",
    "Features",
    "File",
    "Fit",
    "Fold",
    "HeldoutClassifier",
    "HeldoutError",
    "HeldoutRegressor",
    "Incidence",
    "IncidenceFunction",
    "Index",
    "Learner",
    "Mask",
    "MeanLoss",
    "Metric",
    "Mixture",
    "Model",
    "NegativeBinomial",
    "Normal",
    "OutcomeType",
    "PluginError",
    "PluginWarning",
    "Point",
    "Poisson",
    "Predictive",
    "Report",
    "Resampler",
    "Result",
    "ResultSet",
    "ReuseError",
    "Sample",
    "Scaling",
    "Scored",
    "SettingsError",
    "Shash",
    "Splitter",
    "StudentT",
    "Trained",
    "Weights",
    "assess",
    "calibrate",
    "crossfit",
    "datasets",
    "evaluate",
    "fit",
    "fixed_rule",
    "function_metric",
    "get_thread_count",
    "hookimpl",
    "load",
    "load_fit",
    "loss_metric",
    "map_in_threads",
    "out_of_fold",
    "register",
    "resolve",
    "savable",
    "stats",
    "train",
]
