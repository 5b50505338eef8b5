"""The properties of `checks`, on a fixed sample that has every pair of values of two dimensions."""

import itertools

import pytest

from heldout.outcomes.survival import curves
from heldout.registry.registry import load_entry_points
from tests.properties import dimensions
from tests.properties.cases import (
    DEFAULTS,
    build_covering_cases,
    format_case,
    list_pairs,
    parse_case,
)
from tests.properties.checks import check_case

CASES = build_covering_cases()
FIGURE_CASES = [
    "kind=competing,learner=cox,rows=24,outcome_defect=two_events,output=files",
]


@pytest.fixture(autouse=True)
def shorten_loops(monkeypatch, two_cross_fittings):
    monkeypatch.setattr(curves, "_TIME_COUNT", 3)


@pytest.mark.parametrize("case", CASES, ids=format_case)
def test_study_has_every_property(case):
    refusal = check_case(case)
    if all(case[name] == DEFAULTS[name] for name in ("rows", "outcome_defect", "predictor_defect")):
        assert refusal is None  # or else refusing every study would pass


@pytest.mark.encodes_figures
@pytest.mark.parametrize("text", FIGURE_CASES)
def test_figures_of_a_degenerate_study_are_drawn(text):
    assert check_case(parse_case(text), draws_figures=True) is None


def test_sample_covers_every_pair():
    covered = {pair for case in CASES for pair in itertools.combinations(case.items(), 2)}
    assert covered >= set(list_pairs())


@pytest.mark.parametrize("kind", ["learner", "splitter"])
def test_every_built_in_is_in_its_dimension(kind):
    entries = load_entry_points().list_entries(kind)
    names = {entry.plugin.name for entry in entries if entry.distribution == "heldout"}
    # Given coefficients belong to their columns' names and units, which the invariances change.
    assert names - {"published"} <= set(dimensions.DIMENSIONS[kind])
