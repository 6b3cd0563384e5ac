import math
from dataclasses import asdict, replace

import pytest

from benchmarks.cost_model import CostModel, Machine, Traffic
from benchmarks.projection import curve, parse_assumptions
from hpctl.errors import UserError

TRAFFIC = Traffic(words=10_000, row_bytes=1200, other_bytes=5_000_000, scale=0.03, power=0.55)
MODEL = CostModel(TRAFFIC, fixed_ms=8, per_report_ms=0.4, per_row_ms=0.02)


def test_a_step_is_the_sum_of_its_terms():
    machine = Machine(kernel_ms=2, launch_ms=1, imbalance=0.1, latency_us=10, bandwidth_gb_s=10)
    sent = 5_000_000 + 1250 + 1200 * 10_000 * (1 - math.exp(-0.03 * 512**0.55))
    assert MODEL.step_ms(machine, 1, 128) == pytest.approx(3)
    assert MODEL.step_ms(machine, 4, 512) == pytest.approx(
        1 + 2 * (1 + 0.1 * 1.6651) + 0.08 + 1.5 * sent / 1e7, rel=1e-4
    )


def test_fitting_recovers_the_model_that_made_the_figures():
    traffic = Traffic.fit(10_000, 1200, 5_000_000, {b: TRAFFIC.rows(b) for b in (8, 96, 1536)})
    model = CostModel.fit(traffic, {b: MODEL.alone_ms(b) for b in (8, 32, 128, 512)})
    true = Machine(MODEL.alone_ms(128), imbalance=0.06, bandwidth_gb_s=0.9)
    machine = model.fit_machine([(2, b, MODEL.step_ms(true, 2, b)) for b in (64, 256)])
    assert asdict(machine) == pytest.approx(asdict(true))
    assert model.step_ms(machine, 64, 4096) == pytest.approx(MODEL.step_ms(true, 64, 4096))


def test_a_slower_network_stops_paying_sooner():
    fast = Machine(kernel_ms=2, bandwidth_gb_s=1000)
    quick, slow = (
        curve(MODEL, machine, 1024, weak=False)
        for machine in (fast, replace(fast, bandwidth_gb_s=5))
    )
    assert slow["pays_up_to_gpus"] < quick["pays_up_to_gpus"] < 1024
    last = quick["pays_up_to_gpus"]
    assert quick["efficiency"][last] >= 0.5 > quick["efficiency"][2 * last]
    assert curve(MODEL, Machine(kernel_ms=2), 128, weak=True)["efficiency"][1024] == pytest.approx(
        1
    )


@pytest.mark.parametrize("wrong", ["speed=1", "latency_us", "latency_us=-1", "bandwidth_gb_s=0"])
def test_a_wrong_assumption_is_named(wrong):
    with pytest.raises(UserError, match=f"--assume {wrong}"):
        parse_assumptions([wrong])
