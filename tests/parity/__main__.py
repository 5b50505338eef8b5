"""python -m tests.parity [SUBJECT ...] [--write]

Runs the same analyses in heldout and in R, and prints a row for each comparison. Exits with 1 if
one disagrees, or if the table in docs/methods.md is out of date.
"""

import argparse
import shutil
import traceback
import warnings

import heldout
from tests.parity.agreement_table import METHODS_PAGE, insert_table
from tests.parity.comparison import list_subjects, load_comparisons, measure_difference
from tests.parity.r_process import run_subject


def check_subject(subject):
    """Print each comparison's largest difference, and return the number of failures."""
    data_sets, references = run_subject(subject)
    failure_count = 0
    for comparison in load_comparisons(subject):
        try:
            expected = references.pop(comparison.name)
            actual = comparison.compute(data_sets[comparison.data_set].copy())
            difference, detail = measure_difference(actual, expected)
        except Exception:
            difference, detail = float("inf"), traceback.format_exc(limit=-1)
        is_failure = difference > comparison.tolerance
        failure_count += is_failure
        row = f"{subject:16} {comparison.name:58} {difference:7.1e} <= {comparison.tolerance:g}"
        print(f"{row} FAIL {detail}" if is_failure else row, flush=True)
    for name in references:
        print(f"{subject:16} {name:58} FAIL {subject}.py has no comparison of this name")
    return failure_count + len(references)


subjects = list_subjects()
parser = argparse.ArgumentParser()
parser.add_argument("subjects", nargs="*", choices=subjects, help="By default, all.")
parser.add_argument("--write", action="store_true", help="Rewrite the table in docs/methods.md.")
arguments = parser.parse_args()
if shutil.which("Rscript") is None:
    raise SystemExit("Rscript is not on PATH. CONTRIBUTING.md lists the R packages to install.")
warnings.simplefilter("ignore", heldout.DataWarning)  # R also omits incomplete rows
failure_count = sum(map(check_subject, arguments.subjects or subjects))
page = METHODS_PAGE.read_text(encoding="utf-8")
updated_page = insert_table(page, [c for subject in subjects for c in load_comparisons(subject)])
if arguments.write:
    METHODS_PAGE.write_text(updated_page, encoding="utf-8")
elif updated_page != page:
    print("FAIL The table in docs/methods.md is out of date. Run again with --write.")
    failure_count += 1
raise SystemExit(f"Failures: {failure_count}" if failure_count else 0)
