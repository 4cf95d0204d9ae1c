import inspect
import os

import pytest
from torch.utils import cpp_extension

from kettle.build import spec as spec_module
from kettle.build.flags import host_flags, host_share
from kettle.build.outcome import Declined
from kettle.build.spec import ExtensionSpec
from kettle.build.toolchain import find_torch


@pytest.mark.parametrize("name", ["load_inline", "load"])
def test_the_signature_is_torchs(name):
    ours, torchs = (
        [
            (each.name, each.default)
            for each in inspect.signature(getattr(module, name)).parameters.values()
        ]
        for module in (spec_module, cpp_extension)
    )
    assert ours == torchs


@pytest.mark.parametrize(
    "options",
    [
        {"functions": "f"},
        {"functions": {"f": "doc"}, "with_pytorch_error_handling": False},
        {"no_implicit_headers": True},
    ],
)
def test_the_files_are_those_that_torch_writes(tmp_path, monkeypatch, options):
    monkeypatch.setattr(cpp_extension, "_jit_compile", lambda *args, **kwargs: None)
    spec = ExtensionSpec.from_call("a", ["one", "two"], "three", **options)
    cpp_extension.load_inline("a", ["one", "two"], "three", build_directory=tmp_path, **options)
    assert spec.files() == {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert ExtensionSpec.model_validate_json(spec.model_dump_json()) == spec


def test_torchs_settings_are_read_without_importing_it():
    assert list(find_torch().nvcc_flags) == cpp_extension.COMMON_NVCC_FLAGS
    assert find_torch().standard in ("-std=c++17", "-std=c++20")


@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        ({}, TypeError, r"load_inline\(\) missing 1 required .* 'cpp_sources'"),
        ({"cpp_sources": "", "sources": ""}, TypeError, "unexpected keyword argument 'sources'"),
        ({"cpp_sources": [1]}, TypeError, "cpp_sources"),
        ({"cpp_sources": "", "functions": ("f",)}, ValueError, "functions"),
        ({"cpp_sources": "", "extra_cflags": ["\0"]}, TypeError, "extra_cflags"),
    ],
)
def test_bad_arguments(options, error, said):
    with pytest.raises(error, match=said):
        ExtensionSpec.from_call("a", **options)


def test_a_librarys_include_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here/Eigen").mkdir(parents=True)
    spec = ExtensionSpec.from_call("a", "", extra_include_paths=["here"], verbose=True)
    assert spec.extra_include_paths == [os.path.abspath("here")]
    assert not spec.needs_cuda


@pytest.mark.parametrize(
    ("listed", "device", "built"),
    [
        ("9.0a", "sm_90", "sm_90a"),
        ("8.0 9.0a+PTX;10.0a", "sm_90", "sm_90a"),
        ("9.0", "sm_90a", "sm_90a"),
        ("8.0;9.0+PTX", "sm_90", "sm_90"),
        ("8.9", "sm_90", "sm_90"),
        ("Ampere", "sm_90", "sm_90"),
        ("9.0a", "sm_100", "sm_100"),
    ],
)
def test_an_arch_list_only_picks_the_devices_variant(monkeypatch, listed, device, built):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert ExtensionSpec.from_call("a", "").arch_for(device) == built


def test_only_flags_that_change_the_headers_make_another_one():
    flags = host_flags(["-O3", "-std=c++20", "-DN=4", "-g", "-mavx2", "-Wall"], "-std=c++20")
    assert (flags.header, flags.optimises) == (("-mavx2",), True)
    assert not host_flags(["-O2", "-O0"], "").optimises


def test_the_host_gets_its_share_of_nvccs_flags():
    flags = ["-O3", "--use_fast_math", "-Xcompiler", "-fopenmp,-Wall", "-arch", "sm_90a", "-DA"]
    assert list(host_share(flags)) == ["-O3", "-fopenmp", "-Wall", "-DA"]


@pytest.mark.parametrize("flag", ["-fplugin=a.so", "-Wp,-MD,a", "@a", "-B/a", "-rdc=true"])
def test_an_unknown_flag_never_reaches_a_shared_build(flag):
    with pytest.raises(Declined):
        host_flags([flag], "")
    with pytest.raises(Declined):
        list(host_share([flag]))
