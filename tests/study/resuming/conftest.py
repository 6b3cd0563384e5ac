import os
import signal

import numpy as np
import pytest

import hpctl
from hpctl.training.loop import Trainer
from tests.ranks import weights_of


@pytest.fixture
def stopped_run(monkeypatch):
    """Run a study that gets a signal in this step. Returns the steps that it took."""
    backward = Trainer._backward

    def run(config, overrides, steps=None, number=signal.SIGUSR1):
        taken = []

        def counted(self, step, *rest):
            taken.append(step)
            if len(taken) == steps:
                os.kill(os.getpid(), number)
            return backward(self, step, *rest)

        monkeypatch.setattr(Trainer, "_backward", counted)
        if steps is None:
            hpctl.run(config, overrides=overrides)
        else:
            with pytest.raises(hpctl.UserError, match=f"Stopped by {number.name}") as stop:
                hpctl.run(config, overrides=overrides)
            assert stop.value.status == 75
        return len(taken)

    return run


@pytest.fixture(scope="session")
def assert_same():
    def check(run, unbroken):
        """The models and predictions of ``run``, of which there must be some."""
        weights, expected = weights_of(run), weights_of(unbroken)
        tables = list(run.glob("predictions/*"))
        assert weights and tables
        np.testing.assert_equal(weights, {name: expected[name] for name in weights})
        for table in tables:
            assert table.read_bytes() == (unbroken / table.relative_to(run)).read_bytes()

    return check
