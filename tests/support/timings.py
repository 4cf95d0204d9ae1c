"""Verdicts with workloads, device times and baselines, from a few ratios."""

from kettle.record.verdict import Baseline, Times, Timing, Verdict, WorkloadResult


def times(median_us, device_us=None):
    return Times(median_us=median_us, mean_us=median_us, std_us=0, samples=1, device_us=device_us)


def ratios(latency, device=None):
    on_device = {"device_speedup": device, "device_speedup_ci95": device and (device, device)}
    return {"speedup": latency, "speedup_ci95": (latency / 2, latency * 2), **on_device}


def timing(latency, device=None, **baselines):
    return Timing(
        candidate=times(8 / latency, device and 4 / device),
        reference=times(8, device and 4),
        baselines={n: Baseline(times=times(1), **ratios(*each)) for n, each in baselines.items()},
        **ratios(latency, device),
    )


def verdict(*timings):
    workloads = [WorkloadResult(name=str(n), timing=each) for n, each in enumerate(timings)]
    return Verdict(status="correct", message="", timing=timings[0], workloads=workloads)
