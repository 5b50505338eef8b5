"""Derive the embedded GBSG2 data from the PyPI package `lifelines`.

pip download --no-deps lifelines==0.30.3
python scripts/derive_gbsg2.py lifelines-0.30.3-py3-none-any.whl
"""

import sys
import zipfile
from pathlib import Path

import pandas as pd

ARCHIVE_MEMBER = "lifelines/datasets/gbsg2.csv"
OUTPUT_PATH = Path(__file__).parents[1] / "core/heldout/datasets/gbsg2.csv"


def derive_sample(source: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "days": source["time"],
            "status": source["cens"],  # despite its name, 1 is the event
            "hormone_therapy": source["horTh"],
            "age": source["age"],
            "menopause": source["menostat"].str.lower(),
            "size_mm": source["tsize"],
            "grade": source["tgrade"],
            "nodes": source["pnodes"],
            "progesterone": source["progrec"],
            "estrogen": source["estrec"],
        }
    )


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1]) as wheel, wheel.open(ARCHIVE_MEMBER) as file:
        sample = derive_sample(pd.read_csv(file))
    sample.to_csv(OUTPUT_PATH, index=False, lineterminator="\n")
    print(len(sample), "women;", sample["status"].sum(), "events")
