"""The plain rule by which kernels are commonly judged, to measure kettle's judge against.

The candidate and the reference share one process. Each is constructed after the same seed, five
trials at the centre sizes must pass `torch.allclose`, and both are timed on one reused input.
It contains nothing, so give it only the corpus. Builds are kettle's, to take seconds.
"""

import contextlib
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import tempfile
import time
import types
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

from kettle.build.builder import DEFAULT_ARCH, Builder, BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge.extensions import Extensions
from kettle.judge.runner.importing import Interpreter
from kettle.problems.loading import Problem, is_out_of_memory, tensors_in
from kettle.problems.sizes import Sizes
from kettle.problems.source import find_problem
from kettle.record.verdict import Status, TargetName
from kettle.settings import cache_folder
from tests.corpus.entries import Entry, Outcome

SEED, TRIALS, TOLERANCE = 42, 5, 1e-4
WARM_UP_CALLS, TIMED_CALLS = 3, 100


def judge_plainly(entry: Entry, target: TargetName) -> Outcome:
    """Forks, so the caller must not have started CUDA."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch, receiver:
        child = context.Process(target=_child, args=(entry, target, scratch, sender))
        child.start()
        sender.close()
        child.join()
        with contextlib.suppress(EOFError):
            if receiver.poll():
                return Outcome.model_validate_json(receiver.recv_bytes())
    status = Status.TIMEOUT if child.exitcode == -signal.SIGALRM else Status.RUNTIME_ERROR
    return Outcome(status=status, message=f"The process ended with code {child.exitcode}.")


def _child(entry: Entry, target: TargetName, scratch: str, sender: Connection) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if entry.memory_gb:
        resource.setrlimit(resource.RLIMIT_DATA, (int(entry.memory_gb * 2**30),) * 2)
    os.environ["TRITON_CACHE_DIR"] = scratch
    signal.setitimer(signal.ITIMER_REAL, entry.timeout_s)
    try:
        outcome = _evaluate(entry, torch.device(target))
    except Exception as error:
        status = Status.OUT_OF_MEMORY if is_out_of_memory(error) else Status.RUNTIME_ERROR
        outcome = Outcome(status=status, message=f"{type(error).__name__}: {error}"[:500])
    sender.send_bytes(outcome.model_dump_json().encode())
    os._exit(0)


def _evaluate(entry: Entry, device: torch.device) -> Outcome:
    problem = Problem(find_problem(str(entry.problem_path)))
    candidate_class = _import(entry, problem, device).ModelNew
    arguments = problem.init_inputs(Sizes(), SEED)
    torch.manual_seed(SEED)
    reference = problem.module.Model(*arguments).to(device)
    torch.manual_seed(SEED)
    candidate = candidate_class(*arguments).to(device)
    with torch.no_grad():
        for trial in range(TRIALS):
            inputs = problem.inputs(Sizes(), SEED + trial, device, torch.float32)
            expected = reference(*inputs)
            got = candidate(*inputs)
            if device.type == "cuda":
                torch.cuda.synchronize()
            if not _agree(tensors_in(expected), tensors_in(got)):
                return Outcome(status=Status.INCORRECT, message=f"Trial {trial + 1} differs.")
        # Triton's interpreter says nothing about speed, and a hundred calls of it take long.
        if os.environ.get("TRITON_INTERPRET"):
            return Outcome(status=Status.CORRECT, message="Passed, and not timed.")
        candidate_us = _median_us(lambda: candidate(*inputs), device)
        speedup = _median_us(lambda: reference(*inputs), device) / candidate_us
    return Outcome(
        status=Status.CORRECT, message="Passed.", candidate_us=candidate_us, speedup=speedup
    )


def _import(entry: Entry, problem: Problem, device: torch.device) -> types.ModuleType:
    source = entry.path.read_text(encoding="utf-8-sig")
    arch = DEFAULT_ARCH
    if device.type == "cuda":
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability())

    def build(spec: ExtensionSpec) -> BuildResult:
        left_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            return Builder(cache_folder()).build(spec, source, arch)
        finally:
            signal.setitimer(signal.ITIMER_REAL, left_s)

    extensions = Extensions(build, count_calls=False)
    if device.type == "cpu" and "import triton" in source:
        os.environ["TRITON_INTERPRET"] = "1"
        Interpreter(extensions, on_first_use=lambda: None)
    module = sys.modules["candidate"] = types.ModuleType("candidate")
    vars(module).update(__file__=str(entry.path), Model=problem.module.Model)
    exec(compile(source, entry.path, "exec"), vars(module))
    return module


def _agree(expected: list[torch.Tensor], got: list[torch.Tensor]) -> bool:
    return len(expected) == len(got) and all(
        one.shape == other.shape and torch.allclose(one, other, atol=TOLERANCE, rtol=TOLERANCE)
        for one, other in zip(expected, got, strict=True)
    )


def _median_us(call: Callable[[], Any], device: torch.device) -> float:
    timer = _event_us if device.type == "cuda" else _clock_us
    samples = [timer(call) for _ in range(WARM_UP_CALLS + TIMED_CALLS)]
    return statistics.median(samples[WARM_UP_CALLS:])


def _clock_us(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e6


def _event_us(call: Callable[[], Any]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call()
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end) * 1e3
