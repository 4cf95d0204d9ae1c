"""The real server, from raw requests up to the commands' `--remote`."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import kettle
from kettle.agent.prompts import EXAMPLES
from kettle.api.inputs import resolve_problem
from kettle.executor.protocol import MAX_BODY_BYTES
from kettle.judge.client import problem_key
from kettle.judge.options import JudgeOptions
from kettle.record.folder import LOG_NAME
from kettle.rl import RewardFunction
from kettle.tools.workbench import Workbench
from tests.api.tiny import (
    PROBLEM,
    QUICK,
    RIGHT,
    STUCK,
    WRONG,
    candidate,
    is_running,
    stuck_runners,
    wait_for,
)
from tests.executor.live import TOKEN, serving
from tests.serve.conftest import JUDGES, QUEUE
from tests.support.server import ScriptedServer
from tests.support.wire import Say, call

OPTIONS = {"target": "cpu", "allow_pytorch": True}
BEARER = f"Authorization: Bearer {TOKEN}"


@pytest.fixture
def pool(server):
    with kettle.Pool(16, remote=server.url, token=TOKEN) as pool:
        yield pool


def body(code, **more):
    return {"problem": PROBLEM, "candidate": code, "options": OPTIONS, "timing": False, **more}


def begin(server, *headers):
    """Sends the head of a request, and none of its body."""
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 100)
    connection.sendall(
        "\r\n".join(["POST /v1/check HTTP/1.1", "Host: k", *headers, "\r\n"]).encode()
    )
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(4096).split()[1])


def command(*arguments, without="torch", token=TOKEN, **settings):
    """As on a laptop: one module cannot be imported, and there is no compiler."""
    start = f"import sys; sys.modules[{without!r}] = None; import kettle.cli.main as m; m.main()"
    environment = os.environ | {"PATH": "", "KETTLE_TOKEN": token, "no_proxy": "127.0.0.1"}
    line = [sys.executable, "-c", start, *map(str, arguments)]
    return subprocess.run(line, env=environment, capture_output=True, text=True, **settings)


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], "the-file-comes-first"])
def test_every_route_needs_the_token(server, token):
    for route in (
        "/v1/health",
        "/metrics",
        "/docs",
        "/openapi.json",
        "/",
        f"/v1/health?token={TOKEN}",
    ):
        assert server.ask("GET", route, token).status_code == 401
    for route in ("task", "call", "check", "profile"):
        assert server.ask("POST", f"/v1/{route}", token, json=body(RIGHT)).status_code == 401


def test_the_token_and_the_size_are_checked_before_the_body(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert status_of(begin(server, "Content-Length: 100")) == 401
    assert status_of(begin(server, "Content-Length: 100", "Authorization: Bearer é")) == 401
    assert status_of(begin(server, BEARER, f"Content-Length: {MAX_BODY_BYTES + 1}")) == 413


def test_a_chunked_body_is_refused_at_the_limit(server):
    connection = begin(server, BEARER, "Transfer-Encoding: chunked")
    connection.sendall(b"%x\r\n" % 2**40 + b" " * (MAX_BODY_BYTES + 1))
    assert status_of(connection) == 413


@pytest.mark.parametrize(("token", "code"), [(TOKEN, 413), ("wrong", 401)])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_before_it_reads_is_told_why(server, token, code, chunked):
    chunks = [b" " * MAX_BODY_BYTES] * 3
    data, headers = (
        iter(chunks) if chunked else b"".join(chunks),
        {"Authorization": f"Bearer {token}"},
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as caught:
        opener.open(urllib.request.Request(f"{server.url}/v1/check", data, headers))
    with caught.value as answer:
        assert (answer.code, json.load(answer)["status"]) == (code, "not_judged")


def test_marks_within_a_source_do_not_count_as_values(server):
    code = "# " + '\\", [{' * 50_000 + "\n" + RIGHT
    assert server.ask("POST", "/v1/check", json=body(code)).json()["status"] == "correct"


def test_the_language_that_was_asked_for_reaches_the_judge(pool):
    reward = RewardFunction(pool=pool, **QUICK)
    verdicts = reward.verdicts([PROBLEM] * 2, [candidate("x.cuda() * 2")] * 2, ["cpp", "cuda"])
    assert [verdict.status for verdict in verdicts] == ["runtime_error", "not_judged"]


def test_a_broken_upload_gives_its_place_back(server):
    with begin(server, BEARER, "Content-Length: 100"):
        wait_for(lambda: server.load() == (1, 0))
    wait_for(lambda: server.load() == (0, 0))


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ("{", "Invalid JSON"),
        ("[" * 1000, "Invalid JSON"),
        ("[" * 100_000, "far more keys"),
        ('"' + '\\"' * 1_000_000, "Invalid JSON"),
        (json.dumps(body(RIGHT, **dict.fromkeys(map(str, range(10**5))))), "far more keys"),
        (json.dumps(body(RIGHT, options={"baselines": [0] * 10**5})), "far more keys"),
        (json.dumps(body(RIGHT, problem="#" * (2**20 + 1))), "1,048,576 characters"),
        (json.dumps(body(RIGHT, candidate_file="new.py")), "only text travels"),
        (json.dumps(body(RIGHT, problem_file="problem.py")), "only text travels"),
        (json.dumps({"problem": PROBLEM}), "candidate: Field required"),
        (json.dumps(body(RIGHT, path="new.py")), "path: Extra"),
        (json.dumps(body(RIGHT, options={"of_the_future": 1})), "options.of_the_future"),
        (json.dumps(body(RIGHT, options={"timeout_s": float("inf")})), "timeout_s"),
        (json.dumps(body(RIGHT, options={"timeout_s": 601})), "limit of 600 s"),
        (json.dumps(body(RIGHT, options={"memory_gb": 9})), "limit of 8 GB"),
    ],
    ids=range(15),
)
def test_a_wrong_request_is_told_why(server, sent, words):
    answer = server.ask("POST", "/v1/check", content=sent)
    assert (answer.status_code, answer.json()["status"]) == (422, "not_judged")
    assert words in answer.json()["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_saved_on_windows_is_read(server, encoding):
    sent = json.dumps(body("print('µ')"), ensure_ascii=False).encode(encoding)
    assert server.ask("POST", "/v1/check", content=sent).json()["output"] == "µ\n"
    assert server.ask("POST", "/v1/check", content=sent + b"\xff").status_code == 422


def test_a_wrong_method_is_told_the_right_one(server):
    answer = server.ask("GET", "/v1/check")
    assert answer.status_code == 405 and "takes POST" in answer.json()["message"]


def test_another_protocol_is_told_this_one(server):
    answer = server.ask("POST", "/v2/check", json=body(RIGHT))
    assert answer.status_code == 404 and "protocol 1" in answer.json()["message"]
    assert answer.headers["Kettle-Version"] == kettle.__version__


def test_a_path_is_only_text(server, tmp_path):
    (tmp_path / "right.py").write_text(RIGHT)
    (tmp_path / "problem.py").write_text(PROBLEM)
    bodies = [body(str(tmp_path / "right.py")), body(RIGHT, problem=str(tmp_path / "problem.py"))]
    statuses = [server.ask("POST", "/v1/check", json=each).json()["status"] for each in bodies]
    assert statuses == ["syntax_error", "bad_problem"]


def test_a_source_file_beside_the_candidate_travels_with_it(pool, tmp_path):
    (tmp_path / "kernel.cu").write_text("// beside\n")
    reads = "from pathlib import Path\nprint(Path(__file__).with_name('kernel.cu').read_text())\n"
    (tmp_path / "new.py").write_text(reads + RIGHT)
    assert pool.check(PROBLEM, tmp_path / "new.py", **QUICK).output.strip() == "// beside"


def test_the_token_is_in_no_runner_and_no_verdict(pool, token_file):
    look = f"import os; print('KETTLE_TOKEN' in os.environ, open({str(token_file)!r}).read())"
    verdict = pool.check(PROBLEM, candidate("x + x", top=look), **QUICK)
    assert verdict.output.startswith("False") and "[redacted]" in verdict.output
    assert TOKEN not in verdict.model_dump_json()


def own_case(number):
    code, status = [(RIGHT, "correct"), (WRONG, "incorrect")][number % 2]
    return f"print('client {number}')\n{code}", (status, f"client {number}\n")


@pytest.mark.slow
def test_32_clients_get_their_own_verdict_or_a_429(server):
    together = threading.Barrier(32)

    def client(number):
        code, expected = own_case(number)
        together.wait()
        answer = server.ask("POST", "/v1/check", json=body(code))
        if answer.status_code == 429:
            assert int(answer.headers["Retry-After"]) >= 1
        else:
            assert (answer.json()["status"], answer.json()["output"]) == expected
        return answer.status_code

    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(client, range(32))).count(200) >= JUDGES + QUEUE
    assert server.load() == (0, 0)


def test_a_client_that_leaves_frees_its_runner_or_its_place(server, pool):
    async def until(condition):
        return await asyncio.to_thread(wait_for, condition)

    def start(code):
        return asyncio.create_task(pool.acheck(PROBLEM, code, **QUICK))

    async def scene():
        running = [start(STUCK) for _ in range(JUDGES)]
        await until(lambda: len(stuck_runners(server.process.pid)) == JUDGES)
        waiting = [start(STUCK) for _ in range(QUEUE)]
        await until(lambda: server.load() == (JUDGES, QUEUE))
        assert server.ask("POST", "/v1/check", json=body(RIGHT)).status_code == 429
        turned_away = start(RIGHT)
        await asyncio.sleep(0.3)
        for task in waiting:
            task.cancel()
        await until(lambda: server.load() == (JUDGES, 1))
        for task in running:
            task.cancel()
        return await turned_away

    assert asyncio.run(scene()).status == "correct"
    wait_for(lambda: server.load() == (0, 0) and not stuck_runners(server.process.pid))


def test_a_wrong_token_is_not_judged(server):
    verdict = kettle.Pool(remote=server.url, token="wrong").check(PROBLEM, RIGHT + "#" * 10**6)
    assert verdict.status == "not_judged" and "KETTLE_TOKEN" in verdict.message


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("static_check", {"kernel_code": f"Here:\n```python\n{RIGHT}```", "more": object()}),
        ("static_check", {"kernel_code": "x = '\ud800\0'"}),
        ("static_check", {"kernel_code": "\1" * 3_000_000}),
        ("static_check", {"kernel_code": float("nan")}),
        ("profile_kernel", {"kernel_code": RIGHT, "energy": [[1]]}),
        ("polish_kernel", {}),
    ],
    ids=range(6),
)
def test_a_models_odd_call_gets_the_local_answer(pool, tool, arguments):
    here, there = (
        Workbench(resolve_problem(PROBLEM), JudgeOptions(), executor).call(tool, arguments)
        for executor in (None, pool.executor)
    )
    assert (there.text, there.verdict) == (here.text, here.verdict)


def test_a_bench_keeps_its_seed_and_its_last_profile(pool):
    bench = Workbench(resolve_problem(PROBLEM), JudgeOptions(**OPTIONS), pool.executor)
    tools = ("profile_kernel", "profile_kernel", "submit_kernel")
    first, second, final = (bench.call(tool, {"kernel_code": RIGHT}).verdict for tool in tools)
    assert first.seed == second.seed != final.seed
    assert second.profile.previous.median_us == first.timing.candidate.median_us


@pytest.mark.slow
def test_check_and_profile_need_no_torch_and_no_compiler(server):
    files = (EXAMPLES / "problem.py.txt", EXAMPLES / "cpp.py.txt")
    flags = ("--target", "cpu", "--remote", server.url, "--json")
    checked = command("check", *files, *flags, "--seed", 4, "--no-timing")
    verdict = json.loads(checked.stdout)
    assert (checked.returncode, verdict["seed"], verdict["timing"]) == (0, 4, None)
    assert json.loads(command("profile", *files, *flags).stdout)["profile"]["launch_count"] >= 1
    without_token = command("check", *files, *flags, token="")
    assert without_token.returncode == 2 and "KETTLE_TOKEN" in without_token.stdout


@pytest.mark.slow
def test_an_episode_runs_on_the_server_and_is_recorded_here(server, tmp_path):
    script = [Say(calls=[call("submit_kernel", (EXAMPLES / "cpp.py.txt").read_text())])]
    with ScriptedServer(*script) as model:
        flags = ("--model", "chat/m", "--base-url", model.url, "--remote", server.url)
        done = command("run", EXAMPLES / "problem.py.txt", "--target", "cpu", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    log = next(tmp_path.rglob(LOG_NAME)).read_text()
    assert '"correct"' in log and TOKEN not in log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "number"), [((), signal.SIGINT), (("--drain-timeout", 0.2), signal.SIGTERM)]
)
def test_a_new_token_is_shown_once_and_stopping_leaves_nothing(flags, number, monkeypatch):
    monkeypatch.setenv("KETTLE_OUTAGE_SECONDS", "0")
    with serving(*flags, token="") as server, ThreadPoolExecutor(1) as threads:
        (token,) = re.findall(r"KETTLE_TOKEN=(\w+)", server.log)
        pool = kettle.Pool(remote=server.url, token=token)
        in_flight = threads.submit(pool.check, PROBLEM, STUCK, **QUICK)
        wait_for(lambda: stuck_runners(server.process.pid))
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.send_signal(number)
        server.process.wait()
        assert in_flight.result().status == "not_judged"
        assert '"code": 503' in server.log
        assert not any(map(is_running, family))
        assert server.log.count(token) == 1 and "Traceback" not in server.log


@pytest.mark.slow
def test_sigterm_lets_a_request_in_flight_finish_and_takes_no_other(tmp_path):
    waits = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.02)"
    with serving() as server, ThreadPoolExecutor(1) as threads:
        sent = body(candidate("x + x", top=waits))
        in_flight = threads.submit(server.ask, "POST", "/v1/check", json=sent)
        wait_for(lambda: server.load() == (1, 0))
        server.process.terminate()
        wait_for(lambda: server.ask("GET", "/v1/health").json()["stopping"])
        late = server.ask("POST", "/v1/check", json=body(RIGHT))
        assert (late.status_code, late.headers["Retry-After"]) == (503, "1")
        (tmp_path / "go").touch()
        assert in_flight.result().json()["status"] == "correct"
        assert server.process.wait() == -signal.SIGTERM


def test_a_request_leaves_a_line_of_log_its_metrics_and_a_warm_problem(server):
    def figures():
        families = text_string_to_metric_families(server.ask("GET", "/metrics").text)
        return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}

    before, lines = figures(), len(server.log.splitlines())
    server.ask("POST", "/v1/check", json=body(WRONG, name="a\nb\x1b"))
    server.ask("GET", f"/{TOKEN}", token=None)
    after = figures()
    judged, refused = map(json.loads, server.log.splitlines()[lines:])
    assert judged.items() >= {"code": 200, "problem": "a\nb\x1b", "status": "incorrect"}.items()
    assert (refused["route"], refused["code"], after["kettle_judges",]) == ("other", 401, JUDGES)
    for key in (
        ("kettle_verdicts_total", "incorrect"),
        ("kettle_requests_total", "200", "/v1/check"),
        ("kettle_request_seconds_count", "/v1/check"),
    ):
        assert after[key] - before.get(key, 0) == 1
    key = problem_key(resolve_problem(PROBLEM), JudgeOptions(**OPTIONS))
    assert key in server.ask("GET", "/v1/health").json()["warm"]


def test_a_server_that_cannot_start_says_why(server):
    missing = command("serve", without="fastapi")
    assert missing.returncode == 3 and "pip install 'fastapi>=" in missing.stderr
    taken = command("serve", "--port", server.url.rpartition(":")[2])
    assert taken.returncode == 2 and "already in use" in taken.stderr


@pytest.mark.slow
def test_a_problems_modules_and_data_travel_with_it(pool, tmp_path):
    (tmp_path / "layers.py").write_text("def scaled(x, by):\n    return x * by\n")
    (tmp_path / "p.txt").write_text("2")
    (tmp_path / "p.py").write_text(
        "import layers, pathlib\nassert not __file__.startswith(" + repr(str(tmp_path)) + ")\n"
        "BY = int(pathlib.Path(__file__).with_suffix('.txt').read_text())\n"
        + PROBLEM.replace("x * 2", "layers.scaled(x, BY)")
    )
    verdict = pool.check(tmp_path / "p.py", RIGHT, **OPTIONS)
    assert verdict.status == "correct", verdict.message
    task = Workbench(
        resolve_problem(tmp_path / "p.py"), JudgeOptions(**OPTIONS), pool.executor
    ).task()
    assert list(task.modules) == ["layers.py"]
    (tmp_path / "p.txt").write_text("3")
    assert pool.check(tmp_path / "p.py", WRONG, **QUICK).status == "correct"


@pytest.mark.slow
def test_a_profile_with_no_candidate_is_the_references(server, tmp_path):
    (tmp_path / "p.py").write_text(PROBLEM)
    done = command("profile", tmp_path / "p.py", "--target", "cpu", "--remote", server.url)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "profile of the reference" in done.stdout and "aten::mul" in done.stdout
    assert "peedup" not in done.stdout
