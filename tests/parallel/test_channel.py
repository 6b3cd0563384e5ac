import threading

import pytest

from hpctl.parallel.channel import open_channel
from hpctl.parallel.group import Group


@pytest.mark.parametrize("timeout_s", [0, 1e-7, 1e-6])
def test_a_wait_ends_though_its_time_runs_out_as_it_begins(timeout_s):
    rounds, taken = 5000, []

    def look_often():
        with open_channel(Group()) as channel:
            for number in range(rounds):
                channel.send(0, number)
                taken.append((channel.take(timeout_s).head, channel.take(timeout_s)))

    thread = threading.Thread(target=look_often, daemon=True)
    thread.start()
    thread.join(30)  # only so that a hang does not stall the suite
    assert taken == [(number, None) for number in range(rounds)]
