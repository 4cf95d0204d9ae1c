"""Building one extension: from the cache, by the fast path, or else as torch does."""

import contextlib
import functools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import Field

from kettle.build import faults
from kettle.build.cache import DEFAULT_MAX_BYTES, Cache, digest
from kettle.build.commands import LIBRARY, Commands
from kettle.build.cutlass import find_cutlass
from kettle.build.directory import CORES, BuildDirectory
from kettle.build.fast import build_fast
from kettle.build.flags import HostFlags
from kettle.build.host_headers import uses_torch
from kettle.build.inputs import build_variables, outside_inputs
from kettle.build.lines import candidate_line, file_line, unit_line
from kettle.build.outcome import CompilerError, Declined, MachineFault, Outcome, Unfinished
from kettle.build.prebuilt import ATEN, CORE, Prebuilt, source_digest
from kettle.build.spec import ExtensionSpec
from kettle.build.stock import build_stock
from kettle.build.toolchain import check_arch, find_toolchain
from kettle.record.base import Record
from kettle.record.verdict import Diagnostic, Extension, Status

DEFAULT_ARCH = "sm_90"
_OUTCOME = "outcome.json"
_MAX_DIAGNOSTICS, _MAX_ON_A_LINE, _MAX_SOURCE_CHARS = 8, 3, 200


class BuildResult(Record):
    status: Status
    """BUILT, COMPILE_ERROR, or NOT_JUDGED when the machine is at fault."""
    message: str
    library: str | None = None
    module: str | None = None
    """The name to import the library under. It differs for every source."""
    loadable: bool = False
    """False too for a CUDA extension that was built beside a CPU-only torch."""
    diagnostics: list[Diagnostic] = Field(default_factory=list)
    extension: Extension


class Builder:
    """Safe to use from many threads, and from many processes on one cache."""

    def __init__(self, cache: Path, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self._cache = Cache(cache.absolute() / "build", max_bytes)

    def build(
        self, spec: ExtensionSpec, candidate_source: str, arch: str = DEFAULT_ARCH
    ) -> BuildResult:
        """`candidate_source` is the Python file that made the call, for the errors' lines."""
        started = time.monotonic()
        outcome, cached, built = Outcome(errors=[]), False, None
        fault = None
        try:
            key, commands = self._plan(spec, arch)
            entry, cached = self._cache.get(key, lambda folder: self._make(commands, folder))
            outcome = Outcome.model_validate_json((entry / _OUTCOME).read_bytes())
            built = (entry / LIBRARY, commands)
        except (_Refused, Unfinished) as error:
            outcome = Outcome(errors=[CompilerError(message=str(error))])
        except MachineFault as error:
            fault = str(error)
        except OSError as error:
            fault = f"The build failed on this machine: {error}."
        extension = Extension(
            name=spec.name,
            path="stock" if outcome.fallback_reason else "fast",
            fallback_reason=outcome.fallback_reason,
            cached=cached,
            seconds=time.monotonic() - started,
        )
        if fault:
            return BuildResult(status=Status.NOT_JUDGED, message=fault, extension=extension)
        if built and not outcome.errors:
            return _built(*built, extension)
        return _failed(_diagnostics(outcome.errors, spec, candidate_source), extension)

    def warm(self, cuda: bool) -> None:
        """Make what all builds share, if it is absent. A failure is left for `build` to report."""
        with contextlib.suppress(MachineFault, Declined, Unfinished, OSError):
            prebuilt = Prebuilt(self._cache, find_toolchain(cuda))
            # The longest first, for a machine with too few cores to run them all at once.
            jobs: list[Callable[[], object]] = [
                lambda: prebuilt.header_flags(ATEN, HostFlags((), ())),
                prebuilt.runtime,
                lambda: prebuilt.header_flags(CORE, HostFlags((), ())),
                prebuilt.library_stubs,
                lambda: prebuilt.vocabulary(cuda),
                lambda: prebuilt.vocabulary(cuda=False),
            ]
            with ThreadPoolExecutor(min(len(jobs), CORES)) as pool:
                list(pool.map(lambda job: job(), jobs))

    def _plan(self, spec: ExtensionSpec, arch: str) -> tuple[str, Commands]:
        if not re.fullmatch(r"\w{1,128}", spec.name, re.ASCII):
            raise _Refused(f"the extension's name {spec.name[:128]!r} is not an identifier")
        toolchain = find_toolchain(spec.needs_cuda)
        if toolchain.toolkit:
            check_arch(toolchain.toolkit, arch)
            arch = spec.arch_for(arch)
        own_code = source_digest("*.py", "native/**/*")
        target = arch if spec.needs_cuda else None
        cutlass = find_cutlass() if spec.needs_cuda else None
        fields = spec.model_dump(exclude={"arch_list"})
        key = digest(fields, target, toolchain, cutlass, own_code, outside_inputs(spec))
        return key, Commands(spec, toolchain, arch, f"{spec.name}_{key[:16]}", cutlass)

    def _make(self, commands: Commands, entry: Path) -> None:
        try:
            outcome = self._compile(commands, entry)
        except Unfinished:
            faults.check_compilers(commands, functools.partial(_build_control, entry))
            raise
        if outcome.errors:
            self._check_machine(commands, outcome, entry)
            (entry / LIBRARY).unlink(missing_ok=True)
        (entry / _OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")

    def _compile(self, commands: Commands, entry: Path) -> Outcome:
        prebuilt = Prebuilt(self._cache, commands.toolchain)
        try:
            with _directory(entry) as directory:
                return build_fast(commands, directory, prebuilt)
        except Declined as reason:
            with _directory(entry) as directory:
                return Outcome(errors=build_stock(commands, directory), fallback_reason=str(reason))

    def _check_machine(self, commands: Commands, outcome: Outcome, entry: Path) -> None:
        """Raises MachineFault. An error in the source's own text needs no second look."""
        first, build = outcome.errors[0], functools.partial(_build_control, entry)
        if first.line is not None and not first.in_header and "No such file" not in first.message:
            return
        faults.check_compilers(commands, build)
        faults.check_libraries(commands, outcome.errors, build)
        with_torch = [name for name, text in commands.spec.files().items() if uses_torch(text)]
        if first.in_header and outcome.fallback_reason and with_torch:
            # This one is slow, so a success is remembered.
            by_nvcc = any(name.endswith(".cu") for name in with_torch)
            key = f"control-{digest(commands.toolchain, by_nvcc, build_variables())}"
            self._cache.get(key, lambda _: faults.check_torch_headers(commands, build))


def _build_control(entry: Path, commands: Commands) -> list[CompilerError]:
    try:
        with _directory(entry) as directory:
            return build_stock(commands, directory)
    except Unfinished as error:
        return [CompilerError(message=str(error))]


class _Refused(Exception):
    """The call is wrong in a way that no compiler needs to see."""


@contextlib.contextmanager
def _directory(entry: Path) -> Iterator[BuildDirectory]:
    """Compilers write only below the entry, and nothing but a copy of the library is kept."""
    folder = entry / "scratch"
    folder.mkdir()
    try:
        yield BuildDirectory(folder)
        if (folder / LIBRARY).is_file() and not (folder / LIBRARY).is_symlink():
            shutil.copyfile(folder / LIBRARY, entry / LIBRARY)
    finally:
        shutil.rmtree(folder)


def _built(library: Path, commands: Commands, extension: Extension) -> BuildResult:
    return BuildResult(
        status=Status.BUILT,
        message=f"The extension {extension.name} was built.",
        library=os.fspath(library),
        module=commands.module,
        loadable=commands.toolchain.torch.has_cuda or not commands.spec.needs_cuda,
        extension=extension,
    )


def _failed(diagnostics: list[Diagnostic], extension: Extension) -> BuildResult:
    first = diagnostics[0]
    place = f" at line {first.line}" if first.line else ""
    return BuildResult(
        status=Status.COMPILE_ERROR,
        message=f"Compile error{place}: {first.message.rstrip('.')}.",
        diagnostics=diagnostics,
        extension=extension,
    )


def _diagnostics(
    errors: Sequence[CompilerError], spec: ExtensionSpec, candidate_source: str
) -> list[Diagnostic]:
    """One for each of the first few lines with errors."""
    by_place: dict[tuple[str | None, int | None], dict[str, None]] = {}
    for error in errors:
        by_place.setdefault((error.file, error.line), {})[error.message] = None
    diagnostics = []
    for (file, line), messages in list(by_place.items())[:_MAX_DIAGNOSTICS]:
        mapped = candidate_line(spec, candidate_source, file, line) if file and line else None
        text = (unit_line(spec, file, line) or "") if file and line else ""
        message = "; ".join(list(messages)[:_MAX_ON_A_LINE])
        if mapped is None and file and line and (place := file_line(spec, file, line)):
            message = f"{place}: {message}"
        source = text.strip()[:_MAX_SOURCE_CHARS] or None
        diagnostics.append(Diagnostic(line=mapped, message=message, source=source))
    return diagnostics
