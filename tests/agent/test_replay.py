"""Replay files, recorded episodes as replays, and the built-in ones."""

import json
import re
from pathlib import Path

import pytest

from kettle.agent import replay_file
from kettle.agent.providers.replay import ReplayProvider
from kettle.agent.replay_file import BUILT_IN, read_replay
from kettle.record.errors import StatusError
from kettle.record.events import Ending, Tokens
from kettle.record.folder import RunFolder
from tests.support.episodes import ListProvider, play, turn

REPLAY = """\
[[turn]]
reasoning = "Tiles of 4 µs."
[[turn.call]]
tool = "get_gpu_specs"
[[turn.call]]
tool = "compile_kernel"
kernel_file = "kernels/first.py"
arguments = { depth = 2 }

[[turn]]
text = "Done."
[[turn.call]]
tool = "submit_kernel"
kernel_code = '''
correct 2
\\n'''
"""
EDIT = '[[turn]]\n[[turn.call]]\ntool = "t"\nkernel_code = "aba"\n[[turn.call.edit]]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_plays_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/first.py").write_text("built\n", encoding, newline=newline)
    (tmp_path / "turns.toml").write_text(REPLAY, encoding, newline=newline)
    episode = play(tmp_path, ReplayProvider(str(tmp_path / "turns.toml")))
    first = episode.turns[0].reply
    assert first.reasoning == "Tiles of 4 µs."
    assert json.loads(first.calls[1].arguments) == {"depth": 2, "kernel_code": "built\n"}
    assert episode.submission.code == "correct 2\n\\n"
    assert (episode.header.agent.replay, episode.tokens, episode.cost_usd) == (True, None, None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "it has no turns"),
        ("[[turn]]\ntext = oops", "not valid TOML.*line 2"),
        ("```toml\n[[turn]]\n```", "remove the code fence"),
        ("[[Turn]]\n[[Turn.Call]]", "turn 1, call 1 names no tool"),
        ("format = 2\nnew = 1", "has format 2"),
        ("[[turns]]", "unknown key 'turns'; the nearest is 'turn'"),
        ("[turn]", "turn must be a list of tables"),
        (EDIT + 'old = "b"', "edit 1 needs both old and new"),
        (EDIT + 'old = "a"\nnew = ""', "must stand once in the kernel, and stands 2 times"),
        ("turn = [1]", "turn 1 must be a table"),
        ("[[turn]]\n[[turn]]\ntext = 3", "in turn 2, text must be a string"),
        ("[[turn]]\n[[turn.call]]", "turn 1, call 1 names no tool"),
        ("[[turn]]\ncall = [{tool='a', kernel_code='', kernel_file=''}]", "keep one"),
        ("[[turn]]\ncall = [{tool='a', kernel_file='gone.py'}]", "turn 1, call 1.*gone.py"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, said):
    (tmp_path / "turns.toml").write_text(text)
    with pytest.raises(StatusError, match=said) as caught:
        ReplayProvider(str(tmp_path / "turns.toml"))
    assert caught.value.status.exit_code == 2


@pytest.mark.parametrize("levels_up", [0, 1, 3])
def test_a_recorded_episode_replays_without_its_tokens_or_cost(tmp_path, levels_up):
    paid = {"tokens": Tokens(input=5), "cost_usd": 0.5, "text": "Hello"}
    first = play(
        tmp_path, ListProvider(turn("get_gpu_specs", **paid), turn("submit_kernel correct"))
    )
    log = RunFolder(tmp_path).log(first.name)
    again = play(tmp_path, ReplayProvider(str([log, *log.parents][levels_up])))
    assert [each.reply.calls for each in again.turns] == [each.reply.calls for each in first.turns]
    assert (again.turns[0].reply.text, again.exit_code) == ("Hello", 0)
    assert (again.tokens, again.turns[0].reply.cost_usd) == (None, None)


def test_a_replay_that_runs_out_ends_unsubmitted(tmp_path):
    (tmp_path / "turns.toml").write_text("[[turn]]\ntext = 'Hello'")
    episode = play(tmp_path, ReplayProvider(str(tmp_path / "turns.toml")))
    assert (episode.end.ending, episode.exit_code) == (Ending.STOPPED, 1)


def test_a_built_in_name_picks_the_targets_variant(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_file, "BUILT_IN", tmp_path)
    for name in ("both-cpu", "both-cuda", "one-cuda", "plain"):
        (tmp_path / f"{name}.toml").write_text(f"[[turn]]\ntext = '{name}'")
    assert ReplayProvider("both").turns("cpu")[0].text == "both-cpu"
    assert ReplayProvider("both").turns("cuda")[0].text == "both-cuda"
    assert ReplayProvider("plain").turns("cuda")[0].text == "plain"
    with pytest.raises(StatusError, match="no variant for the cpu target"):
        ReplayProvider("one").turns("cpu")
    with pytest.raises(StatusError, match=r"no replay other.*\(both, one, plain, best-known\)"):
        ReplayProvider("other")


@pytest.mark.parametrize("path", sorted(BUILT_IN.glob("*.toml")), ids=lambda path: path.stem)
def test_each_built_in_replay_ends_with_a_submission(path):
    assert read_replay(path)[-1].calls[-1].name == "submit_kernel"


def test_the_manuals_example_reads(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/episodes.md").read_text()
    (tmp_path / "turns.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    (tmp_path / "first.py").write_text("")
    turns = read_replay(tmp_path / "turns.toml")
    assert [reply.calls[0].name for reply in turns] == ["run_correctness", "submit_kernel"]


def test_edits_apply_in_their_order(tmp_path):
    edits = 'old = "b"\nnew = "cd"\n[[turn.call.edit]]\nold = "da"\nnew = ""'
    (tmp_path / "turns.toml").write_text(EDIT + edits)
    call = read_replay(tmp_path / "turns.toml")[0].calls[0]
    assert json.loads(call.arguments) == {"kernel_code": "ac"}


def test_the_best_known_kernels_are_whole_submissions():
    replay = ReplayProvider("best-known")
    (call,) = replay.turns("cuda", "selective_scan")[0].calls
    code = json.loads(call.arguments)["kernel_code"]
    assert call.name == "submit_kernel" and "__global__" in code and "read_text" not in code
    with pytest.raises(StatusError, match="plays only mla_attention, mla_expansion"):
        replay.turns("cuda", "rmsnorm_residual_gate")
