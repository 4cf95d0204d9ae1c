"""From the other benchmarks' files to text, with no judge."""

import ast
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kettle.formats.literals import assigned, assignment
from kettle.judge.candidate import Candidate
from kettle.judge.files import read_candidate
from kettle.problems.loading import Problem
from kettle.problems.sizes import Sizes
from kettle.problems.source import find_problem, find_problems, summary
from kettle.record.errors import StatusError
from tests.formats import files
from tests.formats.files import workload

TEXT = st.text(st.sampled_from("a'\"\\\n\r\t\0 é{"), max_size=12)
DATA = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
)


@given(DATA)
def test_data_survives_being_written_as_source(value):
    assert assigned(ast.parse(assignment("X", value)), "X") == value


def test_a_checkout_stands_for_its_definitions_and_tasks_and_not_its_python(tmp_path):
    files.sol_problem(tmp_path / "data" / "L2" / "007_scale")
    files.flashinfer_problem(tmp_path / "trace")
    files.task(tmp_path)
    files.write(tmp_path / "src" / "tool.py", "")
    files.write(tmp_path / "web" / "definitions" / "theme.json", "{}")
    found = find_problems([str(tmp_path)])
    assert {(each.label, each.level, summary(each)) for each in found} == {
        ("007_scale", 2, "Scales each row."),
        ("scale_h33", None, "Scales each row."),
        ("add_py:practice", None, "Add two matrices."),
    }
    assert [each.name for each in find_problems([str(tmp_path)], [2], ids=[7])] == ["007_scale"]


def test_workloads_are_named_by_their_axes(tmp_path):
    folder = files.sol_problem(tmp_path, [workload(4), workload(7), workload(4, uuid="again")])
    listed = assigned(ast.parse(find_problem(str(folder)).text), "WORKLOADS")
    assert {name: each["uuid"] for name, each in listed.items()} == {
        "rows=4": "id-4",
        "rows=7": "id-7",
        "rows=4#2": "again",
    }


@pytest.mark.parametrize("make", [files.sol_problem, files.task])
def test_a_bom_and_crlf_change_nothing(tmp_path, make):
    folder = make(tmp_path)
    clean = find_problem(str(folder)).text
    for file in filter(lambda each: each.is_file(), tmp_path.rglob("*")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert find_problem(str(folder)).text == clean


@pytest.mark.parametrize(
    ("make", "changes", "cause"),
    [
        (files.sol_problem, {"reference": "def go(): ..."}, "has no function run"),
        (files.sol_problem, {"reference": "def run(:"}, "is not Python"),
        (files.sol_problem, {"axes": {}}, "x has the axis rows, which is not defined"),
        (files.sol_problem, {"outputs": {"y": files.tensor(dtype="int3")}}, "outputs.y.dtype"),
        (files.sol_problem, {"workloads": [workload(1), {"axes": {}}]}, "Line 2 .* the axis rows"),
        (files.sol_problem, {"workloads": [[]]}, "Line 1 of workload.jsonl is not valid"),
        (files.task, {"multi_gpu": True}, "several GPUs"),
        (files.task, {"lang": "cu"}, "a harness in cu"),
        (files.task, {"tests": [], "benchmarks": []}, "no tests"),
        (files.task, {"tests": [{"size": 1}] * 2}, "aliases"),
        (files.task, {"reference": "def ref_kernel(data): ..."}, "lacks generate_input and check_"),
    ],
)
def test_a_problem_at_fault_names_the_cause(tmp_path, make, changes, cause):
    source = find_problem(str(make(tmp_path, **changes)))
    assert summary(source).startswith("Cannot be judged: ")
    with pytest.raises(StatusError, match=cause) as caught:
        exec(source.text, {})
    assert caught.value.status == "bad_problem"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("workload.jsonl", "lists workloads"),
        ("solution.json", "is a solution"),
        ("problems/practice/add_py/reference.py", "give the task.yml beside it"),
    ],
)
def test_another_of_a_benchmarks_files_is_not_taken_for_the_problem(tmp_path, name, cause):
    files.task(files.sol_problem(tmp_path))
    files.solution(tmp_path, files.SCALE)
    with pytest.raises(StatusError, match=cause):
        exec(find_problem(str(tmp_path / name)).text, {})


def test_a_precision_cannot_change_a_definitions_types(tmp_path):
    problem = Problem(find_problem(str(files.sol_problem(tmp_path))))
    with pytest.raises(StatusError, match="SOL-ExecBench states its own types"):
        problem.inputs(Sizes(), 0, torch.device("cpu"), torch.bfloat16)


def test_a_solution_keeps_its_lines_and_can_be_read_back(tmp_path):
    sources = {"kernel.py": files.SCALE, "lib/extra.py": "TEXT = '''a'''\n"}
    fields = files.solution_fields(sources)
    fields["sources"][0]["content"] = ""
    files.write(tmp_path / "kernel.py", files.SCALE)
    candidate = read_candidate(files.write(tmp_path / "s.JSON", json.dumps(fields)))
    assert candidate.code.startswith(files.SCALE)
    assert {each.path: each.content for each in candidate.solution().sources} == sources
    assert Candidate.from_text(candidate.code).code == candidate.code


def test_only_a_file_can_waive_the_rule_of_an_own_kernel(tmp_path):
    path = files.solution(tmp_path, files.SCALE)
    assert read_candidate(path).needs_no_kernel
    as_text = Candidate.from_text(path.read_text())
    assert as_text.code == read_candidate(path).code
    assert not as_text.needs_no_kernel
    triton = files.solution(tmp_path, files.SCALE, languages=["pytorch", "triton"])
    assert not read_candidate(triton).needs_no_kernel


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ({"kernel.py": "x", "../up.py": "x"}, "must be relative"),
        ({"kernel.py": "x", "/abs.py": "x"}, "must be relative"),
        ({"other.py": "x"}, "kernel.py, the entry point's file, is not in sources"),
        ({"kernel.py": ""}, "Cannot read the source"),
    ],
)
def test_a_solution_at_fault_names_the_cause(tmp_path, sources, cause):
    with pytest.raises(StatusError, match=cause):
        read_candidate(files.solution(tmp_path, sources))


@pytest.mark.parametrize(
    ("code", "is_submission"),
    [
        ("def custom_kernel(data): ...", True),
        ("```python\ndef custom_kernel(data): ...\n```", True),
        ("custom_kernel = torch.compile(other)", True),
        ("if True:\n    from fast import go as custom_kernel", True),
        ("custom_kernel = load_inline('a', 'b')", False),
        ("def custom_kernel(x_ptr, y_ptr): ...", False),
        ("def custom_kernel(x): ...\nclass Model: ...", False),
    ],
)
def test_which_custom_kernel_is_a_submission(code, is_submission):
    assert Candidate.from_text(code).defines_model() is is_submission
