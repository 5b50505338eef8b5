"""The links and outcome distributions of generalized linear models."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy
lazy from statsmodels.genmod import families

import heldout
from heldout import Array

type FamilyName = Literal[
    "binomial", "gaussian", "gamma", "tweedie", "poisson", "negative_binomial"
]
type LinkName = Literal["logit", "probit", "cloglog", "log", "identity", "inverse"]

_MAX_EXPONENT = 300.0
_MAX_RISK = 1 - 2**-53


class Link(NamedTuple):
    """The name of statsmodels' class, the mean as a function of `lp`, and its text.

    `compute_slope` is the derivative in `lp`, as a function of the mean.
    """

    class_name: str
    invert: Callable[[Array], Array]
    compute_slope: Callable[[Array], Array]
    expression: str


class Family(NamedTuple):
    """The name of statsmodels' class, its links with the default first, and its support."""

    class_name: str
    links: tuple[LinkName, ...]
    support: str = "any value"
    is_supported: Callable[[Array], Any] = np.isfinite


def _exponentiate(values: Array) -> Array:
    return np.exp(values.clip(-_MAX_EXPONENT, _MAX_EXPONENT))


def _is_count(y: Array) -> Any:
    return (y >= 0) & (y % 1 == 0)


LINKS: dict[LinkName, Link] = {
    "logit": Link(
        "Logit", lambda lp: scipy.special.expit(lp), lambda p: p * (1 - p), "1 / (1 + exp(-lp))"
    ),
    "probit": Link(
        "Probit",
        lambda lp: scipy.special.ndtr(lp),
        lambda p: np.exp(-(scipy.special.ndtri(p) ** 2) / 2) / np.sqrt(2 * np.pi),
        "(1 + erf(lp / sqrt(2))) / 2",
    ),
    "cloglog": Link(
        "CLogLog",
        lambda lp: -np.expm1(-_exponentiate(lp)),
        lambda p: (p - 1) * np.log1p(-p.clip(max=_MAX_RISK)),
        "1 - exp(-exp(lp))",
    ),
    "log": Link("Log", _exponentiate, np.asarray, "exp(lp)"),
    "identity": Link("Identity", np.asarray, np.ones_like, "lp"),
    "inverse": Link("InversePower", lambda lp: 1 / lp.clip(1e-300), lambda m: -(m**2), "1 / lp"),
}
FAMILIES: dict[FamilyName, Family] = {
    "binomial": Family("Binomial", ("logit", "probit", "cloglog", "log", "identity")),
    "gaussian": Family("Gaussian", ("identity", "log")),
    "gamma": Family("Gamma", ("log", "identity", "inverse"), "positive values", lambda y: y > 0),
    "tweedie": Family("Tweedie", ("log",), "values of 0 or more", lambda y: y >= 0),
    "poisson": Family("Poisson", ("log", "identity"), "counts (0, 1, 2, ...)", _is_count),
    "negative_binomial": Family(
        "NegativeBinomial", ("log", "identity"), "counts (0, 1, 2, ...)", _is_count
    ),
}


@heldout.savable("glm_specification")
class Specification(NamedTuple):
    """A family and link, with the parameters that all rows share.

    Attributes:
        dispersion: The variance over the variance function; for "negative_binomial", 1 / size.
        power: The exponent of the mean in the variance of "tweedie".
    """

    family: FamilyName
    link: LinkName
    dispersion: float = 1.0
    power: float = 1.5

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the linear predictors that give a valid mean."""
        if self.link == "log" and self.family == "binomial":
            return -np.inf, 0
        if self.link in ("identity", "inverse") and self.family != "gaussian":
            return 0, 1 if self.family == "binomial" else np.inf
        return -np.inf, np.inf

    @property
    def parameters(self) -> dict[str, float]:
        """The shared parameters, by the names that the predicted distribution gives them."""
        by_family: dict[FamilyName, dict[str, float]] = {
            "gaussian": {"sd": self.dispersion**0.5},
            "gamma": {"shape": 1 / self.dispersion},
            "tweedie": {"dispersion": self.dispersion, "power": self.power},
            "negative_binomial": {"size": 1 / self.dispersion},
        }
        return by_family.get(self.family, {})

    def build_statsmodels_family(self) -> Any:
        options = {
            "tweedie": {"var_power": self.power},
            "negative_binomial": {"alpha": self.dispersion},
        }
        link = getattr(families.links, LINKS[self.link].class_name)()
        family = getattr(families, FAMILIES[self.family].class_name)
        return family(link=link, check_link=False, **options.get(self.family, {}))

    def build_distribution(
        self, mean: Array, relative_variance: Array | None = None
    ) -> heldout.Distribution:
        """Return the distribution of a continuous outcome.

        `relative_variance` is the variance of `mean` over its square. It widens the distribution
        of a positive outcome, within its family, to the variance of the mixture.
        """
        dispersion = np.full(len(mean), self.dispersion)
        added = np.zeros(len(mean)) if relative_variance is None else relative_variance
        match self.family:
            case "gamma":
                return heldout.Gamma(mean, 1 / (dispersion + added * (1 + dispersion)))
            case "negative_binomial":
                return heldout.NegativeBinomial(mean, 1 / (dispersion + added * (1 + dispersion)))
            case "tweedie":
                dispersion += added * mean ** (2 - self.power)
                return heldout.Tweedie(mean, dispersion, np.full(len(mean), self.power))
            case "poisson" if relative_variance is None:
                return heldout.Poisson(mean)
            case "poisson":
                return heldout.NegativeBinomial(mean, 1 / added.clip(1e-12))
        return heldout.Normal(mean, np.sqrt(dispersion))
