"""A runner's life: confine itself, start the device, then serve commands until it is killed."""

import contextlib
import importlib
import pickle
import tempfile
from pathlib import Path

import torch

from kettle.build.builder import BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge.device_lock import making_context
from kettle.judge.extensions import Extensions
from kettle.judge.messages import Reply, Started
from kettle.judge.process.channel import Channel
from kettle.judge.runner.failures import describe_failure
from kettle.judge.runner.folder import move_into
from kettle.judge.runner.probes import ProbingSession
from kettle.sandbox.rules import confine, gpu_files
from kettle.targets.choice import open_target


def serve(
    channel: Channel,
    folder: str,
    *,
    for_reference: bool,
    with_triton: bool,
    target: str,
    identity: str | None,
    build_only: bool,
    memory_bytes: int,
    tf32: bool,
) -> None:
    on_cpu = target == "cpu"
    # What torch.compile makes of a reference is kept for all of the judge's verdicts.
    scratch = Path(folder, "reference") if for_reference else Path(tempfile.mkdtemp(dir=folder))
    with making_context(identity, channel.has_input) if identity else contextlib.nullcontext():
        guards = _enter(scratch, on_cpu, memory_bytes)
        device = open_target("cpu" if build_only else target, tf32)
        device.check()
        if not channel.has_input():
            # The audit and the flush of the cache both need it, and its kernels are slow to load.
            torch.ones(1, device=device.device).sum().item()

    def answer(reply: Reply) -> None:
        channel.send(reply.model_dump_json().encode())

    def build(spec: ExtensionSpec) -> BuildResult:
        answer(Reply(build=spec))
        result: BuildResult = pickle.loads(channel.receive())
        session.compile_clock.restart()
        return result

    def interpreting() -> None:
        answer(Reply(interpreting=True))
        channel.receive()

    session = ProbingSession(device, Extensions(build, count_calls=on_cpu), on_cpu, interpreting)
    if with_triton:
        _start_triton()
    # The first message says only that this runner is needed.
    channel.receive()
    answer(Reply(result=Started(guards=guards, folder=str(scratch))))
    while True:
        command, args, kwargs = pickle.loads(channel.receive())
        session.compile_clock.restart()
        if channel.descriptors:
            kwargs["descriptor"] = channel.descriptors.pop()
        try:
            # A candidate is imported as any script is, and builds and runs without gradients.
            with torch.set_grad_enabled(command.startswith("load")):
                result = getattr(session, command)(*args, **kwargs)
            if command in ("run", "audit", "usage", "work", "energy"):
                device.settle()
            answer(Reply(result=result))
        except BaseException as error:
            answer(Reply(failure=describe_failure(error, session.candidate.code, on_cpu)))


def _enter(scratch: Path, on_cpu: bool, memory_bytes: int) -> list[str]:
    scratch.mkdir(exist_ok=True)
    move_into(scratch, on_cpu)
    # CUDA names its threads through /proc.
    return confine([str(scratch), "/proc/self", *([] if on_cpu else gpu_files())], memory_bytes)


def _start_triton() -> None:
    """A failure here happens again, and is reported, when Triton is needed.

    The other languages note their cache's path at import, and a spare's folder is yet to be named.
    """
    with contextlib.suppress(Exception):
        triton = importlib.import_module("triton")
        # Before its first kernel it compiles a helper in C, and hashes its own files.
        assert triton.runtime.driver.active
        triton.runtime.cache.triton_key()
