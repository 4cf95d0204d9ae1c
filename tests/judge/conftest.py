from textwrap import dedent

import pytest

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import ProblemSource

IMPORTS = "import torch, torch.nn as nn, torch.nn.functional as F\n"


@pytest.fixture(scope="session")
def warm_judge():
    with Judge(None, JudgeOptions()) as judge:
        yield judge


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture
def take_up(warm_judge, target):
    """Sets a problem. PyTorch alone is allowed unless said otherwise, so nothing needs building."""

    def take_up(problem, **options):
        source = ProblemSource(name="test", text=IMPORTS + dedent(problem))
        options = {"target": target, "allow_pytorch": True, **options}
        warm_judge.take_up(source, JudgeOptions(**options))
        return warm_judge

    return take_up


@pytest.fixture
def check(take_up):
    """Judges a candidate. With none, the problem's own `Model` is the candidate."""
    current = {}

    def check(problem, candidate=None, timing=False, final=False, seed=1, **options):
        if current.get("key") != (problem, options):
            current.update(key=(problem, options), judge=take_up(problem, **options))
        code = dedent(candidate) if candidate else dedent(problem) + "\nModelNew = Model\n"
        request = CheckRequest(seed=seed, timing=timing, final=final)
        return current["judge"].check(Candidate.from_text(IMPORTS + code), request)

    return check
