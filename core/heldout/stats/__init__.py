"""Numerical routines for plugin authors."""

from heldout.stats.aalen_johansen import estimate_incidence
from heldout.stats.censoring import FollowUp
from heldout.stats.delta_method import compute_margins
from heldout.stats.intervals import compute_bootstrap_interval, compute_t_interval
from heldout.stats.linalg import (
    compute_row_products,
    compute_softmax_information,
    compute_weighted_gram,
    compute_weighted_product,
)
from heldout.stats.logistic import LogisticProblem
from heldout.stats.newton import NewtonStep, run_newton
from heldout.stats.quadrature import compute_log_normal_mass, compute_normal_nodes
from heldout.stats.quantiles import compute_weighted_quantiles
from heldout.stats.recalibration import Recalibration
from heldout.stats.rubin import pool_covariances
from heldout.stats.significance import run_score_test
from heldout.stats.splines import build_curvature_penalty, build_natural_spline

__all__ = [
    "FollowUp",
    "LogisticProblem",
    "NewtonStep",
    "Recalibration",
    "build_curvature_penalty",
    "build_natural_spline",
    "compute_bootstrap_interval",
    "compute_log_normal_mass",
    "compute_margins",
    "compute_normal_nodes",
    "compute_row_products",
    "compute_softmax_information",
    "compute_t_interval",
    "compute_weighted_gram",
    "compute_weighted_product",
    "compute_weighted_quantiles",
    "estimate_incidence",
    "pool_covariances",
    "run_newton",
    "run_score_test",
]
