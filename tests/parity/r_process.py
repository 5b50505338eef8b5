"""Execution of a subject's R file."""

import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from tests.parity.comparison import SUBJECT_DIRECTORY


def run_subject(subject):
    """Return the data sets and the reference values that the subject's R file adds, by name."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "output.json")
        scripts = Path(__file__).with_name("run_subject.R"), SUBJECT_DIRECTORY / f"{subject}.R"
        process = subprocess.run(
            ["Rscript", "--vanilla", *scripts, output_path], capture_output=True, text=True
        )
        if process.returncode:
            raise SystemExit(f"{subject}.R failed:\n{process.stderr}")
        output = json.loads(output_path.read_text(encoding="utf-8"))
    data_sets = {name: _build_frame(**data_set) for name, data_set in output["data_sets"].items()}
    return data_sets, output["references"]


def _build_frame(columns, levels):
    """Return a frame in which each R factor is a Categorical with the same order of levels."""
    dtypes = {name: pd.CategoricalDtype(labels, ordered=True) for name, labels in levels.items()}
    return pd.DataFrame(columns).astype(dtypes)
