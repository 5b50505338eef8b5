"""Labels: the canonical form of a cell, and codes that carry a value label."""

import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from heldout.state import savable

type Label = str | int | float

# Applied only to numeric columns: as a label, "NA" may be North America and "None" an answer.
MISSING_MARKERS = frozenset({"na", "n/a", "#n/a", "nan", "null", "."})
NUMBER_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
BOOLEAN_VALUES = {"true": 1, "false": 0}
YES_NO_VALUES = {"yes": 1, "no": 0}
_NUMBER_REGEX = re.compile(NUMBER_PATTERN)


@savable("labelled_code")
class LabelledCode(str):
    """The value label of an SPSS or Stata code. It displays and compares as the label."""

    code: Label

    def get_state(self) -> dict[str, Label]:
        return {"text": str(self), "code": self.code}

    @classmethod
    def from_state(cls, state: Mapping[str, Label]) -> Self:
        label = cls(state["text"])
        label.code = state["code"]
        return label

    @classmethod
    def from_value_labels(cls, value_labels: Mapping[Label, str]) -> dict[Label, Self]:
        """Map each code to its label. A label that several codes share gets the code as suffix."""
        texts = {to_label(code): normalize_text(text) for code, text in value_labels.items()}
        counts, labels = Counter(text.casefold() for text in texts.values()), {}
        for code, text in texts.items():
            if text:
                labels[code] = cls(text if counts[text.casefold()] == 1 else f"{text} ({code})")
                labels[code].code = code
        return labels


def get_code(label: Label) -> Label:
    """Return the stored value of a label, in canonical form."""
    return label.code if isinstance(label, LabelledCode) else to_label(label)


def find_boolean_synonym(labels: Sequence[Label], value: Label) -> Label | None:
    """If `labels` are no/yes, false/true or 0/1, return the one that `value` spells another way."""
    if len(labels) != 2:
        return None
    label_by_value = {_parse_boolean(label): label for label in labels}
    return label_by_value.get(_parse_boolean(value)) if set(label_by_value) == {0, 1} else None


def _parse_boolean(label: Label) -> int | None:
    """Return 0 or 1. A value label that contradicts its code, such as 1 for "no", gives None."""
    value = YES_NO_VALUES.get(str(label).casefold(), to_label(label))
    is_consistent = not isinstance(label, LabelledCode) or label.code == value
    return int(value) if value in (0, 1) and is_consistent else None


def to_label(cell: object) -> Label:
    """Return the canonical form of a cell: 1, 1.0, True, '1' and ' 1 ' all become 1."""
    if isinstance(cell, numbers.Integral | np.bool_):
        return int(cell)
    if isinstance(cell, numbers.Real):
        return simplify_number(float(cell))
    text = normalize_text(cell)
    if not _NUMBER_REGEX.fullmatch(text):
        return BOOLEAN_VALUES.get(text.casefold(), text)
    return int(text) if text.lstrip("+-").isdecimal() else simplify_number(float(text))


def normalize_text(text: object) -> str:
    """Collapse whitespace to single spaces and apply Unicode NFC normalization."""
    return unicodedata.normalize("NFC", " ".join(str(text).split()))


def simplify_number(value: float) -> int | float:
    return int(value) if value.is_integer() else float(value)


def is_text_label(label: Label) -> bool:
    """Return whether a canonical label is neither a number nor a missing-value marker."""
    return isinstance(label, str) and label != "" and label.casefold() not in MISSING_MARKERS
