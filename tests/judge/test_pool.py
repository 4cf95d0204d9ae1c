import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kettle.agent.prompts import EXAMPLES
from kettle.judge.candidate import Candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.problems.source import ProblemSource
from kettle.sandbox.stopping import Interrupted, stoppable
from kettle.targets.devices import visible_gpus
from tests.support.sources import candidate, problem

IMPORTS = "import time, torch, torch.nn as nn\n"
OPTIONS = JudgeOptions(allow_pytorch=True)


def source(*parts, **named):
    return ProblemSource(name="test", text=IMPORTS + problem(*parts, **named))


def check(pool, posed, code):
    with pool.lend(posed, OPTIONS) as judge:
        return judge.check(Candidate.from_text(IMPORTS + code), CheckRequest(seed=1))


def test_a_problem_goes_back_to_its_judge_whatever_the_seed():
    sine, cosine = source("x.sin()"), source("x.cos()")
    with JudgePool(3) as pool:
        judges = []
        for seed, posed in enumerate((sine, cosine, sine, cosine)):
            with pool.lend(posed, JudgeOptions(seed=seed)) as judge:
                judges.append(judge)
    assert judges[:2] == judges[2:]
    assert judges[0] is not judges[1]


def test_work_is_spread_over_the_gpus():
    with (
        JudgePool(4, ["a", "b"]) as pool,
        pool.lend(None, OPTIONS) as first,
        pool.lend(None, OPTIONS) as second,
    ):
        assert {first.gpu, second.gpu} == {"a", "b"}


def test_no_judge_is_lent_twice_at_once():
    lent, most = set(), []

    def borrow(_number):
        with pool.lend(None, OPTIONS) as judge:
            assert judge not in lent
            lent.add(judge)
            most.append(len(lent))
            time.sleep(0.002)
            lent.remove(judge)

    with JudgePool(3) as pool, ThreadPoolExecutor(12) as threads:
        list(threads.map(borrow, range(120)))
    assert 1 < max(most) <= 3


def test_a_wait_for_a_judge_can_be_stopped():
    stop = threading.Event()
    with JudgePool(1) as pool, pool.lend(None, OPTIONS):
        threading.Timer(0.2, stop.set).start()
        with pytest.raises(Interrupted), stoppable(stop), pool.lend(None, OPTIONS):
            pass


@pytest.mark.slow
def test_a_stopped_verdict_leaves_no_runner_and_the_next_is_right():
    posed, stop = source("x.sin()"), threading.Event()
    with JudgePool(1) as pool:
        before = set(psutil.Process().children(recursive=True))
        assert check(pool, posed, candidate("x.sin()")).status == "correct"
        threading.Timer(1, stop.set).start()
        with pytest.raises(Interrupted), stoppable(stop):
            check(pool, posed, candidate("time.sleep(100)\nx"))
        assert check(pool, posed, candidate("x.cos()")).status == "incorrect"
    assert set(psutil.Process().children(recursive=True)) <= before


SHARE = "torch.empty(int(torch.cuda.mem_get_info()[1] * 0.55), dtype=torch.uint8, device='cuda')"


def check_beside_a_hoarder(posed, code):
    """The pool needs the whole GPU for this, so it must not run beside other tests."""
    hoarder = ProblemSource(name="hoarder", text=f"{source('x.cos()').text}held = {SHARE}\n")
    with JudgePool(2, visible_gpus()[:1]) as pool:
        with pool.lend(hoarder, OPTIONS) as judge:
            judge.task()
        return check(pool, posed, code)


@pytest.mark.gpu
def test_a_neighbours_memory_is_not_held_against_a_candidate():
    needy = candidate("x.sin()", top=f"workspace = {SHARE}")
    verdict = check_beside_a_hoarder(source("x.sin()"), needy)
    assert verdict.status == "correct", verdict.message


@pytest.mark.gpu
def test_a_neighbours_memory_spares_no_candidate_a_trial():
    posed = source(f"if len(x) > 40: {SHARE}\nx.sin()", "torch.randn(popcorn_pri.jitter_int(40))")
    verdict = check_beside_a_hoarder(posed, candidate("x.cos() if len(x) > 40 else x.sin()"))
    assert verdict.status == "incorrect", verdict.warnings
    assert verdict.correctness.failure.trial == "the largest sizes"


def test_only_the_options_that_shape_a_problem_start_a_new_referee(tmp_path):
    log = tmp_path / "imports"
    text = (
        source("x.sin()").text + f"import os\nopen({str(log)!r}, 'a').write(f'{{os.getpid()}} ')\n"
    )
    posed = ProblemSource(name="test", text=text)

    def status(forward, **options):
        with pool.lend(posed, JudgeOptions(target="cpu", **options)) as judge:
            code = Candidate.from_text(IMPORTS + candidate(forward))
            return judge.check(code, CheckRequest(seed=1)).status

    with JudgePool(1) as pool:
        assert status("x.sin()") == "invalid"
        assert status("x.sin()", allow_pytorch=True) == "correct"
        assert status("time.sleep(100)\nx", timeout_s=0.5, memory_gb=4) == "timeout"
        assert len(log.read_text().split()) == 1
        assert status("x.sin()", allow_pytorch=True, precision="bf16") == "correct"
        assert len(set(log.read_text().split())) == 2


@pytest.mark.slow
def test_a_warm_judge_notices_that_an_imported_module_has_changed(tmp_path):
    helper = tmp_path / "factor_of_the_test.py"
    helper.write_text("FACTOR = 2\n")
    imports = f"import sys\nsys.path.append({str(tmp_path)!r})\nimport {helper.stem} as helper\n"
    posed = ProblemSource(name="test", text=imports + source("x * helper.FACTOR").text)
    with JudgePool(1) as pool:
        assert check(pool, posed, candidate("x * 2")).status == "correct"
        # Of the same size and time, so that Python would trust the bytecode that it has stored.
        saved = helper.stat()
        helper.write_text("FACTOR = 3\n")
        os.utime(helper, ns=(saved.st_atime_ns, saved.st_mtime_ns))
        assert check(pool, posed, candidate("x * 2")).status == "incorrect"
        assert check(pool, posed, candidate("x * 3")).status == "correct"
        helper.unlink()
        assert check(pool, posed, candidate("x * 3")).status == "bad_problem"


@pytest.mark.slow
def test_a_referee_that_was_replaced_still_knows_a_candidates_extensions(take_up):
    example = Candidate(code=(EXAMPLES / "cpp.py.txt").read_text())
    judge = take_up((EXAMPLES / "problem.py.txt").read_text(), target="cpu")
    assert judge.check(example, CheckRequest(seed=1)).status == "correct"
    judge.close()
    assert len(judge.staging(example).extensions) == 1
