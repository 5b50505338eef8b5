import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import make_sample


def read_statuses(status, time=(1, 2, 3, 4), **roles):
    frame = pd.DataFrame({"status": status, "time": time})
    return make_sample(frame, "status", [], **{"time": "time", "horizon": 2} | roles)


@pytest.mark.parametrize(
    ("status", "roles", "expected"),
    [
        ([0, 1, 2, 3], {}, [0, 1, 2, 2]),
        ([0, 1, 2, 2], {"event": 2}, [0, 2, 1, 1]),
        ([1, 1, 1, 1], {}, [1, 1, 1, 1]),
        ([True, False, True, None], {}, [1, 0, 1]),
        (["Yes", "no", "yes ", "NO"], {}, [1, 0, 1, 0]),
        ([1, 2, 2, 1], {"event": 2, "censored": 1}, [0, 1, 1, 0]),
        ([1, 2, 2, 1], {"event": 1, "censored": 0}, [1, 2, 2, 1]),
        (
            ["alive", "dead", "Relapse", "alive"],
            {"event": "relapse", "censored": "alive"},
            [0, 2, 1, 0],
        ),
    ],
)
def test_status_is_encoded(status, roles, expected):
    assert read_statuses(status, **roles).y.tolist() == expected


@pytest.mark.parametrize(
    ("status", "roles", "message"),
    [
        ([1, 2, 2, 1], {}, r"holds 1 .* 2 .*`event`"),
        ([1, 2, 2, 1], {"event": 2}, "which value means censored"),
        ([0, 1, 0, 1], {"event": 0}, "both the event and censored"),
        ([0, 1, 0, 1], {"event": 3}, "event=3 is not one of them"),
        (["a", "b", "a", "b"], {"event": "a", "censored": "c"}, "censored='c' is not one"),
        ([0, 1, 0, 1], {"horizon": [2, 9]}, "horizon=9 is beyond all follow-up.* is 4"),
        ([0, 1, 0, 1], {"horizon": None}, "needs `horizon`"),
        ([0, 1, 0, 1], {"horizon": "2"}, "positive number"),
        ([0, 1, 0, 1], {"horizon": np.nan}, "positive number"),
        ([0, 1, 0, 1], {"horizon": [2, 2.0]}, "twice"),
    ],
)
def test_invalid_roles_are_rejected(status, roles, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        read_statuses(status, **roles)


def test_negative_time_is_rejected():
    with pytest.raises(heldout.DataError, match="negative in 1 row, down to -3"):
        read_statuses([0, 1, 0, 1], [1, -3, 2, 4])


def test_new_status_is_rejected_if_training_rows_had_one_cause():
    outcome = read_statuses([0, 1, 0, 1]).outcome
    with pytest.raises(heldout.DataError, match="but it holds 2"):
        outcome.encode(pd.DataFrame({"status": [1, 2]}))
