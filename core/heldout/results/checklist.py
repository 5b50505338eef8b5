"""The items of TRIPOD+AI (Collins and others, BMJ 2024;385:e078378), and who supplies each."""

from collections.abc import Collection

from heldout.reporting.blocks import Grid

_ITEMS = {
    "1 to 4": "Title, abstract, background and objectives",
    "5 to 10": "Sources, participants, preparation, outcome, predictors and sample size",
    "11": "Handling of missing data",
    "12a, 12c": "How the data were partitioned; model types and settings",
    "12b": "Handling of predictors",
    "12d, 23b": "Heterogeneity across clusters",
    "12e": "Measures and plots of performance",
    "12f": "Any updating of the model",
    "12g": "How predictions were made",
    "13": "Class imbalance",
    "14, 16": "Fairness; differences between development and evaluation data",
    "15": "Model output, and any threshold",
    "17 to 19": "Ethical approval, open science, and patient and public involvement",
    "20a, 21": "Flow of participants, and the numbers in each analysis",
    "20b": "Characteristics of the participants",
    "20c": "Comparison with the development data",
    "22": "The full model: its equation",
    "23a": "Performance, with confidence intervals",
    "23a (subgroups)": "Performance in subgroups",
    "24": "The results of any updating",
    "25 to 27": "Interpretation, limitations and use in care",
}


def build_checklist(supplied: Collection[str]) -> Grid:
    """List the items that the report's analyses supply, and then the others."""
    rows = [[item, topic, "this report"] for item, topic in _ITEMS.items() if item in supplied]
    rows += [
        [k, topic, "the author, if it applies"] for k, topic in _ITEMS.items() if k not in supplied
    ]
    return Grid(["Items", "Topic", "Supplied by"], rows, key_count=3)
