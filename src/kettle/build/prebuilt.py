"""What all fast builds share: precompiled headers, the bindings' runtime, torch's names."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kettle.build.cache import Cache, digest
from kettle.build.commands import plain_cxx, system_includes
from kettle.build.diagnostics import compile_errors
from kettle.build.directory import BuildDirectory
from kettle.build.flags import HostFlags
from kettle.build.outcome import Declined, MachineFault, Unfinished
from kettle.build.toolchain import Toolchain, Toolkit
from kettle.build.vocabulary import declared_names

NATIVE = Path(__file__).with_name("native")
CORE, ATEN = "core.h", "aten.h"
_TORCH_LIBRARIES = ("c10", "torch_cpu", "torch", "torch_python", "c10_cuda", "torch_cuda")
# Some distributions define it along with -O, which would tie the header to the level.
_ANY_LEVEL = "-U_FORTIFY_SOURCE"
_AS_IF_OPTIMISED = ("-D__OPTIMIZE__", "-U__NO_INLINE__")
# From g++ 13 these must agree with the header's too. They do nothing at -O0.
_SET_BY_O2 = ("-mvzeroupper", "-munroll-only-small-loops")


@functools.cache
def source_digest(*patterns: str) -> str:
    """Of this package's own files, so that a new version never reads an old one's entries."""
    paths = sorted(path for each in patterns for path in NATIVE.parent.glob(each) if path.is_file())
    return digest([path.read_bytes() for path in paths])


def is_precompiling(cache_folder: Path) -> bool:
    return Cache(cache_folder / "build").is_making("header-")


def with_own_includes(command: Sequence[str], header: str) -> list[str]:
    """The core's stand-ins must come before torch's folders."""
    folders = [NATIVE / "shims", NATIVE] if header == CORE else [NATIVE]
    return [command[0], *system_includes(folders), *command[1:]]


def processor(flags: Sequence[str]) -> str:
    """What `-march=native` stands for here, if the flags have it: a cache may be shared."""
    if not any("native" in flag for flag in flags):
        return ""
    found = re.search(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[0] if found else ""


@dataclass(frozen=True)
class Prebuilt:
    """No candidate's text reaches these builds, and only flags from a known list."""

    cache: Cache
    toolchain: Toolchain

    def header_flags(self, header: str, flags: HostFlags) -> list[str]:
        """The flags that load CORE or ATEN, precompiled. It is made if it is absent.

        g++ generates code at each file's own level, and checks only that the macros agree. So
        one header serves every level, unless other flags may have let intrinsics into it: those
        are written for the level that the macros state.
        """
        own, added = self._header_for(flags)
        key = self._key(
            "header",
            source_digest(f"native/{header}", "native/bindings.h", "native/shims/*/*"),
            own,
        )
        entry, _ = self.cache.get(key, lambda folder: self._make_header(folder, header, own))
        return [_ANY_LEVEL, *added, "-Winvalid-pch", "-include", f"{entry}/{header}"]

    def _header_for(self, flags: HostFlags) -> tuple[list[str], Sequence[str]]:
        """The flags to make the header with, and those that a file then needs to accept it.

        g++ silently parses everything again when it refuses a header, so it is asked first.
        """
        optimised = flags.optimises or not flags.header
        shared = ["-O2" if optimised else "-O0", *flags.header]
        pretence = _AS_IF_OPTIMISED if optimised and not flags.optimises else ()
        exact = [*flags.tuning, *flags.header]
        for added in (pretence, *([] if flags.optimises else [(*pretence, *_SET_BY_O2)])):
            if self._accepts(shared, [*added, *exact]):
                return shared, added
        return exact, ()

    def _accepts(self, made_with: Sequence[str], used_with: Sequence[str]) -> bool:
        def ask(folder: Path) -> None:
            directory, compiler = BuildDirectory(folder), [*plain_cxx(self.toolchain), _ANY_LEVEL]
            directory.write("probe.h", "#include <cmath>")
            directory.run([*compiler, *made_with, "-x", "c++-header", "probe.h"])
            directory.write("probe.h", "#error the precompiled header was refused")
            use = ["-include", "probe.h", "-fsyntax-only", "-x", "c++", os.devnull]
            if directory.run([*compiler, *used_with, *use]).returncode == 0:
                directory.write("accepted", "")
            (folder / "probe.h.gch").unlink(missing_ok=True)

        key = self._key("probe", "", [*made_with, "", *used_with])
        return (self.cache.get(key, ask)[0] / "accepted").exists()

    def runtime(self) -> Path:
        key = self._key("runtime", source_digest("native/runtime.cpp"), [])
        return self.cache.get(key, self._make_runtime)[0] / "runtime.o"

    def library_stubs(self) -> Path:
        """For each of torch's libraries: an empty one of its name, and a list of its symbols."""
        return self.cache.get(self._key("stubs", "", _TORCH_LIBRARIES), self._make_stubs)[0]

    def vocabulary(self, cuda: bool) -> frozenset[str]:
        """The names that the stock build's headers declare, under nvcc or under g++."""
        toolkit = self.toolchain.toolkit if cuda else None
        key = self._key("names", source_digest("vocabulary.py"), [repr(toolkit)])
        entry, _ = self.cache.get(key, lambda folder: self._make_vocabulary(folder, toolkit))
        return _read_names(entry / "names.txt")

    def _key(self, kind: str, sources: str, flags: Sequence[str]) -> str:
        tools = (self.toolchain.cxx, self.toolchain.torch, plain_cxx(self.toolchain))
        shared = source_digest("native/runtime.h")
        return f"{kind}-{digest(tools, shared, sources, flags, processor(flags))}"

    def _make_header(self, folder: Path, header: str, flags: Sequence[str]) -> None:
        BuildDirectory(folder).write(header, (NATIVE / header).read_text())
        command = [*with_own_includes(plain_cxx(self.toolchain), header), _ANY_LEVEL, *flags]
        _run(folder, [*command, "-x", "c++-header", header, "-o", f"{header}.gch"])

    def _make_runtime(self, folder: Path) -> None:
        command = [*plain_cxx(self.toolchain), "-O1", "-DNDEBUG", "-fvisibility=hidden"]
        _run(folder, [*command, "-c", str(NATIVE / "runtime.cpp"), "-o", "runtime.o"])

    def _make_stubs(self, folder: Path) -> None:
        empty = [self.toolchain.cxx.path, "-shared", "-nostdlib", "-x", "c++", os.devnull]
        for name in (f"lib{each}.so" for each in _TORCH_LIBRARIES):
            if (real := self.toolchain.torch.root / "lib" / name).exists():
                _run(folder, [*empty, f"-Wl,-soname,{name}", "-o", name])
                listing = 'nm -D --defined-only -P "$0" | cut -d " " -f 1 > "$1"'
                _run(folder, ["sh", "-c", listing, str(real), f"{name}.symbols"])

    def _make_vocabulary(self, folder: Path, toolkit: Toolkit | None) -> None:
        torch = self.toolchain.torch
        headers = ["torch/extension.h", *(["cuda.h"] if toolkit else [])]
        BuildDirectory(folder).write("all.cpp", "\n".join(f"#include <{name}>" for name in headers))
        command = [*plain_cxx(self.toolchain), "-dD"]
        if toolkit:
            command = [toolkit.nvcc.path, torch.standard, *system_includes(torch.includes)]
            command += ["-x", "cu", "-Xcompiler", "-dD"]
        _run(folder, [*command, "-E", "all.cpp", "-o", "all.ii"])
        names = declared_names((folder / "all.ii").read_text(errors="replace"))
        (folder / "all.ii").unlink()
        BuildDirectory(folder).write("names.txt", "\n".join(sorted(names)))


def _run(folder: Path, command: Sequence[str]) -> None:
    try:
        done = BuildDirectory(folder).run(command)
    except Unfinished as error:
        raise MachineFault(f"Torch's headers could not be precompiled: {error}.") from error
    if done.returncode != 0:
        raise Declined(f"torch's headers did not compile: {compile_errors(done.output)[0].message}")


@functools.lru_cache(maxsize=2)
def _read_names(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split())
