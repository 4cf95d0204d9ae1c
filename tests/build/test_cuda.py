import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from kettle.build.spec import ExtensionSpec
from tests.build.constructs import (
    CONSTRUCTS,
    CONTEXT,
    LAUNCH,
    UNSPLIT,
    Construct,
    doubled,
    kernel,
    spec_of,
)

pytestmark = pytest.mark.usefixtures("nvcc")
PLAIN = CONSTRUCTS[0]
LAMBDAS = {"extra_cuda_cflags": ["--extended-lambda"]}

BROKEN = """\
source = '''
__global__ void k(float* out) {
  out[0] = missing;
}
torch::Tensor f(torch::Tensor x) {
  k<<<1, 1>>>(
      x.data_ptr<float>(), 2);
  return x.view(-1, 2);
}
'''
"""


@pytest.mark.slow
def test_every_construct_takes_the_fast_path(builder):
    flags = ["-O3", "--use_fast_math", "-Xptxas", "-v"]
    result = builder.build(
        spec_of([*CONSTRUCTS, CONTEXT], extra_cuda_cflags=flags), "", arch="sm_90a"
    )
    assert (result.status, result.extension.fallback_reason) == ("built", None), result
    assert result.loadable == (torch.version.cuda is not None)
    assert b"sm_90a" in Path(result.library).read_bytes()


@pytest.mark.slow
def test_what_cannot_be_split_is_still_built_without_the_full_headers(builder):
    result = builder.build(spec_of(UNSPLIT, **LAMBDAS), "")
    assert (result.status, result.extension.fallback_reason) == ("built", None), result


@pytest.mark.slow
def test_own_architecture_flags_replace_the_default(builder):
    flags = ["-gencode", "arch=compute_80,code=sm_80"]
    result = builder.build(spec_of([PLAIN], extra_cuda_cflags=flags), "")
    library = Path(result.library).read_bytes()
    assert result.extension.path == "fast"
    assert b"sm_80" in library
    assert b"sm_90" not in library


@pytest.mark.slow
def test_errors_of_both_sides_come_with_candidate_lines(builder):
    namespace = {}
    exec(BROKEN, namespace)
    spec = ExtensionSpec.from_call("broken", "", namespace["source"])
    result = builder.build(spec, BROKEN)
    assert (result.status, result.extension.path) == ("compile_error", "fast")
    found = {each.line: each for each in result.diagnostics}
    assert set(found) == {3, 6, 8}
    assert found[3].message == 'identifier "missing" is undefined'
    assert found[3].source == "out[0] = missing;"
    assert "too many arguments" in found[6].message
    assert "view(at::IntArrayRef)" in found[8].message

    moved = builder.build(spec, "\n\n" + BROKEN)
    assert moved.extension.cached
    assert [each.line for each in moved.diagnostics] == [5, 8, 10]


def test_an_unknown_architecture_is_not_the_models_fault(builder):
    result = builder.build(spec_of([PLAIN]), "", arch="sm_1")
    assert result.status == "not_judged"
    assert "sm_90" in result.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("scan_turn01_prose_in_kernel", {18, 31}),
        ("scan_turn02_name_clash", {56}),
        ("scan_turn03_bad_view", {59, 60, 61}),
    ],
)
def test_published_compile_errors(builder, cases, name, lines):
    source = (cases / "candidates" / f"{name}.py").read_text()
    specs = []
    namespace = {"load_inline": lambda **given: specs.append(ExtensionSpec.from_call(**given))}
    exec(re.sub(r"(?m)^from torch.utils.*", "", source), namespace)
    result = builder.build(specs[0], source)
    assert (result.status, result.extension.path) == ("compile_error", "fast")
    assert result.diagnostics[0].line == min(lines)
    assert lines <= {each.line for each in result.diagnostics}
    assert not re.search(r"nvcc|-isystem|/tmp", str(result.diagnostics))


@pytest.fixture(scope="module")
def arch():
    return "sm_{}{}".format(*torch.cuda.get_device_capability())


@pytest.fixture(scope="module")
def built(builder, arch):
    table = [*CONSTRUCTS, *UNSPLIT, CONTEXT]
    with ThreadPoolExecutor(len(table)) as pool:
        results = pool.map(lambda each: builder.build(spec_of([each], **LAMBDAS), "", arch), table)
        return dict(zip((each.name for each in table), results, strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize("construct", [*CONSTRUCTS, *UNSPLIT, CONTEXT], ids=lambda each: each.name)
def test_values_on_the_device(built, load, construct):
    result = built[construct.name]
    assert result.extension.fallback_reason is None
    x = torch.randn(256, generator=torch.Generator().manual_seed(0)).cuda()
    got = getattr(load(result), f"run_{construct.name}")(x)
    torch.testing.assert_close(got, construct.expected(x), rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
def test_two_sources_with_the_same_kernel_name_keep_their_own(builder, load, arch):
    table = [
        Construct("same", "template <int N>\n" + kernel(f"out[i] = {by} * in[i];"), launch, doubled)
        for by in (2, 3)
        for launch in [LAUNCH.replace("<<<", "<1><<<")]
    ]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda each: builder.build(spec_of([each]), "", arch), table))
    x = torch.ones(256, device="cuda")
    assert [load(result).run_same(x)[0].item() for result in results] == [2, 3]


@pytest.mark.gpu
def test_a_module_in_the_cuda_source_and_a_refused_launch(builder, load, arch):
    source = """
    #include <torch/extension.h>
    __global__ void k() {}
    int launch(int threads) { k<<<1, threads>>>(); return cudaGetLastError(); }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch); }
    """
    result = builder.build(ExtensionSpec.from_call("own", "", source), "", arch)
    assert result.extension.path == "fast"
    assert load(result).launch(1024) == 0
    assert load(result).launch(2048) != 0
