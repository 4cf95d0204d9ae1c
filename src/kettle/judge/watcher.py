"""The base of whatever sees each of PyTorch's operators as it is called."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kettle.problems.loading import tensors_in

EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class OperatorWatcher(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.before_operator: Callable[[], None] = lambda: None

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls the operator. `name` is the same for its in-place form."""
        raise NotImplementedError

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.before_operator()
        return self.watch(func.overloadpacket.__name__.removesuffix("_"), func, args, kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping it means importing it, which takes seconds.
        return False


def named_arguments(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an operator's arguments by name, with their defaults."""
    given = {each.name: each.default_value for each in func._schema.arguments}
    return given | dict(zip(given, args, strict=False)) | kwargs


def address_of(tensor: torch.Tensor) -> int:
    """The same for all views of one tensor."""
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0


def largest_made_bytes(func: Any, result: object) -> int:
    """Of the dense tensors that an operator has returned, views aside."""
    made = [] if func.is_view else tensors_in(result)
    return max((each.nbytes for each in made if each.layout is torch.strided), default=0)
