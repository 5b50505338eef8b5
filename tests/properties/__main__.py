"""python -m tests.properties COUNT [--first-seed SEED] [--figures]
python -m tests.properties CASE

Checks random cases, or one case as a failure names it. Exits with 1 if a property does not hold.
"""

import argparse
import random
import traceback

from tests.properties.cases import draw_case, format_case, parse_case
from tests.properties.checks import check_case

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("cases", help="A number of random cases, or one such as kind=count,seed=3.")
parser.add_argument("--first-seed", type=int, default=random.randrange(10**9))
parser.add_argument("--figures", action="store_true", help="Draw the figures of each page.")
arguments = parser.parse_args()
if arguments.cases.isdigit():
    cases = [draw_case(arguments.first_seed + index) for index in range(int(arguments.cases))]
else:
    cases = [parse_case(arguments.cases)]
failure_count = refusal_count = 0
for case in cases:
    try:
        refusal_count += check_case(case, arguments.figures) is not None
    except Exception:
        failure_count += 1
        print(f"FAIL {format_case(case)}\n{traceback.format_exc()}", flush=True)
print(
    f"Cases: {len(cases)}. Refused with a HeldoutError: {refusal_count}. Failed: {failure_count}."
)
raise SystemExit(int(failure_count > 0))
