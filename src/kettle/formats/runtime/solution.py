"""The `ModelNew` of a translated candidate, and the files and the build that it needs."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kettle.formats.runtime.definition import DefinitionBenchmark
from kettle.formats.schema import SOL, CompileOptions, Solution

_PACKAGE = "kettle_solution"
_UNITS = (".cu", ".cpp", ".cc", ".cxx", ".c")
_LINKED = {
    "-lcuda": r"\bcu[A-Z]\w+\s*\(",
    "-lcublas": "<cublas",
    "-lcublasLt": "<cublasLt",
    "-lcudnn": "<cudnn",
}
_TAKES_NO_OUTPUTS = (
    "the entry point does not take these {} arguments, which are the inputs and then the outputs; "
    'if it returns its outputs, set "destination_passing_style" to false'
)

Forms = list[tuple[list[int], torch.dtype]]


def unpack(solution: Solution, module: ModuleType) -> None:
    """Before the entry file runs: it may import the others by name, or as part of a package."""
    root = Path(_PACKAGE).absolute()
    for file in solution.sources:
        (root / file.path).parent.mkdir(parents=True, exist_ok=True)
        (root / file.path).write_text(file.content, encoding="utf-8")
    entry = solution.spec.entry_file
    module.__file__ = str(root / entry)
    module.__package__ = ".".join([_PACKAGE, *entry.parent.parts])
    sys.path[:0] = [str(root), str(root.parent)]
    importlib.invalidate_caches()


def solution_model(
    fields: object, names: dict[str, Any], benchmark: Callable[[], object]
) -> type[torch.nn.Module]:
    """`benchmark` gives the problem's global, which a candidate may use without defining it."""
    solution = Solution.model_validate(fields)
    spec, definition = solution.spec, _if_defined(benchmark)
    try:
        name = spec.entry_function
        entry = getattr(_build(solution), name) if spec.is_compiled else names[name]
    except (AttributeError, KeyError):
        raise NameError(f"the entry point {spec.entry_point} is not defined") from None

    class ModelNew(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self._call = entry
            self._shape = (
                definition.outputs if isinstance(definition, DefinitionBenchmark) else None
            )
            if spec.destination_passing_style:
                if not isinstance(definition, DefinitionBenchmark):
                    raise TypeError("a solution that takes its outputs needs a definition")
                self._call = _WithDestinations(entry, definition, spec.suite == SOL)

        def forward(self, *inputs: Any) -> Any:
            result = self._call(*inputs)
            return self._shape(result) if self._shape else result

    return ModelNew


class _WithDestinations:
    """Calls a solution that takes its outputs as its last arguments.

    SOL-ExecBench hands over zeros, and does not time that. So that a kernel which writes every
    element pays for no clearing here, the first call at each size finds out if it needs them.
    """

    def __init__(
        self, entry: Callable[..., Any], definition: DefinitionBenchmark, owes_zeros: bool
    ) -> None:
        self._entry = entry
        self._definition = definition
        self._owes_zeros = owes_zeros
        self._known: dict[object, tuple[Forms, Callable[..., Tensor], torch.device]] = {}

    def __call__(self, *inputs: Any) -> list[Tensor]:
        shapes = [each.shape for each in inputs if isinstance(each, Tensor)]
        key = (*shapes, *self._definition.varied_numbers(inputs))
        if key not in self._known:
            forms = self._definition.output_forms(inputs)
            device = next((each.device for each in inputs if isinstance(each, Tensor)), None)
            device = device or torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
            needs_zeros = self._owes_zeros and self._reads_outputs(inputs, forms, device)
            self._known[key] = (forms, torch.zeros if needs_zeros else torch.empty, device)
        forms, make, device = self._known[key]
        outputs = [make(shape, dtype=dtype, device=device) for shape, dtype in forms]
        self._call(*inputs, *outputs)
        return outputs

    def _call(self, *arguments: Any) -> None:
        try:
            self._entry(*arguments)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise TypeError(_TAKES_NO_OUTPUTS.format(len(arguments))) from None

    def _reads_outputs(self, inputs: Sequence[Any], forms: Forms, device: torch.device) -> bool:
        """NaN survives where a kernel adds to its output, or leaves a part of it alone."""
        if not all(dtype.is_floating_point and dtype.itemsize > 1 for _, dtype in forms):
            return True
        outputs = [torch.full(s, torch.nan, dtype=dtype, device=device) for s, dtype in forms]
        self._call(*(e.clone() if isinstance(e, Tensor) else e for e in inputs), *outputs)
        return any(each.isnan().any() for each in outputs)


def _if_defined(read: Callable[[], object]) -> object:
    try:
        return read()
    except NameError:
        return None


def _build(solution: Solution) -> object:
    # By now `load` is kettle's, which has the referee build it.
    from torch.utils import cpp_extension

    spec, root = solution.spec, Path(_PACKAGE).absolute()
    paths = [PurePosixPath(file.path) for file in solution.sources]
    # SOL-ExecBench compiles only the top folder: a file further down may be one to include.
    units = [p for p in paths if p.suffix in _UNITS and (spec.suite != SOL or len(p.parts) == 1)]
    options = spec.compile_options or CompileOptions(cuda_cflags=[], ld_flags=[])
    has_cuda = any(each.suffix == ".cu" for each in units) or spec.all_languages != {"cpp"}
    text, includes = "".join(file.content for file in solution.sources), [str(root)]
    # Solutions name the driver's library by default, and many a machine cannot link with it.
    linked = [flag for flag in options.ld_flags if flag != "-lcuda"]
    linked += [flag for flag, sign in _LINKED.items() if re.search(sign, text)]
    if spec.uses_tvm_ffi:
        # Else its import compiles an add-on for torch, which takes a minute.
        os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")
        import tvm_ffi.libinfo

        library = Path(tvm_ffi.libinfo.find_libtvm_ffi())
        includes += tvm_ffi.libinfo.include_paths()
        linked += [f"-L{library.parent}", "-ltvm_ffi"]
    built = cpp_extension.load(
        "solution",
        [str(root / each) for each in units],
        extra_cflags=options.cflags,
        extra_cuda_cflags=options.cuda_cflags,
        extra_ldflags=list(dict.fromkeys(linked)),
        extra_include_paths=includes,
        with_cuda=has_cuda,
        is_python_module=not spec.uses_tvm_ffi,
    )
    return tvm_ffi.load_module(built) if isinstance(built, str) else built
