"""Finding the machine's GPUs, without torch and without starting one."""

import os

import pynvml

from kettle.settings import chosen_gpus


def has_gpu_driver() -> bool:
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def visible_gpus() -> list[str]:
    """As entries for CUDA_VISIBLE_DEVICES."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        present = [str(pynvml.nvmlDeviceGetUUID(handle)) for handle in handles]
    except pynvml.NVMLError:
        return []
    chosen = chosen_gpus()
    return present if chosen is None else [entry for entry in chosen if entry and entry[0] != "-"]
