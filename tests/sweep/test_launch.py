"""Whole sweeps in one process: resuming, changes, faults, the cap and the disk."""

import errno
import io
import json
import os
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from kettle.record import index
from kettle.record import log as log_module
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.plan import read_plan
from kettle.record.verdict import Status
from kettle.sweep.config import read_config
from kettle.sweep.launch import preview
from kettle.sweep.progress import SweepProgress
from kettle.sweep.resume import plan_resume
from kettle.tools.requests import CallReply
from tests.support import wire
from tests.support.episodes import TASK, WordBench
from tests.support.server import Send, error
from tests.support.sweeps import wait_for
from tests.support.wire import Say

FORMAT_1 = Path(__file__).parents[1] / "record" / "format_1"
# A reply has 1,000 tokens in and 100 out, so it costs a dollar.
DOLLAR = "prices = { input = 900, output = 1000 }"


def logs(site):
    return {log: log.read_bytes() for log in site.folder.logs()}


def test_each_cell_is_one_episode_and_a_second_run_does_nothing(site, monkeypatch):
    site.write('samples = 2\nprecisions = ["fp32", "bf16"]', problems=2, a="", b='label = "B"')
    tally = site.run()
    assert (tally.total, tally.correct, tally.exit_code) == (16, 16, 0)
    headers = {episode.name: episode.header for episode in site.episodes()}
    assert {
        name: (h.task.problem, h.cell.label, h.task.precision, h.cell.sample)
        for name, h in headers.items()
    } == {
        p.episode: (p.problem, p.label, p.precision, p.sample)
        for p in read_plan(site.folder).episodes
    }
    assert sum(job.route == "task" for job in site.jobs) == 4
    assert "unknown cost: 32" in str(tally)
    before = logs(site)
    monkeypatch.setattr(index, "read_episode", lambda _: pytest.fail("a log was read again"))
    assert site.run().correct == 16
    assert (logs(site), len(site.server.requests)) == (before, 32)


def test_a_problem_has_one_secret_seed_for_all_models_and_runs(site):
    site.write(problems=2, a="")
    site.run()
    site.write("samples = 2", problems=2, a="", b="")
    assert site.run().scored == 8
    assert "samples was 1 and is 2; model chat/b is new" in site.said
    seeds = {(job.name, job.options.seed) for job in site.jobs}
    assert len(seeds) == len({seed for _, seed in seeds}) == 2
    shown = str([request.body for request in site.server.requests]) + site.said
    secrets = [read_plan(site.folder).seed, *(seed for _, seed in seeds)]
    assert not any(str(seed) in shown for seed in secrets)


def test_a_log_cut_at_any_point_is_finished_without_a_second_call(site):
    site.write()
    site.run()
    [(log, whole)] = logs(site).items()
    ends = [index + 1 for index, byte in enumerate(whole) if byte == 10]
    for size in (0, *ends[:-1], *(end - 9 for end in ends)):
        log.write_bytes(whole[:size])
        kept = whole[: whole.rfind(b"\n", 0, size) + 1]
        paid, asked = kept.count(b'"type":"reply"'), len(site.server.requests)
        assert site.run().correct == 1
        assert len(site.server.requests) - asked == 2 - paid
        assert not paid or log.read_bytes().startswith(kept)


def test_a_damaged_log_is_named_and_kept(site):
    site.write("samples = 2")
    site.run()
    log = site.folder.logs()[0]
    log.write_bytes(damaged := log.read_bytes().replace(b'{"type":"reply"', b"{", 1))
    tally = site.run()
    assert (tally.scored, tally.exit_code, log.read_bytes()) == (1, 3, damaged)
    assert "line 2 is damaged" in site.said


@pytest.mark.parametrize(
    ("top", "model", "said"),
    [
        ("limits.turns = 3", "", "limits.turns was unset and is 3"),
        ("judge.measure = []", "", 'judge.measure was ["sol"] and is []'),
        ("seed = 4", "", "seed changed"),
        ("", 'reasoning_effort = "high"', 'reasoning_effort of model x was unset and is "high"'),
    ],
)
def test_a_change_that_would_alter_episodes_is_refused(site, top, model, said):
    site.write(m='label = "x"')
    site.run()
    before = logs(site), site.folder.plan.read_bytes()
    site.write(top, m=f'label = "x"\n{model}')
    with pytest.raises(StatusError, match="another --out") as raised:
        site.run()
    assert said in str(raised.value)
    assert (logs(site), site.folder.plan.read_bytes()) == before


def test_a_problem_that_changed_while_it_was_left_out_is_refused(site):
    site.write(problems=2)
    site.run()
    site.write(problems=1)
    assert (site.run().total, len(read_plan(site.folder).episodes)) == (1, 2)
    (site.root / "p1.py").write_text("# other\n")
    site.write(problems=2)
    with pytest.raises(StatusError, match="text of problem p1 changed"):
        site.run()


@pytest.mark.parametrize("fault", [error(401), error(429, code="insufficient_quota"), error(404)])
def test_a_dead_model_stops_at_once_and_alone_and_can_be_mended(site, fault):
    working = site.server.rule
    site.server.rule = lambda r: fault if r.body["model"] == "dead" else working(r)
    site.write("samples = 10", good="", dead='label = "x"\nconcurrency = 2')
    tally = site.run()
    assert (tally.scored, tally.exit_code, "x is stopped" in site.said) == (10, 3, True)
    assert sum(request.body["model"] == "dead" for request in site.server.requests) <= 2
    site.write("samples = 10", good="", mended='label = "x"')
    assert site.run().correct == 20
    assert {e.header.agent.model for e in site.episodes()} == {"chat/good", "chat/mended"}


def test_a_providers_fault_is_tried_again_at_the_end_of_the_queue(site):
    site.server.script = [error(500)]
    site.write("samples = 2", m="retries = 0\nconcurrency = 1")
    assert (site.run().correct, len(site.server.requests)) == (2, 5)


def test_a_server_that_is_down_is_given_up(site):
    site.server.rule = lambda _: error(503)
    site.write(problems=30, m="retries = 0\nconcurrency = 1")
    assert (site.run().scored, len(site.server.requests)) == (0, 8)
    assert "problem after problem" in site.said


def test_hopeless_problems_stop_one_command_and_not_the_next(site):
    refused = StatusError(Status.NOT_JUDGED, "It does not fit.")
    site.meddle = lambda job: None if job.name == "p9" else refused
    site.write(problems=10, m="concurrency = 1")
    assert (site.run().scored, "The judge is stopped" in site.said) == (0, True)
    tally = site.run()
    assert (tally.scored, tally.faults, "stopped" in site.said) == (1, {"not_judged": 9}, False)


@pytest.mark.parametrize(("failures", "scored"), [(2, 1), (5, 1), (6, 0)])
def test_a_machines_fault_is_retried_and_never_shown_to_the_model(site, failures, scored):
    def flaky(job):
        if job.route == "call" and sum(each.route == "call" for each in site.jobs) <= failures:
            return CallReply(result=WordBench().call(job.tool, {"kernel_code": "not_judged"}))
        return None

    site.meddle = flaky
    site.write()
    assert site.run().scored == scored
    assert (site.run().correct, len(site.server.requests)) == (1, 2)
    assert "not_judged" not in str(site.server.requests[1].body)


def test_a_bad_problem_is_recorded_costs_nothing_and_can_be_mended(site):
    refused = StatusError(Status.BAD_PROBLEM, "It has no \x1b[31mModel.")
    site.meddle = lambda job: refused if job.problem == "# p0.py\n" else None
    site.write("samples = 2", problems=2)
    tally = site.run()
    assert (tally.scored, tally.exit_code, len(site.server.requests)) == (2, 2, 4)
    assert [e.end.ending for e in site.episodes()[:2]] == ["bad_problem"] * 2
    assert site.said.count(r"It has no \x1b[31mModel.") == 1
    (site.root / "p0.py").write_text("# mended\n")
    assert site.run().correct == 4


def test_a_back_end_that_is_not_installed_costs_nothing(site):
    task = TASK.model_copy(update={"backends": {"cpp": "13"}})
    site.meddle = lambda job: None if job.route == "call" else task
    site.write('backends = ["triton", "cpp"]')
    assert (site.run().correct, len(site.server.requests)) == (1, 2)
    assert "Triton is not installed" in site.said


def test_the_cap_counts_earlier_runs_and_spares_free_models(site):
    free = "prices = { input = 0, output = 0 }"
    for cap_usd, scored in ((5, 2), (5, 2), (8, 4), (100, 6)):
        site.write(f"samples = 6\nmax_cost_usd = {cap_usd}", m=f"{DOLLAR}\nconcurrency = 1", f=free)
        tally = site.run()
        paid = sum(request.body["model"] == "m" for request in site.server.requests)
        assert (tally.scored - 6, tally.budget.spent_usd) == (scored, paid)
        assert paid == min(cap_usd, 12)


def slowly(site):
    """Calls last long enough to be in flight together."""
    working = site.server.rule
    site.server.rule = lambda request: time.sleep(0.15) or working(request)


@pytest.mark.parametrize("prices", [DOLLAR, "prices = { input = 1000, output = 0 }"])
def test_with_64_episodes_in_flight_the_cap_holds_and_again_after_a_resume(site, prices):
    slowly(site)
    for cap_usd, paid in ((3, 3), (3, 3), (6.5, 7)):
        model = f"{prices}\nconcurrency = 64\nmax_output_tokens = 100"
        site.write(f"samples = 64\nmax_cost_usd = {cap_usd}", m=model)
        assert site.run().budget.spent_usd == len(site.server.requests) == paid


def test_a_cheap_first_call_does_not_let_dear_ones_start_together(site):
    cheap = wire.Chat().reply(Say("Hm."), 1) | {
        "usage": {"prompt_tokens": 1, "completion_tokens": 1}
    }
    site.server.script = [Send(200, cheap)]
    slowly(site)
    model = "prices = { input = 0, output = 10000 }\nconcurrency = 64\nmax_output_tokens = 100"
    site.write("samples = 64\nmax_cost_usd = 3", m=model)
    assert site.run().budget.spent_usd == pytest.approx(3.01)


def test_a_resume_knows_the_dearest_call_and_the_cost_of_a_damaged_log(site):
    site.write("max_cost_usd = 9", m=DOLLAR)
    site.run()
    (log,) = site.folder.logs()
    log.write_text(log.read_text().replace('{"type":"result"', "{damaged", 1))
    budget = plan_resume(read_config(site.config), site.root, site.folder).budget()
    assert (budget.spent_usd, budget.dearest_usd) == (2, 1)


PROMPTS = """prompts = [
    { name = "default" },
    { name = "terse", system_prompt = "@terse.txt", task_template = "Go: {{ source }}" },
]"""


def test_prompts_are_an_axis_that_leaves_begun_episodes_their_names(site):
    site.write()
    site.run()
    before = logs(site)
    (site.root / "terse.txt").write_text("Be terse.")
    site.write(PROMPTS)
    assert (site.run().correct, len(site.server.requests)) == (2, 4)
    assert before.items() < logs(site).items()
    assert [m["content"] for m in site.server.requests[2].body["messages"]] == [
        "Be terse.",
        "Go: # p0.py\n",
    ]
    assert {e.header.prompt_name for e in site.episodes()} == {None, "terse"}
    (site.root / "terse.txt").write_text("Be terser.")
    with pytest.raises(StatusError, match="text of prompt terse changed"):
        site.run()


def test_text_and_a_choice_of_tools_are_tool_sets_in_format_2(site):
    working = site.server.rule
    site.server.rule = lambda r: working(r) if "tools" in r.body else Say("```\ncorrect 4\n```")
    site.write('tools = ["default", "Text", ["compile_kernel"]]\nlimits.turns = 2')
    assert site.run().correct == 3
    assert {(e.header.tool_set, e.header.format, len(e.prompt.tools)) for e in site.episodes()} == {
        ("default", 1, 5),
        ("text", 2, 0),
        ("compile_kernel,submit_kernel", 2, 2),
    }
    assert read_plan(site.folder).format == 2


def test_sampling_is_sent_as_written_and_no_headers_value_is_stored(site):
    tuned = (
        'temperature = 1\nextra_body = { Top-K = 5 }\nheaders = { X-Token = "header-secret-%d" }'
    )
    site.write(m=tuned % 1)
    site.run()
    request = site.server.requests[0]
    assert (request.body["temperature"], request.body["Top-K"]) == (1, 5)
    assert request.headers["x-token"] == "header-secret-1"
    site.write("samples = 2", m=tuned % 2)
    assert site.run().correct == 2
    files = [path for path in site.folder.root.rglob("*") if path.is_file()]
    assert not any(b"header-secret" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    "line", ["temperature = 0.5", "extra_body = { top_k = 5 }", "keep_turns = 2"]
)
def test_sampling_cannot_be_added_to_a_model_that_has_begun_in_a_stored_sweep(site, line):
    site.write()
    site.run()
    plan = json.loads(site.folder.plan.read_text())
    for key in ("temperature", "top_p", "extra_body#", "keep_turns"):
        del plan["settings"]["model chat/m"][key]
    site.folder.plan.write_text(json.dumps(plan))
    site.write(m=line)
    with pytest.raises(StatusError, match=f"{line.split()[0]} of model chat/m"):
        site.run()


def test_prices_given_later_count_the_earlier_replies(site):
    site.write()
    site.run()
    site.write("samples = 2\nmax_cost_usd = 2", m=DOLLAR)
    assert (site.run().budget.spent_usd, len(site.server.requests)) == (2, 2)


def test_a_cap_needs_a_price_and_a_refused_sweep_leaves_no_folder(site):
    site.write("max_cost_usd = 1")
    assert "no known price" in preview(site.config, site.folder)[-1]
    with pytest.raises(StatusError, match="no known price"):
        site.run()
    assert not site.folder.root.exists()


def test_a_server_that_reports_no_tokens_is_stopped_under_a_cap(site):
    working = site.server.rule
    site.server.rule = lambda r: Send(200, wire.Chat().reply(working(r), 1) | {"usage": None})
    site.write("samples = 5\nmax_cost_usd = 9", m=f"{DOLLAR}\nconcurrency = 1")
    assert (site.run().scored, len(site.server.requests)) == (0, 1)
    assert "reports no tokens" in site.said


def test_model_calls_overlap_up_to_the_concurrency(site):
    working, together, threads = site.server.rule, threading.Barrier(3), set()

    def meet(request):
        together.wait(120)
        return working(request)

    site.server.rule = meet
    site.meddle = lambda _: threads.add(threading.get_ident())
    site.write("samples = 6", m="concurrency = 3")
    assert (site.run().correct, len(threads)) == (6, 3)


def test_waiting_for_a_turn_is_not_the_models_time(site):
    site.meddle = lambda job: time.sleep(0.3) if job.route == "call" else None
    site.write(m="requests_per_minute = 60")
    started = time.monotonic()
    site.run()
    elapsed_s, [episode] = time.monotonic() - started, site.episodes()
    assert elapsed_s >= 1
    assert episode.tool_s + episode.model_s <= elapsed_s - 0.6


def fill_disk_at_a_reply(monkeypatch, has_room):
    write = log_module._write

    def failing(file, line):
        if b'"type":"reply"' in line and not has_room():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(file, line)

    monkeypatch.setattr(log_module, "_write", failing)


def test_a_reply_waits_for_room_on_the_disk(site, monkeypatch):
    fill_disk_at_a_reply(monkeypatch, lambda: "The disk is full" in site.said)
    site.write()
    assert (site.run().correct, len(site.server.requests)) == (1, 2)


def test_a_disk_that_stays_full_stops_the_sweep_and_the_reserve_takes_the_replies(
    site, monkeypatch
):
    reserve = site.folder.root / ".sweep" / "reserve"
    site.write("samples = 5\nmachines.disk_wait_s = 0", m="concurrency = 2")
    with monkeypatch.context() as full:
        fill_disk_at_a_reply(full, lambda: not reserve.exists())
        assert site.run().exit_code == 3
    assert "is full; make room" in site.said
    assert sum(len(e.turns) for e in site.episodes()) == len(site.server.requests) > 0
    assert (site.run().correct, len(site.server.requests)) == (5, 10)


def test_two_sweeps_cannot_write_one_folder(site):
    go_on = threading.Event()
    site.meddle = lambda _: go_on.wait(120) and None
    site.write()
    first = threading.Thread(target=site.run)
    first.start()
    wait_for(lambda: site.jobs)
    with pytest.raises(StatusError, match=rf"Another run \(process {os.getpid()} on"):
        site.run()
    go_on.set()
    first.join()
    assert (site.run().correct, len(site.server.requests)) == (1, 2)


def test_no_credential_is_stored(site, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-test-0123456789abcdef")
    site.write(m='api_key_env = "MY_KEY"')
    site.config.write_text(site.config.read_text().replace("/v1", "/v1?token=hunter2hunter2"))
    assert site.run().correct == 1
    stored = b"".join(path.read_bytes() for path in site.folder.root.rglob("*") if path.is_file())
    assert b"sk-test" not in stored + str(site.jobs).encode()
    assert b"hunter2" not in stored


def test_a_newer_or_damaged_plan_is_refused(site):
    site.write()
    site.run()
    for text, said in (('{"format": 3}', "upgrade kettle"), ("[", "damaged")):
        site.folder.plan.write_text(text)
        with pytest.raises(StatusError, match=said):
            site.run()


def test_a_lost_plan_is_said_and_costs_no_call(site):
    site.write()
    site.run()
    site.folder.plan.unlink()
    assert (site.run().correct, len(site.server.requests)) == (1, 2)
    assert "sweep.json is missing" in site.said


def test_a_folder_that_cannot_be_named_is_wrong_usage(site):
    site.write()
    site.folder = RunFolder(site.root / ("x" * 300))
    with pytest.raises(StatusError, match="too long"):
        site.run()


def test_a_dry_run_says_that_there_is_no_gpu(site, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    site.write()
    site.config.write_text(site.config.read_text().replace('"cpu"', '"cuda"'))
    assert "Before it can run: The sweep needs a GPU" in preview(site.config, site.folder)[-1]


def test_a_stored_sweep_of_format_1_goes_on(site):
    """One of its episodes is finished, one has a reply, and one is not begun."""
    shutil.copytree(FORMAT_1 / "sweep", site.root, dirs_exist_ok=True)
    text = site.config.read_text().replace("http://127.0.0.1:8000/v1", site.server.url)
    site.config.write_text(text)
    before = logs(site)
    tally = site.run()
    assert (tally.correct, tally.budget.spent_usd, len(site.server.requests)) == (3, 6, 3)
    assert all(log.read_bytes().startswith(stored) for log, stored in before.items())
    assert len({job.options.seed for job in site.jobs}) == 1


def test_a_terminal_gets_counts_cost_and_time_left(site, monkeypatch):
    monkeypatch.setattr("kettle.sweep.progress._LIVE_EVERY_S", 0)
    site.write("max_cost_usd = 50", m=DOLLAR)
    tally, screen = replace(site.run(), running=3, left_s=3725), io.StringIO()
    with SweepProgress(Console(file=screen, force_terminal=True, width=120)) as progress:
        progress.show(lambda: tally)
    line = "1 of 1 scored, 1 correct, 3 running, $2.00 of $50 spent, 1:02:05 left"
    assert line in screen.getvalue()
