import pytest

from kettle.build.blame import Blame
from kettle.build.diagnostics import compile_errors
from kettle.build.outcome import CompilerError
from kettle.build.vocabulary import declared_names


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "main.cpp:3:1: warning: unused\nmain.cpp:2:1: note: here\n"
            "main.cpp:7:2: error: expected ';' [-fpermissive]",
            [(7, "expected ';'")],
        ),
        (
            "/a/b/algo.h: In instantiation of 'void g(T)':\nmain.cpp:9:4:   required from here\n"
            "/a/b/algo.h:80:1: error: no match for 'operator<'",
            [(9, "no match for 'operator<'")],
        ),
        (
            "/a/Dispatch.h:5:1: error: bad\n/a/Dispatch.h:9:1: note: in expansion of macro 'A'\n"
            "cuda.cu:12:3: note: in expansion of macro 'B'",
            [(12, "bad")],
        ),
        (
            'cuda.cu(4): warning #177-D: variable "a" was declared\n  int a;\n\n'
            'cuda.cu(6): error: no instance of overloaded function "min" matches\n'
            "            argument types are: (int, float4)\n    min(a, b);\n\n"
            '1 error detected in the compilation of "device.cu".',
            [
                (
                    6,
                    'no instance of overloaded function "min" matches'
                    " (argument types are: (int, float4))",
                )
            ],
        ),
        (
            "/a/cub.cuh(90): error: static assertion failed\n          detected during:\n"
            '            instantiation of "void k<T>()" at line 14 of cuda.cu',
            [(14, "static assertion failed")],
        ),
        (
            "ptxas error   : Entry function 'k' uses too much shared data",
            [(None, "Entry function 'k' uses too much shared data")],
        ),
        ("something in /tmp/a/b.o went wrong\n", [(None, "something in b.o went wrong")]),
    ],
)
def test_errors_are_read_and_placed(output, expected):
    assert [(error.line, error.message) for error in compile_errors(output)] == expected


def test_overloads_are_few():
    notes = "".join(f"\n/a/b.h:1:1: note: candidate: 'void f(T{n})'" for n in range(40))
    (error,) = compile_errors("main.cpp:1:1: error: no matching function for call to 'f()'" + notes)
    assert error.message.endswith("void f(T0) or void f(T1) or void f(T2), and 37 more")


NAMES = declared_names("""
#define FLT_MAX 1
extern "C" { float rsqrtf(float x); }
namespace std __attribute__((visibility("default"))) { inline namespace v1 { class regex {}; } }
namespace torch::nn { struct Linear { int rows; void f() { int n = '}'; } }; }
namespace at { enum Mode { Mean }; enum class Kind { Hidden }; std::tuple<int> relu6(); }
""")


def test_the_vocabulary_has_names_at_namespace_scope_only():
    assert {
        "FLT_MAX",
        "rsqrtf",
        "std::regex",
        "torch::nn",
        "torch::nn::Linear",
        "at::Mean",
    } <= NAMES
    assert not {name for name in NAMES if name.endswith(("rows", "::n", "Hidden", "tuple"))}
    assert "x" not in NAMES


@pytest.mark.parametrize(
    ("message", "sure"),
    [
        ("'rows' was not declared in this scope", True),
        ("'rsqrtf' was not declared in this scope", False),
        ("'helper' was not declared in this scope", False),
        ("'relu6' is not a member of 'torch'", False),
        ("'relu7' is not a member of 'torch'", True),
        ("'torch::nn' has not been declared", False),
        ('identifier "FLT_MAX" is undefined', False),
        ('namespace "std" has no member "regex"', False),
        ("invalid use of incomplete type 'struct kettle_bindings::Caster<float*>'", False),
        ("cannot convert 'c10::Half' to '__half'", False),
        ("expected ';' before 'return'", True),
    ],
)
def test_only_errors_that_stock_would_meet_are_sure(message, sure):
    blame = Blame(lambda: NAMES, opens_namespaces=False, removed={"helper"})
    assert blame.is_sure(CompilerError(message=message, file="cuda.cu", line=1)) == sure


def test_a_name_may_come_from_a_header_that_the_split_took_away():
    error = CompilerError(message="'curandState' was not declared", file="cuda.cu", line=1)
    assert not Blame(set, opens_namespaces=False, lost_headers=True).is_sure(error)


@pytest.mark.parametrize(
    "message", ["'AT_CUDNN_CHECK' was not declared", "'getNumGPUs' is not a member of 'at::cuda'"]
)
def test_a_name_from_the_cuda_context_counts_only_where_the_source_includes_it(message):
    error = CompilerError(message=message, file="cuda.cu", line=1)
    blame = Blame(lambda: NAMES, opens_namespaces=False)
    assert [blame.wants_more_headers(error, lost) for lost in (False, True)] == [False, True]
