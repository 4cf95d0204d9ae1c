import importlib.util
import sys
import warnings

import pytest

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.package.packing import judge_candidate, pack_kernel
from kettle.package.writing import write_package
from kettle.problems.source import find_problem


def import_package(root, name):
    spec = importlib.util.spec_from_file_location(name, root / name / "__init__.py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="package")
def pack(tmp_path_factory):
    """Gives the imported package, its folder and the notes. It leaves out the package's test."""

    def packed(name, problem, candidate, beside=(), **options):
        # Where our best known kernels lie, once kettle is installed.
        (folder := tmp_path_factory.mktemp(name) / "site-packages/kernels").mkdir(parents=True)
        for file, text in {"problem.py": problem, "mine.py": candidate, **dict(beside)}.items():
            (folder / file).write_text(text)
        source = find_problem(str(folder / "problem.py"))
        code = Candidate.from_text(candidate, str(folder / "mine.py"))
        judged = judge_candidate(judge, source, code, JudgeOptions(**options), timing=False)
        assert judged.verdict.status == "correct", judged.verdict
        notes = pack_kernel(judge, judged, folder / "kernels" / name)
        write_package(folder / "out", name, [folder / "kernels" / name])
        for file in dict(beside):
            (folder / file).unlink()
        return import_package(folder / "out", name), folder / "out", notes

    with Judge(None, JudgeOptions()) as judge:
        yield packed


@pytest.fixture
def said():
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        yield lambda: [str(each.message) for each in found if "falls back" in str(each.message)]
