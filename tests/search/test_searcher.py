"""A search's decisions, with a model that is a function and a judge that reads the text."""

import itertools
import json
import random
import re
import threading
from collections import Counter

import pytest

from kettle.agent.launch import Plan
from kettle.agent.providers.base import ProviderFault
from kettle.agent.providers.choice import ModelOptions
from kettle.agent.retries import RetryPolicy
from kettle.agent.secrets import Secrets
from kettle.record.bench import ToolResult
from kettle.record.errors import StatusError
from kettle.record.events import Agent, FaultKind, ModelReply, Tokens, ToolCall
from kettle.record.folder import RunFolder
from kettle.record.profile import Roofline, Work
from kettle.record.rows import row_of
from kettle.record.verdict import Profile, Status, Verdict
from kettle.search.episodes import Proposer, SearchEpisodes
from kettle.search.searcher import Searcher
from kettle.search.settings import SearchSettings
from tests.support.episodes import TASK, timing


def kernel(time_us, more=""):
    return f"US = {time_us}\n{more}"


class TextJudge:
    """A kernel takes US. With `wrong` it fails, and with `unlucky` only its submission does."""

    def __init__(self, noise=0.0, floor_us=None):
        self.calls, self._noise, self._floor_us = [], noise, floor_us
        self._chance = random.Random(0)

    def open(self, options, backend):
        return type("Bench", (), {"call": lambda _, *given: self._call(options.seed, *given)})()

    def _call(self, seed, tool, arguments):
        code, submitted = arguments["kernel_code"], tool == "submit_kernel"
        self.calls.append((tool, code, seed))
        if tool == "tune_kernel":
            code = re.sub(r"US = \d+", "US = 7", code, count=1)
        if "broken" in code:
            verdict = Verdict(status=Status.NOT_JUDGED, message="The GPU is gone.")
        elif "wrong" in code or ("unlucky" in code and submitted):
            verdict = Verdict(status=Status.INCORRECT, message="It is wrong.")
        else:
            time_us = int(re.search(r"US = (\d+)", code)[1])
            time_us *= self._chance.lognormvariate(0, self._noise)
            figures = {"timing": timing(1000 / time_us, time_us), "seed": seed, **self._profile()}
            verdict = Verdict(status=Status.CORRECT, message="It is right.", **figures)
        result = ToolResult.of(tool, verdict.status.passed, verdict.message, code)
        return result.model_copy(update={"verdict": verdict, "submitted": submitted})

    def _profile(self):
        if self._floor_us is None:
            return {}
        peaks = {"peaks": "measured", "peak_gb_s": 1, "peak_tflops": 1, "ridge": 1, "intensity": 0}
        work = Work(product_flops=0, other_flops=0, moved_bytes=1)
        roof = Roofline(
            work=work,
            precision="fp32",
            bound="memory",
            least_us=self._floor_us,
            sol_pct=50,
            **peaks,
        )
        counts = {"launch_count": 1, "device_us": 1, "own_us": 1}
        return {
            "target": "cuda",
            "profile": Profile(inputs=[], launches=[], roofline=roof, **counts),
        }


class Author:
    """`write` gets the number of the reply, and gives a file or nothing."""

    agent, secrets = Agent(model="test/author"), Secrets()

    def __init__(self, write):
        self._write, self._numbers, self.asked = write, itertools.count(1), []

    def reply(self, episode, call):
        self.asked.append((episode.name, len(episode.turns)))
        number = next(self._numbers)
        if (code := self._write(number)) is None:
            return ModelReply(text="I am done.", cost_usd=0.25)
        arguments = json.dumps({"kernel_code": f"{code}# {number}\n"})
        made = [ToolCall(id="c", name="profile_kernel", arguments=arguments)]
        return ModelReply(text=f"Idea {number}.", calls=made, cost_usd=0.25, tokens=Tokens(input=9))


def search(root, *authors, start=None, judge=None, task=TASK, **settings):
    plan = Plan(problem="ramp", model=ModelOptions(model=""))
    episodes = SearchEpisodes(RunFolder(root), plan, task, (judge or TextJudge()).open)
    retries = RetryPolicy(retries=0)
    proposers = {f"m{n}": Proposer(each, retries) for n, each in enumerate(authors)}
    settings = SearchSettings(**{"parallel": 1, "turns": 2} | settings)
    searcher = Searcher(episodes, proposers, settings, start)
    return searcher.conclude(searcher.search()), searcher


def steps(searcher):
    return [each.header.step for each in searcher.steps.values()]


def improving(number):
    return kernel(max(round(1000 * 0.95**number), 1))


def test_the_evaluations_are_kept_exactly_by_episodes_that_run_side_by_side(tmp_path):
    together, arrivals = threading.Barrier(3), itertools.count()

    def write(number):
        if next(arrivals) < 3:
            together.wait(60)
        return improving(number)

    authors = [Author(write), Author(write)]
    result, _ = search(tmp_path, *authors, evaluations=23, parallel=3, turns=4)
    assert (result.evaluations, result.stopped, result.cost_usd) == (23, "evaluations", 23 * 0.25)
    assert min(len(each.asked) for each in authors) >= 11


def test_an_episode_starts_from_its_parent_with_notes_and_cannot_submit(tmp_path):
    author = Author(lambda n: kernel(900 - 100 * n, "# wrong\n" * (n == 2)))
    _, searcher = search(tmp_path, author, start=kernel(1000), evaluations=4)
    last = searcher.steps["0003--refine"]
    assert (last.header.step.parent, last.header.step.line) == ("0002--refine", 1)
    assert "```python\nUS = 800\n# 1\n```\n\ncorrect: It is right." in last.prompt.user
    assert re.search(r"- k\w+ \(from k\w+\): incorrect: It is wrong. Idea 2.", last.prompt.user)
    shown = f"{last.prompt.model_dump_json()} {searcher.steps['0002--refine'].turns[0].notice}"
    assert "submit_kernel" not in shown
    assert not row_of(last).judged
    assert str(last.header.judge["seed"]) not in shown


def test_the_printed_speedup_is_not_the_luckiest_of_the_search(tmp_path):
    judge = TextJudge(noise=0.1)
    result, searcher = search(
        tmp_path, Author(lambda _: kernel(1000)), judge=judge, evaluations=60, patience=99
    )
    assert max(searcher.history.ranked()[0].speedups) > 1.2 > result.speedup
    (practice_seed,) = {seed for tool, _, seed in judge.calls if tool != "submit_kernel"}
    assert [tool for tool, _, seed in judge.calls if seed != practice_seed] == ["submit_kernel"]
    assert result.speedup == result.verdict.timing.speedup


@pytest.mark.parametrize("fault", ["wrong", "unlucky"])
def test_the_fastest_does_not_win_if_it_fails_at_any_time(tmp_path, fault):
    author = Author(lambda n: kernel(1, f"# {fault}\n") if n == 2 else kernel(100 * n))
    assert search(tmp_path, author, evaluations=4)[0].code == kernel(100, "# 1\n")


def test_the_start_stays_unless_another_is_clearly_faster(tmp_path):
    result, _ = search(tmp_path, Author(lambda _: kernel(995)), start=kernel(1000), evaluations=3)
    assert (result.code, result.verdict) == (kernel(1000), result.start_verdict)


def test_a_start_that_fails_is_handed_out_to_be_mended(tmp_path):
    start = kernel(5, "# wrong\n")
    result, searcher = search(tmp_path, Author(improving), start=start, evaluations=2)
    assert "Make it correct on this device" in searcher.steps["0002--refine"].prompt.user
    assert (result.status, result.start_verdict) == ("correct", None)


def test_a_stalled_line_gives_way_to_other_designs_and_a_plateau_ends_the_search(tmp_path):
    result, searcher = search(tmp_path, Author(lambda n: kernel(500 + n)), turns=1, patience=30)
    assert (result.stopped, result.episodes) == ("plateau", 31)
    refined = Counter(step.line for step in steps(searcher) if step.kind == "refine")
    assert refined[1] == 8
    assert len(refined) == 3
    assert {step.kind for step in steps(searcher)[-5:-1]} == {"explore"}


def test_a_model_that_tries_nothing_ends_with_no_kernel(tmp_path):
    result, _ = search(tmp_path, author := Author(lambda _: None), patience=3)
    assert (result.status, result.stopped, result.exit_code) == ("no_kernel", "plateau", 1)
    assert len(author.asked) == 3


def test_calls_that_give_no_verdict_use_up_the_budget_too(tmp_path):
    author = Author(improving)
    result, _ = search(tmp_path, author, evaluations=3, tools="run_correctness")
    assert (result.stopped, result.evaluations, len(author.asked)) == ("evaluations", 0, 3)


def test_it_stops_near_the_floor_and_at_its_cost_and_its_time(tmp_path):
    result, _ = search(tmp_path / "a", Author(improving), judge=TextJudge(floor_us=700))
    assert (result.stopped, result.code) == ("floor", kernel(735, "# 6\n"))
    result, _ = search(tmp_path / "b", Author(improving), cost_usd=1.25)
    assert (result.stopped, result.cost_usd, result.evaluations) == ("cost", 1.25, 5)
    result, _ = search(tmp_path / "b", author := Author(improving), seconds=1e-6)
    assert (result.stopped, author.asked, result.exit_code) == ("time", [], 0)


def test_a_kernel_that_lists_its_constants_is_tuned_once_even_with_no_model(tmp_path):
    result, searcher = search(tmp_path, start=kernel(50, "TUNE = {'US': [7, 50]}\n"))
    assert [step.kind for step in steps(searcher)] == ["start", "tune", "final", "final"]
    assert (result.stopped, result.speedup) == ("no_model", pytest.approx(1000 / 7))
    assert result.start_verdict.timing.speedup == 20


def test_a_finished_search_costs_nothing_again_and_a_larger_budget_goes_on(tmp_path):
    first, _ = search(tmp_path, Author(improving), evaluations=5)
    again, _ = search(
        tmp_path, author := Author(improving), judge=(judge := TextJudge()), evaluations=5
    )
    assert (author.asked, judge.calls, again.verdict) == ([], [], first.verdict)
    more, _ = search(tmp_path, author := Author(lambda n: improving(9 + n)), evaluations=8)
    assert (more.evaluations, len(author.asked)) == (8, 3)
    assert more.speedup > first.speedup


def test_the_folder_of_another_search_is_refused(tmp_path):
    search(tmp_path, Author(improving), evaluations=1)
    with pytest.raises(StatusError, match="had another device and start"):
        search(tmp_path, start="x", task=TASK.model_copy(update={"device": "Another"}))


def test_a_failing_model_is_dropped_and_its_episodes_wait_for_the_next_run(tmp_path):
    def down(_):
        raise ProviderFault(FaultKind.SERVER, "It is down")

    result, _ = search(tmp_path / "a", Author(improving), broken := Author(down), evaluations=20)
    assert (result.evaluations, result.exit_code, len(broken.asked)) == (20, 0, 3)
    result, _ = search(tmp_path / "b", Author(down), start=kernel(9), evaluations=7)
    assert (result.stopped, result.fault, result.exit_code) == ("fault", "It is down.", 3)
    result, _ = search(tmp_path / "b", Author(improving), start=kernel(9), evaluations=7)
    assert (result.evaluations, result.episodes, result.exit_code) == (7, 4, 0)


def test_a_broken_judge_stops_it_and_no_kernel_is_blamed(tmp_path):
    result, searcher = search(tmp_path, Author(lambda _: "broken"))
    assert (result.fault, result.evaluations, result.exit_code) == ("The GPU is gone.", 0, 3)
    assert len(searcher.steps) == 3


@pytest.mark.parametrize("tools", ["single-turn", "submit_kernel"])
def test_a_model_that_is_left_no_tool_is_asked_for_a_code_block(tmp_path, tools):
    prompts = [
        search(tmp_path / each, Author(lambda _: None), patience=1, tools=each)[1]
        .steps["0001--explore"]
        .prompt
        for each in (tools, "text")
    ]
    assert prompts[0] == prompts[1]
