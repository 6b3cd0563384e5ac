import threading

import pytest

from hpctl.training.prefetch import prefetching


def test_steps_are_prepared_once_ahead_and_in_another_thread():
    calls = []

    def prepare(step):
        calls.append((step, threading.current_thread()))
        return 1 / (step - 7)

    with prefetching(prepare, 2) as take:
        assert [take(step) for step in (5, 6)] == [-0.5, -1]
        with pytest.raises(ZeroDivisionError):
            take(7)
        assert take(3) == -0.25
    steps, threads = zip(*calls, strict=True)
    assert steps == (5, 6, 7, 8, 9, 3, 4, 5)
    assert not any(thread.is_alive() for thread in threads)
