"""The command lines that torch's own build would run for one extension."""

import ctypes.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kettle.build.cutlass import Cutlass
from kettle.build.flags import shell_words
from kettle.build.spec import ExtensionSpec
from kettle.build.toolchain import Toolchain, Toolkit

LIBRARY = "extension.so"
# Without it, the static variables of inline functions would be shared between two extensions.
_NO_SHARED_STATICS = "-fno-gnu-unique"
_CUDA_12_WHEELS = ("cublas", "cusparse", "cusolver", "curand", "cufft", "cuda_nvrtc")
_PLAIN_DIAGNOSTICS = ("-fno-diagnostics-show-caret", "-fno-diagnostics-show-option")


def plain_cxx(toolchain: Toolchain) -> list[str]:
    """g++ with all that does not depend on the extension."""
    torch = toolchain.torch
    flags = ["-DTORCH_API_INCLUDE_EXTENSION_H", "-fPIC", torch.standard, _NO_SHARED_STATICS]
    return [toolchain.cxx.path, *flags, *_PLAIN_DIAGNOSTICS, *system_includes(torch.includes)]


def system_includes(folders: Sequence[Path]) -> list[str]:
    return [word for folder in folders for word in ("-isystem", str(folder))]


@dataclass(frozen=True)
class Commands:
    spec: ExtensionSpec
    toolchain: Toolchain
    arch: str
    module: str
    cutlass: Cutlass | None = None

    @property
    def toolkit(self) -> Toolkit:
        assert self.toolchain.toolkit is not None
        return self.toolchain.toolkit

    def cxx(self) -> list[str]:
        """Without the candidate's own flags."""
        return [*plain_cxx(self.toolchain), *self._common()]

    def nvcc(self) -> list[str]:
        torch, own = self.toolchain.torch, shell_words(self.spec.extra_cuda_cflags)
        command = [self.toolkit.nvcc.path, "-DTORCH_API_INCLUDE_EXTENSION_H"]
        if "CC" in os.environ:
            command += ["-ccbin", os.environ["CC"]]
        command += [*system_includes(torch.includes), *self._common(), *torch.nvcc_flags]
        if not any("arch" in flag for flag in own):
            command.append(f"-gencode=arch={self.arch.replace('sm', 'compute')},code={self.arch}")
        if not any(flag.startswith("-std=") for flag in own):
            command.append(torch.standard)
        host = ",".join(["-fPIC", _NO_SHARED_STATICS, *_PLAIN_DIAGNOSTICS])
        return [*command, "-lineinfo", "-Xcompiler", host, *own]

    def stock(self, file: str) -> list[str]:
        own = shell_words(self.spec.extra_cflags)
        return self.nvcc() if file.endswith(".cu") else [*self.cxx(), *own]

    def link(self, objects: Sequence[str], stubs: Path | None = None) -> list[str]:
        """`stubs` is a folder of empty libraries that stand in for torch's."""
        torch, cuda = self.toolchain.torch, self.spec.needs_cuda
        libraries = ["-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python"]
        if cuda and torch.has_cuda:
            libraries += ["-lc10_cuda", "-ltorch_cuda"]
        if cuda:
            libraries += [f"-L{self.toolkit.libraries}", "-lcudart"]
            libraries += [f"-L{self.toolkit.libraries / 'stubs'}"]
        # Python's symbols are always undefined here, so the linker lists, and kettle decides.
        listing = "-Wl,-z,defs,--warn-unresolved-symbols"
        own = [self._located(flag) for flag in shell_words(self.spec.extra_ldflags)]
        start = [self.toolchain.cxx.path, *objects, "-shared", listing, *own]
        if stubs:
            start += [f"-L{stubs}", "-Wl,--no-as-needed,--no-demangle"]
        return [*start, f"-L{torch.root / 'lib'}", *libraries, "-o", LIBRARY]

    def _common(self) -> list[str]:
        name = self.spec.name
        flags = [f"-DTORCH_EXTENSION_NAME={name}", f"-DPyInit_{name}=PyInit_{self.module}"]
        flags += [f"-I{folder}" for folder in self.spec.extra_include_paths]
        if self.spec.needs_cuda:
            wheels = [folder / "include" for folder in self._wheels()]
            cutlass = self.cutlass.includes if self.cutlass else []
            flags += system_includes([*self.toolkit.includes, *wheels, *cutlass])
        if self.spec.needs_cuda and not self.toolchain.torch.has_cuda:
            flags.append("-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE")
        return flags

    def _wheels(self) -> list[Path]:
        """NVIDIA's wheels beside torch, which have cuBLAS and the like where a toolkit may not."""
        nvidia = self.toolchain.torch.root.parent / "nvidia"
        major = self.toolkit.release[0]
        # From CUDA 13 they share one folder. Before, each library had its own.
        names = [f"cu{major}", *(_CUDA_12_WHEELS if major <= 12 else ()), "cudnn"]
        folders = [nvidia / name for name in names]
        return [folder for folder in folders if folder.is_dir()]

    def _located(self, flag: str) -> str:
        if not (self.spec.needs_cuda and flag.startswith("-l") and flag[2:].isalnum()):
            return flag
        name, own = f"lib{flag[2:]}.so", self.toolkit.libraries
        if (own / name).exists() or (own / "stubs" / name).exists():
            return flag
        if flag == "-lcuda" and (driver := ctypes.util.find_library("cuda")):
            # A container often has the driver's libcuda.so.1, and no libcuda.so.
            return f"-l:{driver}"
        found = (path for each in self._wheels() for path in each.glob(f"lib/{name}.*"))
        return str(next(found, flag))
