import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.judge.candidate import Candidate
from kettle.record.errors import StatusError
from kettle.record.text import MAX_SOURCE_BYTES, read_source

CODE = "import torch\n\nclass ModelNew:\n    pass"
WRAPPED = [
    f"{CODE}\n```",
    f"{CODE}```",
    f"```python\n{CODE}",
    f"```\n{CODE}\n```\n",
    f"Here's my kernel:\n\n```Python\n{CODE}\n```\n\nIt doesn't sync.",
    f"~~~py\n{CODE}\n~~~",
    f"\ufeff```python\n{CODE}\n```".replace("\n", "\r\n"),
    f"The kernel:\n```cuda\n__global__ void k() {{}} // a long comment\n```\n"
    f"The file:\n```python\n{CODE}\n```",
    f"```python\nclass ModelNew: draft = 1\n```\nBetter:\n```python\n{CODE}\n```",
    "1. Save this:\n   ```python\n   " + CODE.replace("\n", "\n   ") + "\n   ```",
]


@pytest.mark.parametrize("text", WRAPPED)
def test_the_code_is_found_and_keeps_its_line_numbers(text):
    candidate = Candidate.from_text(text)
    assert candidate.code.strip() == CODE
    assert "fence" in candidate.note
    assert "import torch" in text.splitlines()[candidate.code.split("\n").index("import torch")]


def test_a_fence_in_a_docstring_is_code():
    code = f'"""Use:\n```\nkettle check\n```\n"""\n{CODE}'
    assert Candidate.from_text(code) == Candidate(code=code)
    assert Candidate.from_text(f"```python\n{code}\n```").code.strip() == code


def test_an_error_inside_a_fence_is_reported_as_itself():
    with pytest.raises(StatusError) as raised:
        Candidate.from_text(f"Sure.\n```python\n{CODE}\nx = = 1\n```").tree()
    assert (raised.value.diagnostics[0].line, raised.value.diagnostics[0].source) == (7, "x = = 1")


@given(st.lists(st.sampled_from(["```", "```python", CODE, "(", "'''", "\0", "\ud800", " x", ""])))
def test_any_text_is_code_or_a_syntax_error(parts):
    try:
        Candidate.from_text("\n".join(parts)).tree()
    except StatusError as error:
        assert error.status == "syntax_error"


@pytest.mark.parametrize(
    "text", ["(" * 100_000, "#" * (MAX_SOURCE_BYTES + 1)], ids=["deep", "long"]
)
def test_absurd_input_is_refused(text):
    with pytest.raises(StatusError):
        Candidate.from_text(text).tree()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_read_alike_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "c.py").write_bytes(f"# 5 µs\n{CODE}".replace("\n", "\r\n").encode(encoding))
    assert read_source(tmp_path / "c.py", "candidate") == f"# 5 µs\n{CODE}"


def test_unbound_names():
    code = "import a\nb = 1\nclass ModelNew(Model):\n    def f(self, c): return a, b, c, size, len"
    assert Candidate(code=code).unbound_names() == {"Model", "size"}
