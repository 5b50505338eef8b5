"""The precision-recall curve."""

import numpy as np
import pandas as pd

from heldout.contracts.scored import Scored


def build_precision_recall_curve(roc: pd.DataFrame, rows: Scored) -> pd.DataFrame:
    """Convert the points of the ROC curve of `rows` at which the sensitivity increases."""
    with np.errstate(invalid="ignore"):
        event_rate = rows.weights.mean(rows.y)[0]
    recall, rates, thresholds = (
        roc[name].to_numpy() for name in ("sensitivity", "false_positive_rate", "threshold")
    )
    points = np.flatnonzero(np.diff(recall) > 0) + 1
    true, false = recall[points] * event_rate, np.nan_to_num(rates[points]) * (1 - event_rate)
    columns = {"threshold": thresholds[points], "recall": recall[points]}
    return pd.DataFrame(columns | {"precision": true / (true + false), "event_rate": event_rate})
