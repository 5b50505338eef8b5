"""Type I error at each cut of an ordinal outcome, and coverage of proportional-odds limits."""

import numpy as np

import heldout
from tests.ordinal_support import ROLES, THRESHOLDS, evaluate_grades, simulate_grades


def simulate_true_model(seed):
    """Return the rejection rates of the true probabilities' tests, and whether any is a finding."""
    frame = simulate_grades(400, [seed, 15])
    result = evaluate_grades(frame, predictors=["a", "site"], metrics="rps")
    report = result.reports["model"]
    return {
        "location": (report.conditional.location_p.dropna() < 0.05).mean(),
        "scale": (report.conditional.scale_p.dropna() < 0.05).mean(),
        "tail": (report.tail.p_value < 0.05).mean(),
        "any finding": report.findings.p_adjusted.notna().any(),
    }


def simulate_coefficients(seed):
    table = heldout.fit("logistic", simulate_grades(200, [seed, 16]), **ROLES).coefficients
    expected = np.r_[1, -0.5, 0, THRESHOLDS]
    return dict(zip(table.term, (table.lower < expected) & (expected < table.upper), strict=True))


CELLS = {
    "ordinal-null": (simulate_true_model, 300, (0, 0.07)),
    "ordinal-coefficients": (simulate_coefficients, 1000, (0.93, 0.97)),
}
