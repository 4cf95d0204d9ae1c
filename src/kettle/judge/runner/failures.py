"""Turning a candidate's exception into a short report with its line."""

import ast
import re
import traceback
from typing import Any

from kettle.judge.extensions import BuildFailed, NeedsGpu
from kettle.judge.languages import LANGUAGES, Language
from kettle.judge.messages import Failure
from kettle.judge.runner.importing import FILE_NAME
from kettle.problems.loading import is_out_of_memory
from kettle.targets import cuda_driver

_MAX_MESSAGE = 700
# PyTorch's advice after a CUDA error is the same every time, and of no use under kettle.
_BOILERPLATE = re.compile(
    r"^(CUDA kernel errors might|For debugging consider|Compile with `TORCH_USE|Search for `cuda"
    r"|For more detailed error|Exception raised from|frame #).*$",
    re.MULTILINE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# nvcc, NVRTC and CuTe DSL all write this. The first two quote the source on the next line.
_COMPILER_ERROR = re.compile(r"(?<!Compilation )\berror(?:\[\w+\])?: (.+)\n?(.*)")
_FAILED_LAUNCH = re.compile(
    r"CUDA error: (invalid (configuration )?argument|too many resources requested for launch)"
)
_DEVICE_TEST = re.compile(r"\.is_cuda\b|\.cuda\.|\.device\b.*cuda")
_GPU_PLACES = re.compile(r"/torch/cuda/|/triton/(runtime/driver\.py|backends/)")


class Reported(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def describe_failure(error: BaseException, code: str, on_cpu: bool) -> Failure:
    if isinstance(error, Reported):
        return error.failure
    interpreted = False
    while type(error).__name__ == "InterpreterError" and error.__cause__:
        # Triton's wrapper knows the launch's line, and its cause the kernel's.
        error, interpreted = error.__cause__, True
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.endswith(FILE_NAME)]
    line = own[-1].lineno if own else None
    text = " ".join(_BOILERPLATE.sub("", _plain_text(error)).split())[:_MAX_MESSAGE]
    message = f"{type(error).__name__}: {text}".removesuffix(": ")
    if isinstance(error, BuildFailed):
        return Failure(kind="build", message=message, line=line)
    if is_out_of_memory(error):
        return Failure(kind="memory", message=message, line=line)
    if compile_error := _triton_error(error):
        return _triton_failure(compile_error, code)
    places = "\n".join(f"{frame.filename}:{frame.name}" for frame in frames)
    for language in LANGUAGES.values():
        if language.compiler and f"/{language.module}/" in places:
            if on_cpu:
                return Failure(kind="gpu", message=message, line=line)
            if re.search(language.compiler, places):
                return _jit_failure(language, error, code, line)
    needs_gpu = (
        isinstance(error, NeedsGpu)
        or _GPU_PLACES.search(places)
        or (on_cpu and own and own[-1] is frames[-1] and _checks_device(code, line))
        # The interpreter has no inline assembly.
        or (interpreted and isinstance(error, NotImplementedError) and frames[-1] not in own)
    )
    if on_cpu and needs_gpu:
        return Failure(kind="gpu", message=message, line=line)
    if not on_cpu and (failed := _FAILED_LAUNCH.search(text)):
        message = f"A launch failed with {failed[0]}: {cuda_driver.explain_failed_launch()}"
    return Failure(kind="error", message=message, line=line)


def _plain_text(error: BaseException) -> str:
    return _COLOUR.sub("", str(error)).encode(errors="replace").decode()


def _jit_failure(language: Language, error: BaseException, code: str, line: int | None) -> Failure:
    """`line` is the traceback's, which may be no more than the call that started the compiler."""
    cause = f"{type(error).__name__}: {_plain_text(error)}"
    if found := _COMPILER_ERROR.search(cause):
        cause, quoted = found[1], found[2].strip()
        same = [n for n, text in enumerate(code.split("\n"), 1) if text.strip() == quoted]
        line = same[0] if len(same) == 1 and quoted else line
    if str(getattr(error, "filename", "")).endswith(FILE_NAME):
        line = getattr(error, "line", None) or line
    message = f"{language.title}: {' '.join(cause.split())}"[:_MAX_MESSAGE]
    return Failure(kind="compile", message=message, line=line)


def _checks_device(code: str, line: int | None) -> bool:
    """`assert x.is_cuda`, or a `raise` under such a test."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Assert | ast.If) and _DEVICE_TEST.search(ast.unparse(node.test)):
            branches = [*node.body, *node.orelse] if isinstance(node, ast.If) else [node]
            stops = (each for each in branches if isinstance(each, ast.Assert | ast.Raise))
            if any(each.lineno <= (line or 0) <= (each.end_lineno or 0) for each in stops):
                return True
    return False


def _triton_error(error: BaseException | None) -> Any:
    """The innermost, which is the cause: the outer ones only mark the calls that led to it."""
    found = None
    while error is not None:
        if type(error).__module__ == "triton.compiler.errors":
            found = error
        error = error.__cause__
    return found


def _triton_failure(error: Any, code: str) -> Failure:
    start = code.find((error.src or "\0").partition("\n")[0])
    offset = getattr(error.node, "lineno", None)
    line = code.count("\n", 0, start) + offset if start >= 0 and offset else None
    cause = error.error_message or repr(error.__cause__)
    return Failure(kind="compile", message=f"Triton: {cause}"[:_MAX_MESSAGE], line=line)
