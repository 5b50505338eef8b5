"""`plot_centiles`: a centile chart from a fit alone."""

import itertools
from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from heldout.arrays import Array, Mask
from heldout.data.features import Column
from heldout.data.roles import to_names
from heldout.data.table import Table, get_column
from heldout.errors import SettingsError, format_list
from heldout.fitted.fit import Fit, select_continuous
from heldout.fitted.outcome_model import OutcomeModel
from heldout.labels import Label
from heldout.outcomes.continuous.charts import STORED_CENTILES
lazy from heldout.analyses.diagnostics import centile_chart
lazy from heldout.reporting.canvas import add_note

_GRID_SIZE = 200
_MAX_OUTCOME_COUNT, _MAX_DEFAULT_PANELS = 12, 4


def plot_centiles(
    fit: Fit,
    data: Table | None = None,
    *,
    outcome: str | Sequence[str] | None = None,
    along: str | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Label] | None = None,
    centiles: Sequence[float] = (3, 10, 25, 50, 75, 90, 97),
) -> Figure:
    """Draw a fit's centiles over the training range of one predictor.

    A panel is shaded where its level of a factor (of up to four levels) is extrapolated.

    Args:
        fit: A fit of one or more continuous outcomes.
        data: People to draw as points. Where their other predictors differ from the chart's, a
            point is moved so that it keeps its centile.
        outcome: The outcomes to draw, up to twelve. By default, all.
        along: The numeric predictor on the x-axis. By default, the first.
        by: Factors whose levels each get a panel. By default, those that make up to four panels.
        at: The values of other predictors, as in {"site": "Leiden"}. By default a factor is
            averaged over, and a number is at its training median. The figure says which.
        centiles: The curves, from 0.1 to 99.9.

    Returns:
        A matplotlib figure.

    Raises:
        SettingsError: If a name is not a suitable outcome or predictor of the fit.
        DataError: If `data` lacks a column, or it or `at` holds a level that is new to the fit.
    """
    fit = select_continuous(fit, "plot_centiles")
    names = to_names(outcome) or tuple(fit.fitted)
    if len(names) > _MAX_OUTCOME_COUNT or not set(names) <= set(fit.fitted):
        raise SettingsError(
            f"`outcome` must name up to {_MAX_OUTCOME_COUNT} of "
            f"{format_list(map(repr, fit.fitted))}; got {outcome!r}."
        )
    if not isinstance(at, Mapping | None):
        raise SettingsError(f"`at` must map predictors to values; got {at!r}.")
    frame = None if data is None else fit._read_table(data, names[0])
    layout = _Layout.create(fit.fitted[names[0]], along, by, at or {})
    reports = {
        name: {
            "overall": pd.DataFrame({"outcome": [name]}),
            "centiles": layout.tabulate(attrs.evolve(fit, fitted={name: fit.fitted[name]}), frame),
        }
        for name in names
    }
    figure = centile_chart.plot_centiles(reports, names, centiles)
    conditions = [f"at {name} = {value}" for name, value in layout.fixed.items()]
    if conditions := conditions + [f"averaged over {name}" for name in layout.averaged]:
        add_note(figure, f"The curves are {format_list(conditions)}.".replace("$", r"\$"))
    return figure


@attrs.frozen
class _Layout:
    """The role of each predictor in a chart."""

    along: Column
    limits: tuple[float, float]
    panel_factors: list[Column]
    fixed: dict[str, Label]
    averaged: list[str]

    @classmethod
    def create(
        cls,
        model: OutcomeModel,
        along: str | None,
        by: str | Sequence[str] | None,
        at: Mapping[str, Label],
    ) -> _Layout:
        factors = {step.by.name: step.by for step in model.calibrations if step.by is not None}
        ranges, known = {}, model.training_range
        for column, low, high in zip(model.schema.columns, known.low, known.high, strict=True):
            if factor := model.get_factor(column.name):
                factors[column.name] = factor
            elif high - low == 1 and low.is_integer() and column.name != along:
                factors[column.name] = Column(column.name, (int(low), int(high)))
            else:
                ranges[column.name] = float(low), float(high)
        along = along or next((name for name in ranges if name not in at), None)
        if along is None:
            raise SettingsError(
                "A centile chart needs a numeric predictor for its x-axis, and the fit has none "
                "outside `at`. For a table, use Fit.predict_table(data, quantiles=[...])."
            )
        if along not in ranges or not model.has_training_range:
            raise SettingsError(
                f"`along` must be a numeric predictor with a known training range; got {along!r}. "
                "For a table of centiles, use Fit.predict_table(data, quantiles=[...])."
            )
        if unknown := [name for name in at if name not in {*factors, *ranges} - {along}]:
            raise SettingsError(f"`at` must name predictors other than {along!r}; got {unknown}.")
        free = {name: factor for name, factor in factors.items() if name not in at}
        if unknown := [name for name in to_names(by) if name not in free]:
            raise SettingsError(f"`by` must be among the factors {list(free)}; got {unknown}.")
        panel_factors, panel_count = [free[name] for name in to_names(by)], 1
        for factor in sorted(free.values(), key=lambda column: len(column.terms)):
            panel_count *= len(factor.levels or ())
            if by is None and panel_count <= _MAX_DEFAULT_PANELS:
                panel_factors.append(factor)
        others = [name for name, factor in free.items() if factor not in panel_factors]
        averaged = [
            name for name in others if model.get_factor(name) or name in model.group_columns
        ]
        fixed: dict[str, Label] = {
            column.name: float(f"{known.get_centre(index):.4g}")
            for index, column in enumerate(model.schema.columns)
            if column.name in ranges
        }
        fixed |= {name: free[name].get_label(0) for name in others if name not in averaged}
        del fixed[along]
        return cls(Column(along), ranges[along], panel_factors, fixed | dict(at), averaged)

    def tabulate(self, fit: Fit, frame: pd.DataFrame | None) -> pd.DataFrame:
        """Return `Report.centiles` for a fit of one outcome, on a grid and at `frame`."""
        (name,) = fit.fitted
        grid = pd.DataFrame({"value": np.linspace(*self.limits, _GRID_SIZE), "z": np.nan})
        z, tables = None if frame is None else fit._compute_z(frame)[name], []
        for labels in itertools.product(*(factor.levels or () for factor in self.panel_factors)):
            levels, rows = dict(zip(self.panel_factors, labels, strict=True)), grid
            if frame is not None and z is not None:
                values = self.along.encode(get_column(frame, self.along.name))
                is_drawn = ~np.isnan(z) & ~np.isnan(values)
                for factor, label in levels.items():
                    codes = factor.encode(get_column(frame, factor.name))
                    is_drawn &= codes == (factor.levels or ()).index(label)
                rows = pd.concat([grid, pd.DataFrame({"value": values, "z": z})[is_drawn]])
            rows = rows.sort_values("value", ignore_index=True)
            settings = {factor.name: label for factor, label in levels.items()}
            predictors = pd.DataFrame({self.along.name: rows["value"], **self.fixed, **settings})
            prediction = fit.predict(predictors, average_over=self.averaged)[name]
            curves = {f"centile_{c:g}": prediction.quantile(c / 100) for c in STORED_CENTILES}
            observed = prediction.at(rows["z"].fillna(0).to_numpy())
            tables.append(
                rows.assign(
                    covariate=self.along.name,
                    observed=np.where(rows["z"].isna(), np.nan, observed),
                    group=", ".join(f"{key} = {label}" for key, label in settings.items()),
                    adjusted_for=format_list([*self.fixed, *self.averaged], max_count=4),
                    n=len(rows),
                    extrapolated=self._find_extrapolated(
                        fit.fitted[name], self.fixed | settings, rows["value"].to_numpy()
                    ),
                    **curves,
                )
            )
        return pd.concat(tables).replace([-np.inf, np.inf], np.nan)

    def _find_extrapolated(
        self, model: OutcomeModel, settings: Mapping[str, Label], values: Array
    ) -> Mask:
        """Return the mask of `values` beyond the training range of any level in `settings`."""
        known, columns = model.training_range, model.model_columns
        is_outside = (values < self.limits[0]) | (values > self.limits[1])
        index = [column.name for column in columns].index(self.along.name)
        proportions = (values - known.low[index]) / (known.high[index] - known.low[index])
        for column in columns:
            spans = known.level_spans.get(column.name, ())
            for label, span in zip(column.levels or (), spans, strict=False):
                if label == settings.get(column.name):
                    is_outside |= (proportions < span[0, index]) | (proportions > span[1, index])
        return np.asarray(is_outside)
