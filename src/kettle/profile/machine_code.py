"""What the compiler made of each kernel, read with cuobjdump."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kettle.profile import standalone
from kettle.profile.bounds import Unavailable
from kettle.sandbox.command import run_confined

_TIMEOUT_S = 60
# From Hopper on, cuobjdump counts the system's share of a block's memory with the kernel's own.
_RESERVED_SHARED_BYTES = 1024
_RESOURCES = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)")
_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", re.MULTILINE)
_PTX_NOISE = re.compile(r"\s*(//|\.loc\b|\.file\b|$)")


@dataclass(frozen=True)
class MachineCode:
    name: str
    registers: int
    stack_bytes: int
    shared_bytes: int
    """Static only: what a launch adds is not in the binary."""
    sass: list[str]
    ptx: list[str]

    @cached_property
    def opcodes(self) -> list[str]:
        """With their modifiers, such as `LDG.E.128`."""
        return [re.sub(r"^@\S+\s+", "", each).split()[0] for each in self.sass]

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, opcode)) for opcode in self.opcodes)

    def mix(self) -> list[tuple[str, int]]:
        return Counter(opcode.partition(".")[0] for opcode in self.opcodes).most_common()


def disassemble(binaries: Sequence[Path], with_ptx: bool) -> list[MachineCode]:
    """`binaries` are libraries, or cubins with their PTX beside them."""
    cuobjdump, kernels = standalone.require("cuobjdump"), []
    # cuobjdump runs nvdisasm, which it looks for here.
    settings = {"NVDISASM_PATH": str(Path(standalone.require("nvdisasm")).parent)}
    with standalone.scratch() as folder:
        for binary in binaries:
            flags = ["--dump-resource-usage", "--dump-sass", *["--dump-ptx"] * with_ptx]
            done = run_confined([cuobjdump, *flags, binary], folder, _TIMEOUT_S, settings)
            if done.returncode and "does not contain device code" not in done.output:
                raise Unavailable(f"cuobjdump failed: {standalone.cause_of(done)}")
            beside = binary.with_suffix(".ptx")
            ptx = beside.read_text(errors="replace") if with_ptx and beside.is_file() else ""
            kernels += read_dump(f"{done.output}\n{ptx}")
        names = [kernel.name for kernel in kernels]
        plain = run_confined(["c++filt", "--", *names], folder, _TIMEOUT_S).output.splitlines()
    if len(plain) != len(names):
        return kernels
    return [replace(kernel, name=name) for kernel, name in zip(kernels, plain, strict=True)]


def read_dump(dump: str) -> list[MachineCode]:
    """Where a kernel was built for several architectures, the last one counts."""
    parts = re.split(r"^\s*Function : (\S+)\s*$", dump, flags=re.MULTILINE)
    bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    archs = re.findall(r"\bsm_(\d+)", dump)
    reserved_bytes = _RESERVED_SHARED_BYTES if archs and int(archs[-1]) >= 90 else 0
    kernels = {}
    for name, registers, stack, shared in _RESOURCES.findall(dump):
        sass = [" ".join(each.split()) for each in _INSTRUCTION.findall(bodies.get(name, ""))]
        entry = re.search(rf"\.entry {re.escape(name)}\b.*?^}}$", dump, re.DOTALL | re.MULTILINE)
        ptx = entry[0].splitlines() if entry else []
        kernels[name] = MachineCode(
            name=name,
            registers=int(registers),
            stack_bytes=int(stack),
            shared_bytes=max(int(shared) - reserved_bytes, 0),
            sass=[each for each in sass if each and each != "NOP"],
            ptx=[" ".join(line.split()) for line in ptx if not _PTX_NOISE.match(line)],
        )
    return list(kernels.values())
