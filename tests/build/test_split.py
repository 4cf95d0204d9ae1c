import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.build.outcome import Declined
from kettle.build.plain_errors import plain_errors
from kettle.build.spec import ExtensionSpec
from kettle.build.split import split
from tests.build.constructs import CONSTRUCTS

KERNEL = "__global__ void k(int* p) { *p = 1; }\n"


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize(
    ("source", "host", "device"),
    [
        (KERNEL, "__global__ void k(int* p);", KERNEL),
        ("static " + KERNEL, "__global__ void k(int* p);", KERNEL),
        ('void f() { g("}"); }', 'void f() { g("}"); }', ""),
        ("__device__ int f() { return '{'; }", "", "__device__ int f() { return '{'; }"),
        ("int counter = 0;", "int counter = 0;", ""),
        ("constexpr int n = 1'000;", "constexpr int n = 1'000;", "constexpr int n = 1'000;"),
        (
            "using T = at::Tensor; struct S { T t; };",
            "using T = at::Tensor; struct S { T t; };",
            "",
        ),
        ("namespace cg = cooperative_groups;", "", "namespace cg = cooperative_groups;"),
        ("__constant__ float unused[4];", "", "__constant__ float unused[4];"),
        (
            "#include <torch/types.h>\n#include <mma.h>",
            "#include <torch/types.h>",
            "#include <mma.h>",
        ),
        (
            "#define D __device__\nD int f() { return 1; }",
            "#define D __device__",
            "#define D __device__\nD int f() { return 1; }",
        ),
        (
            "struct S { int a; __device__ S() : a{1} {} };",
            "struct S { int a; __device__ S(); };",
            "struct S { int a; __device__ S() : a{1} {} };",
        ),
        ("void f() {\n#pragma unroll\nfor (;;); }", "void f() {\n#pragma unroll\nfor (;;); }", ""),
        (
            "void f() { if (a) n::k<A<B>><<<g, b>>>((y)); }",
            "void f() { if (a) (__cudaPushCallConfiguration(g, b) ? (void)0 : n::k<A<B>>((y))); }",
            "",
        ),
    ],
)
def test_each_declaration_goes_to_its_side(source, host, device):
    halves = split(source)
    assert (squeezed(halves.host), squeezed(halves.device)) == (squeezed(host), squeezed(device))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("void f() { thrust::sort(a, b); }", "host code uses thrust"),
        ("void f() { auto g = [] __device__ () {}; }", "host code uses __device__"),
        ("#define MAKE(n) __global__ void n() {}", "a macro defines a kernel"),
        ("using G = cutlass::Gemm; void f() { G g; }", "host code uses G"),
        ("CUTLASS_DEVICE void f() {}", "host code uses CUTLASS_DEVICE"),
        ("__managed__ int x;", "__managed__"),
        (KERNEL + "void f() { k(0); }", "without a launch configuration"),
        ("void g() {} void f() { g<<<1, 1>>>(); }", "a host function is launched"),
        ("void f() { table[0]<<<1, 1>>>(); }", "through an expression"),
        ("#if TORCH_VERSION_MAJOR > 1\n#endif", "torch's macros"),
        ("#if A\nvoid f() {\n#else\nvoid f(int) {\n#endif\n}", "do not balance"),
    ],
)
def test_what_might_change_meaning_is_declined(source, reason):
    with pytest.raises(Declined, match=reason):
        split(source)


@given(st.lists(st.sampled_from(CONSTRUCTS), min_size=1, max_size=4, unique_by=lambda c: c.name))
def test_both_halves_keep_every_line_in_place(constructs):
    lines = "".join(each.source for each in constructs).split("\n")
    marked = [line if line.endswith("\\") else f"{line} /*{n}*/" for n, line in enumerate(lines)]
    halves = split("\n".join(marked))
    for half in (halves.host, halves.device):
        assert len(half.split("\n")) == len(marked)
        assert all(f"/*{n}*/" in line for n, line in enumerate(half.split("\n")) if "/*" in line)
    assert "<<<" not in halves.host
    assert "torch::Tensor" not in halves.device


FRAGMENTS = [
    *"{}()[]<>;,=:#\"'\n\\",
    *("<<<", ">>>", "::", "k", "__global__", "__device__", "__constant__", "template", "operator"),
    *("namespace", "struct", "#define A", "#include", "/*", "//", "enum", "void f()"),
]


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map(" ".join), max_size=40))
def test_nonsense_is_split_or_declined_and_never_crashes(sources):
    for source in sources:
        with contextlib.suppress(Declined):
            assert split(source).device.count("\n") == source.count("\n")


@pytest.mark.parametrize(
    ("source", "line", "said"),
    [
        ("void f() {\n  if (a) {\n}", 1, "'{' is never closed"),
        ("void f() {\n  g(1, (2);\n}", 2, "'(' is never closed"),
        ("void f() {}\n}", 2, "'}' closes nothing"),
        ('void f() {\n  printf("a\n"); }', 2, "string literal is not closed"),
        ("\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", 2, "defined twice"),
    ],
)
def test_plain_errors_need_no_compiler(source, line, said):
    (error,) = plain_errors(ExtensionSpec.from_call("a", source, functions="f"))
    assert (error.line - 1, said in error.message) == (line, True)


@pytest.mark.parametrize("source", ["#if 0\n{\n#endif", "#define END }\n{ END", 'R"(")"; // {'])
def test_what_the_preprocessor_mends_is_no_plain_error(source):
    assert not plain_errors(ExtensionSpec.from_call("a", source, functions="f"))
