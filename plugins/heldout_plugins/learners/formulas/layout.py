"""A formula's design matrix, as products of its factors' columns.

formulaic decides the columns and their coding. That takes milliseconds and does not depend on the
rows, so its decisions are cached.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np
import pandas as pd
import scipy
lazy from formulaic import Formula

from heldout import Array
from heldout_plugins.learners.formulas.factors import FactorColumns, FactorSchema
from heldout_plugins.learners.formulas.parsing import parse_formula


class _Product(NamedTuple):
    """Columns of the design: `scale` times each product of one column of every factor."""

    scale: float
    codings: Mapping[str, Any]  # by factor: the sparse matrix that codes its columns, or None


@attrs.frozen(eq=False)
class Layout:
    """The columns of a design matrix.

    Attributes:
        names: Their names.
        variables: The variables that each of them reads.
        products: Their definitions, in order.
    """

    names: tuple[str, ...]
    variables: tuple[set[str], ...]
    products: tuple[_Product, ...]

    def build_matrix(self, factors: Mapping[str, FactorColumns], row_count: int) -> Array:
        """Return a new column-major matrix, shape (rows, len(names))."""
        matrix, start = np.empty((len(self.names), row_count)), 0
        for scale, codings in self.products:
            block = np.full((1, 1), scale)
            for name, coding in codings.items():
                coded = factors[name].columns if coding is None else coding @ factors[name].columns
                block = (coded[:, None] * block).reshape(len(coded) * len(block), row_count)
            matrix[start : (start := start + len(block))] = block
        return matrix.T


def get_layout(text: str, factors: Mapping[str, FactorColumns]) -> Layout:
    """Return the layout of the formula `text`, whose evaluated factors are `factors`."""
    return _build_layout(text, tuple((name, factor.schema) for name, factor in factors.items()))


@functools.lru_cache(maxsize=64)
def _build_layout(text: str, named_schemas: tuple[tuple[str, FactorSchema], ...]) -> Layout:
    parsed, schemas = parse_formula(text), dict(named_schemas)
    context = {
        name: schema.wrap_columns(np.zeros((len(schema.labels or [name]), 1)))
        for name, schema in schemas.items()
    }
    spec = _run_formulaic(parsed.terms, context, 1).model_spec
    variables = (parsed.list_variables(part.term) for part in spec.structure for _ in part.columns)
    products = []
    for term in (term for part in spec.structure for term in part.scoped_terms):
        is_reduced = {scoped.factor.expr: scoped.reduced for scoped in term.factors}
        codings = {name: _build_coding(schemas[name], is_reduced[name]) for name in is_reduced}
        products.append(_Product(term.scale, codings))
    return Layout(tuple(spec.column_names), tuple(variables), tuple(products))


@functools.lru_cache(maxsize=256)
def _build_coding(schema: FactorSchema, is_reduced: bool) -> Any:
    """Return the sparse matrix that codes a factor's columns, or None if they are kept."""
    if schema.labels is None or (schema.contrasts is None and not is_reduced):
        return None
    context = {"x": schema.wrap_columns(identity := np.eye(len(schema.labels)))}
    matrix = _run_formulaic(Formula("1 + x" if is_reduced else "0 + x"), context, len(identity))
    return scipy.sparse.csr_array(np.asarray(matrix, np.float64).T[int(is_reduced) :])


def _run_formulaic(terms: Any, context: Mapping[str, Any], row_count: int) -> Any:
    rows = pd.DataFrame(index=range(row_count))
    return terms.get_model_matrix(rows, context=context, output="numpy", na_action="ignore")
