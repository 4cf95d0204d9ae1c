"""Small problems and solutions in the three formats, written to a test's folder."""

import json
from textwrap import dedent

import yaml

SCALE = "import torch\ndef run(x, norm_weight, gain):\n    return x * norm_weight * gain\n"


def tensor(*shape, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype}


def definition(**changes):
    return {
        "name": "scale_h33",
        "op_type": "scale",
        "description": "Scales each row.",
        "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 33}},
        "inputs": {
            "x": tensor("rows", "width"),
            "norm_weight": tensor("width"),
            "gain": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"y": tensor("rows", "width")},
        "reference": SCALE,
    } | changes


def workload(rows, **changes):
    inputs = {"x": {"type": "random"}, "gain": {"type": "scalar", "value": 1.5}}
    return {"uuid": f"id-{rows}", "axes": {"rows": rows}, "inputs": inputs} | changes


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def sol_problem(folder, workloads=None, **changes):
    write(folder / "definition.json", json.dumps(definition(**changes)))
    lines = [workload(4), workload(7)] if workloads is None else workloads
    write(folder / "workload.jsonl", "".join(json.dumps(each) + "\n" for each in lines))
    return folder


def flashinfer_problem(root, workloads=None, **changes):
    fields = definition(**changes)
    place = f"{fields['op_type']}/{fields['name']}"
    lines = [workload(4), workload(7)] if workloads is None else workloads
    if lines:
        traces = [{"definition": fields["name"], "workload": w, "solution": None} for w in lines]
        write(root / f"workloads/{place}.jsonl", "".join(json.dumps(t) + "\n" for t in traces))
    return write(root / f"definitions/{place}.json", json.dumps(fields))


def solution_fields(sources, entry="kernel.py::run", returns=True, **spec):
    """SOL-ExecBench's, unless `language` is given."""
    sources = {entry.partition("::")[0]: sources} if isinstance(sources, str) else sources
    spec = {"languages": ["pytorch"]} | spec if "language" not in spec else spec
    spec |= {"entry_point": entry, "target_hardware": ["LOCAL"]}
    return {
        "name": "mine",
        "definition": "scale_h33",
        "author": "tests",
        "spec": spec | ({"destination_passing_style": False} if returns else {}),
        "sources": [{"path": path, "content": dedent(text)} for path, text in sources.items()],
    }


def solution(folder, sources, **more):
    return write(folder / "solution.json", json.dumps(solution_fields(sources, **more)))


ADD = """
import torch
from task import input_t
from utils import match

def generate_input(size, seed):
    generator = torch.Generator(device="cuda")
    generator.manual_seed(seed)
    a, b = torch.randn(2, size, 33, device="cuda", generator=generator)
    return a.clone(), b.clone(), torch.empty(size, 33, device="cuda")

def ref_kernel(data):
    a, b, out = data
    out[...] = a + b
    return out

check_implementation = match(ref_kernel, rtol=1e-5)
"""
UTILS = """
import torch

def match(reference, rtol):
    def check(data, output):
        passed = torch.allclose(output, reference(data), rtol=rtol, atol=0)
        return passed, "" if passed else "the values differ"
    return check
"""


def task(root, reference=ADD, **changes):
    folder = root / "problems" / "practice" / "add_py"
    sources = {"submission.py": "@SUBMISSION@", "utils.py": "../utils.py", "eval.py": "../eval.py"}
    sources |= {"task.py": "task.py", "reference.py": "reference.py"}
    sheet = {
        "files": [{"name": name, "source": source} for name, source in sources.items()],
        "lang": "py",
        "description": "Add two matrices.\n",
        "tests": [{"size": 3, "seed": 1}],
        "benchmarks": [{"size": 8, "seed": 2}],
    }
    write(folder / "task.yml", yaml.safe_dump(sheet | changes))
    write(folder / "task.py", "input_t = tuple\n")
    write(folder / "reference.py", dedent(reference))
    write(folder.parent / "utils.py", UTILS)
    return folder
