"""Functions shared by the learner tests."""

from heldout.training.trained import train


def fit_predict(learner, sample, x=None):
    return train(learner, sample, 3).predict(sample.x if x is None else x).mean


def standardize_design(sample):
    design = sample.x.design()
    return (design - design.mean(axis=0)) / design.std(axis=0, ddof=1)
