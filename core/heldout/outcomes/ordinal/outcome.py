"""An outcome with ordered classes: a multiclass one whose binary views are y >= k."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.outcome_type import View
from heldout.contracts.plugin import Plugin
from heldout.contracts.scored import Scored
from heldout.data.cells import is_ordered, read_labels
from heldout.data.class_labels import find_label
from heldout.data.cohort import Cohort
from heldout.data.roles import Roles
from heldout.data.sample import Sample
from heldout.data.table import get_column
from heldout.distributions.categorical import Categorical
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import DataError, SettingsError, format_list
from heldout.labels import Label, get_code, to_label
from heldout.messages import Note
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.multiclass.outcome import MulticlassOutcome, to_label_array
from heldout.outcomes.multiclass.views import JointView, as_categorical
from heldout.outcomes.ordinal.calibrators import ContinuationCalibrator, CumulativeLogitCalibrator
from heldout.outcomes.ordinal.views import CutView
from heldout.state import savable

# The other multiclass metrics compare each class with the rest, so they must be asked for.
_DEFAULT_MULTICLASS_METRICS = ("brier", "log_loss")


@savable("ordinal_outcome")
@attrs.frozen
class OrdinalOutcome(MulticlassOutcome):
    """`labels` holds the classes that occur, from the lowest to the highest.

    Attributes:
        order: The declared order, which may have further classes. Empty for that of numbers.
    """

    order: tuple[Label, ...] = attrs.field(default=(), eq=False, repr=False)

    kind = "ordinal"
    class_caption = (
        "Each cut as a binary outcome, whose event is that class or a higher one. Unless a "
        "threshold was given, it is the event's proportion in the training rows."
    )
    unsupported_metrics = ()

    @classmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        outcome, series = super().from_table(frame, roles), get_column(frame, roles.outcome)
        if roles.classes is not None:
            outcome = attrs.evolve(outcome, order=tuple(map(to_label, roles.classes)))
        elif is_ordered(series):
            outcome = attrs.evolve(outcome, order=read_labels(series).levels or ())
        labels = outcome._sort_classes(outcome.labels, f"The outcome {outcome.name!r}")
        if len(labels) == 1:
            raise DataError(
                f"The ordinal outcome {outcome.name!r} needs two classes or more, but every row "
                f"is {labels[0]!r}."
            )
        return attrs.evolve(outcome, labels=labels)

    def _sort_classes(self, labels: Iterable[Label], source: str) -> tuple[Label, ...]:
        """Return `labels` from the lowest to the highest. `source` describes them in an error."""
        labels = tuple(labels)
        if not self.order:
            if text := [repr(label) for label in labels if isinstance(get_code(label), str)]:
                raise SettingsError(
                    f"{source} has the classes {format_list(text)}, whose order is not known. "
                    "List every class in `classes`, lowest first, or make the column an ordered "
                    "Categorical. Name any code of an unknown outcome in `missing`."
                )
            return tuple(sorted(labels, key=get_code))
        matches = (find_label(labels, name) for name in self.order)
        ordered = tuple(label for label in matches if label is not None)
        if unlisted := [repr(label) for label in labels if label not in ordered]:
            raise DataError(
                f"{source} has the class {format_list(unlisted)}, which is not in the declared "
                f"order {list(self.order)}. Add it to `classes`, correct the label, or name it in "
                "`missing`."
            )
        if repeated := [label for label in labels if ordered.count(label) > 1]:
            raise SettingsError(f"The order {list(self.order)} has {repeated[0]!r} twice.")
        return ordered

    def generalize(self) -> MulticlassOutcome:
        return MulticlassOutcome(self.name, self.labels)

    def describe_methods(self, study: Mapping[str, Any]) -> Iterator[str]:
        yield (
            f"The outcome was {self.name} (ordinal: {self._format_order()}). Calibration was "
            "assessed at each cut, for the risk of that class or a higher one."
        )

    def describe_cohort(self, cohort: Cohort) -> tuple[list[Note], dict[str, Any]]:
        return [Note("data", "event", f"The order of {self.name} is {self._format_order()}.")], {}

    def describe_coding(self, cohort: Cohort) -> str:
        return f"the order is {self._format_order()}"

    def _format_order(self) -> str:
        return " < ".join(map(str, self.labels))

    def adapt_plugin[T: Plugin](self, kind: str, plugin: T, is_default: bool) -> T | None:
        if self.kind in plugin.outcomes:
            return plugin
        if kind == "analysis":  # a multiclass one would take the cuts for single classes
            return None
        if kind == "metric" and is_default and "multiclass" in plugin.outcomes:
            return plugin if plugin.name in _DEFAULT_MULTICLASS_METRICS else None
        return super().adapt_plugin(kind, plugin, is_default)

    def list_views(self, cohort: Cohort, indices: Index) -> list[View]:
        cut_views = (
            CutView(
                self._dichotomize(label),
                keys={"class": f">= {label}"},
                prefix=f"For {self.name} >= {label}, ",
                is_primary=False,
                label=label,
            )
            for label in self.labels[1:]
        )
        return [JointView(self, is_tested=False), *cut_views]

    def _dichotomize(self, label: Label) -> BinaryOutcome:
        return BinaryOutcome(self.name, (f"< {label}", f">= {label}"))

    def check_threshold(self, threshold: object) -> None:
        """It applies to the risk at each cut."""
        self._dichotomize(self.labels[-1]).check_threshold(threshold)

    def _read_probabilities(self, values: Mapping[str, Array], source: str) -> Categorical:
        prediction = super()._read_probabilities(values, source)
        return prediction.reindex(self._sort_classes(prediction.labels, source))

    def compute_squared_errors(self, sample: Sample, prediction: Predictive) -> Array:
        return as_categorical(prediction).compute_ranked_scores(sample.y)

    def tabulate_prediction(
        self, prediction: Distribution, quantiles: Mapping[str, float]
    ) -> dict[str, Any]:
        labels = to_label_array(as_categorical(prediction).labels)
        return super().tabulate_prediction(prediction, {}) | {
            name: labels[prediction.quantile(q).astype(np.intp)] for name, q in quantiles.items()
        }

    def _estimate_calibrator(self, rows: Scored, method: str) -> Calibrator | None:
        if method == "isotonic":
            return ContinuationCalibrator.fit(rows)
        return CumulativeLogitCalibrator.fit(rows, fit_slope=method == "logistic")
