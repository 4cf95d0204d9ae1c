"""Reading a candidate's constants, and writing other values in their place."""

import ast
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.judge.candidate import Candidate
from kettle.tune.expressions import UnknownValue, evaluate
from kettle.tune.space import DeclarationError, Space

FILE = '''\
"""BLOCK = 128 in a docstring."""
import triton.language as tl
µ = "é"; BLOCK: int = 1 << 7  # BLOCK = 128
ROWS, MODE = -1, "fast"
WIDE = tl.constexpr(True)
TUNE = {"BLOCK": [64, 256], "ROWS": (-1, 2.5), "MODE": ["fast", "it's"], "WIDE": [True, 1, 1]}
def kernel(BLOCK=128):
    ROWS = 3
'''


def space_of(text):
    return Space(Candidate.from_text(text))


def test_only_the_values_change():
    space = space_of("\ufeff" + FILE.replace("\n", "\r\n"))
    assert space.shape == (3, 2, 2, 2)
    assert space.choices["BLOCK"] == [64, 128, 256]
    assert space.candidate(space.start).code == FILE
    assert space.candidate((2, 1, 1, 1)).code == (
        FILE.replace("1 << 7", "256")
        .replace('= -1, "fast"', '= 2.5, "it\'s"')
        .replace("constexpr(True)", "constexpr(1)")
    )


VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**64), 2**64),
    st.floats(-1e9, 1e9),
    st.text("aé😀'\"\\\n\x0c\0", max_size=9),
)


@given(st.lists(VALUES, min_size=2, max_size=2), st.lists(VALUES, min_size=2, max_size=2))
def test_python_reads_the_values_that_were_chosen(first, second):
    space = space_of(
        f"A, B = {first[0]!r}, (\n{second[0]!r})\nTUNE = { {'A': first, 'B': second}!r}"
    )
    for setting in itertools.product(*map(range, space.shape)):
        exec(space.candidate(setting).code, names := {})
        assert repr({name: names[name] for name in "AB"}) == repr(space.values(setting))


def test_the_settings_allowed_are_those_at_which_the_file_runs():
    space = space_of(
        'M = 16\nW = 1\nK = "a"\nTUNE = {"M": [16, 48, 64, 128], "W": [1, 2, 4, 8], '
        '"K": ["a", "b"]}\n'
        "THREADS = 32 * W\nLIMIT = 2**14 if K in ('a', 'c') else 4096\n"
        "assert 0 < M * THREADS <= LIMIT, 'too large'\nassert not M & (M - 1) or W == 1\n"
    )
    allowed = 0
    for setting in itertools.product(*map(range, space.shape)):
        if space.allows(setting):
            allowed += 1
            exec(space.candidate(setting).code, {})
        else:
            with pytest.raises(AssertionError):
                exec(space.candidate(setting).code, {})
    assert allowed == 20


@pytest.mark.parametrize(
    "rest",
    [
        "assert open({mark!r}, 'w') is None",
        "assert A > 9**9**9**9",
        "assert 'x' * 2**60 == ''",
        "assert A / 0",
        "assert (1).real > 5",
        "B = 0\nif A:\n    B = 1\nassert B",
        "B = 0\ndef f():\n    global B\n    B = 1\nf()\nassert B",
    ],
)
def test_an_assertion_that_needs_a_run_is_left_to_the_judge(rest, tmp_path):
    mark = tmp_path / "ran"
    assert space_of(f'A = 1\nTUNE = {{"A": [1]}}\n{rest.format(mark=str(mark))}').allows((0,))
    assert not mark.exists()


EXPRESSIONS = st.recursive(
    st.sampled_from(["A", "0", "2", "7", "0.5", "True"]),
    lambda inner: st.builds(
        "({} {} {})".format,
        inner,
        st.sampled_from(
            ["+", "-", "*", "/", "//", "%", ">>", "&", "|", "<", "<= 2 !=", "and", "or"]
        ),
        inner,
    ),
    max_leaves=6,
)


@given(EXPRESSIONS)
def test_an_expression_has_pythons_value(text):
    node = ast.parse(text, mode="eval").body
    try:
        expected = eval(text, {"A": 3})
    except (ArithmeticError, TypeError, ValueError):
        with pytest.raises(UnknownValue):
            evaluate(node, {"A": 3})
    else:
        assert repr(evaluate(node, {"A": 3})) == repr(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A = 1", "'TUNE' must be set once"),
        ("A = 1\nTUNE = {}", "dict of 1 to 24 constants.*line 2"),
        ("A = 1\nTUNE = {A: [1]}", "name in quotes"),
        ("A = 1\nTUNE = {**other}", "name in quotes"),
        ("A = 1\nTUNE = {'A': [1], 'A': [2]}", "twice"),
        ("A = 1\nTUNE = {'A': range(4)}", "write out a list"),
        (f"A = 1\nTUNE = {{'A': {list(range(65))}}}", "1 to 64 values"),
        ("A = 1\nTUNE = {'A': [1e999]}", "must be written out"),
        ("A = 1\nTUNE = {'A': ['\\ud800']}", "must be written out"),
        ("A = f()\nTUNE = {'A': [1]}", "must be written out.*line 1"),
        ("A = 1\nTUNE = {'a': [1]}", "'a' must be set once"),
        ("A = 1\nif x:\n    A += 1\nTUNE = {'A': [1]}", "'A' must be set once"),
        ("A = 1\nTUNE = {'A': [1]}\n" + "assert A < 2\n" * 500, "too long"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_declaration_says_what_is_wrong(text, words):
    with pytest.raises(DeclarationError, match=words):
        space_of(text)
