"""Compiling one translation unit, by the quickest way that keeps its meaning."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from kettle.build import device_headers
from kettle.build.blame import Blame
from kettle.build.commands import Commands
from kettle.build.diagnostics import compile_errors
from kettle.build.directory import BuildDirectory
from kettle.build.flags import HostFlags, host_flags, host_share, include_folders, shell_words
from kettle.build.host_headers import (
    CUDA_CONTEXT,
    has_umbrella,
    needs_aten,
    needs_everything,
    shares_real_module,
    with_aten,
    with_core,
)
from kettle.build.link import base_name
from kettle.build.outcome import CompilerError, Declined
from kettle.build.own_headers import is_library
from kettle.build.prebuilt import ATEN, CORE, Prebuilt, with_own_includes
from kettle.build.split import Split, split
from kettle.build.tokens import closing, include_lines, included, scan

_STATIC_STUBS_SINCE = (12, 8)
# At -O0, g++ would otherwise emit every unused static function of the headers.
_AS_HOST_CODE = ("-ftoplevel-reorder", "-x", "c++")
_FROM_BINDINGS = re.compile("kettle_bindings|pybind11")
_OPENS_NAMESPACE = re.compile(r"\busing\s+namespace\b")


@dataclass(frozen=True)
class ObjectFile:
    """The result of one run of a compiler."""

    name: str
    errors: Sequence[CompilerError]
    blame: Blame | None
    """None where the stock build would have read the same text, so that every error is sure."""
    fallback_reason: str | None = None
    """Why it had to parse all of torch's headers, if it did."""

    def sure_errors(self) -> list[CompilerError]:
        """After a doubtful error, the rest may all follow from it."""
        sure = [each for each in self.errors if self.blame is None or self.blame.is_sure(each)]
        return sure if sure[:1] == list(self.errors[:1]) else []


@dataclass(frozen=True)
class CompiledUnit:
    objects: Sequence[ObjectFile]
    moved: frozenset[str] = frozenset()
    """The names that a split took from the host side, which it may then fail to link."""


@dataclass(frozen=True)
class UnitCompiler:
    commands: Commands
    directory: BuildDirectory
    prebuilt: Prebuilt
    name: str
    source: str

    def run(self) -> CompiledUnit:
        """Raises Declined where only the stock build will do."""
        if not has_umbrella(self.source):
            command = self.commands.stock(self.name)
            return CompiledUnit([self._compile("", self.source, command, None)])
        if not self.name.endswith(".cu"):
            return CompiledUnit([self._cpp()])
        flags = self._flags(host_share(shell_words(self.commands.spec.extra_cuda_cflags)))
        try:
            halves = self._split()
        except Declined as reason:
            return self._whole(str(reason))
        with ThreadPoolExecutor(max_workers=1) as pool:
            started = pool.submit(self._host, halves, flags)
            device, host = self._device(halves, started.result), started.result()
        doubts = [*host.errors, *device.errors]
        if doubts and not (host.sure_errors() or device.sure_errors() or host.fallback_reason):
            return self._whole(f"its halves did not compile ({doubts[0].message[:120]})")
        return CompiledUnit([device, host], halves.kernels | halves.device_only)

    def _split(self) -> Split:
        spec = self.commands.spec
        folders = [*spec.extra_include_paths, *include_folders(spec.extra_cuda_cflags)]
        own = [folder for folder in folders if not is_library(folder)]
        if any(os.path.isfile(f"{f}/{header}") for f in own for header in included(self.source)):
            raise Declined("headers of its own may hold device code")
        return split(self.source, self.name, alone=len(spec.cuda_units()) == 1)

    def _cpp(self) -> ObjectFile:
        flags = self._flags(shell_words(self.commands.spec.extra_cflags))
        blame = self._blame(self.source, cuda=False)
        return self._with_header("", [], self.source, flags, blame)

    def _host(self, halves: Split, flags: HostFlags) -> ObjectFile:
        macros = (flag[2:] for flag in self.commands.toolchain.torch.nvcc_flags if flag[:2] == "-D")
        undone = {flag[2:] for flag in flags.all if flag.startswith("-U")}
        lines = [f"#define {name.replace('=', ' ', 1)}" for name in macros if name not in undone]
        lines += include_lines([*device_headers.number_formats(halves.host), "cuda_host.h"])
        # nvcc reads the lines that both sides have, so on those its word counts.
        shared = {at for at, line in enumerate(halves.device.split("\n"), 1) if line.strip()}
        blame = replace(self._blame(halves.host), removed=halves.device_only, doubtful_lines=shared)
        blame = replace(blame, lost_headers=halves.host_lost_headers)
        return self._with_header("host", lines, halves.host, flags, blame)

    def _device(self, halves: Split, host: Callable[[], ObjectFile]) -> ObjectFile:
        waits = halves.template_kernels and not host().errors
        instances = self._instances(halves, host().name) if waits else ""
        code = f"{halves.device}\n{instances}"
        command = [*self.commands.nvcc(), *device_headers.flags(code)]
        if self.commands.toolkit.release >= _STATIC_STUBS_SINCE:
            command.append("-static-global-template-stub=false")
        blame = replace(self._blame(halves.device), removed=halves.host_only, on_device=True)
        prelude = [device_headers.prelude(code)]
        text = f'{halves.device}\n#line 1 "instances"\n{instances}'
        return self._compile("device", text, command, blame, prelude)

    def _whole(self, reason: str) -> CompiledUnit:
        """nvcc reads host and device code together, as for CUTLASS, but with the core alone."""
        if needs_everything(self.source) or needs_aten(self.source):
            raise Declined(reason)
        lines, text = with_core(self.source, self.commands.toolchain.torch.root)
        command = with_own_includes(self.commands.nvcc(), CORE)
        blame = replace(self._blame(self.source), on_device=True)
        return CompiledUnit(
            [self._compile("", text, command, blame, [*include_lines([CORE]), *lines])]
        )

    def _instances(self, halves: Split, host_object: str) -> str:
        """A use of each template kernel that the host side launches, which makes nvcc emit it."""
        listing = self.directory.run(["nm", "--undefined-only", "--demangle", host_object])
        symbols = re.findall(r"^ +U (void .*)", listing.output, re.MULTILINE)
        wanted = [s for s in symbols if base_name(s) in halves.template_kernels and "<" in s]
        stem = self.name.removesuffix(".cu")
        return "\n".join(
            f"auto* kettle_instance_{stem}_{number} = {_address_of(symbol)};"
            for number, symbol in enumerate(wanted)
        )

    def _with_header(
        self, part: str, lines: Sequence[str], source: str, flags: HostFlags, blame: Blame
    ) -> ObjectFile:
        """With the smallest precompiled header that serves, or else with torch's own."""
        root, sources = self.commands.toolchain.torch.root, self.commands.spec.files().values()
        reason = needs_everything(source) or shares_real_module(source, sources)
        for header in [] if reason else [ATEN] if needs_aten(source) else [CORE, ATEN]:
            added, text = with_core(source, root) if header == CORE else with_aten(source)
            command = with_own_includes(self.commands.cxx(), header)
            command += [*self.prebuilt.header_flags(header, flags), *flags.all, *_AS_HOST_CODE]
            compiled = self._compile(part, text, command, blame, [*flags.prelude, *lines, *added])
            lost = header == CORE and CUDA_CONTEXT in included(source)
            if not (compiled.errors and blame.wants_more_headers(compiled.errors[0], lost)):
                return compiled
            reason = f"it may need the full headers ({compiled.errors[0].message[:120]})"
            if _FROM_BINDINGS.search(compiled.errors[0].message):
                break
        if not self.name.endswith(".cu"):
            compiled = self._compile(part, source, self.commands.stock(self.name), None)
        else:
            command = [*with_own_includes(self.commands.cxx(), ATEN), *flags.all, *_AS_HOST_CODE]
            prelude = [*flags.prelude, *include_lines(["torch/types.h"]), *lines]
            compiled = self._compile(part, source, command, blame, prelude)
        return replace(compiled, fallback_reason=reason)

    def _compile(
        self,
        part: str,
        text: str,
        command: Sequence[str],
        blame: Blame | None,
        prelude: Sequence[str] = (),
    ) -> ObjectFile:
        name = f"{part or 'whole'}-{self.name}"
        self.directory.write(name, "\n".join([*prelude, f'#line 1 "{self.name}"', text]))
        done = self.directory.run([*command, "-c", name, "-o", f"{name}.o"])
        errors = compile_errors(done.output) if done.returncode else []
        return ObjectFile(f"{name}.o", errors, blame)

    def _flags(self, flags: Iterable[str]) -> HostFlags:
        return host_flags(flags, self.commands.toolchain.torch.standard)

    def _blame(self, source: str, cuda: bool = True) -> Blame:
        vocabulary = functools.cache(lambda: self.prebuilt.vocabulary(cuda))
        return Blame(vocabulary, opens_namespaces=bool(_OPENS_NAMESPACE.search(source)))


def _address_of(symbol: str) -> str:
    """An explicit instantiation would have to repeat `__grid_constant__`, which no symbol shows."""
    tokens, _ = scan(symbol)
    opening = (index for index, token in enumerate(tokens) if token.text == "(")
    at = next(tokens[index].start for index in opening if closing(tokens, index) == len(tokens) - 1)
    return f"static_cast<void (*){symbol[at:]}>({symbol[:at].removeprefix('void ')})"
