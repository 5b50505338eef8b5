"""The six default learners, scripted directly with scikit-learn, xgboost and torch."""

import math

import joblib
import numpy as np
import pandas as pd
import torch
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier


class Network:
    def fit(self, x, y):
        torch.set_num_threads(1)
        torch.manual_seed(1)
        self.scaler = StandardScaler().fit(x)
        inputs = torch.tensor(self.scaler.transform(x), dtype=torch.float32)
        target = torch.tensor(y, dtype=torch.float32)
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        self.net = torch.nn.Sequential(
            linear(x.shape[1], 32), relu(), linear(32, 16), relu(), linear(16, 1)
        )
        adam = torch.optim.Adam(self.net.parameters(), lr=0.01, weight_decay=1e-4)
        for _ in range(140):
            adam.zero_grad()
            torch.nn.BCEWithLogitsLoss()(self.net(inputs)[:, 0], target).backward()
            adam.step()
        return self

    def predict_proba(self, x):
        with torch.no_grad():
            logit = self.net(torch.tensor(self.scaler.transform(x), dtype=torch.float32))
        return torch.sigmoid(torch.cat([-logit, logit], dim=1)).numpy()


def build_models(rows, width):
    return {
        "logistic": make_pipeline(
            StandardScaler(), LogisticRegression(alpha=0, solver="newton-cholesky")
        ),
        "rff": make_pipeline(
            StandardScaler(),
            RBFSampler(gamma=1 / width, n_components=256, random_state=0),
            LogisticRegression(alpha=rows * 0.001, max_iter=1000),
        ),
        "tree": DecisionTreeClassifier(max_depth=6, min_samples_split=30, min_samples_leaf=15),
        "forest": RandomForestClassifier(
            400, max_features=max(2, math.isqrt(width)), min_samples_split=16, random_state=1
        ),
        "boosting": xgboost.XGBClassifier(
            n_estimators=140,
            max_depth=3,
            learning_rate=0.05,
            subsample=0.8,
            colsample_bytree=0.8,
            min_child_weight=5,
            n_jobs=1,
        ),
        "neural_net": Network(),
    }


def build_design(frame, predictors):
    return pd.get_dummies(frame[predictors], drop_first=True, dtype=float)


def run_replicate(x, y, exposure, seed):
    indices = np.random.default_rng(seed).integers(len(y), size=len(y))
    x, y = x[indices], y[indices]
    scenarios = np.vstack([x, x])
    scenarios[:, exposure] = np.repeat([0, 1], len(y))
    return [
        model.fit(x, y).predict_proba(scenarios)[:, 1].reshape(2, -1).mean(axis=1)
        for model in build_models(*x.shape).values()
    ]


def run_refits(frame, outcome, predictors, exposure, replicates):
    """Scenario means, shape (replicates, learners, 2): one replicate per task, on all cores."""
    x = build_design(frame, predictors)
    shared = x.to_numpy(), frame[outcome].to_numpy(), x.columns.get_loc(exposure)
    seeds = np.random.SeedSequence(1).spawn(replicates)
    tasks = (joblib.delayed(run_replicate)(*shared, seed) for seed in seeds)
    return np.array(joblib.Parallel(n_jobs=-1)(tasks))
