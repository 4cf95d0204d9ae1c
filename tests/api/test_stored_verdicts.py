"""A stored verdict is given only for the very same check."""

import secrets

import pytest

import kettle
from kettle.settings import cache_folder
from tests.api.tiny import PROBLEM, QUICK, RIGHT, WRONG, candidate

REUSE = QUICK | {"reuse_verdict": True}


def unseen(code):
    return f"{code}\n# {secrets.token_hex(8)}\n"


def test_the_same_check_is_answered_from_the_store_when_asked():
    code = unseen(WRONG)
    first, again = (kettle.check(PROBLEM, code, **REUSE) for _ in range(2))
    assert (first.status, first.reused, again.reused) == ("incorrect", False, True)
    apart = {"reused", "seconds"}
    assert again.model_dump(exclude=apart) == first.model_dump(exclude=apart)
    assert not kettle.check(PROBLEM, code, **QUICK).reused


@pytest.mark.slow
def test_another_problem_or_option_is_judged_anew():
    code, seed = unseen(RIGHT), secrets.randbits(50)
    assert kettle.check(PROBLEM, code, **REUSE).status == "correct"
    assert kettle.check(PROBLEM.replace("x * 2", "x * 5"), code, **REUSE).status == "incorrect"
    assert kettle.check(PROBLEM, code, **REUSE | {"allow_pytorch": False}).status == "invalid"
    assert kettle.check(PROBLEM, code, **REUSE | {"timing": True}).timing
    seeded = [kettle.check(PROBLEM, code, **REUSE, seed=seed) for _ in range(2)]
    assert [(each.reused, each.seed) for each in seeded] == [(False, seed), (True, seed)]
    stored = cache_folder().glob("verdicts/*/*.json")
    assert not any(str(seed) in path.read_text() for path in stored)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["new.py", "elsewhere/new.py"])
def test_a_file_that_imports_the_users_module_is_always_judged(tmp_path, name):
    (problem := tmp_path / "problem.py").write_text(PROBLEM)
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(candidate("x * factor.VALUE", top="import factor"))
    for value, status in (("2", "correct"), ("300", "incorrect")):
        (tmp_path / "factor.py").write_text(f"VALUE = {value}\n")
        assert kettle.check(problem, path, **REUSE).status == status
