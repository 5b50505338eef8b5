"""The built-in learners. Each imports its library only when it fits."""

import heldout
from heldout_plugins.learners.additive.learners import Gaussian, SinhArcsinh
from heldout_plugins.learners.auto import Auto
from heldout_plugins.learners.boosting import Boosting
from heldout_plugins.learners.cox import Cox
from heldout_plugins.learners.elastic_net import ElasticNet
from heldout_plugins.learners.forest import Forest
from heldout_plugins.learners.glm.learner import GeneralizedRegression
from heldout_plugins.learners.mixed.learner import MixedRegression
from heldout_plugins.learners.model_selection import BestOf, Stack
from heldout_plugins.learners.neural_net import NeuralNet
from heldout_plugins.learners.poisson import PoissonRegression
from heldout_plugins.learners.published.learner import Published
from heldout_plugins.learners.regression import Linear, Logistic
from heldout_plugins.learners.rff import RandomFourierFeatures
from heldout_plugins.learners.tree import Tree


@heldout.hookimpl
def heldout_learners() -> list[type[heldout.Learner]]:
    return [
        Logistic,
        Linear,
        PoissonRegression,
        GeneralizedRegression,
        MixedRegression,
        Cox,
        ElasticNet,
        RandomFourierFeatures,
        Tree,
        Forest,
        Boosting,
        NeuralNet,
        Gaussian,
        SinhArcsinh,
        Auto,
        BestOf,
        Stack,
        Published,
    ]
