"""`heldout demo`."""

from pathlib import Path
from typing import Annotated

import typer

from heldout import datasets
from heldout.api.assessment import Assessment
from heldout.cli.common import JobCount, OutputDirectory, report_result


def demo(
    refits: Annotated[
        int, typer.Option(min=0, help="Bootstrap refits for the effects' intervals; 0 skips them.")
    ] = 200,
    out: OutputDirectory = Path("heldout-demo"),
    jobs: JobCount = -1,
) -> None:
    """Compare six learners on NHANES 2017-18: heart attack or stroke, and the effect of smoking."""
    study = Assessment(
        outcome="cvd_indicator",
        predictors=[
            *("smoker_indicator", "age_yr", "gender", "race", "educ_lvl", "inc_to_pov_ratio", "bmi")
        ],
        id="seqn",
        exposure="smoker_indicator",
        refit_resampler={"name": "heldout:bootstrap", "replicates": refits} if refits else None,
    )
    report_result(study.run(datasets.nhanes(), n_jobs=jobs, out=out), out)
