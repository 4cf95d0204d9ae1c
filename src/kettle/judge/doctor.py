"""What this machine has for judging, and how to get what it lacks."""

import os
import platform
from collections.abc import Iterator

from kettle.build.builder import Builder
from kettle.build.outcome import MachineFault
from kettle.build.spec import ExtensionSpec
from kettle.build.toolchain import OLDEST_TORCH, Torch, find_cxx, find_nvcc, find_torch
from kettle.judge import languages
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.record.base import Record
from kettle.record.errors import StatusError
from kettle.settings import cache_folder
from kettle.targets.programs import find_program

_NEWEST_TESTED_TORCH = (2, 13)
_GET_TORCH = "run `pip install torch==2.13.0`, or see pytorch.org for a build that suits your GPU"
_LANDLOCK = "it needs Linux {} or later with Landlock on, and a container that allows its calls"
_PROGRAMS = {
    "ncu": "for counters in a profile, install Nsight Compute",
    "compute-sanitizer": "for sanitize_kernel, install NVIDIA's CUDA toolkit",
    "cuobjdump": "for disassemble_kernel, install NVIDIA's CUDA toolkit or Triton",
}
_GUARDS = {
    "time": ("a candidate's code has a time limit", ""),
    "memory": ("its host memory is limited", ""),
    "processes": ("its processes are counted, and ended with it", ""),
    "output": ("its prints are limited", ""),
    "environment": ("it gets no secrets in its environment", ""),
    "files": ("it can write only its scratch folder", _LANDLOCK.format("5.13")),
    "signals": ("it cannot signal other processes", _LANDLOCK.format("6.12")),
    "network": ("it has no network", "it needs seccomp, on x86-64 or 64-bit Arm"),
    "privileges": ("it has none of root's powers", "it needs the capset call"),
}


class Part(Record):
    name: str
    found: bool
    detail: str
    required: bool = False


def examine() -> list[Part]:
    parts = [Part(name="Python", found=True, detail=platform.python_version()), *_software()]
    with Judge(None, JudgeOptions()) as judge:
        try:
            device = judge.device
        except StatusError as error:
            return [*parts, Part(name="Judge", found=False, detail=str(error), required=True)]
        trial = judge.build(Candidate(code="class ModelNew: ..."))
    if not trial.status.passed:
        return [*parts, Part(name="Judge", found=False, detail=trial.message, required=True)]
    active = trial.guards
    has_gpu = device.target == "cuda"
    without = "the cpu target is used; cuda needs an NVIDIA driver and a CUDA build of PyTorch"
    parts.append(
        Part(
            name="GPU",
            found=has_gpu,
            detail=f"{device.name}, {device.arch}" if has_gpu else without,
        )
    )
    return parts + [
        Part(
            name=f"Guard: {name}", found=name in active, detail=effect if name in active else remedy
        )
        for name, (effect, remedy) in _GUARDS.items()
    ]


def warm_up() -> Part:
    """Precompiles what builds share, and proves it with a small build."""
    cuda, builder = find_nvcc() is not None, Builder(cache_folder())
    builder.warm(cuda)
    spec = ExtensionSpec(
        name="warm",
        cpp_sources=["torch::Tensor copy(torch::Tensor x) { return x.clone(); }"],
        cuda_sources=["__global__ void idle() {}"] if cuda else [],
        functions={"copy": "copy"},
    )
    result = builder.build(spec, "")
    fault = result.extension.fallback_reason if result.status.passed else result.message
    detail = fault or f"precompiled for {'CUDA and C++' if cuda else 'C++'}"
    return Part(name="Headers", found=fault is None, detail=detail, required=True)


def _pytorch(torch: Torch | None) -> Part:
    if torch is None:
        return Part(name="PyTorch", found=False, detail=_GET_TORCH, required=True)
    detail = torch.version
    if torch.release < OLDEST_TORCH:
        detail += " is too old, as kettle needs {}.{} or later: ".format(*OLDEST_TORCH) + _GET_TORCH
    elif torch.release > _NEWEST_TESTED_TORCH:
        detail += " (newer than {}.{}, the newest that was tested)".format(*_NEWEST_TESTED_TORCH)
    return Part(name="PyTorch", found=torch.release >= OLDEST_TORCH, detail=detail, required=True)


def _software() -> Iterator[Part]:
    try:
        torch = find_torch()
    except MachineFault as fault:
        yield Part(name="PyTorch", found=False, detail=f"{fault} Then {_GET_TORCH}", required=True)
    else:
        yield _pytorch(torch)
        if torch:
            has_headers = (torch.includes[-1] / "Python.h").exists()
            detail = "found" if has_headers else "run `apt install python3-dev`"
            yield Part(name="Python headers", found=has_headers, detail=detail, required=True)
    cxx, nvcc = find_cxx(), find_nvcc()
    detail = f"{cxx.version} at {cxx.path}" if cxx else "run `apt install g++`, or set CXX"
    yield Part(name="C++ compiler", found=cxx is not None, detail=detail, required=True)
    detail = (
        f"{nvcc.version} at {nvcc.path}"
        if nvcc
        else "for CUDA candidates, install NVIDIA's CUDA toolkit or set CUDA_HOME"
    )
    yield Part(name="nvcc", found=nvcc is not None, detail=detail)
    for name, remedy in _PROGRAMS.items():
        path = find_program(name)
        yield Part(name=name, found=path is not None, detail=path or remedy)
    yield from _languages()
    cache = cache_folder()
    writable = os.access(next(each for each in (cache, *cache.parents) if each.exists()), os.W_OK)
    detail = str(cache) if writable else f"{cache} cannot be written: set KETTLE_CACHE"
    yield Part(name="Cache", found=writable, detail=detail, required=True)


def _languages() -> Iterator[Part]:
    """Those beyond the two compilers' own."""
    versions = languages.installed()
    for name, language in languages.LANGUAGES.items():
        if name not in ("cuda", "cpp"):
            remedy = (
                f"for {language.title} candidates, {languages.remedy(name, 'cuda' in versions)}"
            )
            yield Part(
                name=language.title, found=name in versions, detail=versions.get(name, remedy)
            )
