"""Episodes in which the model calls no tools, and the code in its replies is judged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kettle.agent import loop
from kettle.agent.providers.base import ProviderFault
from kettle.record.events import Ending, FaultKind, Stop
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from tests.support.episodes import ListProvider, WordBench, play, resume, turn


def code(text, **fields):
    return turn(text=f"Here:\n```python\n{text}\n```", **fields)


def play_text(root, *replies, bench=None, **limits):
    return play(root, ListProvider(*replies), bench, tool_set="text", **limits)


def test_the_fastest_correct_kernel_is_submitted_after_the_last_turn(tmp_path):
    bench, words = WordBench(), ["compile_error", "correct 3", "correct 2", "incorrect"]
    episode = play_text(tmp_path, *map(code, words), bench=bench, turns=4)
    assert [name for name, _ in bench.calls] == ["profile_kernel"] * 4 + ["submit_kernel"]
    assert (episode.end.ending, episode.submission.code) == (Ending.SUBMITTED, "correct 3\n")
    assert "tool" not in episode.prompt.system + episode.turns[0].notice


def test_with_no_correct_kernel_the_last_one_is_submitted(tmp_path):
    episode = play_text(tmp_path, code("incorrect"), code("compile_error"), turn(text="?"), turns=3)
    assert (episode.submission.verdict.status, episode.exit_code) == ("compile_error", 1)


@pytest.mark.parametrize(
    ("rest", "limits"),
    [
        ([ProviderFault(FaultKind.CONTEXT_FULL, "full")], {}),
        ([turn(text="No.", stop=Stop.REFUSED)], {}),
        ([turn(text="Done.")] * 3, {}),
        ([code("correct 9")], {"tool_calls": 1}),
    ],
)
def test_any_end_that_is_the_models_doing_submits_what_it_has(tmp_path, rest, limits):
    assert play_text(tmp_path, code("correct 2"), *rest, **limits).submission.speedup == 2


def test_a_providers_fault_submits_nothing(tmp_path):
    episode = play_text(tmp_path, code("correct 2"), ProviderFault(FaultKind.AUTH, "no"))
    assert (episode.end.ending, episode.submission) == (Ending.PROVIDER_FAULT, None)


@pytest.mark.parametrize(
    ("text", "judged"),
    [
        ("correct\nclass ModelNew: pass", "correct\nclass ModelNew: pass"),
        ("<think>```\nclass ModelNew\n```</think>\n```\ncorrect\n```", "correct\n"),
        ("<think>\n```\ncorrect class ModelNew\n```\nand then", None),
        ("```python\n\n```", None),
        ("```python\n" * 100_000, None),
    ],
    ids=["bare", "after reasoning", "only in reasoning", "empty", "endless fences"],
)
def test_which_code_is_judged(tmp_path, text, judged):
    submission = play_text(tmp_path, turn(text=text), turns=1).submission
    assert (submission and submission.code) == judged


def test_a_tool_call_is_turned_down(tmp_path):
    episode = play_text(tmp_path, turn("submit_kernel correct"), turns=1)
    assert "Reply with code alone" in episode.turns[0].results[0].result.text
    assert episode.end.ending is Ending.TURN_LIMIT


def test_an_unjudged_submission_is_judged_on_resuming_even_after_a_notice(tmp_path):
    class NoFinal(WordBench):
        def call(self, name, arguments):
            broken = {"kernel_code": "not_judged"}
            return super().call(name, broken if name == "submit_kernel" else arguments)

    stopped = play_text(tmp_path, code("correct 2"), bench=NoFinal())
    assert stopped.end.ending is Ending.NOT_JUDGED
    assert resume(RunFolder(tmp_path).log(stopped.name), ListProvider()).submission.speedup == 2


def test_an_episode_ends_before_its_log_is_too_large_to_read(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_FULL_LOG_BYTES", 20_000)
    episode = play(tmp_path, ListProvider(*[turn("get_gpu_specs", text="x" * 9000)] * 9))
    assert (episode.end.ending, len(episode.turns)) == (Ending.CONTEXT_FULL, 2)


WORDS = st.sampled_from(["correct 2", "correct 3", "incorrect", ""])


@settings(max_examples=30)
@given(st.lists(WORDS, min_size=1, max_size=5), st.integers(1, 6), st.floats(0, 1))
def test_a_log_cut_at_any_byte_resumes_to_one_and_the_same_submission(
    tmp_path_factory, words, turns, share
):
    root, replies = tmp_path_factory.mktemp("run"), list(map(code, words))
    whole = play_text(root, *replies, turns=turns)
    path = RunFolder(root).log(whole.name)
    first, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(first + b"\n" + rest[: int(len(rest) * share)])
    resume(path, ListProvider(*replies))
    assert read_episode(path).attempts == whole.attempts
    assert sum(each.submitted for each in whole.attempts) <= 1
