"""A runner as the referee drives it, with the arena that the two share."""

from dataclasses import dataclass

import torch

from kettle.judge import arena
from kettle.judge.messages import Call, Instance, Output, Strategy
from kettle.judge.referee.reference import Case, Reference, Weights
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.step import Arguments, Leaves
from kettle.judge.weights import WeightSpec
from kettle.problems.loading import describe, tensors_in
from kettle.problems.nested import input_tensors
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.targets.base import SharedMemory, Target

_LEAST_ARENA_BYTES = 16 << 20
_SPARE_ARENA_BYTES = 512 << 20
# A timed call's output may be larger than the one that its room was measured by.
_SPARE_OUTPUT_BYTES = 64 << 10


@dataclass(frozen=True)
class Slot:
    arguments: Arguments
    packed: arena.Packed
    call: Call

    def has_room_for(self, outputs: Leaves) -> bool:
        return _room_bytes(outputs) <= self.call.outputs_end - self.call.outputs_start


class RunnerHandle:
    def __init__(self, runner: RunnerClient, target: Target) -> None:
        self.runner = runner
        self.strategy = Strategy.COPY
        self.instance: tuple[Reference, WeightSpec] | None = None
        """The workload that the runner's instance served last, and its weights."""
        self._target = target
        self._shared: SharedMemory | None = None

    def instantiate(self, weights: Weights, name: str = "usual") -> Instance:
        packed = arena.pack(weights.spec, 0)
        packed.write(self.reserve(packed.end))
        self._target.synchronize()
        return self.runner.ask(RunnerCommands.instantiate, name, packed.pickled, self.strategy)

    def set_up(self, reference: Reference, case: Case) -> None:
        """One instance serves all workloads, as in a server, unless the reference's cannot."""
        last, spec = self.instance or (None, None)
        if spec is not case.weights.spec or (last and last is not reference and last.changes_model):
            self.instance = None
            self.instantiate(case.weights)
        self.instance = (reference, case.weights.spec)

    def reserve(self, size_bytes: int) -> torch.Tensor:
        if self._shared is None or len(self._shared.data) < size_bytes:
            if size_bytes > 4 * _SPARE_ARENA_BYTES:
                self.shrink()
                self._target.settle()
            self._release()
            size_bytes = max(size_bytes + min(size_bytes, _SPARE_ARENA_BYTES), _LEAST_ARENA_BYTES)
            self._shared = self._target.share(size_bytes)
            self.runner.ask(RunnerCommands.attach, size_bytes, descriptor=self._shared.descriptor)
        return self._shared.data

    def shrink(self) -> None:
        """The memory is free only once the runner has let go of it too."""
        if self._shared is not None and len(self._shared.data) > _LEAST_ARENA_BYTES:
            self._release()
            self.reserve(0)

    def rest(self, keep_instance: bool) -> None:
        self.shrink()
        self.runner.ask(RunnerCommands.rest, keep_instance)
        self.instance = self.instance if keep_instance else None

    def lay_out(self, calls: list[tuple[Arguments, Case]]) -> list[Slot]:
        """Write each call's arguments, and keep room for outputs like those of its case."""
        slots, start = [], 0
        for arguments, case in calls:
            packed = arena.pack(arguments, start)
            start = packed.end + _room_bytes(case.expected) + _SPARE_OUTPUT_BYTES
            call = Call(packed.pickled, packed.end, start, case.call_seed, case.answer.state_paths)
            slots.append(Slot(arguments, packed, call))
        memory = self.reserve(start)
        for slot in slots:
            slot.packed.write(memory)
        self._target.settle()
        return slots

    def call_for(self, case: Case) -> Call:
        return self.lay_out([(case.arguments, case)])[0].call

    def read(self, outputs: dict[str, Output], expected: Leaves) -> dict[str, torch.Tensor]:
        """Views into the arena. Raises `incorrect` for a wrong structure, shape or type."""
        if difference := _form_difference(outputs, expected):
            raise StatusError(Status.INCORRECT, f"{difference[0].upper()}{difference[1:]}.")
        try:
            return {
                path: arena.fetch(outputs[path], leaf.dtype, self._memory)
                for path, leaf in expected.items()
                if isinstance(leaf, torch.Tensor)
            }
        except ValueError as error:
            raise StatusError(Status.INVALID, "The candidate forged its output's place.") from error

    def check_inputs(self, slot: Slot, may_change: list[torch.Tensor]) -> None:
        paths = {id(each): path for path, each in input_tensors(slot.arguments.inputs).items()}
        for tensor in slot.packed.changed(self._memory):
            if id(tensor) in paths and not any(tensor is each for each in may_change):
                message = (
                    f"The candidate changed {paths[id(tensor)]} ({describe(tensor)}) in place, "
                    "which the reference does not: write to a new tensor."
                )
                raise StatusError(Status.INVALID, message)
        if not slot.packed.guards_hold(self._memory):
            raise StatusError(
                Status.INCORRECT, "The candidate wrote outside the bounds of an input."
            )

    def close(self) -> None:
        self.runner.close()
        self._release()

    @property
    def _memory(self) -> torch.Tensor:
        assert self._shared is not None
        return self._shared.data

    def _release(self) -> None:
        shared, self._shared = self._shared, None
        if shared is not None:
            shared.close()


def _room_bytes(outputs: Leaves) -> int:
    return sum(arena.aligned(each.nbytes) for each in tensors_in(outputs))


def _form_difference(outputs: dict[str, Output], expected: Leaves) -> str | None:
    if outputs.keys() != expected.keys():
        ours, theirs = (", ".join(list(each)[:12]) or "nothing" for each in (outputs, expected))
        return f"wrong structure: the reference gives {theirs}, and the candidate gives {ours}"
    for path, leaf in expected.items():
        got = outputs[path]
        if isinstance(leaf, str) or got.text is not None:
            if not isinstance(leaf, str) or got.text != leaf:
                wanted = leaf if isinstance(leaf, str) else describe(leaf)
                return f"wrong value: {path} is {got.text or 'a tensor'}, expected {wanted}"
            continue
        for what, ours_now, wanted_now in (
            ("shape", got.shape, list(leaf.shape)),
            ("dtype", got.dtype, str(leaf.dtype)),
            ("device", got.device, leaf.device.type),
        ):
            if ours_now != wanted_now:
                return f"wrong {what}: {path} has {ours_now}, expected {wanted_now}"
    return None
