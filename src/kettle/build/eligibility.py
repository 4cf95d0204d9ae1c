"""What an extension may use and still be built without pybind11's and torch's full headers."""

import re
from collections import Counter

from kettle.build.outcome import Declined
from kettle.build.spec import CPP_FILE, CUDA_FILE, ExtensionSpec
from kettle.build.tokens import all_tokens, scan, spell

_UMBRELLAS = frozenset({"torch/extension.h", "torch/torch.h", "torch/types.h"})
_STOOD_IN_FOR = frozenset({*_UMBRELLAS, "torch/all.h", "pybind11/pybind11.h", "pybind11/stl.h"})
_NEEDS_PYBIND = re.compile(r"pybind11/.*|Python\.h|torch/(python\.h|csrc/.*(pybind|python).*)")
_FULL_API = re.compile(r"\b(?:py|pybind11) ?:: ?(?!arg\b)\w+|\btorch ?:: ?(?:nn|jit|optim)\b")
_BOUND_NAME = re.compile(r'\. ?def ?\( ?("\w+")')


def check_eligible(spec: ExtensionSpec) -> None:
    """Raises Declined, with the reason."""
    if spec.cuda_sources and spec.extra_include_paths:
        raise Declined("headers of its own may hold device code")
    if spec.from_files and list(spec.files()) not in ([CPP_FILE], [CPP_FILE, CUDA_FILE]):
        raise Declined("it is built from several files")
    for name, text in spec.files().items():
        headers = included(text)
        if found := [each for each in headers - _STOOD_IN_FOR if _NEEDS_PYBIND.fullmatch(each)]:
            raise Declined(f"the source includes {min(found)}")
        if not headers & _UMBRELLAS and (name == CPP_FILE or uses_torch(text)):
            raise Declined("the source chooses its own torch headers")
        code = spell(all_tokens(text))
        if used := _FULL_API.search(code):
            raise Declined(f"the source uses {used[0]}")
        if max(Counter(_BOUND_NAME.findall(code)).values(), default=0) > 1:
            raise Declined("one name is bound to several overloads")


def included(text: str) -> set[str]:
    return {each.header for each in scan(text)[1] if each.header}


def uses_torch(text: str) -> bool:
    return any(name.startswith(("torch/", "ATen/")) for name in included(text))
