"""`heldout demo`."""

from pathlib import Path
from typing import Annotated

import typer

from heldout import datasets
from heldout.api.assessment import Assessment
from heldout.cli.common import (
    JobCount,
    OutputDirectory,
    WritesDocx,
    check_docx_writable,
    report_result,
)
from heldout.registry.resolution import Spec

_OPTIONS: dict[str, dict[str, float]] = {
    "logistic": {},
    "rff": {},
    "tree": {"prune": True},
    "forest": {},
    "boosting": {"rounds": 140, "depth": 3, "eta": 0.05},
    "neural_net": {"epochs": 140},
}
LEARNERS: list[Spec] = [
    {"name": f"heldout:{name}", "label": name, **options} for name, options in _OPTIONS.items()
]
_SETTINGS_NOTE = (
    "The demo fixes the settings of tree, boosting and neural_net. Without options, they tune "
    "themselves on the training rows."
)


def demo(
    refits: Annotated[
        int, typer.Option(min=0, help="Bootstrap refits for the effects' intervals; 0 skips them.")
    ] = 200,
    out: OutputDirectory = Path("heldout-demo"),
    docx: WritesDocx = False,
    jobs: JobCount = -1,
) -> None:
    """Compare six learners on NHANES 2017-18: heart attack or stroke, and the effect of smoking.

    The learners have the fixed settings of a tutorial, and not their defaults, which adapt.
    """
    check_docx_writable(out, docx)
    study = Assessment(
        outcome="cvd_indicator",
        predictors=[
            *("smoker_indicator", "age_yr", "gender", "race", "educ_lvl", "inc_to_pov_ratio", "bmi")
        ],
        id="seqn",
        learners=LEARNERS,
        exposure="smoker_indicator",
        refit_resampler={"name": "heldout:bootstrap", "replicates": refits} if refits else None,
    )
    report_result(study.run(datasets.nhanes(), n_jobs=jobs, out=out), out, docx)
    typer.echo(_SETTINGS_NOTE)
