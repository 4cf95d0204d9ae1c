"""No fault of the machine is a compile error, and no source can pass for one."""

import shutil
from pathlib import Path

import pytest

from kettle.build.builder import Builder
from kettle.build.spec import ExtensionSpec
from kettle.build.toolchain import find_toolkit

KILLED = "g++: fatal error: Killed signal terminated program cc1plus"


def build(tmp_path, source="int one;", cuda=None, **options):
    options = {"no_implicit_headers": True, "is_python_module": False, **options}
    return Builder(tmp_path).build(ExtensionSpec.from_call("a", source, cuda, **options), "")


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def compiler_that(tmp_path, monkeypatch, does):
    text = f'case " $* " in *" -c "*) {does};; esac\nexec {shutil.which("g++")} "$@"'
    monkeypatch.setenv("CXX", script(tmp_path / "cxx", text))


@pytest.mark.parametrize(
    "does",
    [
        "kill -9 $$",
        f"echo '{KILLED}'; exit 1",
        "exit 127",
        'set -- -isystem /usr/include "$@"',
    ],
)
def test_a_broken_compiler_is_not_judged_and_not_cached(tmp_path, monkeypatch, does):
    compiler_that(tmp_path, monkeypatch, does)
    result = build(tmp_path, "#include <cmath>")
    assert result.status == "not_judged", result.message
    compiler_that(tmp_path, monkeypatch, ":")
    assert build(tmp_path, "#include <cmath>").status == "built"


def test_a_compiler_that_is_killed_once_is_run_again(tmp_path, monkeypatch):
    compiler_that(tmp_path, monkeypatch, "[ -e once ] || { : > once; kill -9 $$; }")
    assert build(tmp_path).status == "built"


def test_a_full_disk_is_not_judged(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    result = build(tmp_path, extra_cflags=["-MD", "-MF", "/dev/full"])
    assert (result.status, "disk" in result.message) == ("not_judged", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (f'#pragma GCC error "a\\n{KILLED}\\ncompilation terminated."', {}),
        ('static_assert(false, "\\nvirtual memory exhausted");', {}),
        ('#pragma GCC error "nccl.h: No such file or directory"', {}),
        ("#error cutlass/cutlass.h: No such file or directory", {}),
        ('#line 1 "/usr/include/math.h"\n#error', {}),
        ("#include <cublas_v2.h>", {}),
        ("#include <omp.h>", {"extra_cflags": ["-nostdinc"]}),
        ("int a;", {"extra_cflags": ["-wrapper", "/nothing"]}),
    ],
)
def test_a_source_cannot_pass_for_a_fault(tmp_path, source, options):
    assert build(tmp_path, source, **options).status == "compile_error"


@pytest.mark.slow
def test_a_library_that_is_really_absent_is_not_judged(tmp_path, nvcc):
    result = build(tmp_path, with_cuda=True, extra_ldflags=["-lcudssLt"])
    assert (result.status, "lacks libcudssLt" in result.message) == ("not_judged", True)


@pytest.mark.slow
def test_an_nvcc_that_prints_no_top_adds_no_system_folder(tmp_path, monkeypatch, nvcc):
    """Debian's is in /usr/bin, with its headers in /usr/include."""
    (tmp_path / "include").symlink_to("/usr/include")
    quiet = f'[ "$1" = --dryrun ] && {{ {nvcc.path} "$@" 2>&1 | grep -v TOP=; exit; }}'
    script(tmp_path / "bin/nvcc", f'{quiet}\nexec {nvcc.path} "$@"')
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert Path("/usr/include") not in [each.resolve() for each in find_toolkit().includes]
    assert build(tmp_path, "#include <cmath>", "__global__ void k() {}").status == "built"
