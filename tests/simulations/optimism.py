"""The mean corrected AUC of each built-in learner on pure noise."""

import numpy as np
import pandas as pd

from tests.support import make_bootstrap, run_study

LEARNERS = [
    *("logistic", "elastic_net", "rff", "tree", "forest", "boosting", "neural_net"),
    {"name": "best_of", "learners": ["logistic", "tree"]},
    {"name": "stack", "learners": ["logistic", "tree"]},
]


def simulate_noise(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(200, 10))).add_prefix("x")
    result = run_study(
        x.assign(y=rng.binomial(1, 0.4, 200)),
        predictors=list(x),
        learners=LEARNERS,
        metrics="auc",
        optimism_resampler=make_bootstrap(10),
    )
    return result.optimism.set_index("learner").estimate.to_dict()


CELLS = {"optimism_on_noise": (simulate_noise, 40, (0.47, 0.53))}
