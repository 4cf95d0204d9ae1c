"""The loop's limits, endings and resumption."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.record.errors import StatusError
from kettle.record.events import Ending, Stop, Tokens
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from kettle.record.summary import summarize
from kettle.record.verdict import Status
from tests.support.episodes import TOOLS, ListProvider, WordBench, play, results, resume, turn

COMPILE = turn("compile_kernel built")
SUBMIT = turn("submit_kernel correct 2")


class RaisingBench:
    def __init__(self, error):
        self.error = error

    def call(self, name, arguments):
        raise self.error


@pytest.mark.parametrize(
    ("word", "ending", "exit_code"),
    [
        ("correct", Ending.SUBMITTED, 0),
        ("incorrect", Ending.SUBMITTED, 1),
        ("bad_problem", Ending.BAD_PROBLEM, 2),
        ("not_judged", Ending.NOT_JUDGED, 3),
    ],
)
def test_a_submission_ends_the_episode_by_its_verdict(tmp_path, word, ending, exit_code):
    episode = play(tmp_path, ListProvider(turn(f"submit_kernel {word}"), SUBMIT))
    assert (episode.end.ending, episode.exit_code, len(episode.turns)) == (ending, exit_code, 1)
    assert episode.scored == (exit_code < 2)


def test_submitting_nothing_is_no_submission(tmp_path):
    assert play(tmp_path, ListProvider(turn("submit_kernel"), SUBMIT)).submission.turn == 2


def test_calls_after_a_submission_are_skipped(tmp_path):
    bench = WordBench()
    reply = turn("submit_kernel incorrect", "submit_kernel correct", "get_gpu_specs")
    episode = play(tmp_path, ListProvider(reply), bench)
    assert [event.handling for event in results(episode)] == ["ran", "skipped", "skipped"]
    assert (len(bench.calls), episode.tool_calls, episode.exit_code) == (1, 1, 1)


def test_a_tool_outside_the_set_never_reaches_the_bench(tmp_path):
    bench = WordBench()
    episode = play(tmp_path, ListProvider(turn("sanitize_kernel correct")), bench)
    assert bench.calls == []
    assert ", ".join(TOOLS) in results(episode)[0].result.text


def test_out_of_turns_keeps_the_best_candidate_apart_from_a_submission(tmp_path):
    replies = [
        turn("profile_kernel correct 3"),
        turn("profile_kernel correct 5"),
        turn("run_correctness correct"),
        turn("run_correctness incorrect"),
    ]
    episode = play(tmp_path, ListProvider(*replies, SUBMIT), turns=4)
    summary = summarize(episode)
    assert (summary.ending, summary.status, summary.verdict) == (Ending.TURN_LIMIT, None, None)
    assert (summary.best.turn, summary.best.speedup, episode.exit_code) == (2, 5, 1)
    assert (
        episode.turns[2].notice == "Left: 1 turn. This is your last turn: call submit_kernel now."
    )


def test_a_candidate_that_fails_later_is_not_the_best(tmp_path):
    class Flaky(WordBench):
        def call(self, name, arguments):
            word = "incorrect" if self.calls else "correct"
            return super().call(name, {"kernel_code": word}).model_copy(update={"code": "same"})

    replies = turn("run_correctness x"), turn("submit_kernel x")
    assert play(tmp_path, ListProvider(*replies), Flaky()).best is None


@pytest.mark.parametrize(("last", "ending"), [(SUBMIT, "submitted"), (COMPILE, "tool_call_limit")])
def test_after_the_last_tool_call_one_turn_is_left_to_submit(tmp_path, last, ending):
    first = turn("get_gpu_specs", "compile_kernel built", "run_correctness correct")
    episode = play(tmp_path, ListProvider(first, last, SUBMIT), tool_calls=2)
    assert [event.handling for event in episode.turns[0].results] == ["ran", "ran", "skipped"]
    assert "0 tool calls. This is your last turn" in episode.turns[0].notice
    assert (episode.end.ending, len(episode.turns)) == (ending, 2)


def test_the_token_limit(tmp_path):
    costly = turn("compile_kernel built", tokens=Tokens(input=300, cached=200, output=100))
    episode = play(tmp_path, ListProvider(costly, costly, SUBMIT), tokens=1000)
    assert "400 tokens" in episode.turns[0].notice
    assert (episode.end.ending, len(results(episode))) == (Ending.TOKEN_LIMIT, 2)


@pytest.mark.parametrize(
    ("last", "ending"), [("get_gpu_specs", "time_limit"), ("submit_kernel correct", "submitted")]
)
def test_when_the_time_is_up_only_a_submission_still_runs(tmp_path, last, ending):
    class Slow(WordBench):
        def call(self, name, arguments):
            time.sleep(0.25)
            return super().call(name, arguments)

    reply = turn("compile_kernel built", "run_correctness correct", last)
    episode = play(tmp_path, ListProvider(reply, SUBMIT), Slow(), seconds=0.2)
    assert [event.handling for event in results(episode)[:2]] == ["ran", "skipped"]
    assert episode.end.ending == ending


def test_three_idle_turns_in_a_row_end_the_episode(tmp_path):
    idle = turn(text="Done!")
    episode = play(tmp_path, ListProvider(idle, idle, COMPILE, idle, idle, idle, SUBMIT))
    assert (episode.end.ending, len(episode.turns), episode.exit_code) == (Ending.STOPPED, 6, 1)


def test_a_broken_machine_is_not_blamed_on_a_model_that_never_submits(tmp_path):
    broken = turn("compile_kernel not_judged")
    assert play(tmp_path, ListProvider(broken, broken), turns=2).end.ending is Ending.NOT_JUDGED
    assert play(tmp_path, ListProvider(broken, COMPILE), turns=2).end.ending is Ending.TURN_LIMIT


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Here:\n```python\ncorrect\n```\nDone.", "correct\n"),
        ("```\r\ncorrect\r\n```\r\n", "correct\r\n"),
        (
            "```\nincorrect class ModelNew\n```\n"
            "```py\ncorrect class ModelNew\n```\n```\nuse it\n```",
            "correct class ModelNew\n",
        ),
        ("````\ncorrect\n```\ninner\n```\n````", "correct\n```\ninner\n```\n"),
        ("No code.", None),
        ("```python\ncorrect but cut", None),
    ],
)
def test_in_a_single_turn_a_fenced_block_is_the_submission(tmp_path, text, code):
    episode = play(tmp_path, ListProvider(turn(text=text)), tool_set="single-turn", turns=1)
    assert (episode.submission and episode.submission.code) == code
    assert episode.exit_code == (0 if code else 1)


def test_with_tools_a_fenced_block_is_not_a_submission(tmp_path):
    assert play(tmp_path, ListProvider(turn(text="```\ncorrect\n```"))).submission is None


@pytest.mark.parametrize(
    ("error", "ending", "exit_code"),
    [
        (KeyboardInterrupt(), Ending.INTERRUPTED, 130),
        (RuntimeError("a bug"), Ending.NOT_JUDGED, 3),
        (StatusError(Status.BAD_PROBLEM, "It is bad."), Ending.BAD_PROBLEM, 2),
    ],
)
def test_a_tool_call_that_is_broken_off_is_recorded_and_can_be_resumed(
    tmp_path, error, ending, exit_code
):
    provider = ListProvider(SUBMIT)
    path = RunFolder(tmp_path).log(play(tmp_path, provider, RaisingBench(error)).name)
    stored = read_episode(path)
    assert (stored.end.ending, stored.exit_code, stored.scored) == (ending, exit_code, False)
    assert resume(path, provider).exit_code == 0
    assert provider.asked == [0]


def test_ctrl_c_during_a_model_call(tmp_path):
    episode = play(tmp_path, ListProvider(COMPILE, KeyboardInterrupt()))
    assert (episode.end.ending, len(episode.turns)) == (Ending.INTERRUPTED, 1)


def test_an_unjudged_submission_is_judged_on_resuming_with_no_model_call(tmp_path):
    class NoDevice(WordBench):
        def call(self, name, arguments):
            return super().call(name, {"kernel_code": "not_judged"})

    provider = ListProvider(SUBMIT)
    path = RunFolder(tmp_path).log(play(tmp_path, provider, NoDevice()).name)
    resume(path, provider)
    assert (read_episode(path).submission.speedup, provider.asked) == (2, [0])


def test_a_scored_episode_is_final(tmp_path):
    path = RunFolder(tmp_path).log(play(tmp_path, ListProvider(COMPILE), turns=1).name)
    before = path.read_bytes()
    assert resume(path, ListProvider(COMPILE, SUBMIT)).end.ending is Ending.TURN_LIMIT
    assert path.read_bytes() == before


def test_each_event_is_on_the_disk_before_the_next_step(tmp_path):
    seen = []

    def watch(episode, event):
        seen.append(len(RunFolder(tmp_path).log(episode.name).read_bytes().splitlines()))

    play(tmp_path, ListProvider(COMPILE, SUBMIT), watch=watch)
    assert seen == [2, 3, 4, 5, 6, 7]


CALLS = st.sampled_from(
    ["get_gpu_specs", "unknown", "compile_kernel compile_error", "profile_kernel correct 2"] * 3
    + ["submit_kernel", "submit_kernel correct 3", "submit_kernel incorrect"]
)
REPLIES = st.lists(
    st.builds(
        lambda calls, stop: turn(*calls, stop=stop, tokens=Tokens(input=100)),
        st.lists(CALLS, max_size=3),
        st.sampled_from([Stop.DONE] * 6 + list(Stop)),
    ),
    max_size=6,
)
LIMITS = st.fixed_dictionaries(
    {
        "turns": st.integers(1, 6),
        "tool_calls": st.none() | st.integers(1, 6),
        "tokens": st.none() | st.integers(1, 600),
    }
)


@given(REPLIES, LIMITS)
def test_any_episode_ends_within_its_limits_with_every_call_answered(
    tmp_path_factory, replies, limits
):
    bench = WordBench()
    episode = play(tmp_path_factory.mktemp("run"), ListProvider(*replies), bench, **limits)
    assert episode.scored
    assert len(episode.turns) <= limits["turns"]
    assert all(len(each.results) == len(each.reply.calls) for each in episode.turns)
    assert sum(name != "submit_kernel" for name, _ in bench.calls) <= (limits["tool_calls"] or 99)
    assert sum(event.result.submitted for event in results(episode)) <= 1


@given(REPLIES, LIMITS, st.floats(0, 1))
def test_a_log_cut_at_any_byte_resumes_to_the_same_end(tmp_path_factory, replies, limits, share):
    root = tmp_path_factory.mktemp("run")
    whole = play(root, ListProvider(*replies), **limits)
    path = RunFolder(root).log(whole.name)
    first, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(first + b"\n" + rest[: int(len(rest) * share)])
    finished = len(read_episode(path).turns)
    provider = ListProvider(*replies)
    resume(path, provider)
    again = read_episode(path)
    assert provider.asked == list(range(finished, len(whole.turns)))
    assert [each.notice for each in again.turns] == [each.notice for each in whole.turns]
    untimed = {"exclude": {"seconds"}}
    assert summarize(again).model_dump(**untimed) == summarize(whole).model_dump(**untimed)
