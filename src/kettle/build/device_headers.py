"""The few headers that device code needs, out of the thousands that torch's would bring."""

import re
from collections.abc import Sequence

from kettle.build.tokens import Token, all_tokens, include_lines, spell, without_includes, words

_ALWAYS = ("cassert", "cfloat", "climits", "cstdint", "cstdio", "limits", "type_traits")
# Each header is one that torch/types.h includes, so nothing compiles that would not with it.
_BY_USE = {
    "cuda.h": r"CU[a-z_]\w+|CUDA_VERSION|cuuint\d+_t",
    "cuda_fp16.h": r"__\w*half\w*|half2?|make_half2",
    "cuda_bf16.h": r"\w*bfloat16\w*",
    "c10/macros/Macros.h": r"C10_\w+|CUDA_KERNEL_ASSERT",
    "c10/util/Half.h": r"Half",
    "c10/util/BFloat16.h": r"BFloat16",
    "c10/util/complex.h": r"complex",
    "ATen/core/TensorAccessor.h": r"\w*TensorAccessor\d*|RestrictPtrTraits",
}
_STANDARD_BY_USE = {
    "algorithm": {"min", "max", "clamp"},
    "array": {"array"},
    "functional": {"plus", "multiplies", "less", "greater"},
    "tuple": {"tuple", "tie", "make_tuple"},
    "utility": {"pair", "make_pair", "swap", "move", "forward", "index_sequence"},
}
# Any other header stays, at the price of parsing it: it may hold something for device code.
_FOR_HOST = re.compile(
    r"torch/(extension|torch|types|all|library|cuda|script)\.h|pybind11/.*|torch/csrc/.*|Python\.h|cuda\.h"
    r"|ATen/(ATen|Dispatch|Parallel|Tensor|TensorUtils|Functions|NativeFunctions|ops/\w+)\.h"
    r"|(ATen|c10)/cuda/(CUDA(Context|ContextLight|Guard|Stream|Exception|Blas|GeneratorImpl)|Exceptions|EmptyTensor)\.h"
    r"|c10/util/(Optional|Exception)\.h|(cublas(_v2|Lt)?|cudnn|cusparse|cusolverDn|cufft)\.h"
    r"|iostream|sstream|vector|string|stdexcept|(unordered_)?(map|set)|chrono"
)
_FOR_NVCC = re.compile(
    r".*\.cuh|(cub|thrust|cuda|cute|cutlass|cooperative_groups)/.*|c10/cuda/CUDAMathCompat\.h"
    r"|(cooperative_groups|mma|cuda_pipeline\w*|cuda_awbarrier\w*|curand_kernel)\.h"
)
_TORCH_ON_DEVICE = re.compile(
    r"Half|BFloat16|complex|\w*TensorAccessor\d*|\w+PtrTraits|acc_type|opmath_type"
)
_TORCH_NAME = re.compile(r"\b(?:at|c10|torch) ?:: ?(\w+)|namespace (?:at|c10|torch)\b")
_HOST_TYPE = re.compile(
    r"\bstd ?:: ?(vector|w?string|(unordered_)?(map|set)|mutex|function|\w+_(ptr|error))\b"
    r"|\b(cublas|cudnn|cusparse|cusolver|cufft|CUBLAS_|CUDNN_)|\b(py|pybind11) ?::|\bTORCH_"
)


def is_for_nvcc(header: str) -> bool:
    return bool(_FOR_NVCC.fullmatch(header))


def needs_host(tokens: Sequence[Token]) -> bool:
    """Whether the code names something whose header the device side goes without."""
    text = spell(tokens)
    from_torch = _TORCH_NAME.findall(text)
    return bool(_HOST_TYPE.search(text)) or not all(map(_TORCH_ON_DEVICE.fullmatch, from_torch))


def trim(source: str) -> str:
    """The source without the includes that only host code needs."""
    return without_includes(source, _FOR_HOST.fullmatch)


def prelude(source: str) -> str:
    """What stands in for torch's headers before this device code."""
    tokens = all_tokens(source)
    used = words(tokens)
    headers = [*_ALWAYS, *(name for name, use in _BY_USE.items() if _any_match(use, used))]
    if "std" in used:
        headers += [name for name, use in _STANDARD_BY_USE.items() if use & used]
    lines = include_lines(headers)
    if used & {"at", "c10", "torch"}:
        lines += ["namespace c10 {}", "namespace at { using namespace c10; }"]
        lines += ["namespace torch { using namespace at; }"]
    return "\n".join(lines) + "\n"


def flags(source: str) -> list[str]:
    """nvcc always includes <cmath>, whose special functions take a quarter of a small file's time.

    They are host code, but bring other parts of the standard library with them.
    """
    return [] if "std" in words(all_tokens(source)) else ["-D_GLIBCXX_BITS_SPECFUN_H"]


def number_formats(source: str) -> list[str]:
    """The headers of CUDA's 16-bit types, which torch's include only under nvcc."""
    used = words(all_tokens(source))
    return [name for name in ("cuda_fp16.h", "cuda_bf16.h") if _any_match(_BY_USE[name], used)]


def _any_match(pattern: str, names: set[str]) -> bool:
    return any(map(re.compile(pattern).fullmatch, names))
