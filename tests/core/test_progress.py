"""The progress line, in a terminal and elsewhere."""

import io
import sys
import threading

import pytest

import heldout
from heldout import progress
from heldout.progress import show_progress
from tests.support import PREDICTORS, make_bootstrap, simulate_cohort, wait_until


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def open_terminal(monkeypatch):
    """pytest replaces `sys.stderr` after the fixtures have run, so the test calls this."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)

    def open_stream(delay, stream_type=Terminal):
        monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
        monkeypatch.setattr(sys, "stderr", stream := stream_type())
        return stream

    return open_stream


def test_innermost_step_is_shown_with_its_count_and_markup_as_text(open_terminal):
    terminal = open_terminal(delay=0)
    with show_progress("Outer"):
        with show_progress("[bold]Inner", 2000) as advance:
            advance(500)
            wait_until(lambda: "500/2,000" in terminal.getvalue())
        assert "[bold]Inner" in terminal.getvalue()
        offset = len(terminal.getvalue())
        wait_until(lambda: "Outer" in terminal.getvalue()[offset:])


@pytest.mark.parametrize(("delay", "stream_type"), [(60, Terminal), (0, io.StringIO)])
def test_quick_step_and_redirected_stream_show_nothing(open_terminal, delay, stream_type):
    stream = open_terminal(delay, stream_type)
    with show_progress("Fitting", 2):
        threading.Event().wait(0.1)
    assert stream.getvalue() == ""


def test_error_stops_the_display(open_terminal):
    terminal, thread_count = open_terminal(delay=0), threading.active_count()
    with pytest.raises(KeyboardInterrupt), show_progress("Fitting"):
        raise KeyboardInterrupt(wait_until(lambda: "Fitting" in terminal.getvalue()))
    assert (threading.active_count(), sys.stderr) == (thread_count, terminal)


@pytest.mark.parametrize(
    ("entry_point", "description"), [("fit", "Fitting"), ("study", "Refitting")]
)
def test_slow_learner_is_shown(open_terminal, entry_point, description):
    terminal = open_terminal(delay=0)

    class SlowLearner(heldout.Learner, heldout.Model):
        name = "slow"

        def fit(self, sample, seed):
            if entry_point == "fit" or sample.counts.max() > 1:
                wait_until(lambda: description in terminal.getvalue())
            return self

        def predict(self, x):
            return 0.2 + 0.1 * (x.values[:, 0] > 0)

    roles = {"outcome": "y", "predictors": PREDICTORS}
    if entry_point == "fit":
        heldout.fit(SlowLearner(), simulate_cohort(), **roles)
    else:
        heldout.Assessment(
            learners=SlowLearner(), metrics="brier", optimism_resampler=make_bootstrap(2), **roles
        ).run(simulate_cohort(), n_jobs=1)
    assert description in terminal.getvalue()
