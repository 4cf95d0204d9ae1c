import dataclasses
import threading
import tomllib
from pathlib import Path

from kettle.build.cache import Cache
from kettle.build.toolchain import find_torch
from kettle.cli import precompiling
from kettle.judge import doctor
from kettle.record.errors import missing_extra


def test_a_pytorch_that_cannot_judge_is_refused(monkeypatch):
    old = dataclasses.replace(find_torch(), version="2.6.0+cu124")
    monkeypatch.setattr(doctor, "find_torch", lambda: old)
    (part,) = (each for each in doctor.examine() if each.name == "PyTorch")
    assert (part.found, part.required, "2.7 or later" in part.detail) == (False, True, True)


def test_precompiling_is_announced(tmp_path, monkeypatch):
    monkeypatch.setenv("KETTLE_CACHE", str(tmp_path))
    said = threading.Event()
    monkeypatch.setattr(precompiling.typer, "echo", lambda *_, **__: said.set())
    (tmp_path / "build/work/header-left-by-a-killed-process").mkdir(parents=True)
    (tmp_path / "build/locks").mkdir()
    assert not precompiling.is_precompiling(tmp_path)
    with precompiling.notice_of_precompiling():
        Cache(tmp_path / "build").get("header-a", lambda _: said.wait(60))
    assert said.is_set()


def test_a_hint_names_packages_and_never_kettle_itself():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (needed,) = project["optional-dependencies"]["dask"]
    assert f"`pip install '{needed}'`" in str(missing_extra("Dask", "dask"))
