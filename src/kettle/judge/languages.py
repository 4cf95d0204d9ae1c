"""The kernel languages: what each needs, whether it is installed, and how it names its kernels."""

import ast
import contextlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kettle.build.cutlass import GET_CUTLASS, find_cutlass
from kettle.build.toolchain import find_cxx, find_nvcc
from kettle.judge.candidate import Candidate
from kettle.record.bench import Backend
from kettle.record.errors import ToolFault
from kettle.record.verdict import TargetName

_GET_NVCC = "install NVIDIA's CUDA toolkit, or set CUDA_HOME"


@dataclass(frozen=True)
class Language:
    title: str
    remedy: str
    target: TargetName | None = "cuda"
    """The only one that it runs on, if there is one."""
    module: str | None = None
    """What a candidate imports. None for a language that `load_inline` builds."""
    distributions: tuple[str, ...] = ()
    needs_nvcc: bool = False
    kernel_name: str | None = None
    """A pattern for the device's name of a kernel that is made from the Python function `{}`."""
    compiler: str | None = None
    """A pattern for a traceback's `file:function` entries while it compiles."""


LANGUAGES: dict[Backend, Language] = {
    "cuda": Language("CUDA C++", _GET_NVCC, needs_nvcc=True),
    "cpp": Language("C++", "run `apt install g++`, or set CXX", target="cpu"),
    "triton": Language("Triton", "run `pip install triton`", None, "triton", ("triton",)),
    "cute": Language(
        "CuTe DSL",
        "run `pip install 'nvidia-cutlass-dsl[cu13]'`, without [cu13] for CUDA 12",
        module="cutlass",
        distributions=("nvidia-cutlass-dsl",),
        kernel_name=r"\w*kernel_cutlass_{}_.*",
        compiler=r"/cutlass/base_dsl/((compiler|ast_\w+)\.py|dsl\.py:generate_original_ir)",
    ),
    "tilelang": Language(
        "TileLang",
        "run `pip install tilelang`",
        module="tilelang",
        distributions=("tilelang",),
        needs_nvcc=True,
        kernel_name=r"{}_kernel(_?\d+)*",
        compiler=r"/tilelang/(engine|language)/",
    ),
    "cupy": Language(
        "CuPy",
        "run `pip install cupy-cuda13x`, or cupy-cuda12x for CUDA 12",
        module="cupy",
        distributions=("cupy-cuda13x", "cupy-cuda12x", "cupy"),
        compiler=r"\bcupy/cuda/compiler\.py",
    ),
    "cutlass": Language("CUTLASS", GET_CUTLASS, needs_nvcc=True),
}


def find_version(backend: Backend) -> str | None:
    """None where it is not installed. Nothing is imported."""
    language = LANGUAGES[backend]
    if language.needs_nvcc and find_nvcc() is None:
        return None
    if language.module is None:
        found = {"cuda": find_nvcc, "cpp": find_cxx, "cutlass": find_cutlass}[backend]()
        return getattr(found, "version", None)
    spec = importlib.util.find_spec(language.module)
    # Any folder of that name, such as a checkout of CUTLASS, is found as a namespace package.
    if spec is None or spec.origin is None:
        return None
    for name in language.distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return "unknown"


def installed() -> dict[str, str]:
    """The version of each back end that this machine has."""
    return {name: version for name in LANGUAGES if (version := find_version(name))}


def remedy(backend: Backend, has_nvcc: bool) -> str:
    language = LANGUAGES[backend]
    also = language.needs_nvcc and not has_nvcc and backend != "cuda"
    return f"{language.remedy}; it also needs nvcc: {_GET_NVCC}" if also else language.remedy


def require(backend: Backend, versions: Mapping[str, str]) -> None:
    """`versions` is what `installed` gave on the judge's machine. Raises `not_judged`."""
    if backend not in versions:
        title, advice = LANGUAGES[backend].title, remedy(backend, "cuda" in versions)
        raise ToolFault(f"{title} is not installed for the judge: {advice}.")


def imported_by(candidate: Candidate) -> list[Backend]:
    """The languages that it imports and goes on to use. An idle import is none."""
    nodes = list(ast.walk(candidate.tree()))
    used = [
        *(node.value for node in nodes if isinstance(node, ast.Attribute)),
        *(node.func for node in nodes if isinstance(node, ast.Call)),
        *(each for node in nodes for each in getattr(node, "decorator_list", ())),
    ]
    named = {"*", *(node.id for node in used if isinstance(node, ast.Name))}
    modules = set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) in named:
                    modules.add((getattr(node, "module", None) or alias.name).partition(".")[0])
    return [name for name, language in LANGUAGES.items() if language.module in modules]


def owed_to(candidate: Candidate, asked_for: Backend | None) -> list[Backend]:
    """The languages that the machine must provide. Who asks for one promises no other."""
    return [backend for backend in imported_by(candidate) if asked_for in (None, backend)]


def check_usable(backend: Backend, target: TargetName, build_only: bool) -> None:
    """Raises `not_judged`, before a candidate can catch the ImportError and fall back."""
    language = LANGUAGES[backend]
    if find_version(backend) is None:
        require(backend, installed())
    if not build_only and language.target not in (None, target):
        message = f"There is no GPU to run this {language.title} candidate on."
        raise ToolFault(message)


def require_declared(candidate: Candidate) -> None:
    """Another benchmark's solution says which packages it needs. Raises `not_judged`."""
    solution = candidate.solution()
    for module, package in solution.spec.packages.items() if solution else ():
        with contextlib.suppress(ImportError):
            if importlib.util.find_spec(module):
                continue
        message = f"{module} is not installed for the judge: run `pip install {package}`."
        raise ToolFault(message)


def kernel_matcher(candidate: Candidate) -> Callable[[str], bool]:
    """Tells whether a kernel that ran is named after something in the candidate."""
    words = set(re.findall(r"\w+", candidate.code))
    functions = [node for node in ast.walk(candidate.tree()) if isinstance(node, ast.FunctionDef)]
    any_function = f"({'|'.join(function.name for function in functions)})"
    patterns = [LANGUAGES[name].kernel_name for name in imported_by(candidate)]
    derived = [re.compile(pattern.format(any_function)) for pattern in patterns if pattern]
    return lambda kernel: kernel in words or any(each.fullmatch(kernel) for each in derived)
