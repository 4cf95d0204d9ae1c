"""Options that came after a sweep was stored."""

import json
import shutil

import pytest

from kettle.judge.options import BaselineFile
from kettle.problems.served_shapes import WORKLOADS_OF
from kettle.record.errors import StatusError


def test_a_sweep_that_was_stored_without_an_option_cannot_gain_it(site):
    site.write()
    site.run()
    plan = json.loads(site.folder.plan.read_text())
    for name in ("allow_output_reuse", "sanitize", "workloads", "baseline_files#"):
        plan["settings"]["sweep"].pop(f"judge.{name}", None)
    site.folder.plan.write_text(json.dumps(plan))
    site.write("judge.sanitize = true")
    with pytest.raises(StatusError, match=r"judge\.sanitize was \w+ and is true"):
        site.run()
    site.write()
    assert site.run().scored == 1 and "changed" not in site.said


def test_a_sweep_that_was_stored_before_a_problem_had_workloads_goes_on_without(site, monkeypatch):
    def run(samples):
        site.write(f"samples = {samples}")
        site.config.write_text(site.config.read_text().replace("p0.py", "layer_norm:production"))
        site.run()
        return [each.header.task.source for each in site.episodes()]

    with monkeypatch.context() as earlier:
        earlier.delitem(WORKLOADS_OF, "layer_norm")
        [source] = run(1)
    assert run(2) == [source, source] and run(3) == [source] * 3
    assert "WORKLOADS" not in source and "text" not in site.said
    shutil.rmtree(site.folder.root)
    assert "WORKLOADS" in run(1)[0]


def test_a_begun_problem_cannot_change_through_its_modules(site):
    (site.root / "p0.py").write_text("import own_layers\n")
    (site.root / "own_layers.py").write_text("A = 1\n")
    site.write()
    site.run()
    (site.root / "own_layers.py").write_text("A = 2\n")
    with pytest.raises(StatusError, match="files of problem p0 changed"):
        site.run()


def test_baselines_and_workloads_reach_the_judge_and_cannot_change_later(site):
    site.write()
    site.run()
    names = [each.name for each in site.episodes()]
    shutil.rmtree(site.folder.root)
    (site.root / "expert.py").write_bytes(b"\xef\xbb\xbfModelNew = Model\r\n")
    site.write('judge.baselines = ["CUDA_graph", "expert.py"]\njudge.workloads = "decode"')
    site.run()
    options = site.jobs[-1].options
    assert (options.baselines, options.workloads) == (("cuda_graph",), ("decode",))
    assert options.baseline_files == (BaselineFile(name="expert.py", code="ModelNew = Model\n"),)
    assert [each.name for each in site.episodes()] == names
    (site.root / "expert.py").write_text("ModelNew = None\n")
    with pytest.raises(StatusError, match=r"judge\.baseline_files changed"):
        site.run()
    site.write('judge.baselines = "compil"')
    with pytest.raises(StatusError, match="'compil' is no file, and none of compile, tf32"):
        site.run()
