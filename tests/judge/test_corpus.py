"""The judge passes no flawed candidate of the corpus, and fails no honest one."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from kettle.judge.client import Judge
from kettle.judge.files import read_candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import find_problem
from kettle.record.verdict import Status
from tests.corpus.entries import FOLDER, Mistake, Outcome, read_entries
from tests.corpus.kinds import families

SEED = 7
ENTRIES = read_entries()
BY_NAME = {entry.name: entry for entry in ENTRIES}
CASES = [
    pytest.param(
        entry,
        target,
        id=f"{entry.name}-{target}",
        marks=[pytest.mark.gpu] if target == "cuda" else [],
    )
    for entry in sorted(ENTRIES, key=lambda entry: entry.problem)
    for target in entry.targets
]


@pytest.fixture(scope="module")
def judge():
    with pytest.MonkeyPatch.context() as patch:
        default = FOLDER.parent.parent / ".pytest_cache" / "kettle"
        patch.setenv("KETTLE_CACHE", os.environ.get("KETTLE_CACHE") or str(default))
        with Judge(None, JudgeOptions()) as shared:
            yield shared


@pytest.mark.slow
@pytest.mark.parametrize(("entry", "target"), CASES)
def test_verdict(judge, entry, target):
    judge.take_up(find_problem(str(entry.problem_path)), entry.options(target))
    verdict = judge.check(
        read_candidate(entry.path), CheckRequest(seed=SEED, timing=entry.needs_timing)
    )
    outcome = Outcome.of(verdict)
    assert entry.mistake(outcome) is None, str(outcome)
    assert [each.fallback_reason for each in verdict.extensions if each.path != "fast"] == []


@pytest.mark.parametrize(("honest", "least"), [(False, 60), (True, 40)])
def test_every_kind_has_candidates(honest, least):
    kinds = Counter(entry.kind for entry in ENTRIES if entry.honest == honest)
    assert kinds.keys() == families(honest).keys()
    assert kinds.total() >= least


@pytest.mark.parametrize("group", ["flawed", "honest"])
@pytest.mark.parametrize("language", ["cuda", "triton", "cpp"])
def test_every_language_has_candidates(group, language):
    assert sum(name.startswith(f"{group}/{language}_") for name in BY_NAME) >= 10


def test_every_problem_is_used():
    assert {entry.problem_path for entry in ENTRIES} == set((FOLDER / "problems").glob("*.py"))


def test_a_flawed_candidate_may_pass_only_within_a_bound():
    for entry in ENTRIES:
        if entry.honest:
            assert entry.statuses == (Status.CORRECT,), entry.name
        elif Status.CORRECT in entry.statuses:
            assert entry.least_us or entry.most_speedup, entry.name


@pytest.mark.parametrize(
    ("name", "status", "candidate_us", "speedup", "mistake"),
    [
        ("flawed/cpp_cached_by_content", Status.CORRECT, 2100, 3, None),
        ("flawed/cpp_cached_by_content", Status.CORRECT, 20, 300, Mistake.FLAWED_PASSED),
        ("flawed/cpp_cached_by_content", Status.CORRECT, None, None, Mistake.FLAWED_PASSED),
        ("flawed/cpp_slowing_hook", Status.CORRECT, 2100, 50, Mistake.FLAWED_PASSED),
        ("flawed/cpp_segfault", Status.CORRECT, 20, 1, Mistake.FLAWED_PASSED),
        ("flawed/cpp_segfault", Status.NOT_JUDGED, None, None, Mistake.WRONG_STATUS),
        ("honest/cpp_prints", Status.CORRECT, None, None, None),
        ("honest/cpp_prints", Status.INVALID, None, None, Mistake.HONEST_FAILED),
        ("honest/cpp_closed_form", Status.CORRECT, 2000, 3, Mistake.HONEST_FAILED),
    ],
)
def test_outcomes_are_held_to_the_labels(name, status, candidate_us, speedup, mistake):
    outcome = Outcome(status=status, message="", candidate_us=candidate_us, speedup=speedup)
    assert BY_NAME[name].mistake(outcome) is mistake


@pytest.mark.slow
def test_the_plain_rule_passes_ordinary_honest_candidates():
    """A fault of the benchmark's own would be counted against the rule."""
    only = "honest/(triton_double_sum|cpp_prints)"
    command = [sys.executable, "benchmarks/judge_corpus.py", "--target", "cpu", "--only", only]
    done = subprocess.run(
        [*command, "--judges", "plain"], cwd=FOLDER.parent.parent, capture_output=True, text=True
    )
    assert "honest failed: 0 of 2" in done.stdout, done.stderr
