"""`heldout plan`."""

from typing import Annotated

import typer
from typer import Option

from heldout.api.plan import plan_development, plan_validation
from heldout.cli.common import Names, split_list
from heldout.errors import SettingsError

plan = typer.Typer(no_args_is_help=True, help="Compute the sample size that a study needs.")

Number = float | None
OutcomeKind = Annotated[str, typer.Argument(help="binary, continuous or survival.")]
Prevalence = Annotated[Number, Option(help="Binary: the proportion of rows with the event.")]
OutcomeSd = Annotated[Number, Option(help="Continuous: the outcome's standard deviation.")]


@plan.command("development")
def print_development_plan(
    outcome_kind: OutcomeKind,
    parameters: Annotated[int, Option(help="The number of candidate coefficients.")],
    r2: Annotated[Number, Option(help="The anticipated R²; Cox-Snell for an event.")] = None,
    nagelkerke_r2: Annotated[Number, Option(help="Binary or survival: instead of --r2.")] = None,
    auc: Annotated[Number, Option(help="Binary: instead of --r2.")] = None,
    harrell_c: Annotated[Number, Option(help="Survival: instead of --r2.")] = None,
    prevalence: Prevalence = None,
    rate: Annotated[Number, Option(help="Survival: events per unit of person-time.")] = None,
    horizon: Annotated[Number, Option(help="Survival: the time of the predicted risk.")] = None,
    mean_follow_up: Annotated[Number, Option(help="Survival: the mean follow-up time.")] = None,
    mean: Annotated[Number, Option(help="Continuous: the outcome's mean.")] = None,
    sd: OutcomeSd = None,
    shrinkage: Annotated[float, Option(help="The minimum expected calibration slope.")] = 0.9,
) -> None:
    """The sample size for developing a regression model with little overfitting."""
    print(plan_development(**locals()))


@plan.command("validation")
def print_validation_plan(
    outcome_kind: OutcomeKind,
    auc: Annotated[Number, Option(help="Binary or survival: the anticipated AUC.")] = None,
    prevalence: Prevalence = None,
    risk: Annotated[Number, Option(help="Survival: the risk by the horizon.")] = None,
    censored_fraction: Annotated[
        Number, Option(help="Survival: the proportion of rows censored before the horizon.")
    ] = None,
    threshold: Annotated[Number, Option(help="A risk threshold, for net benefit.")] = None,
    r2: Annotated[Number, Option(help="Continuous: the anticipated R².")] = None,
    sd: OutcomeSd = None,
    widths: Annotated[Names, Option(help="Target widths, such as auc=0.05,oe_ratio=0.3.")] = None,
) -> None:
    """The sample size at which a validation's 95% intervals have their target widths."""
    keywords = locals()
    keywords["widths"] = _parse_widths(widths)
    print(plan_validation(**keywords))


def _parse_widths(arguments: Names) -> dict[str, float]:
    pairs = [text.split("=") for text in split_list(arguments) or ()]
    try:
        return {name.strip(): float(width) for name, width in pairs}
    except ValueError as error:
        raise SettingsError(f"--widths must be CRITERION=WIDTH pairs; got {arguments}.") from error
