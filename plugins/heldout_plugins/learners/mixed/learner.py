"""The learner 'mixed'."""

from collections.abc import Sequence
from itertools import compress

import attrs
import numpy as np

import heldout
from heldout import Array, Sample
from heldout.stats import compute_weighted_gram
from heldout_plugins.learners.mixed.binary import fit_binary
from heldout_plugins.learners.mixed.groups import Groups, Solution
from heldout_plugins.learners.mixed.model import MixedModel
from heldout_plugins.learners.mixed.normal import fit_normal
from heldout_plugins.learners.pooling import Regression
from heldout_plugins.learners.regression import fit_logistic
from heldout_plugins.learners.terms import Terms

# On unit-variance terms, less variance than this within groups is rounding error.
_MIN_WITHIN_VARIANCE = 1e-10


@attrs.frozen
class MixedRegression(Regression):
    """Linear or logistic regression with a normal random intercept for each group.

    A known group is predicted with its own intercept, and a new one by integrating over them.

    Attributes:
        formula: The fixed terms, as in "age + smoker * sex". By default, main effects.
        group: The column of groups, such as sites. It need not be among the `predictors`.
    """

    name = "mixed"
    title = "Mixed model"
    outcomes = offset_outcomes = ("binary", "continuous")
    takes_weights = default = False

    group: str = attrs.field(kw_only=True)

    def list_groups(self) -> Sequence[str]:
        return (self.group,)

    def uses(self, sample: Sample) -> Sequence[str]:
        self._check_group(sample)
        used = super().uses(sample)
        if self.formula is not None and self.group in used:
            raise heldout.SettingsError(
                f"formula={self.formula!r} must not use group={self.group!r}, which gets a random "
                "intercept. Remove that term."
            )
        return [name for name in sample.x.names if name in used or name == self.group]

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        self._check_group(sample)
        groups, columns = Groups.from_sample(sample, self.group), terms.rotate(design)
        between_df, within_df = self._count_df(sample, groups, columns)
        offset, notes, separated = terms.build_offset(sample.x), list[str](), tuple[str, ...]()
        if sample.kind == "binary":
            start = fit_logistic(attrs.evolve(sample, cluster=None), terms, design, sample.y[None])
            solution = fit_binary(columns, offset, sample.y, groups, start.coefficients[0])
            notes, separated = start.notes, start.separated
        else:
            solution = fit_normal(columns, sample.y - offset, groups)
        if not notes and not solution.is_converged:
            notes = ["the fit did not converge, as when the outcome is constant within every group"]
        covariance, design_df = _estimate_covariance(sample, groups, solution)
        if design_df == 0:
            notes.append(f"the clusters cross the groups of {self.group!r}, so errors are unknown")
        has_errors = not notes
        if solution.group_variance == 0:
            notes.append(f"the estimated variance between the groups of {self.group!r} is 0")
        variances = ((design - groups.compute_means(design)[groups.codes]) ** 2).mean(axis=0)
        is_between = variances <= _MIN_WITHIN_VARIANCE * (design**2).mean(axis=0)
        return MixedModel(
            terms,
            solution.coefficients,
            covariance if has_errors else None,
            groups.labels,
            np.append(solution.effects, 0),
            np.append(solution.effect_variances, solution.group_variance),
            np.pad(solution.sensitivities, ((0, 1), (0, 0))),
            solution.residual_variance,
            tuple(compress(terms.names, is_between)),
            between_df,
            within_df,
            int(groups.sizes.min()),
            messages=notes,
            separated=separated,
            design_df=design_df or None,
        )

    def _check_group(self, sample: Sample) -> None:
        if self.group not in sample.x.names:
            raise heldout.SettingsError(
                f"Learner 'mixed' was not given its group={self.group!r}. Add that column to "
                "`predictors`, or to `adjust` for an effect."
            )

    def _count_df(self, sample: Sample, groups: Groups, columns: Array) -> tuple[float, float]:
        """Return the residual degrees of freedom between groups, and within them."""
        weights, group_count = sample.case_weights, groups.copies.sum()
        deviations = columns - groups.compute_means(columns)[groups.codes]
        variances = np.linalg.eigvalsh(compute_weighted_gram(deviations, weights / weights.sum()))
        within_count = np.count_nonzero(variances > _MIN_WITHIN_VARIANCE)
        if group_count <= (between_count := len(variances) - within_count):
            raise heldout.DataError(
                f"Learner 'mixed' needs more groups of {self.group!r} than terms that are constant "
                f"within groups, counting the intercept; got {group_count:g} and {between_count}. "
                "Remove those predictors, or use 'linear' or 'logistic'."
            )
        if (within_df := weights.sum() - group_count - within_count) < 1:
            raise heldout.DataError(
                f"Learner 'mixed' has {group_count:g} groups of {self.group!r} and {within_count} "
                f"other terms for {weights.sum():g} rows, so it cannot separate variance within "
                "groups from that between them. Name a `group` that several rows share."
            )
        return float(group_count - between_count), float(within_df)


def _estimate_covariance(
    sample: Sample, groups: Groups, solution: Solution
) -> tuple[Array, int | None]:
    """Return the model's covariance or, with other clusters, a sandwich and its df."""
    if (units := groups.merge_clusters(sample)) is None:
        return solution.covariance, None
    df = int(units.max())
    totals = np.zeros((df + 1, len(solution.coefficients)))
    np.add.at(totals, units, groups.copies[:, None] * solution.influences)
    return totals.T @ totals * (df + 1) / max(df, 1), df
