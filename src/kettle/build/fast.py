"""The fast build: every file compiled with no more of torch's headers than it needs."""

import re
from collections.abc import Sequence, Set
from concurrent.futures import ThreadPoolExecutor

from kettle.build.commands import Commands
from kettle.build.directory import CORES, BuildDirectory
from kettle.build.host_headers import has_umbrella
from kettle.build.link import link, link_quickly
from kettle.build.outcome import CompilerError, Declined, Outcome
from kettle.build.plain_errors import plain_errors
from kettle.build.prebuilt import Prebuilt
from kettle.build.units import ObjectFile, UnitCompiler

_DEFINES_MODULE = b"PyInit_kettle_runtime"


def build_fast(commands: Commands, directory: BuildDirectory, prebuilt: Prebuilt) -> Outcome:
    """Leaves the library in the directory, gives the source's errors, or raises Declined."""
    files = commands.spec.files()
    if broken := plain_errors(commands.spec):
        return Outcome(errors=broken)
    if not any(map(has_umbrella, files.values())):
        raise Declined("the source chooses its own torch headers")
    # CUDA first: it takes longest, and its errors matter most.
    names = sorted(files, key=lambda name: not name.endswith(".cu"))
    compilers = [UnitCompiler(commands, directory, prebuilt, name, files[name]) for name in names]
    with ThreadPoolExecutor(CORES + 2) as pool:
        started = [pool.submit(compiler.run) for compiler in compilers]
        runtime, stubs = pool.submit(prebuilt.runtime), pool.submit(prebuilt.library_stubs)
        units = [each.result() for each in started]
    compiled = [each for unit in units for each in unit.objects]
    reason = next(filter(None, (each.fallback_reason for each in compiled)), None)
    if any(each.errors for each in compiled):
        return Outcome(errors=_sure_errors(compiled), fallback_reason=reason)
    objects = [each.name for each in compiled]
    if any(_DEFINES_MODULE in (directory.folder / each).read_bytes() for each in objects):
        objects.append(str(runtime.result()))
    if link_quickly(commands, directory, objects, stubs.result()):
        return Outcome(errors=[], fallback_reason=reason)
    moved = {name for unit in units for name in unit.moved}
    errors = _sure_link_errors(link(commands, directory, objects), moved)
    return Outcome(errors=errors, fallback_reason=reason)


def _sure_errors(compiled: Sequence[ObjectFile]) -> list[CompilerError]:
    errors = [error for each in compiled for error in each.sure_errors()]
    if not errors:
        first = next(each.errors[0] for each in compiled if each.errors)
        raise Declined(f"it may need the full headers ({first.message[:120]})")
    return errors


def _sure_link_errors(errors: list[CompilerError], moved: Set[str]) -> list[CompilerError]:
    for error in errors:
        named = set(re.findall(r"\w+", error.message))
        if named & moved or re.search("kettle|pybind11|multiple definition", error.message):
            raise Declined(f"the parts did not link ({error.message[:120]})")
    return errors
