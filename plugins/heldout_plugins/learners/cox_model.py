"""A fitted Cox model: its predictions, equation and limits, and its pooling over imputations."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features, Index, Sample
from heldout_plugins.learners import baseline_covariance
from heldout_plugins.learners.cox_likelihood import CoxLikelihood, build_strata
from heldout_plugins.learners.formulas.parsing import parse_formula
from heldout_plugins.learners.hazards import (
    ProportionalHazards,
    StratifiedHazards,
    describe_absent_events,
    list_causes,
)
from heldout_plugins.learners.linear_models import apply_chain_rule, describe_absent_errors
from heldout_plugins.learners.pooling import RegressionModel, count_messages, pool_coefficients
from heldout_plugins.learners.risk_sets import Baseline
from heldout_plugins.learners.terms import Terms

MIN_VARIANCE = 1e-10
_MAX_NAMED_STRATA = 5


@heldout.savable("cox_model")
@attrs.frozen(eq=False)
class CoxModel(RegressionModel):
    """One Cox model for each cause, the event of interest first.

    Attributes:
        terms: The map from predictors to k columns.
        centre: The columns' training means. The baseline hazards apply there, at an offset of 0.
        coefficients: The log hazard ratios of the columns, shape (causes, k).
        covariances: Their covariances, shape (causes, k, k). NaN without a finite maximum, and
            None for a penalised fit.
        baseline: The baseline hazards.
        horizons: The outcome's horizons.
        messages: The notes of the fit.
        design_df: The degrees of freedom of design-based covariances.
        penalties: Each cause's penalty, in a penalised fit.
        baseline_rows: As `baseline_covariance` describes them, shape (causes, horizons, s (k + s)).
            None if they were not recorded.
        absorbed: The terms that are constant within strata, alone or in combination.
    """

    centre: Array
    coefficients: Array
    covariances: Array | None
    baseline: ProportionalHazards | StratifiedHazards
    horizons: tuple[float, ...]
    messages: Sequence[str]
    design_df: int | None = None
    penalties: tuple[float, ...] = ()
    baseline_rows: Array | None = attrs.field(default=None, kw_only=True)
    absorbed: tuple[str, ...] = attrs.field(default=(), kw_only=True)

    @classmethod
    def from_coefficients(
        cls,
        sample: Sample,
        terms: Terms,
        designs: Array,
        coefficients: Array,
        tables: Sequence[Features] = (),
    ) -> Self:
        """Estimate the baselines at given `coefficients`, as their mean over `designs`.

        `tables` are the predictors behind each of `designs`; by default, those of `sample`.
        """
        centre, imputations = np.average(designs[0], axis=0, weights=sample.case_weights), []
        for design, x in zip(designs, tables or [sample.x], strict=True):
            rows = design - centre, terms.build_offset(x), terms.assign_strata(x)
            likelihoods = (
                CoxLikelihood.from_strata(build_strata(sample, cause, *rows), slopes)
                for cause, slopes in zip(list_causes(sample), coefficients, strict=True)
            )
            imputations.append(merge_causes([part.compute_baselines() for part in likelihoods]))
        baselines = map(ProportionalHazards.from_mean, zip(*imputations, strict=True))
        baseline = combine_strata(list(baselines), sample, terms)
        notes = describe_absent_events(sample)
        return cls(terms, centre, coefficients, None, baseline, sample.outcome.horizons, notes)

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        first = models[0]
        matrices = [model.covariances for model in models if model.covariances is not None]
        is_infinite = np.array([np.isnan(stack).any(axis=(1, 2)) for stack in matrices])
        is_separated = any(model.separated for model in models)
        is_uneven = (is_infinite != is_infinite[:1]).any() and not is_separated
        if is_uneven or len({model.absorbed for model in models}) > 1:
            return None
        coefficients, totals, added = zip(
            *(
                pool_coefficients(
                    [model.coefficients[cause] for model in models],
                    [stack[cause] for stack in matrices] or [None] * len(models),
                    transforms,
                )
                for cause in range(len(first.coefficients))
            ),
            strict=True,
        )
        # Each baseline is moved from its own sample's means to those of the first.
        imputations = []
        for model, transform in zip(models, transforms, strict=True):
            ratios = np.exp(model.coefficients @ (first.centre @ transform - model.centre))[:, None]
            imputations.append(
                [attrs.evolve(b, hazards=b.hazards * ratios) for b in model._baselines]
            )
        strata = zip(*imputations, strict=True)
        means = tuple(
            ProportionalHazards.from_mean(_equalize_levels(parts) if is_separated else parts)
            for parts in strata
        )
        return attrs.evolve(
            first,
            coefficients=np.array(coefficients),
            covariances=np.array(totals) if matrices else None,
            baseline=attrs.evolve(first.baseline, baselines=means)
            if isinstance(first.baseline, StratifiedHazards)
            else means[0],
            messages=count_messages([model.messages for model in models], len(models)),
            penalties=tuple(np.mean([model.penalties for model in models], axis=0).tolist()),
            imputation_count=len(models),
            imputation_covariance=np.array(added) if matrices else None,
            baseline_rows=cls._pool_baseline_rows(models, transforms),
        )

    @classmethod
    def _pool_baseline_rows(cls, models: Sequence[Self], transforms: Array) -> Array | None:
        """Apply Rubin's rules to the coefficients together with each log baseline hazard."""
        estimates, covariances, extended, is_unknown = [], [], [], []
        size, stratum_count = len(models[0].centre), len(models[0]._baselines)
        for model, transform in zip(models, transforms, strict=True):
            if model.covariances is None or (rows := model._get_baseline_rows()) is None:
                return None
            estimates.append(np.empty_like(rows[:, :, 0]))
            estimates[-1][..., :size] = model.coefficients[:, None]
            estimates[-1][..., size:] = baseline_covariance.compute_log_hazards(
                model._baselines, model.horizons
            )
            is_unknown.append(baseline_covariance.find_unknown_variances(rows))
            known_rows = np.nan_to_num(rows)
            covariances.append(baseline_covariance.join_covariances(model.covariances, known_rows))
            extended.append(scipy.linalg.block_diag(transform, np.eye(stratum_count)))
            extended[-1][size:, :size] = models[0].centre @ transform - model.centre
        pooled = np.empty((*estimates[0].shape[:2], stratum_count, size + stratum_count))
        for index in np.ndindex(pooled.shape[:2]):
            parts = [e[index] for e in estimates], [c[index] for c in covariances]
            total = pool_coefficients(*parts, np.array(extended))[1]
            assert total is not None
            pooled[index] = total[size:]
        pooled[np.any(is_unknown, axis=0)] = np.nan
        return pooled.reshape(*pooled.shape[:2], -1)

    def predict(self, x: Features) -> heldout.Incidence:
        log_ratios = self.terms.build_design(x) @ self.terms.unrotate(self.coefficients).T
        log_ratios -= self.coefficients @ self.centre
        inputs = self._build_inputs(x, log_ratios)
        return heldout.Incidence.from_function(self.baseline, inputs, self.horizons[0])

    def build_equation(self) -> heldout.Equation:
        terms, is_slope = self.terms, self.terms.intercept == 0
        slopes = terms.compute_raw_coefficients(self.coefficients)
        constants = slopes[:, ~is_slope] @ (1 / terms.intercept[~is_slope])
        means = self.coefficients @ self.centre - constants
        equation = self._describe_terms(
            self.coefficients,
            self.covariances,
            is_slope,
            steps=self._describe_risks(means),
            df=self.design_df,
            reason=describe_absent_errors(self.messages, self.penalties),
            ratio="hazard_ratio",
            link="cloglog",
            invert_link=lambda linear_predictors: baseline_covariance.compute_risks(
                self.baseline, self.horizons, linear_predictors - means
            ),
            linearization=self._linearize(),
            labels=("event", "competing") if len(slopes) == 2 else (),
            aliased=[*terms.aliased, *(self.absorbed or self._list_constant_terms())],
        )
        if terms.formula is None or not terms.is_stratified:
            return equation
        parsed = parse_formula(terms.formula.text)
        return attrs.evolve(
            equation,
            invert_link=None,
            groups=sorted(
                {name for k in parsed.stratifiers for name in parsed.factor_variables[k]}
            ),
            assign_strata=terms.assign_strata,
            term_predictors=equation.term_predictors or [],
        )

    def notes(self) -> Sequence[str]:
        return [*self.messages, *self.terms.get_notes()]

    @property
    def _baselines(self) -> Sequence[ProportionalHazards]:
        baseline = self.baseline
        return baseline.baselines if isinstance(baseline, StratifiedHazards) else [baseline]

    def _get_baseline_rows(self) -> Array | None:
        """Return `baseline_rows` in the shape (causes, horizons, s, k + s)."""
        rows = self.baseline_rows
        return None if rows is None else rows.reshape(*rows.shape[:2], len(self._baselines), -1)

    def _build_inputs(self, x: Features, log_ratios: Array) -> Array:
        """Add the offset to the terms' `log_ratios`, and append any stratum."""
        inputs = log_ratios + self.terms.build_offset(x)[:, None]
        if not self.terms.is_stratified:
            return inputs
        return np.column_stack([inputs, self.terms.assign_strata(x)])

    def _linearize(self) -> heldout.Linearization | None:
        """Each cause has k + s parameters, which are independent of the other cause's."""
        rows, reason = self._get_baseline_rows(), baseline_covariance.SPARSE_REASON
        if self.covariances is None or (rows is None and self.terms.is_stratified):
            return None
        if rows is None:
            reason = "the saved fit lacks the variance of its baseline hazard, so fit it again"
            shape = (len(self.coefficients), len(self.horizons), 1, len(self.centre) + 1)
            rows = np.full(shape, np.nan)
        elif self.terms.is_stratified:  # `_differentiate` confines NaN to its stratum's rows
            rows, reason = np.nan_to_num(rows), f"in the row's stratum, {reason}"
        if np.isnan(self.covariances).any():
            reason = "; ".join(self.messages)

        def join_causes(covariances: Array, rows: Array) -> Array:
            joint = baseline_covariance.join_covariances(covariances, rows).swapaxes(0, 1)
            return np.array([scipy.linalg.block_diag(*blocks) for blocks in joint])

        added = self.imputation_covariance
        return heldout.Linearization(
            self._differentiate,
            join_causes(self.covariances, rows),
            "cloglog",
            self.design_df,
            None if added is None else join_causes(added, np.zeros_like(rows)),
            self.imputation_count,
            reason,
        )

    def _differentiate(self, x: Features) -> Array:
        columns = self.terms.rotate(self.terms.build_design(x)) - self.centre
        inputs = self._build_inputs(x, columns @ self.coefficients.T)
        risks, slopes = baseline_covariance.differentiate_risks(
            self.baseline, self.horizons, inputs, len(self.coefficients)
        )
        codes: Index = self.terms.assign_strata(x)
        if self.terms.is_stratified and (rows := self._get_baseline_rows()) is not None:
            is_unknown = baseline_covariance.find_unknown_variances(rows).any(axis=0)
            slopes[is_unknown.T[codes] | (codes < 0)[:, None]] = np.nan
        indicators = codes[:, None] == np.arange(len(self._baselines))
        return apply_chain_rule(risks, slopes, np.hstack([columns, indicators]))

    def _list_constant_terms(self) -> tuple[str, ...]:
        """List the terms that add up to a constant, such as those of `0 + C(site)`."""
        if self.terms.rotation is None or 1 - self.centre @ self.centre > MIN_VARIANCE:
            return ()
        return list_absorbed_terms(self.terms, self.centre[:, None])

    def _describe_risks(self, means: Array) -> list[str]:
        """Return the steps from the linear predictors, whose training `means` the baseline has."""
        baselines = [baseline.anonymize(self.horizons) for baseline in self._baselines]
        suffixes, labels = [""] if len(means) == 1 else ["1", "2"], _format_strata(self.terms)
        lines = [
            f"hr{s} = exp(lp{s} {heldout.Equation.format_summand(-mean)})"
            for s, mean in zip(suffixes, means, strict=True)
        ]
        if labels and self.terms.formula is not None:
            stratifiers = parse_formula(self.terms.formula.text).stratifiers
            lines.append(f"stratum = {_format_tuple(list(stratifiers))}")

        def select_stratum(texts: Sequence[object]) -> str:
            cells = ", ".join(f"{k}: {text}" for k, text in zip(labels, texts, strict=False))
            return f"{{{cells}}}[stratum]" if labels else str(texts[0])

        step_counts = np.array(
            [np.searchsorted(b.times, self.horizons, "right") for b in baselines]
        )
        if len(means) == 1:
            for horizon, counts in zip(self.horizons, step_counts.T, strict=True):
                pairs = zip(baselines, counts, strict=True)
                hazard = select_stratum([f"{b.hazards[0, :n].sum():.8g}" for b, n in pairs])
                lines.append(f"H0({horizon:g}) = {hazard}  # the baseline cumulative hazard")
                lines.append(f"risk({horizon:g}) = 1 - exp(-H0({horizon:g}) * hr)")
            return lines
        lines.append("# The increments of the baseline cumulative hazards, pooled as when saved:")
        for cause, suffix in enumerate(suffixes):
            pairs = zip(baselines, step_counts.max(axis=1), strict=True)
            lists = [f"[{', '.join(f'{v:.6g}' for v in b.hazards[cause, :n])}]" for b, n in pairs]
            lines.append(f"dH{suffix} = {select_stratum(lists)}")
        lines.append("dH = [hr1 * first + hr2 * second for first, second in zip(dH1, dH2)]")
        return lines + [
            f"risk({horizon:g}) = sum(hr1 * dH1[i] / max(dH[i], 1) * "
            f"prod(max(1 - d, 0) for d in dH[:i]) for i in range({select_stratum(counts)}))"
            for horizon, counts in zip(self.horizons, step_counts.T, strict=True)
        ]


def _equalize_levels(baselines: Sequence[ProportionalHazards]) -> list[ProportionalHazards]:
    """Scale each cause's increments so that their geometric mean is that of all `baselines`.

    A diverging coefficient shifts the log baseline by an arbitrary amount. The shifts cancel those
    of the mean coefficients only if they too are averaged on the log scale.
    """
    levels = np.ma.array([np.ma.log(baseline.hazards).mean(axis=1) for baseline in baselines])
    ratios = np.exp((levels.mean(axis=0) - levels).filled(0))[..., None]
    return [attrs.evolve(b, hazards=b.hazards * r) for b, r in zip(baselines, ratios, strict=True)]


def merge_causes(baselines: Sequence[Sequence[Baseline]]) -> list[ProportionalHazards]:
    """Convert each cause's baselines by stratum to each stratum's hazards of all causes."""
    return list(map(ProportionalHazards.from_baselines, zip(*baselines, strict=True)))


def combine_strata(
    baselines: Sequence[ProportionalHazards], sample: Sample, terms: Terms
) -> ProportionalHazards | StratifiedHazards:
    """Return `CoxModel.baseline`."""
    if not terms.is_stratified:
        return baselines[0]
    totals = np.bincount(terms.assign_strata(sample.x), sample.case_weights)
    return StratifiedHazards(tuple(baselines), totals / totals.sum())


def list_absorbed_terms(terms: Terms, directions: Array) -> tuple[str, ...]:
    """List the terms that make up `directions`, which are columns on the orthonormal basis."""
    assert terms.rotation is not None
    sizes = np.linalg.norm(terms.rotation @ directions, axis=1)
    is_absorbed = (sizes > 1e-5 * np.linalg.norm(terms.rotation, axis=1)) & (terms.intercept == 0)
    return tuple(terms.names[j] for j in np.flatnonzero(is_absorbed))


def describe_sparse_strata(sample: Sample, terms: Terms) -> list[str]:
    """Return notes on the strata whose training rows cannot give the risk at each horizon."""
    if not (labels := _format_strata(terms)):
        return []
    codes, time = terms.assign_strata(sample.x), sample.outcome_values[1]
    first, last = min(sample.outcome.horizons), max(sample.outcome.horizons)
    has_event = np.bincount(codes, (sample.y == 1) & (time <= first)) > 0
    is_followed = np.bincount(codes, time >= last) > 0
    has_censoring = np.bincount(codes, sample.y == 0) > 0
    notes = []
    for is_affected, text in (
        (~has_event, f"no event by time {first:g}, so its predicted risk then is 0"),
        (
            ~is_followed & has_censoring,
            f"no row followed to time {last:g}, so its risk stops rising",
        ),
    ):
        if names := [labels[index] for index in np.flatnonzero(is_affected)]:
            excess = len(names) - _MAX_NAMED_STRATA
            listed = ", ".join(names[:_MAX_NAMED_STRATA]) + f" and {excess:,} more" * (excess > 0)
            notes.append(f"a stratum has {text}: {listed}")
    return notes


def _format_strata(terms: Terms) -> list[str]:
    strata = () if terms.formula is None else terms.formula.strata
    return [_format_tuple(list(map(repr, levels))) for levels in strata]


def _format_tuple(texts: Sequence[str]) -> str:
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
