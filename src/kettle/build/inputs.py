"""What a build reads besides its spec and the toolchain, for its cache key."""

import itertools
import os
import re
from collections.abc import Iterator

from kettle.build.flags import shell_words
from kettle.build.prebuilt import processor
from kettle.build.spec import ExtensionSpec

_VARIABLES = (
    *("CC", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN"),
)
_ABSOLUTE_INCLUDE = re.compile(r'#\s*include\s*["<](/[^">\n\0]+)')
_PATH_IN_FLAG = re.compile(r"(?:-[IL]|-isystem)?(/.+)")
_MAX_FILES_A_FOLDER = 20_000


def build_variables() -> list[str | None]:
    return [os.environ.get(name) for name in _VARIABLES]


def outside_inputs(spec: ExtensionSpec) -> list[object]:
    """The environment, the processor, and the size and age of each file that the spec points to."""
    flags = shell_words([*spec.extra_cflags, *spec.extra_cuda_cflags, *spec.extra_ldflags])
    paths = [found[1] for found in map(_PATH_IN_FLAG.fullmatch, flags) if found]
    paths += _ABSOLUTE_INCLUDE.findall("\n".join([*spec.cpp_sources, *spec.cuda_sources]))
    files = (
        file
        for path in [*paths, *spec.extra_include_paths]
        for file in itertools.islice(_files(path), _MAX_FILES_A_FOLDER)
    )
    return [build_variables(), processor(flags), *map(_stamp, files)]


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders.sort()
        yield from (os.path.join(folder, name) for name in sorted(names))


def _stamp(path: str) -> tuple[str, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return path, found.st_size, found.st_mtime_ns
