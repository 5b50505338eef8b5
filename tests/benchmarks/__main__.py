"""python -m tests.benchmarks [NAME ...]"""

import importlib
import sys

sys.stdout.reconfigure(line_buffering=True)
for name in sys.argv[1:] or [
    "startup",
    "survival",  # early, since its subprocess inherits this process's peak memory
    "million",
    "optimism",
    "distributional",
    "bootstrap",
    "forest",
    "single_fit",
    "multinomial",
    "scoring",
    "saving",
    "parallel",
    "refits",
    "features",
    "imputation",
    "aipw",
    "quality",
]:
    importlib.import_module(f"tests.benchmarks.{name}").main()
