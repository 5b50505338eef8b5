"""A fitted learner, as users hold it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.contracts.learner import Learner, LearnerSource
from heldout.data.roles import to_names
from heldout.data.table import Table, find_column, get_column, has_column, read_table
from heldout.distributions.discrete import check_counts
from heldout.errors import DataError, DataWarning, SettingsError, format_list
from heldout.execution.workers import resolve_worker_count
from heldout.fitted.coefficients import format_equations, tabulate_coefficients
from heldout.fitted.display import format_fit_html, format_fit_text
from heldout.fitted.fit_learner import FitLearner
from heldout.fitted.missing_codes import apply_missing_codes, describe_missing_codes
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.prediction_table import build_prediction_table, parse_quantiles
from heldout.fitted.reference import PendingReference, Reference
from heldout.fitted.saving.fits import read_fit, save_fit
from heldout.fitted.unknown_levels import (
    UnknownLevels,
    accept_unknown_levels,
    describe_unknown_levels,
    warn_of_unknown_levels,
)
from heldout.labels import Label
from heldout.messages import Failure, warn_user
from heldout.state import savable
from heldout.threads import allow_threads
from heldout.training.trained import Uncertainty, check_uncertainty


@savable("fit")
@attrs.frozen(eq=False, repr=False)
class Fit(LearnerSource):
    """A fitted learner, as `fit`, `define_fit` and `calibrate` return it.

    It keeps fingerprints of its training rows, and not the rows. The exception is a fit of several
    continuous outcomes, until `score_deviations`, `save` or pickling has computed `reference`.

    Attributes:
        fitted: The model of each outcome, by name.
        failures: The outcomes whose model could not be fitted, with the causes.
        has_outcome_list: Whether `outcome` was a list.
        n_jobs: The number of cores that `predict` may use; -1 for all.
        uncertainty: The default of `predict` and `assess`: "total", or the setting of the study
            that made the fit.
        reference: For several continuous outcomes, the source of the joint centile.
    """

    fitted: Mapping[str, OutcomeModel]
    failures: tuple[Failure, ...]
    has_outcome_list: bool
    n_jobs: int = -1
    uncertainty: Uncertainty = "total"
    reference: Reference | PendingReference | None = None

    def predict(
        self,
        data: Table,
        uncertainty: Uncertainty | None = None,
        *,
        average_over: str | Sequence[str] | None = None,
        unknown_levels: UnknownLevels = "error",
    ) -> Any:
        """Predict new rows.

        Args:
            data: A table with the predictors; or a dict of one person's values, a dict of lists,
                or a list of dicts.
            uncertainty: "total" averages over coefficient uncertainty; "conditional" does not.
                By default, `Fit.uncertainty`.
            average_over: Factors, such as a site, for which every row gets the population's
                curve: that of the average level. `data` may lack them, or have new levels.
            unknown_levels: "average" predicts a row with a factor level that no training row has,
                at the average over the training levels, weighted by their frequencies. A
                `DataWarning` counts those rows.

        Returns:
            A `Distribution` with one entry for each row, NaN where a predictor is missing. If
            `outcome` was a list, a dict with one such distribution for each outcome.

        Raises:
            DataError: If a predictor's column is absent, or holds a level that is new to the fit.
        """
        uncertainty = self._select_uncertainty(uncertainty)
        frame = self._read_table(data, self._required_column)
        predictions, texts = {}, []
        for name, (model, rows) in self._adapt_models(frame, average_over, unknown_levels).items():
            with allow_threads(resolve_worker_count(self.n_jobs)):
                predictions[name] = model.predict(rows, uncertainty)
            if model.averaged_columns:
                x = model.schema.encode_features(rows)
                texts += describe_unknown_levels(model.averaged_columns, x)
        warn_of_unknown_levels(texts)
        return predictions if self.has_outcome_list else predictions.popitem()[1]

    def predict_table(
        self,
        data: Table,
        quantiles: float | Sequence[float] = (),
        uncertainty: Uncertainty | None = None,
        *,
        average_over: str | Sequence[str] | None = None,
        unknown_levels: UnknownLevels = "error",
        interval: float | None = None,
    ) -> pd.DataFrame:
        """Predict new rows as a table. An invalid row gets NaN and a `note`.

        Args:
            data: As in `predict`.
            quantiles: Probabilities, such as [0.03, 0.5, 0.97].
            uncertainty: As in `predict`.
            average_over: As in `predict`.
            unknown_levels: As in `predict`. By default, a row with such a level is invalid.
            interval: A confidence level, such as 0.95. It adds `lower` and `upper`, the limits of
                a regression's risk or mean, and for several horizons `lower_<horizon>` and so on.

        Returns:
            A row for each row of `data` and each outcome, with the index of `data`.
            The columns are `row` (the position, from 0), the `id` column, `outcome`,
            `predicted`, `support`, `note`, and `q0.03`, ... for `quantiles`. A continuous outcome
            that is in `data` adds `z` and `centile`; several classes add `p_<class>`; several
            horizons add `risk_<horizon>`.

        Raises:
            DataError: If a predictor's column is absent, or is invalid in every row.
            SettingsError: If a quantile is not a probability, or the outcome has no order; or if
                `interval` is given and the model has no covariance, or is calibrated.
        """
        uncertainty = self._select_uncertainty(uncertainty)
        probabilities = parse_quantiles(quantiles)
        frame = self._read_table(data, self._required_column)
        tables = [
            build_prediction_table(model, rows, probabilities, uncertainty, interval)
            for model, rows in self._adapt_models(frame, average_over, unknown_levels).values()
        ]
        if isinstance(data, pd.DataFrame):
            tables = [table.set_axis(data.index) for table in tables]
        return pd.concat(tables)

    def harmonize(self, data: Table, *, average_over: str | Sequence[str]) -> pd.DataFrame:
        """Remove the effects of a site, by moving each value to its centile of the population.

        Args:
            data: A table with the continuous outcomes and the predictors.
            average_over: The factors whose effects are removed: predictors, or the `by` column of
                a calibration. The other predictors' effects stay.

        Returns:
            A copy of `data`, with new values of each continuous outcome: NaN where it or a
            predictor is missing. A `DataWarning` names any outcome that has no model.

        Raises:
            DataError: If a column is absent, or holds a level that is new to the fit.
            SettingsError: If `average_over` names no such factor, or no outcome is continuous.
        """
        fit = select_continuous(self, "harmonize")
        if not to_names(average_over):
            raise SettingsError(f"`average_over` must name a factor; got {average_over!r}.")
        table = read_table(data, next(iter(fit.fitted)))
        frame = fit._read_table(table, next(iter(fit.fitted)))
        population = fit.predict(frame, average_over=average_over)
        harmonized = (data if isinstance(data, pd.DataFrame) else table).copy()
        for name, z in fit._compute_z(frame).items():
            values = population[name].at(np.where(np.isnan(z), 0, z))
            index = list(frame.columns).index(str(get_column(frame, name).name))
            harmonized.isetitem(index, np.where(np.isnan(z), np.nan, values))
        if self.failures:
            causes = format_list(map(str, self.failures))
            text = f"An outcome without a model is not harmonized: {causes}"
            warn_user(text, DataWarning)
        return harmonized

    def replace_missing_codes(self, codes: Mapping[str, Sequence[Label]]) -> Fit:
        """Replace the missing-value codes that the fit keeps from its training file.

        Args:
            codes: The codes of each column, as in {"nodes": [99]}, or {} for none.

        Returns:
            A new fit, which reads a frame, or a file without its own `missing`, with `codes`.

        Raises:
            SettingsError: If a key is not an outcome, time or predictor, or a value is not a list.
        """
        roles = [model.roles for model in self.fitted.values()]
        names = dict.fromkeys(n for r in roles for n in (r.outcome, r.time, *r.predictors) if n)
        if not isinstance(codes, Mapping) or not all(
            name in names and isinstance(markers, list | tuple) for name, markers in codes.items()
        ):
            raise SettingsError(
                f"`codes` must map columns among {format_list(map(repr, names))} to lists of "
                f"codes; got {codes!r}."
            )
        models = {k: attrs.evolve(m, missing_codes=dict(codes)) for k, m in self.fitted.items()}
        return attrs.evolve(self, fitted=models)

    def save(self, path: str | os.PathLike[str], include_fingerprints: bool = False) -> None:
        """Write the fit to one file of JSON and arrays, which `load_fit` reads.

        Args:
            path: The file, conventionally named "*.heldout". An earlier saved fit is replaced.
            include_fingerprints: Also store a hash of each training row, so that the loaded fit
                refuses any part of the training table, and not only a large one. Such a file can
                confirm that a person was in the table. A model that holds rows requires it.
                Without it, baseline hazards are pooled over five events or more.

        Raises:
            SettingsError: If the model, or a part of it, is not savable.
            HeldoutError: If `path` cannot be written, or is a file of another kind.
        """
        reference = self.reference and self.reference.resolve()
        if reference and not (include_fingerprints or reference.is_shareable):
            reference = None
        save_fit(attrs.evolve(self, reference=reference), path, include_fingerprints)

    @property
    def notes(self) -> dict[str, Sequence[str]]:
        """The notes of each outcome's model, and what each calibration changed."""
        return {
            name: tuple(fitted.list_notes(self.uncertainty)) for name, fitted in self.fitted.items()
        }

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each term's estimate, with 95% limits. Raises `SettingsError` if the model has none."""
        return tabulate_coefficients(self.fitted)

    @property
    def equations(self) -> dict[str, str]:
        """The full prediction equation of each outcome whose model has coefficients."""
        return format_equations(self.fitted, abbreviate=False)

    @property
    def _required_column(self) -> str:
        """The column that identifies the header row of a file to predict."""
        roles = next(iter(self.fitted.values())).roles
        return (*roles.predictors, roles.outcome)[0]

    def _read_table(self, data: Table, required_column: str) -> pd.DataFrame:
        """Read new rows with the missing-value codes of the training file."""
        codes = (model.missing_codes for model in self.fitted.values())
        return apply_missing_codes(read_table(data, required_column), codes)

    def _adapt_models(
        self,
        frame: pd.DataFrame,
        average_over: str | Sequence[str] | None,
        unknown_levels: UnknownLevels,
    ) -> dict[str, tuple[OutcomeModel, pd.DataFrame]]:
        """Return each outcome's model under these options, and the rows that it is to predict."""
        pairs = {k: m.average_over(frame, to_names(average_over)) for k, m in self.fitted.items()}
        for model, rows in pairs.values():
            if model.model.imputer is not None:
                _require_columns(rows, model.roles.predictors)
        return {
            name: (accept_unknown_levels(model, rows, unknown_levels), rows)
            for name, (model, rows) in pairs.items()
        }

    def _compute_z(self, frame: pd.DataFrame, average_over: Sequence[str] = ()) -> dict[str, Array]:
        """Return each outcome's z-scores in a frame that `_read_table` returned."""
        z = {}
        for name, model in self.fitted.items():
            prediction = OutcomeModel.predict(
                *model.average_over(frame, average_over), self.uncertainty
            )
            y = model.schema.outcome.encode(frame)
            check_counts(prediction, y, name)
            z[name] = np.where(np.isnan(y), np.nan, prediction.z(y))
        return z

    def _describe_missing_codes(self, frame: pd.DataFrame) -> list[str]:
        """Count the training file's codes in a frame that `read_table` returned."""
        return describe_missing_codes(frame, [m.missing_codes for m in self.fitted.values()])

    def _select_uncertainty(self, uncertainty: Uncertainty | None) -> Uncertainty:
        check_uncertainty(selected := self.uncertainty if uncertainty is None else uncertainty)
        return selected

    def _as_learner(self) -> type[Learner]:
        models = list(self.fitted.values())
        label = models[0].learner.label
        namespace = {
            "name": f"fitted {label}" if models[0].has_training_range else f"{label} model",
            "outcomes": tuple({model.schema.outcome.kind for model in models}),
            "requires": models[0].learner.plugin.requires,
            "models": self.fitted,
            **dict.fromkeys(["has_imputer", "takes_missing"], models[0].model.imputer is not None),
            "__doc__": FitLearner.__doc__,
        }
        return type(FitLearner)("FitLearner", (FitLearner,), namespace)  # type: ignore[misc, no-any-return]

    def __repr__(self) -> str:
        return format_fit_text(self.fitted, self.failures, self.uncertainty)

    def _repr_html_(self) -> str:
        return format_fit_html(self.fitted, self.failures, self.uncertainty)


def _require_columns(frame: pd.DataFrame, names: Sequence[str]) -> None:
    """An imputer fills cells. An absent column is refused, because it may be misspelled."""
    for name in names:
        try:
            find_column(frame, name)
        except DataError as error:
            hint = f" To have it imputed, pass {name!r} with the value None."
            raise DataError(f"{error}{hint * (not has_column(frame, name))}") from error


def select_continuous(fit: Fit, caller: str) -> Fit:
    """Return a fit of the outcomes that have centiles, which predicts them as a dict."""
    if not isinstance(fit, Fit):
        raise SettingsError(f"{caller}() takes a heldout.Fit; got {type(fit).__name__}.")
    if not (fitted := {name: model for name, model in fit.fitted.items() if model.has_centiles}):
        raise SettingsError(
            f"{caller}() needs a continuous outcome; the fit has only "
            f"{format_list(map(repr, fit.fitted))}."
        )
    return attrs.evolve(fit, fitted=fitted, has_outcome_list=True)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Load a fit that `Fit.save` wrote. No code in the file is run.

    Args:
        path: The file.

    Returns:
        A fit that predicts as the saved one did, apart from the pooling of baseline hazards.

    Raises:
        DataError: If the file is absent, damaged, oversized, or of a newer format.
        PluginError: If the plugin that made the model is not installed.
    """
    return read_fit(path, Fit)
