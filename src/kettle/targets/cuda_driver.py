"""The few calls of the CUDA driver that PyTorch does not expose."""

import ctypes
import functools
import os
import re
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from kettle.targets.base import SharedMemory

_OUT_OF_MEMORY, NO_CONTEXT = 2, 201
_PINNED = _POSIX_DESCRIPTOR = _ON_DEVICE = 1
_READ_WRITE = 3
# CUdevice_attribute: threads in a block, its shared memory, and that after opting in.
_LAUNCH_LIMITS = (1, 8, 97)
_LOG_BYTES = 25_600
# A multiple of every device's allocation granularity.
_GRANULE_BYTES = 2 << 20
_closed: list[tuple[StorageWeakRef, Callable[[], None]]] = []


class _AllocationProperties(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location", c_int * 2),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


class _DeviceBytes:
    def __init__(self, address: int, size_bytes: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size_bytes,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def raise_for(code: int) -> None:
    if code:
        text = ctypes.c_char_p()
        library().cuGetErrorString(code, byref(text))
        kind = torch.OutOfMemoryError if code == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"CUDA error: {(text.value or b'unknown').decode()}")


def _call(name: str, *arguments: object) -> None:
    raise_for(getattr(library(), name)(*arguments))


def attribute(number: int) -> int:
    value = c_int()
    _call("cuDeviceGetAttribute", byref(value), number, 0)
    return value.value


def on_all_streams(name: str, event: int) -> bool:
    """Record or await an event in the whole context. False for drivers before CUDA 12.5."""
    if not hasattr(library(), name):
        return False
    context = c_void_p()
    _call("cuCtxGetCurrent", byref(context))
    _call(name, context, c_void_p(event))
    return True


def explain_failed_launch() -> str:
    """The driver's own account, where it keeps one, and the limits that a launch must keep."""
    threads, shared_bytes, raised_bytes = map(attribute, _LAUNCH_LIMITS)
    limits = (
        f"a block may have {threads:,} threads and {shared_bytes >> 10} KiB of shared memory, or "
        f"{raised_bytes >> 10} KiB after cudaFuncSetAttribute; a grid may not be empty, nor over "
        "65,535 in y or z"
    )
    log, size = ctypes.create_string_buffer(_LOG_BYTES), c_size_t(_LOG_BYTES)
    # Drivers before CUDA 12.9 keep no log.
    if dump := getattr(library(), "cuLogsDumpToMemory", None):
        dump(None, log, byref(size), 0)
    entries = re.findall(r"\[E\] (?!Returning )(.+)", log.value.decode(errors="replace"))
    return f"{entries[-1].rstrip('.')} ({limits})" if entries else limits


def share(size_bytes: int) -> SharedMemory:
    """Memory outside PyTorch's pool, whose blocks hold tensors that a runner must not see."""
    properties = _AllocationProperties(_PINNED, _POSIX_DESCRIPTOR, (_ON_DEVICE, 0))
    handle, descriptor, no_flags = c_uint64(), c_int(), c_uint64(0)
    _call("cuMemCreate", byref(handle), _rounded(size_bytes), byref(properties), no_flags)
    _call("cuMemExportToShareableHandle", byref(descriptor), handle, _POSIX_DESCRIPTOR, no_flags)
    return _map(handle, descriptor.value, size_bytes)


def attach(descriptor: int, size_bytes: int) -> SharedMemory:
    """A candidate may keep an earlier call's inputs. They stay mapped for as long as it does."""
    for data, unmap in list(_closed):
        if data.expired():
            _closed.remove((data, unmap))
            unmap()
    handle = c_uint64()
    _call("cuMemImportFromShareableHandle", byref(handle), c_void_p(descriptor), _POSIX_DESCRIPTOR)
    mapped = _map(handle, descriptor, size_bytes)
    entry = (StorageWeakRef(mapped.data.untyped_storage()), mapped.close)
    return SharedMemory(descriptor, mapped.data, functools.partial(_closed.append, entry))


def _rounded(size_bytes: int) -> c_size_t:
    return c_size_t(-(-size_bytes // _GRANULE_BYTES) * _GRANULE_BYTES)


def _map(handle: c_uint64, descriptor: int, size_bytes: int) -> SharedMemory:
    address, size, zero = c_uint64(), _rounded(size_bytes), c_uint64(0)
    _call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
    _call("cuMemMap", address, size, zero, handle, zero)
    _call("cuMemRelease", handle)
    _call("cuMemSetAccess", address, size, (c_int * 3)(_ON_DEVICE, 0, _READ_WRITE), c_size_t(1))

    def close() -> None:
        os.close(descriptor)
        _call("cuCtxSynchronize")
        _call("cuMemUnmap", address, size)
        _call("cuMemAddressFree", address, size)

    data = torch.as_tensor(_DeviceBytes(address.value, size_bytes), device="cuda")
    return SharedMemory(descriptor, data, close)
