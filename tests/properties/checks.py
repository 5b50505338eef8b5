"""The properties that every study has."""

import contextlib
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import heldout
from heldout.reporting.blocks import Image
from heldout.reporting.section import Plot
from tests.properties.cases import build_study
from tests.properties.dimensions import INVARIANCES
from tests.support import assert_same_tables

# `describe_error` names the type of any exception that is not a `HeldoutError`. A plain
# `UserWarning` is how a learner adds a note, such as that it did not converge.
_FOREIGN_ERROR = re.compile(r"\b(?!UserWarning)\w+(Error|Warning|Exception): ")
# A learner that refuses its rows for one of these causes is a `Failure`, and the others go on.
_ACCEPTED_FAILURE_CAUSES = (
    "extrapolates to a mean count",  # poisson, without a finite estimate
    "which no continuous distribution describes",  # shash, if most outcomes are equal
    "leaves no residual degrees of freedom",  # linear, with as many terms as rows
    "It varies too rarely",  # inner cross-validation, with the events in one fold
)
_RAW_NAN = re.compile(r".{0,60}\b(nan|inf)\b.{0,60}")


def check_case(case, draws_figures=False):
    """Check every property. Return the `HeldoutError` that refused the study, if there is one."""
    study, has_output = build_study(case), case["output"] == "files"
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        tempfile.TemporaryDirectory() as directory,
    ):
        warnings.simplefilter("ignore", heldout.DataWarning)  # the documented one, on excluded rows
        result = call_or_refuse(study.run)
        if not isinstance(result, heldout.HeldoutError):
            check_tables(collect_tables(result, has_output))
            if has_output:
                check_storage(result, Path(directory, "result"), draws_figures)
            for fit in result.fits.values():
                check_saved_fit(fit, study.new_table, Path(directory, "fit.heldout"), has_output)
        invariance = INVARIANCES[case["invariance"]]
        if invariance and invariance.exemptions.keys().isdisjoint(case.items()):
            transformed = call_or_refuse(invariance.transform(study).run)
            check_invariance(invariance, transformed, result, has_output)
    caught = [warning for warning in caught if not is_accepted_failure(str(warning.message))]
    assert not caught, f"Warnings: {[f'{w.filename}:{w.lineno} {w.message}' for w in caught]}"
    return result if isinstance(result, heldout.HeldoutError) else None


def call_or_refuse(function, *arguments):
    """Return the function's value, or its `HeldoutError`, which must not wrap a crash."""
    try:
        return function(*arguments)
    except heldout.HeldoutError as error:
        if _FOREIGN_ERROR.search(str(error)):
            raise
        return error


def is_accepted_failure(message):
    return any(cause in message for cause in _ACCEPTED_FAILURE_CAUSES)


def collect_tables(result, include_reports):
    reports = result.reports.items() if include_reports else ()
    return result.tables | {
        f"{label}.{name}": table for label, r in reports for name, table in r.tables.items()
    }


def check_tables(tables):
    """No plugin failed, no note is a leaked warning, and each NaN estimate or limit has a note."""
    problems = [
        f"Failure: {row}"
        for row in tables["failures"].to_numpy()
        if not is_accepted_failure(row[-1])
    ]
    for name, table in tables.items():
        if table.empty:
            continue
        notes = table["note"].to_numpy(str, na_value="") if "note" in table else np.array([""])
        problems += [f"{name}: {note}" for note in set(notes) if _FOREIGN_ERROR.search(note)]
        columns = table.columns.intersection(["estimate", "net_benefit", "lower", "upper"])
        if name == "predictions":
            columns = ["predicted"]
        if name.endswith((".overall", ".marginal")):
            columns = table.select_dtypes("number").columns
        is_invalid = np.zeros(len(table), dtype=bool)
        for column in columns:
            is_invalid |= pd.isna(table[column].to_numpy()) & (notes == "")
        if "lower" in table:
            is_invalid |= table["lower"].to_numpy() > table["upper"].to_numpy()
        if is_invalid.any():
            problems.append(f"{name}: {table[is_invalid].iloc[0].to_dict()}")
    assert not problems, "\n".join(problems)


def check_storage(result, directory, draws_figures):
    """The result prints and saves, and the loaded one has the same tables and summary."""
    stub = mock.patch.object(
        Plot, "_render", lambda plot, name, _: Image(name, plot.caption, b"", 1)
    )
    with contextlib.nullcontext() if draws_figures else stub:
        result.save(directory)
    loaded = heldout.load(directory)
    assert_same_tables(loaded, result)
    summary = str(result)
    assert str(loaded) == summary
    page = re.sub(r'"data:[^"]*"', "", (directory / "report.html").read_text(encoding="utf-8"))
    raw_nan = _RAW_NAN.search(summary + page)
    assert not raw_nan, f"The summary or the page prints a raw value: {raw_nan[0]}"


def check_saved_fit(fit, new_table, path, include_report):
    """The loaded fit prints, predicts and is assessed as the original, or is refused alike."""
    if call_or_refuse(fit.save, path):
        fit.save(path, include_fingerprints=True)  # a model that holds rows requires them
    elif next(iter(fit.fitted.values())).schema.outcome.has_follow_up:
        assert str(heldout.load_fit(path)) == str(fit)
        fit.save(path, include_fingerprints=True)  # otherwise baseline hazards are pooled
    loaded = heldout.load_fit(path)
    functions = [str, lambda fit: fit.coefficients, lambda fit: fit.predict_table(new_table)]
    if include_report:
        functions.append(lambda fit: heldout.assess(fit, new_table, n_jobs=1).overall)
    for describe in functions:
        actual, expected = call_or_refuse(describe, loaded), call_or_refuse(describe, fit)
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected, check_exact=True)
        else:
            assert str(actual) == str(expected)


def check_invariance(invariance, actual, expected, include_reports):
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        assert type(actual) is type(expected), f"Only one study is refused: {actual} {expected}"
        return
    actual_tables = collect_tables(actual, include_reports)
    for name, table in collect_tables(expected, include_reports).items():
        if name.rpartition(".")[2] in invariance.exempt_tables:
            continue
        pair = [t.select_dtypes("number").to_numpy(float) for t in (actual_tables[name], table)]
        if not invariance.is_row_order_kept:
            pair = [np.sort(values, axis=0) for values in pair]
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6, err_msg=f"Table {name} changed.")
