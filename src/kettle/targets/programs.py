"""Finding the CUDA toolkit's programs."""

import importlib.util
import os
import shutil
from pathlib import Path

from kettle.settings import cuda_home


def find_program(name: str) -> str | None:
    """The toolkit that the user chose comes first, and no other compiler stands in for its own."""
    home = cuda_home()
    folders = [f"{home}/bin"] if home else []
    if not (home and name == "nvcc"):
        folders += [*os.get_exec_path(), "/usr/local/cuda/bin"]
    # Triton's package carries cuobjdump and nvdisasm.
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        folders.append(str(Path(triton.origin).parent / "backends/nvidia/bin"))
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found and os.path.abspath(found)
