"""Peers that have no wheel for heldout's Python. `make benchmark` makes their environment."""

import subprocess
import tempfile
from pathlib import Path

from tests.support import ROOT

PYTHON = ROOT / ".venv-peers/bin/python"


def time_peer(script_name, frame, *arguments):
    """Run a script of this directory on `frame`, and return the seconds that it reports."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "data.parquet")
        frame.to_parquet(data_path)
        script = Path(__file__).with_name(f"{script_name}.py")
        command = [PYTHON, script, data_path, *map(str, arguments)]
        return float(subprocess.check_output(command))
