"""The tools, as every client is told about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TUNE, EDIT = "tune_kernel", "edit_kernel"
TUNE_BUDGET = 32


@dataclass(frozen=True)
class Option:
    """An argument that may be left out. It has the type of its default."""

    name: str
    description: str
    default: bool | str
    choices: tuple[str, ...] = ()

    @property
    def schema(self) -> dict[str, Any]:
        kind = "boolean" if isinstance(self.default, bool) else "string"
        choices = {"enum": list(self.choices)} if self.choices else {}
        return {"type": kind, "description": self.description, **choices}

    def read(self, arguments: Mapping[str, object]) -> bool | str:
        """Raises ValueError, with what would be right."""
        value = arguments.get(self.name)
        if value is None:
            return self.default
        if isinstance(self.default, bool):
            # Models often put quotes around true and false.
            if str(value).lower() not in ("true", "false"):
                raise ValueError(f"{self.name} must be true or false.")
            return str(value).lower() == "true"
        if not isinstance(value, str) or (self.choices and value.lower() not in self.choices):
            raise ValueError(f"{self.name} must be {' or '.join(self.choices) or 'a string'}.")
        return value.lower() if self.choices else value


CANDIDATE = Option("candidate", "The name of an earlier candidate, as a reply gave it.", "")
NOTE = Option("note", "One sentence on what this kernel tries. It is kept for later work.", "")
_TEXT = {"type": "string"}
_EDITS = {
    "type": "array",
    "description": "Each replaces the one place where the file has the text `old`.",
    "items": {
        "type": "object",
        "properties": {"old": _TEXT, "new": _TEXT},
        "required": ["old", "new"],
    },
}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    takes_code: bool = True
    default: bool = True
    by_name_only: bool = False
    """In no named set. A set that gained a tool would change the prompts of stored sweeps."""
    options: tuple[Option, ...] = ()

    @property
    def parameters(self) -> dict[str, Any]:
        """A JSON schema."""
        code = {"type": "string", "description": "The whole Python file that defines ModelNew."}
        required: dict[str, Any] = {"kernel_code": code} if self.takes_code else {}
        if self.name == EDIT:
            required = {"edits": _EDITS}
        properties = {**required, **{option.name: option.schema for option in self.options}}
        return {"type": "object", "properties": properties, "required": list(required)}

    @property
    def parameters_with_names(self) -> dict[str, Any]:
        """Where the edit tool is offered, a candidate's name can stand for its source."""
        schema = self.parameters
        if self.takes_code:
            schema["properties"] |= {each.name: each.schema for each in (CANDIDATE, NOTE)}
            schema["required"] = [name for name in schema["required"] if name != "kernel_code"]
        return schema


_PROFILE_OPTIONS = (
    Option(
        "counters",
        "Add hardware counters for the heaviest kernels: coalescing, bank conflicts, "
        "spills, occupancy and stalls, with source lines. About 10 s more.",
        False,
    ),
    Option("energy", "Add the energy of one call. A few seconds more.", False),
)

TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "get_gpu_specs",
            "Describe the device: architecture, memory, limits and dense peak rates.",
            takes_code=False,
        ),
        Tool(
            "compile_kernel",
            "Import the file and build its extensions, without running them. Errors come with "
            "their lines. The other tools build too, and reuse this build.",
        ),
        Tool(
            "run_correctness",
            "Compare ModelNew with the reference on several sizes, values and weights. A failure "
            "says which elements are wrong.",
        ),
        Tool(
            "profile_kernel",
            "Check ModelNew, time it beside the reference, and show its launches, its roofline "
            "and what to try next.",
            options=_PROFILE_OPTIONS,
        ),
        Tool(
            "submit_kernel",
            "Hand in the final ModelNew, which ends the task. It is checked on new inputs, and "
            "timed.",
        ),
        Tool(
            "static_check",
            "Read the file without running it, and point out what the judge is likely to refuse.",
            default=False,
        ),
        Tool(
            "disassemble_kernel",
            "Show what the compiler made of each GPU kernel: registers, spills, instruction mix, "
            "load widths and tensor-core use.",
            default=False,
            options=(
                Option("listing", "Also list the code.", "none", ("none", "sass", "ptx")),
                Option("kernel", "Only the kernels whose name holds this text.", ""),
            ),
        ),
        Tool(
            "sanitize_kernel",
            "Find out-of-bounds accesses, shared-memory races and reads of unset memory, with "
            "their lines. It works on a kernel that is wrong or crashes.",
            default=False,
        ),
        Tool(
            "measure_roofline",
            "Measure the bandwidth and the arithmetic rates that this device really reaches.",
            takes_code=False,
            default=False,
        ),
        Tool(
            TUNE,
            "Find the fastest values of the file's constants. Set each once at the top level, as "
            'in BLOCK = 128, and list its values in TUNE = {"BLOCK": [64, 128, 256]}. A top-level '
            f"assert rules settings out. Up to {TUNE_BUDGET} settings are checked and timed, which "
            "can take minutes. The reply gives the values to put in your file.",
            default=False,
            by_name_only=True,
        ),
        Tool(
            EDIT,
            "Change parts of an earlier candidate, by default the latest. The new file is checked "
            "and timed as by profile_kernel, and gets a name that any tool takes as candidate.",
            default=False,
            by_name_only=True,
            options=_PROFILE_OPTIONS,
        ),
    )
}
