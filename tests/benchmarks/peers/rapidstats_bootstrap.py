"""Print the seconds that rapidstats takes to bootstrap three metrics of each prediction column."""

import os
import sys
import time

import numpy as np
import polars as pl
import rapidstats

os.environ["RUST_MIN_STACK"] = str(2**28)  # rapidstats sometimes overflows the default stack


def bootstrap_metrics(frame):
    bootstrap = rapidstats.Bootstrap(2000, sampling_method="multinomial", seed=1)
    y = frame["y"].to_numpy()
    for column in frame.drop("y"):
        p = column.to_numpy()
        bootstrap.roc_auc(y, p)
        bootstrap.brier_loss(y, p)
        bootstrap.mean(-np.log(np.where(y, p, 1 - p)))


frame = pl.read_parquet(sys.argv[1])
bootstrap_metrics(frame[:50])  # warm-up
start = time.perf_counter()
bootstrap_metrics(frame)
print(time.perf_counter() - start)
