"""Recording one call with PyTorch's profiler, and reading launches from its events."""

import bisect
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from torch.autograd import profiler

from kettle.record.verdict import Launch
from kettle.targets.base import Call, Trace

Event = dict[str, Any]
OWN_CALL = "own::"
"""Starts the label that is put around a call into the candidate's native code."""
MARKER_KERNEL = "spin_kernel"
TRACED_CALL = "kettle::call"

_WAITS = re.compile(r"cu(da)?((Device|Stream|Event|Ctx)Synchronize|Memcpy|Free)(_\w+)?")

_KINDS: dict[str, Literal["kernel", "copy", "memset"]] = {
    "kernel": "kernel",
    "gpu_memcpy": "copy",
    "gpu_memset": "memset",
}


def record_events(call: Call, device: str | None) -> list[Event]:
    results = _record(call, device, use_cpu=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        results.save(str(path))
        events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
    return sorted((e for e in events if e.get("ph") == "X"), key=lambda e: (e["ts"], -e["dur"]))


def count_device_launches(call: Call) -> int:
    """Without the host's operators, which for a long loop take seconds to record and save."""
    events = _record(call, "cuda", use_cpu=False).events()
    return sum(event.device_type().name == "CUDA" for event in events)


def _record(call: Call, device: str | None, use_cpu: bool) -> Any:
    # Above every level, or the profiler's own lines would pass for the candidate's prints.
    os.environ["KINETO_LOG_LEVEL"] = "6"
    # torch.profiler would import the compiler stack, which takes longer than the whole check.
    with profiler.profile(use_device=device, use_cpu=use_cpu, use_kineto=True) as recording:
        call()
    return recording.kineto_results


def quickest_call(events: list[Event]) -> list[Event]:
    """The events within the shortest of the calls that are labelled `TRACED_CALL`."""
    calls = [event for event in events if event["name"] == TRACED_CALL]
    if not calls:
        return []
    best = min(calls, key=lambda event: event["dur"])
    return [event for event in events if best["ts"] <= event["ts"] <= best["ts"] + best["dur"]]


def kernel_name(signature: str) -> str:
    """`void ns::scan<4>(float*)` gives `ns::scan`."""
    name = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    return re.split(r"[<(]", name, maxsplit=1)[0].strip() or signature


def device_launches(events: list[Event], is_own: Callable[[str], bool]) -> Trace:
    """Read a call that was followed by the marker kernel on the caller's stream."""
    in_operator = {
        event["args"].get("External id")
        for event in events
        if event.get("cat") == "cpu_op" and event["name"].startswith("aten::")
    }
    on_device = [event for event in events if event.get("cat") in _KINDS]
    markers = [e for e in on_device if kernel_name(e["name"]).endswith(MARKER_KERNEL)]
    if not markers:
        return Trace([])
    marker = max(markers, key=lambda event: event["args"]["correlation"])
    on_device.remove(marker)
    launches, unjoined, waits = [], None, _host_waits(events, on_device, marker)
    has_direct_library_launch = False
    for event in on_device:
        facts, is_kernel = event["args"], event["cat"] == "kernel"
        is_direct = is_kernel and facts.get("External id") not in in_operator
        # The profiler writes "Kernel" for the name "kernel".
        names = {event["name"], "kernel" if event["name"] == "Kernel" else event["name"]}
        own = is_direct and any(map(is_own, names))
        has_direct_library_launch |= is_direct and not own
        launches.append(
            Launch(
                name=event["name"],
                kind=_KINDS[event["cat"]],
                own=own,
                start_us=event["ts"] - on_device[0]["ts"],
                duration_us=event["dur"],
                grid=facts.get("grid"),
                block=facts.get("block"),
                registers=facts.get("registers per thread"),
                shared_bytes=facts.get("shared memory"),
                host_waits=waits.pop(facts.get("correlation", 0), 0),
            )
        )
        elsewhere = facts.get("stream") != marker["args"].get("stream")
        if elsewhere and event["ts"] + event["dur"] > marker["ts"] + marker["dur"]:
            unjoined = kernel_name(event["name"])
    return Trace(launches, unjoined, has_direct_library_launch)


def _host_waits(events: list[Event], on_device: list[Event], marker: Event) -> Counter[int]:
    """By the launch that each follows. Correlation numbers rise with the host's calls."""
    launched = sorted(event["args"].get("correlation", 0) for event in on_device)
    waits: Counter[int] = Counter()
    for event in events:
        if event.get("cat") in ("cuda_runtime", "cuda_driver") and _WAITS.fullmatch(event["name"]):
            number = event["args"].get("correlation", 0)
            before = bisect.bisect_right(launched, number)
            if before and number < marker["args"]["correlation"]:
                waits[launched[before - 1]] += 1
    return waits


def host_launches(events: list[Event]) -> Trace:
    """The outermost operators, and each call of the candidate's code less the operators in it."""
    launches: list[Launch] = []
    origin_us = operator_end_us = own_end_us = 0.0
    own_index = 0
    for event in events:
        own = event["name"].startswith(OWN_CALL)
        if not (own or event["name"].startswith("aten::")) or event["ts"] < operator_end_us:
            continue
        origin_us = origin_us if launches else event["ts"]
        if event["ts"] < own_end_us:
            around = launches[own_index]
            left_us = max(around.duration_us - event["dur"], 0.0)
            launches[own_index] = around.model_copy(update={"duration_us": left_us})
        if own:
            own_index, own_end_us = len(launches), event["ts"] + event["dur"]
        else:
            operator_end_us = event["ts"] + event["dur"]
        name, start_us = event["name"].removeprefix(OWN_CALL), event["ts"] - origin_us
        launches.append(Launch(name=name, own=own, start_us=start_us, duration_us=event["dur"]))
    return Trace(launches)
