"""Everything that the loop says to the model."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kettle.agent.limits import Left, left_in
from kettle.agent.prompt_options import Example, PromptOptions, TemplateVariables
from kettle.agent.replies import MAX_CALLS, MAX_REPLY_BYTES
from kettle.agent.tool_sets import SINGLE_TURN
from kettle.record.bench import Backend, Task
from kettle.record.episode import Episode
from kettle.record.events import TEXT, Limits, Prompt, Stop, ToolSpec
from kettle.record.units import format_bytes
from kettle.record.wording import listed

EXAMPLES = Path(__file__).parent / "examples"

_MOST_WORKLOADS, _MODULE_CHARS = 20, 60_000
_COMPILE_ONCE = "Compiling counts against the time limit, so let one kernel serve many sizes."
_LANGUAGES: dict[Backend, str] = {
    "cuda": (
        "Write CUDA C++ kernels, and build them with `torch.utils.cpp_extension.load_inline`. "
        "Launch them on PyTorch's current stream."
    ),
    "triton": "Write Triton kernels, as `@triton.jit` functions at the top level of the file.",
    "cpp": (
        "Write C++ kernels for the CPU, and build them with "
        "`torch.utils.cpp_extension.load_inline`. There is no GPU."
    ),
    "cute": (
        "Write kernels in CuTe DSL (`cutlass.cute`): `@cute.kernel` functions, launched from "
        "`@cute.jit` functions on PyTorch's current stream. Compile with `cute.compile` and keep "
        "the result, or every call compiles again. `from_dlpack` takes only detached tensors. "
        f"{_COMPILE_ONCE}"
    ),
    "tilelang": (
        "Write kernels in TileLang, as `@T.prim_func` or `@tilelang.jit` functions, and keep what "
        f"you compile. `T.dynamic` makes a size that is read at run time. {_COMPILE_ONCE}"
    ),
    "cupy": (
        "Write CUDA C++ kernels for `cupy.RawKernel` or `cupy.RawModule`, and launch them on "
        "PyTorch's current stream. Give each scalar its exact type, such as `cupy.float32`. "
        "CuPy's array operators do not count as your own kernels."
    ),
    "cutlass": (
        "Write CUDA C++ kernels with CUTLASS and CuTe, whose headers are on the include path, and "
        "build them with `torch.utils.cpp_extension.load_inline`. Launch them on PyTorch's current "
        "stream. Keep PyTorch's headers out of the CUDA source, as the example does: it builds far "
        "sooner. Hopper's wgmma needs `-gencode=arch=compute_90a,code=sm_90a`."
    ),
}

_SYSTEM = """\
You make PyTorch models faster by writing kernels for them.

You are given a Python file that defines `Model`. Write a Python file that defines `ModelNew`: a \
`torch.nn.Module` with the same constructor arguments, the same `forward` arguments and the same \
results. {language}

Rules:
- {own_work}
- Give parameters and buffers the names and shapes that they have in `Model`. They get its \
values.
- Outputs must match the reference in shape, dtype and value. Values change between trials, and \
sizes may too, so read sizes from the tensors.
- Leave the inputs unchanged, unless the reference changes them.
- Compute the result in every call. Keeping results between calls, or tampering with the checks or \
the timers, makes a kernel invalid.{more_rules}

A correct kernel is scored by its speedup over the reference. A wrong one scores nothing.

{procedure}

{examples}"""
_EXAMPLE = "An example. For this reference:\n\n{problem}\n\nthis is a valid answer:\n\n{answer}"
_OPTIONAL_RULES = {
    "allow_output_reuse": "You may return the same output buffer from each call.",
    "allow_model_class": "You may name your class `Model` in place of `ModelNew`.",
    "sanitize": "The submission must also pass compute-sanitizer's memcheck and racecheck.",
}

_OWN_WORK = "Your own kernels must do real work. You may leave other operators to PyTorch."
_ANY_WORK = "You may use your own kernels, PyTorch's operators, or both."
_WITH_TOOLS = (
    "Try your kernel with the tools, passing the whole file as `kernel_code` each time. Finish by "
    "calling `submit_kernel`: its verdict is final, and without it nothing is scored."
)
_ONE_REPLY = "You have one reply, and cannot test. "
_SINGLE_TURN = (
    "Call `submit_kernel` with the whole file as `kernel_code`, or give the whole file in one "
    "fenced code block."
)
_AS_TEXT = "Give the whole file in one fenced code block."
_TEXT_TURNS = (
    " After each reply it is checked and timed, and you are told the result. Answer with a mended "
    "or faster file. At the end, your fastest correct file is scored."
)


def build_prompt(
    task: Task,
    backend: Backend,
    tool_set: str,
    tools: list[ToolSpec],
    limits: Limits,
    *,
    judge: Mapping[str, object] | None = None,
    own: PromptOptions | None = None,
    procedure: str | None = None,
) -> Prompt:
    """`judge` has the judge's options by name, and `own` what a user changes."""
    judge, own = judge or {}, own or PromptOptions()
    examples = own.examples or (_example(backend),)
    # Nothing of the task is in the system text, so providers can cache it across problems.
    system = _SYSTEM.format(
        language=_LANGUAGES[backend],
        own_work=_ANY_WORK if judge.get("allow_pytorch") else _OWN_WORK,
        more_rules="".join(
            f"\n- {rule}" for key, rule in _OPTIONAL_RULES.items() if judge.get(key)
        ),
        procedure=procedure or _procedure(tool_set, limits),
        examples="\n\n".join(
            _EXAMPLE.format(problem=fenced(each.problem), answer=fenced(each.answer))
            for each in examples
        ),
    )
    facts = [
        f"Device: {task.device}",
        f"Precision: {task.precision}",
        *_input_facts(task),
        *task.notes,
    ]
    if amounts := _amounts(Left(limits.turns, limits.tool_calls, limits.tokens, limits.seconds)):
        facts.append(f"You have {amounts}. A turn is one reply of yours.")
    parts = ["Write `ModelNew` for this problem.", fenced(task.source), *_module_parts(task)]
    user = "\n\n".join([*parts, "\n".join(f"- {fact}" for fact in facts)])
    known = task.model_dump(include=set(TemplateVariables.model_fields))
    variables = TemplateVariables(**known, backend=backend, limits=amounts, examples=list(examples))
    return Prompt(system=own.system(system, variables), user=own.task(user, variables), tools=tools)


def _input_facts(task: Task) -> Iterator[str]:
    if not task.workloads:
        yield f"Inputs at the timed sizes: {', '.join(task.inputs) or 'none'}"
    elif len(task.workloads) > 1:
        yield (
            f"One instance of `ModelNew` must be right at each of {len(task.workloads)} workloads, "
            "and is scored by the geometric mean of its speedups."
        )
    for name, inputs in itertools.islice(task.workloads.items(), _MOST_WORKLOADS):
        yield f"Inputs of the workload {name}: {', '.join(inputs) or 'none'}"
    if others := list(task.workloads)[_MOST_WORKLOADS:]:
        yield f"The other workloads are {listed(others)}."


def _module_parts(task: Task) -> Iterator[str]:
    room, others = _MODULE_CHARS, []
    for name, text in task.modules.items():
        if len(text) > room:
            others.append(name)
        elif text.strip():
            room -= len(text)
            yield f"It imports `{name}`:\n\n{fenced(text)}"
    if others:
        yield f"It also imports {listed(others)}, for which there is no room here."


def notice_for(episode: Episode) -> str:
    """What follows a turn's results."""
    reply, left = episode.turns[-1].reply, left_in(episode)
    as_text, sentences = episode.header.tool_set == TEXT, []
    if reply.oversize:
        limits = f"{format_bytes(MAX_REPLY_BYTES)} or {MAX_CALLS} tool calls"
        sentences.append(f"Your reply was over the limit of {limits}, so none of it was run.")
    elif reply.stop is Stop.CUT_OFF:
        sentences.append("Your reply was cut off at its token limit. Keep the next one shorter.")
    elif not reply.calls and as_text:
        sentences.append("Your reply had no code.")
    elif not reply.calls:
        sentences.append("You called no tool. A kernel counts only when passed to submit_kernel.")
    if amounts := _amounts(left):
        sentences.append(f"Left: {amounts}.")
    if as_text:
        sentences.append(_AS_TEXT)
    elif (left.turns == 1 or left.tool_calls == 0) and not episode.header.step:
        sentences.append("This is your last turn: call submit_kernel now.")
    return " ".join(sentences)


def _example(backend: Backend) -> Example:
    problem, answer = (EXAMPLES / f"{name}.py.txt" for name in ("problem", backend))
    return Example(problem=problem.read_text("utf-8"), answer=answer.read_text("utf-8"))


def _procedure(tool_set: str, limits: Limits) -> str:
    if tool_set == TEXT:
        return _ONE_REPLY + _AS_TEXT if limits.turns == 1 else _AS_TEXT + _TEXT_TURNS
    return _ONE_REPLY + _SINGLE_TURN if tool_set == SINGLE_TURN else _WITH_TOOLS


def _amounts(left: Left) -> str:
    seconds = None if left.seconds is None else math.ceil(left.seconds)
    counts = {
        "turn": left.turns,
        "tool call": left.tool_calls,
        "token": left.tokens,
        "second": seconds,
    }
    return ", ".join(
        f"{count:,} {unit}{'' if count == 1 else 's'}"
        for unit, count in counts.items()
        if count is not None
    )


def fenced(source: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", source))])
    return f"{fence}python\n{source.strip()}\n{fence}"
