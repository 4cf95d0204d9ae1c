"""The files around a package's kernels, its own test, and putting it in its place."""

import ast
import hashlib
import importlib.metadata
import json
import keyword
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

import kettle
from kettle.package.packing import SPEC_FILE, VERDICT_FILE
from kettle.profile.standalone import scratch
from kettle.record.errors import StatusError, usage_error, writing
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.command import run_confined

_RUNTIME = Path(kettle.__file__).with_name("runtime")
_MARK = "Written by kettle"
_TEST_TIMEOUT_S = 1800
_WITHOUT_KETTLE = (
    "import sys, unittest; sys.modules['kettle'] = None; sys.path.insert(0, sys.argv.pop(1)); "
    "unittest.main(sys.argv.pop(1), failfast=True)"
)


class PackageTestFailed(StatusError):
    kernel: str | None = None


def check_name(name: str) -> str:
    if (
        not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name)
        or keyword.iskeyword(name)
        or len(name) < 2
    ):
        raise usage_error(
            f"{name!r} cannot name a package: use a-z, digits and _, as in fast_norm."
        )
    if name in (*sys.stdlib_module_names, "torch", "triton", "kettle", "kernels", "build"):
        raise usage_error(f"A package named {name} would hide another module: choose another name.")
    return name


def check_place(out: Path) -> None:
    """Only a package of an earlier run may be written over."""
    with writing(out, "choose another --out", Status.BAD_PROBLEM):
        if out.exists() and any(out.iterdir()) and _earlier_name(out) is None:
            raise usage_error(
                f"{out} holds files that are no package of kettle's: choose another --out."
            )


def _earlier_name(out: Path) -> str | None:
    path = out / "pyproject.toml"
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    found = re.search(r'^packages.find.include = \["(\w+)\*"\]', text, re.MULTILINE)
    return found[1] if found and _MARK in text else None


def write_package(root: Path, name: str, kernels: Sequence[Path]) -> None:
    """`kernels` are folders that `pack_kernel` wrote."""
    home = root / name
    shutil.copytree(_RUNTIME, home / "_runtime", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in kernels:
        shutil.copytree(
            folder, home / "kernels" / folder.name, ignore=shutil.ignore_patterns("__pycache__")
        )
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, home.rglob("*"))):
        digest.update(path.read_bytes())
    # torch.compile's cache knows an operator by its name, so each build has its own.
    identity = f"{name}_{digest.hexdigest()[:8]}"
    verdicts = {
        each.name: Verdict.model_validate_json((each / VERDICT_FILE).read_bytes())
        for each in kernels
    }
    specs = [json.loads((each / SPEC_FILE).read_bytes()) for each in kernels]
    metadata = {
        "name": name.replace("_", "-"),
        "id": f"_{identity}",
        "version": 1,
        "license": "unknown",
        "python-depends": [],
        "backend": {"type": specs[0]["target"]},
    }
    libraries = _libraries(kernels)
    # PyTorch's module for extensions imports the one, and builds with the other.
    tools = ["ninja", "setuptools"] * any(each["builds"] for each in specs)
    values = {
        "name": name,
        "mark": f"{_MARK} {kettle.__version__}",
        "verdicts": verdicts,
        "eager": any(each["eager"] for each in specs),
        "compiled": any(each["compiled"] for each in specs),
        "requirements": sorted({"torch", *libraries, *tools}),
    }
    templates = Environment(
        loader=PackageLoader("kettle.package"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    texts = {
        path: templates.get_template(f"{path.name}.txt").render(values)
        for path in (
            root / "pyproject.toml",
            root / "README.md",
            home / "__init__.py",
            home / "test.py",
        )
    }
    texts[root / "metadata.json"] = json.dumps(metadata, indent=2)
    texts[home / "kernels.json"] = json.dumps(
        {"id": identity, "kernels": list(verdicts), "judged_with": libraries}, indent=2
    )
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")


def _libraries(kernels: Sequence[Path]) -> dict[str, str]:
    """The distributions besides PyTorch that the kernels' files import, with their versions."""
    imported: set[str] = set()
    for path in (each for folder in kernels for each in folder.rglob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Import):
                imported |= {each.name.partition(".")[0] for each in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = importlib.metadata.packages_distributions()
    found = {providers[name][0] for name in imported if name in providers}
    return {name: importlib.metadata.version(name) for name in sorted(found - {"torch"})}


def run_tests(root: Path, name: str, gpu: bool, memory_bytes: int) -> None:
    """As a user would, with kettle out of reach. Raises StatusError if one fails."""
    with scratch() as work:
        command = [sys.executable, "-B", "-P", "-c", _WITHOUT_KETTLE, str(root), f"{name}.test"]
        settings = {"HOME": str(work)} | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
        done = run_confined(
            command, work, _TEST_TIMEOUT_S, settings, gpu=gpu, memory_bytes=memory_bytes
        )
    if done.returncode:
        failed = re.search(r"^(?:FAIL|ERROR): (\w+) \(.*?Test_(\w+)", done.output, re.MULTILINE)
        errors = re.findall(
            r"^[\w.]+(?:Error|Warning|Exception|Unsupported): .*", done.output, re.MULTILINE
        )
        what = f"{failed[1]} for {failed[2]}" if failed else "its test"
        cause = (errors or done.output.strip().splitlines() or ["no output"])[-1][:400].rstrip(".")
        error = PackageTestFailed(Status.INVALID, f"The package fails {what}: {cause}.")
        error.kernel = failed[2] if failed else None
        raise error


def put_in_place(root: Path, out: Path) -> None:
    """It takes the place of an earlier package. Other files in that folder stay."""
    check_place(out)
    with writing(out, "choose another --out", Status.BAD_PROBLEM):
        if earlier := _earlier_name(out):
            # What pip left in build/ would be installed again.
            for name in (earlier, f"{earlier}.egg-info", "build/lib"):
                shutil.rmtree(out / name, ignore_errors=True)
        shutil.copytree(root, out, dirs_exist_ok=True)
