"""Reading traces, peaks and the energy counter."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.targets import energy, peaks, tracing


def event(cat, name, ts, dur, correlation=0, **args):
    facts = {"correlation": correlation, "stream": 7, "External id": correlation, **args}
    return {"cat": cat, "name": name, "ts": ts, "dur": dur, "args": facts}


MARKER = event("kernel", "at::cuda::(anonymous namespace)::spin_kernel(long)", 200, 1, 90)


def test_launches_are_the_devices_and_waits_are_the_candidates():
    events = [
        event("cpu_op", "aten::add", 0, 9, 10),
        event("kernel", "void at::scan<4>(float*)", 100, 5, 10),
        event("kernel", "scan(float*)", 110, 20, 20, grid=[2, 1, 1]),
        event("gpu_memcpy", "Memcpy DtoH", 140, 2, 30),
        event("cuda_runtime", "cudaMemcpyAsync", 130, 2, 30),
        event("cuda_runtime", "cudaStreamSynchronize", 135, 9, 31),
        MARKER,
        event("cuda_driver", "cuCtxSynchronize", 201, 3, 91),
    ]
    trace = tracing.device_launches(events, lambda signature: "scan" in signature)
    found = [(e.kind, e.own, e.start_us, e.host_waits) for e in trace.launches]
    assert found == [("kernel", False, 0, 0), ("kernel", True, 10, 0), ("copy", False, 40, 1)]
    assert trace.unjoined is None


def test_a_launch_that_outlasts_the_call_is_unjoined():
    events = [event("kernel", "void late<1>()", 100, 500, 10, stream=9), MARKER]
    assert tracing.device_launches(events, bool).unjoined == "late"


def test_the_quickest_call_gives_outer_operators_and_own_time():
    spans = [
        (tracing.TRACED_CALL, 0, 900), ("aten::slow", 1, 800), (tracing.TRACED_CALL, 1000, 100),
        ("own::fused", 1001, 50), ("aten::empty_like", 1002, 10), ("aten::empty", 1003, 5),
    ]  # fmt: skip
    trace = tracing.host_launches(tracing.quickest_call([event("cpu_op", *s) for s in spans]))
    found = [(each.name, each.own, each.duration_us) for each in trace.launches]
    assert found == [("fused", True, 40), ("aten::empty_like", False, 10)]


def test_peaks_agree_with_the_h100_datasheet():
    assert peaks.dense_tflops((9, 0), 132, 1980)["fp32"] == pytest.approx(67, rel=0.01)
    assert peaks.bandwidth_gb_s(2619, 5120) == pytest.approx(3350, rel=0.01)
    assert peaks.dense_tflops((1, 0), 1, 1) == {}


@pytest.mark.parametrize(
    ("name", "chip", "fp32", "bf16"),
    [
        ("NVIDIA GeForce RTX 3090", ((8, 6), 82, 1695), 35.6, 71),
        ("NVIDIA GeForce RTX 4090", ((8, 9), 128, 2520), 82.6, 165.2),
        ("NVIDIA GeForce RTX 5090", ((12, 0), 170, 2407), 104.8, 209.5),
        ("NVIDIA L40S", ((8, 9), 142, 2520), 91.6, 362),
    ],
)
def test_only_a_geforce_has_half_the_tensor_rate(name, chip, fp32, bf16):
    rates = peaks.dense_tflops(*chip, name)
    assert (rates["fp32"], rates["bf16"]) == pytest.approx((fp32, bf16), rel=0.02)


@given(st.floats(50, 700), st.floats(0, 0.1))
def test_power_does_not_depend_on_where_the_window_falls(watts, phase_s):
    moments_s = [phase_s + 0.013 * number for number in range(92)]
    readings = [(at_s, at_s // 0.1 * 100 * watts) for at_s in moments_s]
    assert energy.power_w(readings) == pytest.approx(watts, rel=0.02)


def test_a_counter_that_stands_still_gives_no_power():
    assert energy.power_w([(number, 5.0) for number in range(20)]) is None
