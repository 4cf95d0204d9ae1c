"""The environment of a process that runs other people's code: an allow-list, so no secrets."""

import os
import re
from collections.abc import Mapping

_NAMES = frozenset(
    {
        *("PATH", "HOME", "LANG", "TZ", "TMPDIR", "VIRTUAL_ENV", "CONDA_PREFIX"),
        *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE"),
        *("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"),
        *("CC", "CXX", "CUDNN_HOME", "TORCH_CUDA_ARCH_LIST", "HF_HOME", "HF_HUB_OFFLINE"),
        "CUTLASS_PATH",
    }
)
_PREFIXES = ("LC_", "CUDA_", "NVIDIA_", "NVCC_", "TRITON_", "OMP_", "MKL_", "OPENBLAS_", "POPCORN")
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)

withheld: set[str] = set()
"""Variables that this process was given by its launcher, and not by the user."""


def clean_environment(environment: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value
        for name, value in environment.items()
        if name in _NAMES or (name.startswith(_PREFIXES) and not _SECRET.search(name))
        if name not in withheld
    }
    if paths := kept.get("PYTHONPATH"):
        # The process may start in another folder.
        kept["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return kept


def on_gpu(gpu: str | None) -> dict[str, str]:
    return {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
