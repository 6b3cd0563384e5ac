"""Stop signals that land in a finaliser, whose exceptions Python drops."""

import signal
import sys
import weakref

import pytest

from hpctl.config.job import Job
from hpctl.errors import Stopped
from hpctl.parallel.group import Group
from hpctl.parallel.watch import watching
from tests.ranks import on_ranks

NAMES = ["SIGUSR1", "SIGTERM", "SIGINT"]


def in_a_finaliser(act, *arguments):
    weakref.finalize(set(), act, *arguments)


def handlers():
    on_signals = [signal.getsignal(signal.Signals[name]) for name in NAMES]
    return [sys.unraisablehook, sys.getprofile(), *on_signals]


@pytest.fixture
def dropped(monkeypatch):
    """The kinds of exception that Python reports as dropped."""
    kinds = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: kinds.append(report.exc_type))
    return kinds


@pytest.mark.parametrize("name", NAMES)
def test_a_study_stops(dropped, name):
    before = handlers()
    with pytest.raises(Stopped, match=f"Stopped by {name}"), watching(Group(), Job(), print):
        in_a_finaliser(signal.raise_signal, signal.Signals[name])
        pytest.fail("The work went on.")
    assert not dropped and handlers() == before


def test_ranks_that_run_no_study_stop():
    job = on_ranks(2, "finalising.py")
    assert job.returncode == 75
    assert job.stderr == "Stopped by SIGTERM. Run the same command again.\n"


def test_other_dropped_exceptions_are_still_reported(dropped):
    with watching(Group(), Job(), print) as watch:
        in_a_finaliser(divmod, 1, 0)
    assert dropped == [ZeroDivisionError] and watch.reason is None
