"""A runner's life: confine itself, start the device, then serve commands until it is killed."""

import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from kettle.build.builder import BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge.extensions import Extensions
from kettle.judge.messages import Reply, Started
from kettle.judge.process.channel import Channel
from kettle.judge.runner.failures import describe_failure
from kettle.judge.runner.probes import ProbingSession
from kettle.sandbox.rules import confine, gpu_files
from kettle.targets.choice import open_target

_CACHES = (
    *("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME"),
    *("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TILELANG_CACHE_DIR", "TVM_FFI_CACHE_DIR"),
)


def serve(
    channel: Channel,
    folder: str,
    *,
    scratch: str,
    target: str,
    build_only: bool,
    memory_bytes: int,
    tf32: bool,
) -> None:
    on_cpu = target == "cpu"
    guards = _enter(Path(folder, scratch), on_cpu, memory_bytes)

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

    device = open_target("cpu" if build_only else target, tf32)
    session = ProbingSession(device, Extensions(build, count_calls=on_cpu), on_cpu, interpreting)
    answer(Reply(result=Started(guards=guards)))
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
    """The folder lasts while one source is judged again and again, so Triton compiles it once."""
    if scratch.name.startswith("candidate-"):
        for other in set(scratch.parent.glob("candidate-*")) - {scratch}:
            shutil.rmtree(other, ignore_errors=True)
        os.environ["HOME"] = str(scratch)
    scratch.mkdir(exist_ok=True)
    move_into(scratch, on_cpu)
    # CUDA names its threads through /proc.
    return confine([str(scratch), "/proc/self", *([] if on_cpu else gpu_files())], memory_bytes)


def move_into(scratch: Path, on_cpu: bool) -> None:
    """Have everything that is written go to one folder."""
    os.chdir(scratch)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    os.environ.update({name: str(scratch / name.lower()) for name in _CACHES})
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{Path(sys.executable).parent}"
    if on_cpu:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    sys.dont_write_bytecode = True
