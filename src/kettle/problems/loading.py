"""Running a problem file, and drawing its inputs."""

import contextlib
import copy
import importlib.util
import linecache
import operator
import os
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from torch.utils._pytree import tree_leaves

from kettle.formats.runtime.benchmark import Benchmark
from kettle.problems.nested import Keyword, call_with, input_tensors, map_inputs
from kettle.problems.popcorn import popcorn_pri
from kettle.problems.seeding import own_seeds_mixed_with, seed_everything
from kettle.problems.sizes import Sizes, derive_seed
from kettle.problems.source import ProblemSource, find_problem
from kettle.problems.workloads import read_untimed, read_workloads
from kettle.record.errors import StatusError
from kettle.record.verdict import Precision, Status
from kettle.runtime.functions import repr_without_addresses

DTYPES: dict[Precision, torch.dtype] = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}
# As with an fp4 product before Blackwell.
_NEEDS_OTHER_GPU = ("CUBLAS_STATUS_NOT_SUPPORTED", "no kernel image is available")
_FILENAME = "<problem>"


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def tensors_of(leaves: Mapping[str, object]) -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}


def describe(value: object) -> str:
    """An input in a few words, such as `float32[16, 2048]`."""
    if isinstance(value, torch.Tensor):
        text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        if value.layout is not torch.strided:
            return f"{text} {str(value.layout).removeprefix('torch.')}"
        return text if value.is_contiguous() else f"{text} with strides {value.stride()}"
    if isinstance(value, Keyword):
        return f"{value.name}={describe(value.value)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {describe(item)}" for key, item in value.items()) + "}"
    if held := input_tensors([value]):
        return f"{type(value).__name__} with {describe(list(held.values()))}"
    return repr_without_addresses(value)[:60]


@contextlib.contextmanager
def problem_code(doing: str) -> Iterator[None]:
    """Blame the problem for what is raised in here, and the machine for a lack of memory."""
    try:
        yield
    except StatusError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if frames[-1].filename.endswith("/triton/runtime/driver.py"):
            message = "There is no GPU to run the reference's own Triton kernel on."
            raise StatusError(Status.NOT_JUDGED, message) from error
        lines = [frame.lineno for frame in frames if frame.filename == _FILENAME]
        where = f" at line {lines[-1]}" if lines else ""
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
        if is_out_of_memory(error):
            message = f"The problem does not fit in this machine's memory ({doing}): {cause}"
            raise StatusError(Status.NOT_JUDGED, message) from error
        if any(sign in str(error) for sign in _NEEDS_OTHER_GPU):
            message = f"The problem needs another kind of GPU. {doing} failed{where}: {cause}"
            raise StatusError(Status.NOT_JUDGED, message) from error
        raise StatusError(Status.BAD_PROBLEM, f"{doing} failed{where}: {cause}") from error


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    # These arrive as a plain RuntimeError, so only their text tells.
    signs = ["DefaultCPUAllocator: can't allocate", "CUDA error: out of memory", "std::bad_alloc"]
    signs += ["_STATUS_ALLOC_FAILED", "[CUDA]: out of memory"]
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def allow_imports(source: ProblemSource) -> None:
    """They go last, so that a file named `random.py` or `triton.py` hides no library."""
    sys.path += [folder for folder in source.import_folders if folder not in sys.path]


class Problem:
    """It draws the inputs of one workload, at first those of the first."""

    def __init__(self, source: ProblemSource) -> None:
        self._popcorn = popcorn_pri
        self._popcorn.start(Sizes())
        self.module = types.ModuleType("kettle_problem")
        vars(self.module).update(popcorn_pri=self._popcorn, __file__=source.path or _FILENAME)
        self._text = source.text
        self.make_current()
        allow_imports(source)
        _supply_collectives()
        seed_everything(0)
        with problem_code("Importing the problem"):
            exec(compile(source.text, _FILENAME, "exec", dont_inherit=True), vars(self.module))
        missing = [name for name in ("Model", "get_inputs") if not hasattr(self.module, name)]
        if missing:
            message = f"The problem defines no {' and no '.join(missing)}."
            raise StatusError(Status.BAD_PROBLEM, message)
        self.tolerance = _own_tolerance(vars(self.module).get("TOLERANCE"))
        self.checks_output = callable(vars(self.module).get("check_output"))
        self.training = vars(self.module).get("TRAINING") is not False
        self.overrules_seeds = False
        """Whether a seed that `get_inputs` sets is mixed with the trial's."""
        self.inputs_vary = False
        self._init_asked: set[bool] = set()
        """Shared by all workloads."""
        self._draws_on_device = True
        self.workloads = read_workloads(vars(self.module).get("WORKLOADS"))
        self.workload = next(iter(self.workloads), None)
        self.untimed = read_untimed(vars(self.module).get("UNTIMED"), self.workloads)
        benchmark = vars(self.module).get("BENCHMARK")
        self.benchmark = benchmark if isinstance(benchmark, Benchmark) else None
        """For a problem that was translated from another benchmark's files."""

    def make_current(self) -> None:
        """Pickling and tracebacks find a problem by its name, which all problems have in common."""
        sys.modules[self.module.__name__] = self.module
        linecache.cache[_FILENAME] = (0, None, self._text.splitlines(keepends=True), _FILENAME)

    def at(self, workload: str | None) -> Self:
        """The same module and model, with the inputs of another workload."""
        other = copy.copy(self)
        other.workload = workload
        return other

    @property
    def workload_values(self) -> dict[str, Any]:
        return self.workloads[self.workload] if self.workload else {}

    @property
    def init_varies(self) -> bool:
        return True in self._init_asked

    def init_inputs(self, sizes: Sizes, seed: int) -> list[Any]:
        self._popcorn.start(sizes)
        seed_everything(seed)
        with problem_code("get_init_inputs()"):
            arguments = list(getattr(self.module, "get_init_inputs", list)() or ())
        self._init_asked.add(self._popcorn.asked)
        return arguments

    def load_weights(self, model: torch.nn.Module) -> None:
        """From the safetensors file that `WEIGHTS_FILE` names, if it names one."""
        name = vars(self.module).get("WEIGHTS_FILE")
        if not (isinstance(name, str) and name.endswith(".safetensors")):
            return
        path = Path(str(self.module.__file__)).parent / name
        with problem_code("Loading WEIGHTS_FILE"), torch.no_grad(), safe_open(path, "pt") as file:
            for key in file.offset_keys():
                operator.attrgetter(key)(model).copy_(file.get_tensor(key))

    def inputs(
        self, sizes: Sizes, seed: int, device: torch.device, dtype: torch.dtype
    ) -> list[Any]:
        """Only float32 tensors take on `dtype`: any other type is the problem's own choice."""

        def place(tensor: torch.Tensor) -> torch.Tensor:
            if self.benchmark and tensor.dtype is torch.float32 and dtype.itemsize < 4:
                raise StatusError(
                    Status.BAD_PROBLEM,
                    f"A problem of {self.benchmark.name} states its own types, and the precision "
                    "would change one: leave it at fp32.",
                )
            return tensor.detach().to(device, dtype if tensor.dtype is torch.float32 else None)

        with problem_code("get_inputs()"):
            drawn = self._draw(sizes, seed, device)
            if isinstance(drawn, Mapping) and all(isinstance(name, str) for name in drawn):
                drawn = [Keyword(name, value) for name, value in drawn.items()]
            if not isinstance(drawn, list | tuple):
                kind = type(drawn).__name__
                raise TypeError(f"it must return a list or a dict by name, and returned {kind}")
            self.inputs_vary |= self._popcorn.asked
            return map_inputs(place, drawn)

    def check_output(self, output: object, expected: object, inputs: list[Any]) -> str | None:
        """Why the problem's own check refuses an output, if it does."""
        with problem_code("check_output()"):
            try:
                answer = call_with(self.module.check_output, inputs, output, expected)
            except AssertionError as error:
                return " ".join(str(error).split())[:300].rstrip(".") or "an assertion failed"
            return None if answer is None or _truth(answer) else "it returned False"

    def free_sizes(self) -> dict[str, int]:
        """The global integers that shape the inputs and play no part in building the model."""
        names = vars(self.module)
        used = getattr(getattr(names["get_inputs"], "__code__", None), "co_names", ())
        fixed = getattr(getattr(names.get("get_init_inputs"), "__code__", None), "co_names", ())
        return {n: names[n] for n in used if type(names.get(n)) is int and n not in fixed}

    @contextlib.contextmanager
    def resized(self, sizes: Mapping[str, int]) -> Iterator[None]:
        before = {name: getattr(self.module, name) for name in sizes}
        vars(self.module).update(sizes)
        try:
            yield
        finally:
            vars(self.module).update(before)

    def _draw(self, sizes: Sizes, seed: int, device: torch.device) -> object:
        keywords = {}
        if self.workload:
            # Two workloads may have one shape, and must not have the same values too.
            keywords, seed = self.workloads[self.workload], derive_seed(seed, self.workload)

        def draw() -> object:
            self._popcorn.start(sizes)
            seed_everything(seed)
            with own_seeds_mixed_with(seed) if self.overrules_seeds else contextlib.nullcontext():
                return self.module.get_inputs(**keywords)

        if self._draws_on_device and device.type != "cpu":
            try:
                with device:
                    return draw()
            except (RuntimeError, TypeError) as error:
                if is_out_of_memory(error):
                    raise
                # It uses NumPy, a CPU generator or the like.
                self._draws_on_device = False
        return draw()


def load_problem(problem: str | os.PathLike[str]) -> types.ModuleType:
    """A problem's file, or one of the library, as a module whose sizes are the default ones."""
    return Problem(find_problem(os.fspath(problem))).module


def _own_tolerance(value: object) -> float | None:
    if value is None or (isinstance(value, int | float) and 0 <= value < 1):
        return value
    message = f"The problem's TOLERANCE is {describe(value)}: give a number from 0 to under 1."
    raise StatusError(Status.BAD_PROBLEM, message)


def _truth(answer: object) -> bool:
    """A message or a pair would otherwise count as a pass."""
    if isinstance(answer, str | tuple | list):
        raise TypeError(f"it must assert, or return True or False, and returned {answer!r}")
    return bool(answer)


def _supply_collectives() -> None:
    """Some PopcornBench problems import their harness to ask for ranks: there is one here."""
    if "kernelbench" in sys.modules or importlib.util.find_spec("kernelbench"):
        return
    collectives = types.ModuleType("kernelbench.distributed_collectives")
    vars(collectives).update(
        is_distributed_run=lambda: False,
        maybe_init_process_group=lambda: None,
        get_rank=lambda: 0,
        get_world_size=lambda: 1,
        default_device=lambda: torch.device("cuda" if torch.cuda.is_initialized() else "cpu"),
    )
    sys.modules["kernelbench"] = types.ModuleType("kernelbench")
    sys.modules[collectives.__name__] = collectives
