"""The SHASH likelihood in (mu, log sigma, epsilon, log delta); the normal uses the first two."""

import numpy as np

import heldout
from heldout import Array
from heldout.stats import compute_log_normal_mass, compute_normal_nodes

# Bounds that prevent overflow in exp(). They are not reached for an outcome with unit sd.
_PARAMETER_BOUNDS = np.array([np.inf, 12.0, 4.0, 2.5])


def build_distribution(parameters: Array) -> heldout.Normal | heldout.Shash:
    """Build the distribution from `parameters`, shape (parameters, ...)."""
    mu, log_sigma, *shape = _clip_parameters(parameters)
    if not shape:
        return heldout.Normal(mu, np.exp(log_sigma))
    return heldout.Shash(mu, np.exp(log_sigma), shape[0], np.exp(shape[1]))


def compute_scores(parameters: Array, z: Array | float) -> Array:
    """Derivatives of the log density where its z-score is `z`, shape (parameters, rows)."""
    _, log_sigma, *shape = _clip_parameters(parameters)
    if not shape:
        return np.array(np.broadcast_arrays(z * np.exp(-log_sigma), z**2 - 1))
    delta, cosh = np.exp(shape[1]), np.sqrt(1 + z**2)
    angle = np.arcsinh(z) + shape[0]
    d_angle = z / cosh - z * cosh
    tanh = np.tanh(angle / delta)
    d_stretch = d_angle * delta - tanh
    d_mu = -d_stretch / (np.cosh(angle / delta) * np.exp(log_sigma) * delta)
    d_sigma = -d_stretch * tanh
    return np.array(np.broadcast_arrays(d_mu, d_sigma - 1, -d_angle, d_angle * angle + d_sigma))


def compute_interval_scores(parameters: Array, ends: Array) -> Array:
    """Derivatives of the log probability between the z-scores `ends`, shape (2, rows)."""
    _, log_sigma, *shape = _clip_parameters(parameters)
    densities = np.exp(-(ends**2) / 2 - compute_log_normal_mass(*ends)) / np.sqrt(2 * np.pi)
    z = np.where(densities > 0, ends, 0)
    if shape:
        delta, angle = np.exp(shape[1]), np.arcsinh(z) + shape[0]
        d_mu, d_sigma = (
            -np.exp(-log_sigma) / np.cosh(angle / delta),
            -delta * np.tanh(angle / delta),
        )
        dz = np.array([d_mu, d_sigma, -np.ones(z.shape), angle + d_sigma]) * np.sqrt(1 + z**2)
    else:
        dz = np.array(np.broadcast_arrays(-np.exp(-log_sigma), -z))
    return np.asarray(densities[1] * dz[:, 1] - densities[0] * dz[:, 0])


def compute_information(parameters: Array) -> Array:
    """The expected information of each row, shape (parameters, parameters, rows)."""
    clipped = _clip_parameters(parameters)
    if len(clipped) == 2:
        information = np.zeros((2, *clipped.shape))
        information[0, 0], information[1, 1] = np.exp(-2 * clipped[1]), 2
        return information
    same_shape = not np.ptp(clipped[2:], axis=1).any()
    unit_scale = (clipped[:, :1] if same_shape else clipped).copy()
    unit_scale[1] = 0
    total = np.zeros((len(unit_scale), *unit_scale.shape))
    for z, weight in zip(*compute_normal_nodes(14), strict=True):
        node_scores = compute_scores(unit_scale, z)
        total += weight * node_scores * node_scores[:, None]
    scale = np.ones(parameters.shape)
    scale[0] = np.exp(-clipped[1])
    return np.asarray(total * scale * scale[:, None])


def _clip_parameters(parameters: Array) -> Array:
    bounds = _PARAMETER_BOUNDS[: len(parameters)].reshape(-1, *[1] * (parameters.ndim - 1))
    return np.asarray(np.minimum(np.maximum(parameters, -bounds), bounds))
