"""The workbench and judge for AI-written GPU kernels."""

import importlib

__version__ = "0.1.0"

# Every process of kettle imports this file, so the names load at their first use.
# Type checkers find them in __init__.pyi.
_HOMES = {
    "Pool": "kettle.api.pool",
    "Source": "kettle.api.inputs",
    "Status": "kettle.record.verdict",
    "Verdict": "kettle.record.verdict",
    "acheck": "kettle.api.pool",
    "capture_model": "kettle.capture.entry",
    "check": "kettle.api.pool",
    "load_problem": "kettle.problems.loading",
    "popcorn_pri": "kettle.problems.popcorn",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kettle' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
