"""The fast build: host code against a precompiled header, device code without torch's."""

import functools
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from kettle.build import device_headers
from kettle.build.blame import Blame
from kettle.build.commands import Commands, system_includes
from kettle.build.diagnostics import compile_errors
from kettle.build.directory import BuildDirectory
from kettle.build.eligibility import check_eligible, uses_torch
from kettle.build.flags import HostFlags, host_flags, host_share, shell_words
from kettle.build.link import base_name, link
from kettle.build.outcome import CompilerError, Declined
from kettle.build.plain_errors import plain_errors
from kettle.build.prebuilt import NATIVE, Prebuilt
from kettle.build.spec import CPP_FILE, CUDA_FILE
from kettle.build.split import Split, split
from kettle.build.tokens import closing, scan

_MAIN, _HOST, _DEVICE = "module.cpp", "host.cpp", "device.cu"
_STATIC_STUBS_SINCE = (12, 8)
_DEFINES_MODULE = b"PyInit_kettle_runtime"
_OPENS_NAMESPACE = re.compile(r"\busing\s+namespace\b")


@dataclass(frozen=True)
class _Step:
    """One compiled file."""

    name: str
    errors: Sequence[CompilerError]
    blame: Blame

    def sure_errors(self) -> list[CompilerError]:
        """After a doubtful error, the rest may all follow from it."""
        if not self.errors or not self.blame.is_sure(self.errors[0]):
            return []
        return [error for error in self.errors if self.blame.is_sure(error)]


@dataclass(frozen=True)
class FastBuild:
    commands: Commands
    directory: BuildDirectory
    prebuilt: Prebuilt

    def run(self) -> list[CompilerError]:
        """Leaves the library in the directory, returns the source's errors, or raises Declined."""
        files = self.commands.spec.files()
        if broken := plain_errors(self.commands.spec):
            return broken
        check_eligible(self.commands.spec)
        main_flags = self._host_flags(shell_words(self.commands.spec.extra_cflags))
        cuda = files.get(CUDA_FILE)
        halves = split(cuda) if cuda and uses_torch(cuda) else None
        with ThreadPoolExecutor(max_workers=4) as pool:
            started = self._start_cuda(pool, cuda, halves) if cuda else []
            started.append(pool.submit(self._main, files[CPP_FILE], main_flags))
            runtime = pool.submit(self.prebuilt.runtime)
            steps = [each.result() for each in started]
        if any(step.errors for step in steps):
            return _sure_errors(steps)
        objects = [f"{step.name}.o" for step in steps]
        if any(_DEFINES_MODULE in (self.directory.folder / each).read_bytes() for each in objects):
            objects.append(str(runtime.result()))
        return _sure_link_errors(link(self.commands, self.directory, objects), halves)

    def _start_cuda(
        self, pool: ThreadPoolExecutor, source: str, halves: Split | None
    ) -> list[Future[_Step]]:
        flags = self._host_flags(
            list(host_share(shell_words(self.commands.spec.extra_cuda_cflags)))
        )
        if halves is None:
            whole = _numbered(CUDA_FILE, source)
            blame = Blame(frozenset, opens_namespaces=False, on_device=True)
            return [pool.submit(self._compile, _DEVICE, whole, self.commands.nvcc(), blame)]
        host = pool.submit(self._host, halves, flags)
        return [pool.submit(self._device, halves, host.result), host]

    def _main(self, source: str, flags: HostFlags) -> _Step:
        blame = self._blame(source, cuda=False)
        return self._with_header(_MAIN, _numbered(CPP_FILE, source), flags, blame)

    def _host(self, halves: Split, flags: HostFlags) -> _Step:
        macros = (flag[2:] for flag in self.commands.toolchain.torch.nvcc_flags if flag[:2] == "-D")
        undone = {flag[2:] for flag in flags.all if flag.startswith("-U")}
        lines = [f"#define {name.replace('=', ' ', 1)}" for name in macros if name not in undone]
        lines += [f"#include <{name}>" for name in device_headers.number_formats(halves.host)]
        lines += ["#include <cuda_host.h>", _numbered(CUDA_FILE, halves.host)]
        # nvcc reads the lines that both sides have, so on those its word counts.
        shared = {at for at, line in enumerate(halves.device.split("\n"), 1) if line.strip()}
        blame = replace(self._blame(halves.host), removed=halves.device_only, doubtful_lines=shared)
        blame = replace(blame, lost_headers=halves.host_lost_headers)
        return self._with_header(_HOST, "\n".join(lines), flags, blame)

    def _device(self, halves: Split, host: Callable[[], _Step]) -> _Step:
        instances = self._instances(halves) if halves.template_kernels and not host().errors else ""
        text = _numbered(CUDA_FILE, halves.device) + _numbered("instances", instances)
        command = self.commands.nvcc()
        if self.commands.toolkit.release >= _STATIC_STUBS_SINCE:
            command.append("-static-global-template-stub=false")
        blame = replace(self._blame(halves.device), removed=halves.host_only, on_device=True)
        prelude = device_headers.prelude(halves.device + "\n" + instances)
        return self._compile(_DEVICE, prelude + text, command, blame)

    def _instances(self, halves: Split) -> str:
        """A use of each template kernel that the host side launches, which makes nvcc emit it."""
        listing = self.directory.run(["nm", "--undefined-only", "--demangle", f"{_HOST}.o"])
        symbols = re.findall(r"^ +U (void .*)", listing.output, re.MULTILINE)
        wanted = [s for s in symbols if base_name(s) in halves.template_kernels and "<" in s]
        return "\n".join(
            f"auto* kettle_instance_{number} = {_address_of(symbol)};"
            for number, symbol in enumerate(wanted)
        )

    def _with_header(self, name: str, text: str, flags: HostFlags, blame: Blame) -> _Step:
        compiler, *usual = self.commands.cxx()
        command = [compiler, *system_includes([NATIVE / "shims"]), *usual]
        command += [*self.prebuilt.header_flags(flags), *flags.all]
        level = "" if flags.optimises else "#undef __OPTIMIZE__\n"
        return self._compile(name, level + text, command, blame)

    def _compile(self, name: str, text: str, command: Sequence[str], blame: Blame) -> _Step:
        self.directory.write(name, text)
        done = self.directory.run([*command, "-c", name, "-o", f"{name}.o"])
        return _Step(name, compile_errors(done.output) if done.returncode else [], blame)

    def _host_flags(self, flags: Sequence[str]) -> HostFlags:
        return host_flags(flags, self.commands.toolchain.torch.standard)

    def _blame(self, source: str, cuda: bool = True) -> Blame:
        vocabulary = functools.cache(lambda: self.prebuilt.vocabulary(cuda))
        return Blame(vocabulary, opens_namespaces=bool(_OPENS_NAMESPACE.search(source)))


def _numbered(file: str, text: str) -> str:
    return f'\n#line 1 "{file}"\n{text}\n'


def _address_of(symbol: str) -> str:
    """An explicit instantiation would have to repeat `__grid_constant__`, which no symbol shows."""
    tokens, _ = scan(symbol)
    opening = (index for index, token in enumerate(tokens) if token.text == "(")
    at = next(tokens[index].start for index in opening if closing(tokens, index) == len(tokens) - 1)
    return f"static_cast<void (*){symbol[at:]}>({symbol[:at].removeprefix('void ')})"


def _sure_errors(steps: Sequence[_Step]) -> list[CompilerError]:
    errors = [error for step in steps for error in step.sure_errors()]
    if not errors:
        first = next(step.errors[0] for step in steps if step.errors)
        raise Declined(f"it may need the full headers ({first.message[:120]})")
    return errors


def _sure_link_errors(errors: list[CompilerError], halves: Split | None) -> list[CompilerError]:
    moved = halves.kernels | halves.device_only if halves else frozenset()
    for error in errors:
        named = set(re.findall(r"\w+", error.message))
        if named & moved or "kettle" in error.message or "multiple definition" in error.message:
            raise Declined(f"the parts did not link ({error.message[:120]})")
    return errors
