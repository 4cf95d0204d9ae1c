"""A definition and its workloads as an ordinary problem."""

import ast
import contextlib
import glob
import keyword
import re
from dataclasses import dataclass
from pathlib import Path

from kettle.formats.literals import assignment, literal
from kettle.formats.made_up import distribution_workload, made_up_workloads
from kettle.formats.naming import by_sizes
from kettle.formats.schema import (
    FLASHINFER,
    SOL,
    Definition,
    DefinitionWorkload,
    Signature,
    parsed,
)
from kettle.record.errors import usage_error
from kettle.record.text import read_source
from kettle.settings import flashinfer_dataset

SOL_FILE = "definition.json"
_LFS_POINTER = b"version https://git-lfs"

_PROBLEM = """\
{reference}


# The code above is the reference of the {suite} definition {name!r}.
{constraints}import torch

from kettle.formats.runtime.definition import DefinitionBenchmark

{signature}{workloads}{untimed}\
BENCHMARK = DefinitionBenchmark({suite!r}, DEFINITION, WORKLOADS, __file__, run{custom})


class Model(torch.nn.Module):
    {description}

    def forward(self, {arguments}):
        return BENCHMARK.outputs(run({arguments}))


def get_inputs(**workload):
    return BENCHMARK.inputs(workload)
"""
_SAMPLING = """

def check_output(output, expected, *inputs):
    BENCHMARK.check_samples(output, inputs)
"""


@dataclass(frozen=True)
class Translation:
    text: str
    data_folder: Path | None = None
    data: tuple[str, ...] = ()
    """The files that the problem reads, by their names in that folder."""


def translate_definition(path: Path, text: str) -> Translation:
    definition = parsed(Definition, text, f"The definition {path.name}")
    _require_usable(definition)
    listed = _read_workloads(path, definition)
    root = _blob_root(path.parent, listed)
    workloads = by_sizes((_sizes(each, definition), _with_files(each, root)) for each in listed)
    is_sampling = definition.op_type == "sampling"
    untimed = distribution_workload(definition) if is_sampling else {}
    signature = definition.model_dump(include=set(Signature.model_fields), exclude_defaults=True)
    names, custom = list(definition.inputs), definition.custom_inputs_entrypoint
    reference = definition.reference.replace("\r\n", "\n").rstrip()
    if re.search(r"^class Model\b", reference, re.MULTILINE):
        reference = re.sub(r"\bModel\b", "ReferenceModel", reference)
    problem = _PROBLEM.format(
        reference=reference,
        suite=SOL if path.name == SOL_FILE or custom else FLASHINFER,
        name=definition.name,
        constraints="".join(f"# Its inputs obey {c!r}.\n" for c in definition.constraints or ()),
        signature=assignment("DEFINITION", signature),
        workloads=assignment("WORKLOADS", {n: _brief(w) for n, w in (workloads | untimed).items()}),
        untimed=assignment("UNTIMED", list(untimed)) if untimed else "",
        custom=f", {custom}" if custom else "",
        description=literal(definition.description or definition.name),
        arguments=", ".join(names) if all(map(_can_be_argument, names)) else "*inputs",
    )
    blobs = {name for each in workloads.values() for name in each.files.values() if name}
    return Translation(problem + (_SAMPLING if is_sampling else ""), root, tuple(sorted(blobs)))


def _require_usable(definition: Definition) -> None:
    try:
        body = ast.parse(definition.reference).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise usage_error(f"The reference of {definition.name} is not Python: {error}.") from None
    functions = {node.name for node in body if isinstance(node, ast.FunctionDef)}
    for needed in filter(None, ("run", definition.custom_inputs_entrypoint)):
        if needed not in functions:
            raise usage_error(f"The reference of {definition.name} has no function {needed}.")
    if definition.name.startswith("dsa_topk_indexer"):
        raise usage_error(
            f"{definition.name} packs fp8 values and their scales into one int8 tensor, which "
            "only FlashInfer-Bench's own evaluator for it can fill."
        )


def _sizes(workload: DefinitionWorkload, definition: Definition) -> dict[str, int]:
    """In the definition's order, so that a workload's name does not depend on how it was saved."""
    return {name: workload.axes[name] for name in definition.axes if name in workload.axes}


def _can_be_argument(name: str) -> bool:
    taken = ("self", "run", "BENCHMARK")
    return name.isidentifier() and not keyword.iskeyword(name) and name not in taken


def _workload_files(path: Path, name: str) -> list[Path]:
    beside = (
        path.with_name("workload.jsonl") if path.name == SOL_FILE else path.with_suffix(".jsonl")
    )
    if beside.is_file():
        return [beside]
    roots = [folder.parent for folder in path.parents if folder.name == "definitions"][:1]
    pattern = f"workloads/**/{glob.escape(name.replace('/', '_'))}.jsonl"
    return sorted(file for root in roots for file in root.glob(pattern))


def _read_workloads(path: Path, definition: Definition) -> list[DefinitionWorkload]:
    workloads = []
    for file in _workload_files(path, definition.name):
        for number, line in enumerate(read_source(file, "workloads").split("\n"), 1):
            if line.strip():
                where = f"Line {number} of {file.name}"
                workload = parsed(DefinitionWorkload, line, where)
                if missing := [a for a in definition.variable_axes if a not in workload.axes]:
                    raise usage_error(f"{where} gives no value for the axis {missing[0]}.")
                uuid = workload.uuid or f"{file.stem}-{number}"
                workloads.append(workload.model_copy(update={"uuid": uuid}))
    return workloads or made_up_workloads(definition)


def _blob_root(folder: Path, workloads: list[DefinitionWorkload]) -> Path | None:
    """The nearest folder that has any of the workloads' safetensors files."""
    paths = {path for each in workloads for path in each.blob_paths.values()}
    roots = filter(None, (folder, *folder.parents, flashinfer_dataset()))
    return next((root for root in roots if any(_blob(root, path) for path in paths)), None)


def _blob(root: Path | None, given: str) -> str | None:
    """Its name under `root`. SOL-ExecBench's paths start some folders above the dataset's root."""
    parts = Path(given).parts
    for name in (Path(*parts[start:]) for start in range(len(parts))):
        if root and not name.is_absolute() and ".." not in name.parts:
            with contextlib.suppress(OSError, ValueError), (root / name).open("rb") as file:
                return None if file.read(len(_LFS_POINTER)) == _LFS_POINTER else str(name)
    return None


def _with_files(workload: DefinitionWorkload, root: Path | None) -> DefinitionWorkload:
    files = {name: _blob(root, path) for name, path in workload.blob_paths.items()}
    return workload.model_copy(update={"files": files})


def _brief(workload: DefinitionWorkload) -> dict[str, object]:
    """Without what is random, or was not stated."""
    fields = workload.model_dump(exclude_unset=True)
    inputs = fields.get("inputs", {})
    fields["inputs"] = {name: each for name, each in inputs.items() if each["type"] != "random"}
    return {name: value for name, value in fields.items() if value or name == "axes"}
