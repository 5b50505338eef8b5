"""Parsing and validation of a formula's text. No part of the text is executed."""

import ast
import contextlib
import functools
import keyword
import math
import re
from collections.abc import Mapping
from typing import Any

import attrs
lazy import formulaic
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos.tokenize import tokenize
lazy from formulaic.parser.types import ASTNode, Factor, Term, Token

import heldout
from heldout_plugins.learners.formulas.diagnostics import describe_parser_error
from heldout_plugins.learners.formulas.expressions import (
    Evaluator,
    ExpressionCompiler,
    get_column_identifier,
)

MAX_COLUMN_COUNT = 10_000
_MAX_TEXT_LENGTH = 20_000
_MAX_INTERACTION_ORDER = 8
_SPECIAL_FUNCTIONS = ("offset", "strata")
_QUOTED_PATTERN = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
_ALIAS_PATTERN = re.compile(r"_quoted_\d+_")


@attrs.frozen(eq=False)
class ParsedFormula:
    """A validated formula.

    Attributes:
        response: The name on the left side, or None.
        terms: formulaic's terms that have coefficients. Each factor is a lookup of its text.
        evaluators: The evaluator of each of their factors, by its text.
        factor_variables: The columns that each factor, offset or stratifier reads, by its text.
        declared_factors: The columns that are the argument of C() or strata().
        unsaveable: The functions that it calls but that a saved formula cannot use.
        offsets: The evaluator of each call of offset(), by its text.
        stratifiers: The evaluator of each argument of strata(), by its text.
    """

    response: str | None
    terms: Any
    evaluators: Mapping[str, Evaluator]
    factor_variables: Mapping[str, frozenset[str]]
    declared_factors: frozenset[str]
    unsaveable: frozenset[str]
    offsets: Mapping[str, Evaluator]
    stratifiers: Mapping[str, Evaluator]

    @property
    def variables(self) -> frozenset[str]:
        """The columns that the right side reads."""
        return frozenset[str]().union(*self.factor_variables.values())

    def list_variables(self, term: Any) -> set[str]:
        """Return the columns that one of `terms` reads."""
        return {name for f in term.factors for name in self.factor_variables.get(f.expr, ())}


@functools.lru_cache(maxsize=64)
def parse_formula(text: str) -> ParsedFormula:
    """Parse `text`. Raises `SettingsError` if it is malformed, unsupported or too large."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise heldout.SettingsError(
            f"`formula` has {len(text):,} characters; the limit is {_MAX_TEXT_LENGTH:,}."
        )
    aliased_text, aliases = replace_quoted_names(text)
    try:
        return _compile_formula(aliased_text, aliases)
    except Exception as error:
        cause = restore_quoted_names(
            describe_parser_error(_QUOTED_PATTERN.sub("_", text), error), aliases
        )
        raise heldout.SettingsError(f"Invalid formula {text[:200]!r}: {cause}") from error


def build_parser() -> Any:
    return DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)


def list_expression_tokens(text: str) -> list[Any]:
    """Return the tokens of `text` that are calls or in braces, as typed."""
    return [token for token in tokenize(text) if token.kind is Token.Kind.PYTHON]


def _compile_formula(text: str, aliases: Mapping[str, str]) -> ParsedFormula:
    _check_left_side(text)
    parser = build_parser()
    _count_terms(parser.get_ast(text))
    parsed = formulaic.Formula(text, _parser=parser)
    response = str(parsed.lhs[0]) if hasattr(parsed, "lhs") else None
    compiler, evaluators = ExpressionCompiler(aliases), dict[str, Evaluator]()
    factor_variables, offsets, stratifiers = {}, dict[str, Evaluator](), dict[str, Evaluator]()

    def compile_expression(source: str, node: ast.expr, destination: dict[str, Evaluator]) -> str:
        name = restore_quoted_names(source, aliases)
        compiler.variables.clear()
        destination[name] = compiler.compile_node(node)
        factor_variables[name] = frozenset(compiler.variables)
        return name

    def compile_factor(factor: Any) -> Any:
        if factor.eval_method is Factor.EvalMethod.LITERAL:
            return factor
        name = compile_expression(factor.expr, _parse_factor(factor), evaluators)
        return Factor(name, eval_method="lookup")

    terms = []
    for term in getattr(parsed, "rhs", parsed):
        if (call := _find_special_call(term)) is None:
            terms.append(Term(map(compile_factor, term.factors)))
        elif ast.unparse(call.func) == "offset":
            compile_expression(term.factors[0].expr, call, offsets)
        else:
            for argument in call.args:
                compile_expression(ast.unparse(argument), argument, stratifiers)
                if column := get_column_identifier(argument):
                    compiler.declared_factors.add(aliases.get(column, column))
    if not terms or max(len(term.factors) for term in terms) > _MAX_INTERACTION_ORDER:
        raise ValueError(f"it must have terms, of at most {_MAX_INTERACTION_ORDER} factors each.")
    return ParsedFormula(
        response and aliases.get(response, response),
        formulaic.Formula(terms),
        evaluators,
        factor_variables,
        frozenset(compiler.declared_factors),
        frozenset(compiler.unsaveable),
        offsets,
        stratifiers,
    )


def _parse_factor(factor: Any) -> ast.expr:
    is_expression = factor.eval_method is Factor.EvalMethod.PYTHON
    return ast.parse(factor.expr, mode="eval").body if is_expression else ast.Name(factor.expr)


def _find_special_call(term: Any) -> ast.Call | None:
    """Return `term` if it is a call of offset() or strata(). Raises if it only contains one."""
    roots = list(map(_parse_factor, term.factors))
    calls = [
        node
        for root in roots
        for node in ast.walk(root)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _SPECIAL_FUNCTIONS
    ]
    if not calls:
        return None
    name = ast.unparse(calls[-1].func)
    if calls != roots or len(calls) > 1:
        remedy = " For a slope in each stratum, write strata(g) + x + x:C(g)." * (name == "strata")
        raise heldout.SettingsError(
            f"{name}() must be a term of its own, and not in an interaction or a function.{remedy}"
        )
    if calls[0].keywords or not calls[0].args:
        raise heldout.SettingsError(f"{name}() takes a column or an expression, and no options.")
    return calls[0]


def _check_left_side(text: str) -> None:
    """Allow one name only. formulaic's parser would `eval` parts of an expression there."""
    tokens = list(tokenize(text))
    for index, token in enumerate(tokens):
        is_tilde = token.kind is Token.Kind.OPERATOR and "~" in token.token
        if is_tilde and [item.kind for item in tokens[:index]] not in ([], [Token.Kind.NAME]):
            raise heldout.SettingsError(
                "the left side must be the outcome's name, or empty. The settings `outcome` and "
                "`time` define the outcome; to transform it, add a column to the data."
            )


def _count_terms(node: Any) -> int:
    """Return an upper bound on the terms of an unexpanded tree, and raise if it is too large."""
    if not isinstance(node, ASTNode):
        return 1
    counts = list(map(_count_terms, node.args))
    if node.operator.symbol in ("**", "^"):
        exponent = getattr(node.args[1], "token", "")
        if not exponent.isdecimal() or int(exponent) > _MAX_INTERACTION_ORDER:
            raise ValueError(
                f"the order of an interaction must be an integer up to {_MAX_INTERACTION_ORDER}. "
                "Write a power as I(x**2)."
            )
        count = int(counts[0] ** int(exponent))
    else:
        products = math.prod(counts) if node.operator.symbol in ("*", ":") else 0
        count = products + (0 if node.operator.symbol == ":" else sum(counts))
    if count > MAX_COLUMN_COUNT:
        raise ValueError(f"it expands to more than {MAX_COLUMN_COUNT:,} terms.")
    return count


def split_call(expression: str, formula: str) -> tuple[str, str, str]:
    """Return an expression of `formula` as typed, its function's name and its first argument.

    If it is not a call, the name is empty and the argument is the whole expression.
    """
    aliases = replace_quoted_names(formula)[1]
    typed = restore_quoted_names(expression, aliases)
    aliased_text, aliases = replace_quoted_names(typed)
    with contextlib.suppress(SyntaxError):  # a column's name need not be an expression
        match ast.parse(aliased_text, mode="eval").body:
            case ast.Call(ast.Name(name), [argument, *_]):
                return typed, name, restore_quoted_names(ast.unparse(argument), aliases)
    return typed, "", typed


def replace_quoted_names(text: str) -> tuple[str, dict[str, str]]:
    """Replace each name in backticks with an identifier, and return the names by identifier."""
    identifiers: dict[str, str] = {}

    def replace_name(match: re.Match[str]) -> str:
        if (name := match[2]) is None:
            return match[0]
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return name
        return identifiers.setdefault(name, f"_quoted_{len(identifiers)}_")

    aliased_text = _QUOTED_PATTERN.sub(replace_name, text)
    return aliased_text, {identifier: name for name, identifier in identifiers.items()}


def restore_quoted_names(text: str, aliases: Mapping[str, str]) -> str:
    """Undo `replace_quoted_names`."""
    return _ALIAS_PATTERN.sub(lambda m: f"`{aliases[m[0]]}`" if m[0] in aliases else m[0], text)
