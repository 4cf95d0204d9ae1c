"""Whether a failed build is the machine's fault.

A source can make a compiler print anything, so what was printed only suggests what to test. The
test is a build of kettle's own text, with none of the candidate's flags.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from kettle.build.commands import Commands
from kettle.build.cutlass import GET_CUTLASS
from kettle.build.host_headers import uses_torch
from kettle.build.outcome import CompilerError, MachineFault
from kettle.build.spec import ExtensionSpec
from kettle.build.tokens import included

StockBuild = Callable[[Commands], Sequence[CompilerError]]

_NO_HEADER = re.compile(r"(\S+): No such file or directory")
_NO_LIBRARY = re.compile(r"cannot find -l(\w+)")
_CUTLASS = re.compile(r"(cutlass|cute)/\S+")
_NVIDIA_HEADER = re.compile(
    r"(cublas(_v2|_api|Lt|Xt)?|cudnn(_version)?|nccl|nvrtc|cusparse(_v2|Lt)?|cufft(Xt)?"
    r"|cusolver(Dn|Sp|_common)|curand(_kernel)?|cuda_profiler_api|ATen/cuda/CUDAConfig)\.h"
    r"|cub/cub\.cuh"
)
_NVIDIA_LIBRARY = re.compile(
    r"cu(blas|dnn|sparse|solver|fft|rand|dart|da|file|dss)(Lt)?|nccl|nvrtc|nvToolsExt"
)
_TORCH_CUDA_HEADERS = ("cusparse.h", "cublas_v2.h", "cublasLt.h", "cusolverDn.h", "cudnn.h")
_HOST_CODE = "#include <cmath>\n#include <cstdlib>\ndouble root(double x) { return std::sqrt(x); }"
_DEVICE_CODE = "#include <cmath>\n#include <cuda_fp16.h>\n__global__ void k(float* x) { *x = 1; }"


def check_libraries(commands: Commands, errors: Sequence[CompilerError], build: StockBuild) -> None:
    """Raises MachineFault if all that is wrong is a standard library that is really absent."""
    lacking = [_lacking(commands, error.message) for error in errors]
    if not all(lacking) or not (name := lacking[0]):
        return
    if _CUTLASS.fullmatch(name):
        raise MachineFault(f"CUTLASS is not installed for the judge: {GET_CUTLASS}.")
    if name.startswith("-l"):
        control, name = _control(commands, "", extra_ldflags=[name]), f"lib{name[2:]}"
    else:
        control = _control(commands, f"#if !__has_include(<{name}>)\n#error\n#endif")
    if build(control):
        raise MachineFault(f"This machine lacks {name}, which the source needs.")


def check_compilers(commands: Commands, build: StockBuild) -> None:
    """Raises MachineFault if the compilers fail on a few lines without torch's headers."""
    device = [_DEVICE_CODE] if commands.spec.cuda_sources else []
    _expect_built(build(_control(commands, _HOST_CODE, cuda_sources=device)))


def check_torch_headers(commands: Commands, build: StockBuild) -> None:
    """Raises MachineFault if the compilers fail on torch's headers alone. It takes a minute."""
    device = [_DEVICE_CODE] if any(map(uses_torch, commands.spec.cuda_units().values())) else []
    control = _control(commands, "", cuda_sources=device, no_implicit_headers=False)
    _expect_built(build(control))


def _lacking(commands: Commands, message: str) -> str | None:
    """The header or `-l` flag of a standard library that the source asks for and did not get."""
    spec = commands.spec
    if found := _NO_LIBRARY.fullmatch(message):
        standard = found[1] == "gomp" or (spec.needs_cuda and _NVIDIA_LIBRARY.fullmatch(found[1]))
        return f"-l{found[1]}" if standard else None
    if not (found := _NO_HEADER.fullmatch(message)):
        return None
    name, asked = found[1], {each for text in spec.files().values() for each in included(text)}
    if any(each.startswith(("ATen/cuda/", "ATen/cudnn/")) for each in asked):
        asked |= {*_TORCH_CUDA_HEADERS, "ATen/cuda/CUDAConfig.h"}
    if name not in asked:
        return None
    if spec.needs_cuda and _CUTLASS.fullmatch(name):
        has_own = any("cutlass" in folder.lower() for folder in spec.extra_include_paths)
        return None if commands.cutlass or has_own else name
    return name if name == "omp.h" or (spec.needs_cuda and _NVIDIA_HEADER.fullmatch(name)) else None


def _control(commands: Commands, host_code: str, **fields: object) -> Commands:
    plain = ExtensionSpec(
        name="control",
        cpp_sources=[host_code],
        with_cuda=commands.spec.needs_cuda,
        is_python_module=False,
        no_implicit_headers=True,
    )
    return replace(commands, spec=plain.model_copy(update=fields), module="control")


def _expect_built(errors: Sequence[CompilerError]) -> None:
    if errors:
        cause = errors[0].message.rstrip(".")
        raise MachineFault(f"This machine's compilers fail on a trivial source too: {cause}.")
