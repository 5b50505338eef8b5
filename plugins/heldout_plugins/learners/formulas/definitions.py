"""The lines that define a fitted formula's terms in a printed equation."""

import re

import numpy as np

from heldout import Equation
from heldout_plugins.learners.formulas.fitted import FittedFormula
from heldout_plugins.learners.formulas.parsing import parse_formula, split_call
from heldout_plugins.learners.formulas.transforms import State


def list_definitions(formula: FittedFormula) -> list[str]:
    """Define each term that depends on what was learned from the training rows."""
    lines = []
    for expression, state in formula.transforms.items():
        lines += _define_transform(*split_call(expression, formula.text), state)
    for factor, state in formula.factors.items():
        _, function, argument = split_call(factor, formula.text)
        lines += _define_factor(factor, argument if function == "C" else factor, state, formula)
    parsed = parse_formula(formula.text)
    for offset in parsed.offsets:
        lines.append(f"{offset} = {split_call(offset, formula.text)[2]}")
    if any(len(term.factors) > 1 for term in parsed.terms):
        lines.append("# a:b is the product of a and b.")
    return lines


def _parenthesize(expression: str) -> str:
    return (
        expression if re.fullmatch(r"\w+(\([^()]*\))?|`[^`]*`", expression) else f"({expression})"
    )


def _define_transform(call: str, function: str, argument: str, state: State) -> list[str]:
    x = _parenthesize(argument)
    if function == "rcs":
        return _define_restricted_spline(call, x, state["knots"])
    if function in ("center", "scale", "standardize"):
        divisor = "" if state["scale"] is None else f" / {state['scale']:.10g}"
        return [f"{call} = ({x} {Equation.format_summand(-(state['center'] or 0), 10)}){divisor}"]
    values = ", ".join(
        f"{name}={np.asarray(value).tolist()}" for name, value in state.items() if value is not None
    )
    return [f"# {call} is formulaic's basis with {values}."]


def _define_restricted_spline(call: str, x: str, knots: list[float]) -> list[str]:
    *inner, penultimate, last = knots
    cubics = [f"max({x} {Equation.format_summand(-knot, 10)}, 0)**3" for knot in knots]
    lines = [f"{call}[1] = {x}  # the knots are {', '.join(f'{knot:.10g}' for knot in knots)}"]
    for index, knot in enumerate(inner):
        gap = last - penultimate
        lines.append(
            f"{call}[{index + 2}] = ({cubics[index]} - {(last - knot) / gap:.10g} * {cubics[-2]} + "
            f"{(penultimate - knot) / gap:.10g} * {cubics[-1]}) / {(last - knots[0]) ** 2:.10g}"
        )
    return lines


def _define_factor(factor: str, values: str, state: State, formula: FittedFormula) -> list[str]:
    values, lines, references = _parenthesize(values), [], []
    for level in state["levels"]:
        candidates = f"{factor}[T.{level}]", f"{factor}[{level}]"
        terms = [t for t in candidates if any(f":{t}:" in f":{name}:" for name in formula.names)]
        lines += [f"{term} = 1 if {values} == {level!r} else 0" for term in terms]
        references += [] if terms else [level]
    if len(references) > 1:
        return [*lines, f"# {factor} applies those contrasts to the levels {state['levels']}."]
    return lines + [f"# The reference level of {values} is {level!r}." for level in references]
