"""Reward functions and the environment, on the real judge."""

import asyncio
import importlib.util
import inspect
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy
import pytest
from openai.types.chat import ChatCompletionMessage

import kettle
from kettle import rl
from kettle.agent.prompts import EXAMPLES
from kettle.api.pool import _SHARED, shared_pool
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from kettle.tools.workbench import Workbench
from tests.api.tiny import PROBLEM as DOUBLE
from tests.api.tiny import RIGHT, WRONG, candidate, heed_ctrl_c

TRIPLE, BROKEN = DOUBLE.replace("x * 2", "x * 3"), "class Model(\n"
FOR_GPU = candidate("x.cuda() * 2")
CHEAP = {"target": "cpu", "allow_pytorch": True}


@pytest.fixture(scope="module", autouse=True)
def _close_the_process_pool():
    yield
    shared_pool().close()
    _SHARED.clear()


def calling(tool, code):
    function = {"name": tool, "arguments": {"kernel_code": code}}
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}


def test_trl_gets_a_reward_for_each_row_and_copies_are_judged_once(tmp_path, caplog):
    (file := tmp_path / "right.py").write_text(RIGHT)
    rows = [
        (DOUBLE, f"```python\n{RIGHT}```", 0.5),
        (TRIPLE, RIGHT, 0),
        (DOUBLE, [{"role": "assistant", "content": f"Look:\n\n```py\n{RIGHT}\n```"}], 0.5),
        (DOUBLE, str(file), 0),
        (BROKEN, RIGHT, None),
    ]
    problems, completions, expected = zip(*rows, strict=True)
    seen, logged = [], {}
    function = rl.RewardFunction(lambda v: seen.append(v) or rl.Reward()(v), timing=False, **CHEAP)
    hooks = {"log_metric": logged.__setitem__, "log_extra": logged.__setitem__}
    rewards = function(
        prompts=[""] * 5, completions=completions, problem=problems, level=[1] * 5, **hooks
    )
    assert rewards == list(expected)
    assert seen[0] is seen[2]
    assert logged["kettle_status"] == [
        "correct",
        "incorrect",
        "correct",
        "syntax_error",
        "bad_problem",
    ]
    assert (logged["kettle/correct"], logged["kettle/bad_problem"]) == (0.4, 0.2)
    assert "1 of 5 completions are bad_problem" in caplog.text


def test_a_completion_that_never_leaves_the_prompts_reasoning_has_no_answer():
    function = rl.RewardFunction(timing=False, **CHEAP)
    assert function(["<think>\n"], [f"```\n{RIGHT}```"], problem=[DOUBLE]) == [0]


def test_a_server_that_is_down_is_no_failure_and_the_function_pickles():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        pool = kettle.Pool(remote=f"http://127.0.0.1:{unheard.getsockname()[1]}", token="t")
        function = pickle.loads(pickle.dumps(rl.RewardFunction(pool=pool, unjudged=-1)))
        (verdict,) = function.verdicts([DOUBLE], [RIGHT])
    assert function.__name__ == "kettle"
    assert (verdict.status, function.reward_for(verdict)) == ("not_judged", -1)


def test_the_async_forms_give_the_same_rewards():
    function = rl.AsyncRewardFunction(timing=False, **CHEAP)
    one = {"solution_str": RIGHT, "ground_truth": DOUBLE, "timing": False, **CHEAP}

    async def both():
        batch = function(completions=[WRONG, RIGHT, RIGHT], problem=[DOUBLE, DOUBLE, BROKEN])
        return await asyncio.gather(batch, rl.acompute_score(**one))

    assert asyncio.run(both()) == [[0, 0.5, None], rl.compute_score(**one)]
    # These are the tests by which TRL and verl choose to await.
    assert all(map(inspect.iscoroutinefunction, (function.__call__, rl.acompute_score)))


def test_too_many_unjudged_rewards_in_a_row_stop_the_trainer():
    function = rl.RewardFunction(max_unjudged=3, unjudged=0, timing=False, **CHEAP)

    def verl(problem):
        return rl.compute_score("k", RIGHT, problem, max_unjudged=3, timing=False, **CHEAP)["score"]

    for reward in (verl, lambda problem: function(completions=[RIGHT], problem=[problem])[0]):
        assert list(map(reward, ["gone.py"] * 2 + [DOUBLE] + ["gone.py"] * 2)) == [0, 0, 0.5, 0, 0]
        with pytest.raises(rl.Refusal, match=r"last 3 completions were not judged.*gone\.py"):
            reward("gone.py")
    patient = rl.RewardFunction(max_unjudged=None)
    assert patient(completions=[""] * 200, problem=["gone.py"] * 200) == [None] * 200


def test_needing_a_gpu_is_a_failure_only_where_cpp_was_asked_for():
    function = rl.RewardFunction(timing=False, **CHEAP)
    rewards = function(completions=[FOR_GPU] * 2, problem=[DOUBLE] * 2, backend=["cpp", "cuda"])
    assert rewards == [0, None]


def test_a_rows_back_end_is_the_language_of_its_request(monkeypatch):
    pool, seen = kettle.Pool(1), []
    reply = kettle.Verdict(status="incorrect", message="")
    monkeypatch.setattr(
        pool.executor, "execute", lambda r: seen.append(r.options.language) or reply
    )
    function = rl.RewardFunction(pool=pool, target="cpu")
    function(completions=[RIGHT] * 3, problem=[DOUBLE] * 3, backend=["triton", None, "other"])
    assert seen == ["triton", "cpp"]


def test_verl_can_load_the_file_pickle_the_function_and_call_it_both_ways():
    spec = importlib.util.spec_from_file_location("custom_module_1", rl.__file__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    settings = {"reward": {"wrong": -1}, "timing": False, **CHEAP}
    score = pickle.loads(pickle.dumps(partial(module.compute_score, **settings)))
    one = score(data_source="kettle", solution_str=RIGHT, ground_truth=BROKEN, extra_info={})
    many = score(
        data_sources=numpy.array(["kettle"] * 3, dtype=object),
        solution_strs=[RIGHT, "No.(", FOR_GPU],
        ground_truths=[DOUBLE] * 3,
        extra_infos=numpy.array([{}, {}, {"backend": "cuda"}]),
    )
    assert one == {
        "score": -1,
        "acc": 0,
        "not_judged": 0,
        "bad_problem": 1,
        "status": "bad_problem",
    }
    assert [(each["score"], each["status"]) for each in many] == [
        (0.5, "correct"),
        (-1, "syntax_error"),
        (-0.25, "not_judged"),
    ]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: rl.RewardFunction()(prompts=["a"], completions=["b"]), "problem="),
        (lambda: rl.RewardFunction()(completions=["b"], problem=["a", "b"]), "2 problems"),
        (lambda: rl.RewardFunction(presicion="fp16"), "presicion"),
        (lambda: rl.RewardFunction(pool=kettle.Pool(), remote="http://127.0.0.1"), "not both"),
        (lambda: rl.Environment(pool="http://127.0.0.1"), "remote="),
        (lambda: rl.RewardFunction(rl.Reward), r"Reward\(\)"),
        (lambda: rl.Environment(rl.Reward), r"Reward\(\)"),
        (lambda: rl.compute_score("kettle", "a", "b", remoet="c"), "remoet"),
        (lambda: rl.Environment(max_turns=0), "turns"),
        (lambda: rl.Environment(tools="many"), "single-turn"),
        (lambda: rl.Environment(backend="cpp", target="cuda"), "cpu target"),
        (lambda: rl.Environment().step("Hello."), "reset"),
    ],
)
def test_wrong_use_is_refused_at_once(make, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        make()


def test_rows_hold_the_prompt_and_a_name_that_finds_the_problem(tmp_path):
    (file := tmp_path / "double.py").write_text(DOUBLE)
    own, built_in = rl.dataset_rows([file, "rmsnorm_residual_gate"], backend="cpp")
    assert [message["role"] for message in own["prompt"]] == ["system", "user"]
    assert "float32[8, 33]" in own["prompt"][1]["content"]
    assert own["problem"] == own["reward_model"]["ground_truth"] == str(file)
    assert built_in["problem"] == "rmsnorm_residual_gate"
    assert rl.dataset_rows("rmsnorm*", levels=2, variants="small", backend="cpp") == [built_in]
    file.write_text(BROKEN)
    with pytest.raises(rl.Refusal, match=r"double\.py"):
        rl.dataset_rows(file)


def test_a_recorded_episode_from_a_wrong_kernel_to_a_submission(tmp_path):
    with rl.Environment(max_turns=4, out=tmp_path, model="step-7", **CHEAP) as env:
        start = env.reset(DOUBLE)
        with pytest.raises(ValueError, match="has the form"):
            env.step({"tool_calls": ["run_correctness"]})
        idle = env.step("I could use\n```python\nx + x\n```")
        wrong = env.step(reply := calling("run_correctness", WRONG))
        text = f"<think>Twice.</think>```python\n{RIGHT}```"
        last = env.step(ChatCompletionMessage(role="assistant", content=text))
    assert [len(start.messages), start.tools[-1]["function"]["name"]] == [2, "submit_kernel"]
    assert (idle.done, idle.verdict, wrong.done, wrong.reward) == (False, None, False, 0)
    assert wrong.verdict.status == "incorrect"
    assert wrong.messages == [*idle.messages, reply, *wrong.new_messages]
    assert [message["role"] for message in wrong.new_messages] == ["tool", "user"]
    assert (last.done, last.ending, last.verdict.status) == (True, "submitted", "correct")
    assert last.reward == rl.Reward()(last.verdict) >= 0.5
    (episode,) = map(read_episode, RunFolder(tmp_path).logs())
    assert (episode.header.agent.model, episode.turns[2].reply.reasoning) == ("step-7", "Twice.")
    assert episode.submission.verdict == last.verdict


def test_many_environments_share_one_judge():
    def play(number):
        env = rl.Environment(rl.Reward(wrong=-1), max_turns=1, **CHEAP)
        env.reset(DOUBLE)
        step = env.step(calling("run_correctness", "\n" * number + "def ("))
        return step.verdict.diagnostics[0].line, step.ending, step.reward

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(play, range(16))) == [(n + 1, "turn_limit", -1) for n in range(16)]


def test_endings_that_are_not_the_models_have_no_reward(tmp_path, monkeypatch):
    # The sanitizer cannot run on the CPU, which is the machine's fault.
    env = rl.Environment(out=tmp_path, sanitize=True, **CHEAP)
    env.reset(DOUBLE)
    with pytest.raises(rl.Refusal):
        env.reset(BROKEN)
    env.reset(DOUBLE)
    step = env.step(calling("submit_kernel", RIGHT))
    assert (step.done, step.ending, step.reward) == (True, "not_judged", None)
    env.reset(DOUBLE)
    heed_ctrl_c()
    monkeypatch.setattr(Workbench, "call", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        env.step(calling("submit_kernel", RIGHT))
    endings = [read_episode(log).end.ending for log in RunFolder(tmp_path).logs()]
    assert endings == ["interrupted", "not_judged", "interrupted"]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("trl"), reason="needs TRL")
def test_grpo_learns_from_the_judge(tmp_path):
    """The model's few tokens are whole answers, so that it has a right one to find."""
    import tokenizers
    import transformers

    kernel = (EXAMPLES / "cpp.py.txt").read_text()
    answers = [kernel, kernel.replace("x, self.slope", "x, 2.0"), "I cannot do that.", "?"]
    words = tokenizers.models.WordLevel({text: n for n, text in enumerate(answers)}, "?")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token="?", pad_token="?"
    )
    tokenizer.chat_template = "I cannot do that."
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=4, num_hidden_layers=1, eos_token_id=3, **sizes)
    transformers.set_seed(0)
    for part in (tokenizer, transformers.LlamaForCausalLM(config)):
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "ramp.py").write_text((EXAMPLES / "problem.py.txt").read_text())
    flags = "ramp.py --model model --out out --steps 4 --generations 16 --max-tokens 1"
    script = Path(__file__).parents[2] / "examples" / "grpo.py"
    subprocess.run(
        [sys.executable, script, *flags.split(), "--learning-rate", "0.05"],
        cwd=tmp_path,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )
    history = json.loads((tmp_path / "out" / "trainer_state.json").read_text())["log_history"]
    shares = [entry["kettle/correct"] for entry in history if "kettle/correct" in entry]
    assert len(shares) == 4
    assert 0 < shares[0] < 0.6 < shares[-1]


def test_an_environment_with_text_a_prompt_and_a_small_context(tmp_path):
    own = {"system_prompt": "", "task_template": "Go: {{ source }}", "temperature": 0.8}
    with rl.Environment(
        tools="text", max_turns=3, keep_turns=1, out=tmp_path, **own, **CHEAP
    ) as env:
        step = env.reset(DOUBLE)
        assert (step.messages, step.tools) == ([{"role": "user", "content": f"Go: {DOUBLE}"}], [])
        env.step(f"```python\n{RIGHT}```")
        step = env.step("No code.")
        assert [each["content"][:8] for each in step.messages[1:]] == ["No code.", "Your rep"]
        step = env.step(f"```python\n{BROKEN}```")
    assert (step.ending, step.verdict.status, step.reward >= 0.5) == ("submitted", "correct", True)
    header = read_episode(RunFolder(tmp_path).logs()[0]).header
    assert (header.agent.temperature, header.agent.keep_turns) == (0.8, 1)


def test_rows_take_a_prompt_and_can_leave_tools_unnamed(tmp_path):
    (problem := tmp_path / "double.py").write_text(DOUBLE)
    (row,) = rl.dataset_rows(problem, tools="text", task_template="Go: {{ source }}", **CHEAP)
    system, user = (message["content"] for message in row["prompt"])
    assert ("submit_kernel" in system, "one reply" in system, user) == (
        False,
        True,
        f"Go: {DOUBLE}",
    )
