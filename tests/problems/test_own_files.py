"""The modules and data that belong to a problem, and the problem outside the judge."""

import os
import runpy

import pytest
import torch
from pydantic import ValidationError

import kettle
from kettle.agent.prompts import build_prompt
from kettle.problems.loading import Problem
from kettle.problems.own_files import MAX_MODULES
from kettle.problems.sizes import Pick, Sizes
from kettle.problems.source import ProblemSource, find_problem
from kettle.problems.travel import MAX_DATA_BYTES, laid_out
from kettle.record.errors import StatusError
from kettle.record.events import Limits
from kettle.tools.requests import TaskRequest
from tests.support.episodes import TASK

JITTERED = "Model = None\ndef get_inputs():\n    return [popcorn_pri.jitter_int(100)]\n"


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Writes files, and finds the problem `problems/p.py` from the folder above."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KETTLE_CACHE", str(tmp_path / "cache"))

    def found(text, **files):
        for name, content in {"problems/p.py": text, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return find_problem("problems/p.py")

    return found


def request_for(source):
    places = {"problem_file": source.path, "working_folder": source.working_folder}
    return TaskRequest(problem=source.text, name=source.name, own_files=source.files, **places)


def test_imports_are_followed_through_packages_and_never_into_libraries(found):
    files = {
        "problems/beside.py": "import p, beside",
        "problems/json.py": "hidden by the standard library",
        "problems/unused.py": "",
        "net/__init__.py": "",
        "net/layers/mlp.py": "from . import act\nfrom ..norm import Norm\nfrom .... import x",
        "net/layers/act.py": "def broken(:",
        "net/norm.py": "\ufeffNorm = 1\r\n",
    }
    modules = dict(found("import json, beside\nfrom net.layers import mlp", **files).files.modules)
    assert modules.keys() == files.keys() - {
        "problems/beside.py",
        "problems/json.py",
        "problems/unused.py",
    } | {"beside.py"}
    assert modules["net/norm.py"] == "Norm = 1\n"


def test_data_is_what_a_file_names_beside_itself(found):
    text = (
        "import net.config\nHERE = Path(__file__).parent\n"
        "load(HERE / 'cases'), Path(__file__).with_suffix('.safetensors'), 'w.pt'\n"
        "{'other': 1}, '../secret.txt', '/etc/passwd'"
    )
    names = ["cases/a/1.pt", "cases/.hidden", "p.safetensors", "w.pt", "other/2.pt", "unnamed.pt"]
    files = {f"problems/{name}": "" for name in names} | {"secret.txt": "", "net/sizes.json": ""}
    source = found(text, **files, **{"net/config.py": "Path(__file__).with_name('sizes.json')"})
    wanted = {"cases/a/1.pt", "p.safetensors", "w.pt", "net/sizes.json"}
    assert {each.name for each in source.files.data} == wanted
    assert not found(text.replace("__file__", "x").replace("net.config", "os")).files.data


def test_files_arrive_as_they_left_and_a_new_version_is_another_problem(found, tmp_path):
    source = found("import m\n__file__, 'w.pt'", **{"m.py": "é = 1", "problems/w.pt": ""})
    (tmp_path / "problems/w.pt").write_bytes(bytes(range(256)))
    assert find_problem("problems/p.py") != source
    sent = request_for(source).packed().model_dump_json(exclude_defaults=True)
    assert str(tmp_path) not in sent
    arrived = TaskRequest.model_validate_json(sent)
    there = laid_out(arrived.source, arrived.data)
    assert there == laid_out(arrived.source, arrived.data)
    [folder] = (tmp_path / "cache/problems").iterdir()
    assert there.path == str(folder / "p.py")
    assert (folder / "w.pt").read_bytes() == bytes(range(256))
    assert (folder / "m.py").read_text() == "é = 1"
    assert laid_out(source, {}) is source


def test_what_is_over_a_limit_stays_here_with_the_reason(found, tmp_path):
    found("__file__, 'w.pt'", **{"problems/w.pt": ""})
    os.truncate(tmp_path / "problems/w.pt", MAX_DATA_BYTES + 1)
    request = request_for(find_problem("problems/p.py"))
    with pytest.raises(StatusError, match=r"w\.pt has 32\.0 MiB.*over the limit"):
        request.packed()
    assert request.packed(may_share_files=True).data == {}
    chain = {f"m{n}.py": f"import m{n + 1}" for n in range(MAX_MODULES + 1)}
    with pytest.raises(StatusError, match="modules are over the limit of 200 files"):
        request_for(found("import m0", **chain)).packed()


@pytest.mark.parametrize("name", ["../x.py", "/tmp/x.py", "a/../../x.py", "", "a\0.py"])
def test_a_file_cannot_be_sent_out_of_its_folder(name, found):
    with pytest.raises(ValidationError, match="must be relative"):
        TaskRequest(problem="", modules={name: ""})
    stored = ProblemSource(name="p", text="", files={"modules": [(name, "")]})
    with pytest.raises(StatusError, match="must be relative"):
        laid_out(stored, {})


def test_the_model_is_shown_the_modules_and_workloads_that_there_is_room_for():
    modules = {"small.py": "SMALL = 1", "huge.py": "#" * 70_000}
    workloads = {f"w{n}": [f"float32[{n}]"] for n in range(22)}
    task = TASK.model_copy(update={"modules": modules, "workloads": workloads})
    user = build_prompt(task, "cpp", "default", [], Limits()).user
    assert "It imports `small.py`:\n\n```python\nSMALL = 1\n```" in user
    assert "It also imports huge.py, for which there is no room" in user
    assert (
        "- Inputs of the workload w19: float32[19]\n- The other workloads are w20 and w21." in user
    )


def test_a_problem_that_draws_sizes_runs_in_a_users_own_tests(found):
    imported = found(f"from kettle import popcorn_pri\n{JITTERED}")
    in_a_trial = Problem(imported).inputs(Sizes(Pick.SMALLEST), 0, torch.device("cpu"), None)
    assert in_a_trial == [85]
    assert kettle.load_problem(found(JITTERED).path).get_inputs() == [100]
    path = found(f"from kettle import popcorn_pri\n{JITTERED}").path
    assert runpy.run_path(path)["get_inputs"]() == [100]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("[{'n': 1}]", "must be a dict such as"),
        ("{}", "must be a dict such as"),
        ("{1: {}}", "must be text of 1 to 100 characters"),
        ("{'a\\nb': {}}", "on one line"),
        ("{'a': (1, 2)}", "The workload a must be a dict of keywords"),
        ("{str(n): {} for n in range(1001)}", "1,001 workloads, over the limit of 1,000"),
    ],
)
def test_wrong_workloads_are_a_bad_problem(value, said):
    with pytest.raises(StatusError, match=said):
        Problem(ProblemSource(name="p", text=f"{JITTERED}WORKLOADS = {value}"))
