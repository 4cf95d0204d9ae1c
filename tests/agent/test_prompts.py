"""What the model is told."""

from pathlib import Path
from typing import get_args

import pytest

from kettle.agent.prompt_options import read_prompt
from kettle.agent.prompts import build_prompt
from kettle.record.bench import Backend
from kettle.record.errors import StatusError
from kettle.record.events import Limits
from tests.support.episodes import TASK

MARKS = {
    "cuda": "ramp_kernel<<<blocks",
    "triton": "triton.cdiv",
    "cpp": "extra_cflags",
    "cute": "cute.arch.thread_idx",
    "tilelang": "T.Parallel",
    "cupy": "Stream.from_external",
    "cutlass": "cute/tensor.hpp",
}


@pytest.mark.parametrize("backend", get_args(Backend))
def test_each_back_end_gets_its_own_example(backend):
    system = build_prompt(TASK, backend, "default", [], Limits()).system
    assert [name for name, mark in MARKS.items() if mark in system] == [backend]


def test_the_task_and_the_limits_are_stated_outside_the_cached_text():
    limits = Limits(turns=4, tool_calls=1, tokens=20_000, seconds=90)
    prompt = build_prompt(TASK, "cpp", "default", [], limits)
    facts = [TASK.source, TASK.device, "fp32", *TASK.inputs, *TASK.notes]
    assert [fact for fact in facts if fact not in prompt.user] == []
    assert "4 turns, 1 tool call, 20,000 tokens, 90 seconds" in prompt.user
    other = TASK.model_copy(update={"source": "other", "device": "Other"})
    assert build_prompt(other, "cpp", "default", [], Limits()).system == prompt.system


def test_a_fence_in_the_problem_does_not_close_its_block():
    task = TASK.model_copy(update={"source": '"""\n```\n{x}\n```\n"""\n'})
    assert f"````python\n{task.source}````" in build_prompt(task, "cpp", "all", [], Limits()).user


def test_the_rules_follow_the_options():
    usual = build_prompt(TASK, "cpp", "default", [], Limits()).system
    loose = build_prompt(
        TASK, "cpp", "single-turn", [], Limits(), judge={"allow_pytorch": True}
    ).system
    assert ("must do real work" in usual, "fenced code block" in usual) == (True, False)
    assert ("must do real work" in loose, "fenced code block" in loose) == (False, True)


def test_the_judges_options_are_rules():
    system = build_prompt(TASK, "cuda", "all", [], Limits(), judge={"sanitize": True}).system
    assert ("racecheck" in system, "same output buffer" in system) == (True, False)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.py").write_text("class Model: {{ not a template }}\n")
    Path("a.py").write_text("class ModelNew: ...\n")
    Path("task.j2").write_bytes("\ufeff{{ problem }} in {{ backend }}\r\n{{ source }}".encode())


def built(*options):
    return build_prompt(TASK, "cpp", "default", [], Limits(turns=2), own=read_prompt(*options))


def test_templates_come_from_text_or_files_and_can_build_on_kettles_own(files):
    prompt = built("{{ default }}\nBe brief.", "@task.j2")
    assert prompt.system == built().system + "\nBe brief."
    assert prompt.user == f"ramp in cpp\n{TASK.source}" == built(None, Path("task.j2")).user


def test_examples_replace_the_built_in_one_or_go_where_a_template_puts_them(files):
    system = built(None, None, [("p.py", "a.py")] * 2).system
    assert (system.count("{{ not a template }}"), MARKS["cpp"] in system) == (2, False)
    template = "{% for each in examples %}{{ each.answer }}{% endfor %}{{ source }}"
    assert built("", template, [("p.py", "a.py")]).user == f"class ModelNew: ...\n{TASK.source}"


def test_a_prompts_name_follows_its_text(files):
    names = [read_prompt(text).name for text in (None, "One.", "One.", "Two.")]
    assert (names[0], names[1] == names[2] != names[3]) == (None, True)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ((None, "Speed up {source}"), "does not show the problem"),
        ((None, "{{ sorce }}"), "uses 'sorce'; the variables are problem, source"),
        (("int a[1][1] = {{1}; {%",), "not valid Jinja at line 1"),
        ((None, "{{ source }}{{ examples[3].answer }}"), "task template fails"),
        ((None, "{{ source.__class__.__name__ }}"), "task template fails"),
        ((None, "{{ source[:0] }}"), "gives no text"),
        (("Be brief.", None, [("p.py", "a.py")]), "No template shows the examples"),
        (("task.j2",), "write @task.j2"),
        (("@gone.txt",), "Cannot read the system prompt"),
    ],
)
def test_a_faulty_prompt_is_refused_before_it_is_paid_for(files, options, said):
    with pytest.raises(StatusError, match=said):
        read_prompt(*options)
