"""Multiple imputation by chained equations, with the chains batched along the first axis."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.data.features import Column, Features
from heldout.imputation.imputations import Imputations
from heldout.imputation.matching import draw_donors
from heldout.imputation.multinomial import MultinomialModel
from heldout.imputation.regression import Grouping, Regression

# With correlations of 0.9 to 0.97 and half the values missing, regression coefficients are
# stationary after 5 sweeps, and the correlations after about 8.
_SWEEP_COUNT = 8
# A factor with more observed levels predicts the other columns as a random intercept.
MAX_FIXED_LEVELS = 12
_MAX_CELLS_PER_BATCH = 2**18


def draw_imputations(
    x: Features, auxiliary: Features, counts: Index, count: int, rng: np.random.Generator
) -> Imputations:
    """Draw the missing values of `x` from their posterior predictive distribution.

    A number takes the value of a donor with a similar predicted mean, and a factor is drawn from a
    multinomial logistic model. Either way, an imputed value is one that was observed. A number with
    only two values counts as a factor, since matching gives it intervals that are too narrow.

    Args:
        x: The predictors, with NaN for missing values. Every column has an observed value.
        auxiliary: Complete columns that only predict: the outcome's terms and the design columns.
        counts: Each row's multiplicity, shape (rows,). A row's copies share their imputed values.
        count: The number of imputations, each from its own chain.
        rng: The source of randomness.
    """
    is_missing = np.isnan(x.values)
    imputed = np.empty((count, is_missing.sum()))
    if not imputed.size:
        return Imputations(x, imputed)
    variables, term_count = [], 1  # the intercept is term 0
    for table in (x, auxiliary):
        for column, values in zip(table.columns, table.values.T, strict=True):
            variables.append(_Variable.encode(column, values, counts, term_count))
            term_count = variables[-1].terms.stop
    incomplete = [variable for variable in variables if len(variable.recipients)]
    level_count = max(variable.level_count for variable in incomplete)
    batch_size = max(_MAX_CELLS_PER_BATCH // (len(x) * (term_count + level_count)), 1)
    cell_columns = np.nonzero(is_missing)[1]
    cells = {v: np.flatnonzero(cell_columns == variables.index(v)) for v in incomplete}
    initial = _Chains.start(variables, counts)
    for start in range(0, count, batch_size):
        batch = imputed[start : start + batch_size]
        for variable, values in initial.repeat(len(batch)).run_sweeps(incomplete, rng).items():
            batch[:, cells[variable]] = values
    return Imputations(x, imputed)


@attrs.frozen(eq=False)
class _Variable:
    """A column, and its encoding in the design.

    Attributes:
        donors: The rows where it is observed, each repeated by its count.
        recipients: The rows where it is missing.
        codes: Each row's index in `support`; arbitrary for a recipient.
        support: The value of each code: a factor's observed levels, or a number in every row.
        encoding: The terms of each code, shape (codes, terms). A random intercept has no term.
        terms: Their indices in the design.
        level_count: The number of observed levels, or 0 for a number.
    """

    donors: Index
    recipients: Index
    codes: Index
    support: Array
    encoding: Array
    terms: slice
    level_count: int

    @classmethod
    def encode(cls, column: Column, values: Array, counts: Index, first_term: int) -> Self:
        is_missing, rows = np.isnan(values), np.arange(len(values))
        donors = rows.repeat(np.where(is_missing, 0, counts))
        observed = values[donors]
        support = np.unique(observed)
        if column.levels is None and len(support) > 2:
            codes, support, level_count = rows, values, 0
            encoding = (values[:, None] - observed.mean()) / observed.std()
        else:
            level_count = len(support)
            codes = np.minimum(support.searchsorted(values), level_count - 1)
            encoding = _encode_levels(level_count)
        terms = slice(first_term, first_term + encoding.shape[1])
        return cls(donors, rows[is_missing], codes, support, encoding, terms, level_count)


def _encode_levels(level_count: int) -> Array:
    """Return orthonormal (Helmert) contrasts, under which the prior favours no reference level."""
    if level_count > MAX_FIXED_LEVELS:
        return np.empty((level_count, 0))
    levels, terms = np.arange(level_count)[:, None], np.arange(1, level_count)
    return np.asarray(((levels < terms) - terms * (levels == terms)) / np.sqrt(terms * (terms + 1)))


@attrs.frozen(eq=False)
class _Chains:
    """The state of a batch of chains.

    An incomplete variable predicts nothing until it is first imputed. So the first sweep is already
    a valid draw if the pattern is monotone, and a much better start than random values otherwise.

    Attributes:
        design: Shape (chains, rows, terms).
        counts: Each row's multiplicity.
        gram: The Gram matrix of all rows, shape (chains, terms, terms). It is updated with
            `design`, so that a regression only subtracts its recipients.
        group_codes: The codes of each random intercept, shape (chains, rows).
    """

    design: Array
    counts: Index
    gram: Array
    group_codes: dict[_Variable, Index]

    @classmethod
    def start(cls, variables: list[_Variable], counts: Index) -> Self:
        """Return one chain that holds the complete variables."""
        term_count = variables[-1].terms.stop
        design = np.zeros((1, len(counts), term_count))
        chains = cls(design, counts, np.zeros((1, term_count, term_count)), {})
        design[:, :, 0] = 1
        for variable in variables:
            if not len(variable.recipients):
                chains._add_variable(variable)
        chains._update_gram(slice(None))
        return chains

    def repeat(self, count: int) -> Self:
        group_codes = {v: codes.repeat(count, axis=0) for v, codes in self.group_codes.items()}
        design, gram = self.design.repeat(count, axis=0), self.gram.repeat(count, axis=0)
        return type(self)(design, self.counts, gram, group_codes)

    def run_sweeps(
        self, incomplete: list[_Variable], rng: np.random.Generator
    ) -> dict[_Variable, Array]:
        """Return the last values of each variable, shape (chains, recipients)."""
        chain_count, _, term_count = self.design.shape
        models = {
            v: MultinomialModel(
                v.codes[v.donors], np.zeros((chain_count, v.level_count, term_count))
            )
            for v in incomplete
            if v.level_count
        }
        codes = {}
        for sweep in range(_SWEEP_COUNT if len(incomplete) > 1 else 1):
            for variable in sorted(incomplete, key=lambda v: -len(v.donors)):
                if sweep == 0:
                    self._add_variable(variable)
                    self._update_gram(variable.terms)
                regression = self._build_regression(variable)
                if variable in models:
                    codes[variable] = models[variable].draw_levels(regression, rng)
                else:
                    scaled = regression.recipients * np.sqrt(self.counts[variable.recipients, None])
                    gram = self.gram - scaled.mT @ scaled
                    matches = draw_donors(regression, gram, variable.terms.start, rng)
                    codes[variable] = variable.donors[matches]
                self._set_imputed(variable, codes[variable])
        return {variable: variable.support[codes[variable]] for variable in incomplete}

    def _add_variable(self, variable: _Variable) -> None:
        self.design[:, :, variable.terms] = np.nan_to_num(variable.encoding[variable.codes])
        if variable.level_count > MAX_FIXED_LEVELS:
            self.group_codes[variable] = np.tile(variable.codes, (len(self.design), 1))

    def _set_imputed(self, variable: _Variable, codes: Index) -> None:
        self.design[:, variable.recipients, variable.terms] = variable.encoding.take(codes, axis=0)
        if variable in self.group_codes:
            self.group_codes[variable][:, variable.recipients] = codes
        self._update_gram(variable.terms)

    def _update_gram(self, terms: slice) -> None:
        products = (self.design[:, :, terms].mT * self.counts) @ self.design
        self.gram[:, terms], self.gram[:, :, terms] = products, products.mT

    def _build_regression(self, target: _Variable) -> Regression:
        rows, terms = (target.donors, target.recipients), np.arange(self.design.shape[2])
        # Fewer levels first, so that a stratum takes its share before the clusters within it.
        factors = sorted(self.group_codes, key=lambda factor: factor.level_count)
        return Regression(
            self.design.take(target.donors, axis=1),
            self.design.take(target.recipients, axis=1),
            terms[(terms < target.terms.start) | (terms >= target.terms.stop)],
            [
                Grouping.from_codes(self.group_codes[factor], factor.level_count, *rows)
                for factor in factors
                if factor is not target
            ],
        )
