"""Threads that outlast a call."""

import pytest

from tests.support.sources import candidate, problem

START = "thread = threading.Thread(target=time.sleep, args=({},), daemon=True); thread.start()\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forward", "status"),
    [
        (START.format(60), "invalid"),
        (START.format(0) + "thread.join()\n", "correct"),
        ("list(pool.map(time.sleep, [0.001] * 3))\n", "correct"),
    ],
)
def test_a_call_may_use_threads_and_may_not_leave_one_each_time(check, forward, status):
    top = "import threading, time, concurrent.futures as f\npool = f.ThreadPoolExecutor(16)"
    verdict = check(problem("x + 1"), candidate(forward + "x + 1", top=top))
    assert verdict.status == status, verdict.message
