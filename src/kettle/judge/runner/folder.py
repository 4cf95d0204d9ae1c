"""Having all that a runner writes go to its scratch folder."""

import os
import sys
import tempfile
from pathlib import Path

_CACHES = (
    *("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME"),
    *("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TILELANG_CACHE_DIR", "TVM_FFI_CACHE_DIR"),
)


def move_into(scratch: Path, on_cpu: bool) -> None:
    os.chdir(scratch)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    os.environ.update({name: str(scratch / name.lower()) for name in _CACHES})
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    path, programs = os.environ.get("PATH", os.defpath), f":{Path(sys.executable).parent}"
    os.environ["PATH"] = path.removesuffix(programs) + programs
    if on_cpu:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    sys.dont_write_bytecode = True
