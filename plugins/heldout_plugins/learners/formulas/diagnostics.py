"""The causes of unsupported syntax in a formula, and the spellings that are supported."""

import ast
import re
from collections.abc import Iterable

import heldout

_ROW_DEPENDENT_NAMES = frozenset(
    {
        *("mean", "median", "average", "std", "sd", "var", "sum", "prod", "len", "length"),
        *("quantile", "percentile", "qcut", "rank", "sort", "shift", "lag", "lead", "diff"),
        *("cumsum", "cumprod", "accumulate", "reduce", "dot", "vecdot", "matmul", "codes"),
    }
)
_ROW_INDEPENDENCE = "a term's value must not depend on other rows"
_FUNCTION_REMEDIES = {
    name: remedy
    for names, remedy in {
        "factor ordered catg": "Write C(x).",
        "c": "Write C(x) for a factor, or [1, 2] for a list.",
        "relevel": 'Write C(x, Treatment("level")).',
        "ns nsk": "Write rcs(x, df + 1) for a natural spline: ns(x, 3) has 4 knots, as rcs(x, 4).",
        "s te pspline": "Write rcs(x, 4) for a spline, or use a learner such as 'gaussian'.",
        "pol": "Write poly(x, 2).",
        "lsp": "Write x + np.maximum(x - 50, 0) for a linear spline with a knot at 50.",
        "ifelse if_else": "Write np.where(condition, a, b).",
        "pmin min": "Write np.minimum(x, 50).",
        "pmax max": "Write np.maximum(x, 50).",
        "cut cut2": "Write C(np.digitize(x, [40, 60], right=True)).",
        "ceiling": "Write np.ceil(x).",
        "xor": "Write I((a > 0) ^ (b > 0)).",
        "interaction": "Write a:b.",
        "as.numeric as.integer int float": "Write I(1 * x).",
        "is.na isna isnull": "Use imputer='median' without `formula`, or add an indicator column.",
        "strata strat": "Write strata(x) as a term of its own, in the formula of 'cox'.",
        "cluster frailty": "Name the column in the setting `cluster`.",
    }.items()
    for name in names.split()
}
# Patterns of text that cannot be parsed, in order of priority.
_SYNTAX_CAUSES = {
    r"\bas\.factor\(": "as.factor() is R's. Write C(x).",
    r"\bas\.\w+\(": "R's conversions are not supported. Write I(1 * x) for a number, or C(x).",
    r"\bis\.na\(": f"is.na() is R's. {_FUNCTION_REMEDIES['is.na']}",
    r"::": "a package prefix is R's. Remove it, as in rcs(x, 4) or bs(x, df=4).",
    r"\$": "'$' is R's. Write the column's name alone.",
    r"%in%": "%in% is R's. Write np.isin(x, ['a', 'b']).",
    r"%/?%": "%% and %/% are R's. Write % and // within I().",
    r"\(\s*[01]\b[^()]*\|": (
        "a formula has no random effects. For a random intercept, use the learner "
        '{"name": "mixed", "group": "site"}.'
    ),
    r"&&|\|\|": "&& and || are R's. Write I((a > 0) & (b > 0)), or | for 'or'.",
    r"!(?!=)": "'!' is R's negation. Write I(~(a > 0)).",
    r"(?<![\w.)])\.(?![\w.])": (
        "'.' is not supported. Omit `formula` for the main effects of all predictors, or name "
        "each term."
    ),
}


def describe_parser_error(text: str, error: Exception) -> str:
    """Return the cause of `error`, raised for `text`, from which quoted parts have been removed."""
    message = str(error).split("\n")[0]
    if isinstance(error, heldout.HeldoutError):
        return message
    for pattern, cause in _SYNTAX_CAUSES.items():
        if re.search(pattern, text):
            return cause
    if isinstance(error, SyntaxError):
        return f"{error.msg} in {(error.text or '').strip()!r}."
    if re.search(r"(?i)operator .[<>=&|]|numeric|scaling", message):
        return "arithmetic and conditions must be within I(), as in I(x / 10) or I(x > 50)."
    return message


def make_expression_error(node: ast.expr, functions: Iterable[str]) -> heldout.SettingsError:
    """Return the error for an unsupported expression. `functions` are the supported names."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) | ast.Attribute(attr=name) if (
            name in _ROW_DEPENDENT_NAMES
        ):
            cause = _describe_row_dependence()
        case ast.Subscript() | ast.BinOp(op=ast.MatMult()):
            cause = _describe_row_dependence()
        case ast.Call(function):
            cause = _describe_function(ast.unparse(function), list(functions))
        case ast.Attribute():
            cause = f"a column name that has a period needs backticks, as `{ast.unparse(node)}`."
        case ast.Compare(ops=[_, _, *_]):
            cause = "each comparison needs its own parentheses, as in (a > 1) & (b < 2)."
        case ast.Compare():
            cause = "write np.isin(x, ['a', 'b']) for membership, and == or != for equality."
        case ast.BoolOp() | ast.UnaryOp(ast.Not()):
            cause = "write &, | and ~ for 'and', 'or' and 'not', as in (a > 1) & ~(b < 2)."
        case ast.IfExp():
            cause = "write np.where(condition, a, b)."
        case _:
            cause = "a term consists of columns, constants, operators and functions."
    return heldout.SettingsError(f"{ast.unparse(node)!r} is not supported: {cause}")


def make_option_error(node: ast.expr) -> heldout.SettingsError:
    """Return the error for a function's option that is not a constant."""
    match node:
        case ast.Name("TRUE" | "T" | "FALSE" | "F" | "NULL"):
            cause = "write True, False or None."
        case ast.Call(ast.Name("c" | "list" | "seq")):
            cause = "write a list as [30, 50, 70]."
        case ast.Attribute(ast.Name("contr")) | ast.Call(ast.Attribute(ast.Name("contr"))):
            cause = "the contrasts are Treatment, Sum, Helmert, Diff and Poly."
        case _:
            cause = (
                f"it must be a number, quoted text or a list of those, since {_ROW_INDEPENDENCE}."
            )
    return heldout.SettingsError(f"The option {ast.unparse(node)!r} is not supported: {cause}")


def _describe_row_dependence() -> str:
    return (
        f"{_ROW_INDEPENDENCE}. Use center(), scale() or rcs(), which learn from the training "
        "rows, or add the term to the data as a column."
    )


def _describe_function(name: str, functions: list[str]) -> str:
    if name in functions:
        if name.endswith("log"):
            return f"{name}() takes no base. Write log2(x), log10(x) or I(log(x) / log(5))."
        return f"these are not the arguments of {name}()."
    spellings = [known for known in functions if known.removeprefix("np.") == name.lower()]
    remedy = _FUNCTION_REMEDIES.get(name) or (
        f"Write {spellings[0]}()." if spellings else f"The functions are {', '.join(functions)}."
    )
    return f"{name}() is not a function of formulas. {remedy}"
