"""Memory that the buffer protocol does not give as it is: tensors, and what must be refused.

Neither NumPy nor PyTorch is imported here. Whoever has one of their objects has done that.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

# Anything with the buffer protocol, or a tensor; or an iterable or mapping of those; or a Region.
# No type says that: NumPy declares the protocol only from Python 3.12 on.
Buffers = Any

_NOT_CONTIGUOUS = "is not contiguous in C order; use a contiguous copy"
_HOLDS_OBJECTS = "holds Python objects, which have no meaning in another process"
_CPU_DEVICES = (1, 3)  # of DLPack: plain and pinned host memory


class _Unusable(Exception):
    pass


def items_of(source: object) -> tuple[object, ...]:
    if hasattr(source, "shape") or isinstance(source, str):
        return (source,)
    if isinstance(source, Mapping):
        return tuple(source.values())
    return tuple(source) if isinstance(source, Iterable) else (source,)


def _of_tensor(tensor: Any, torch: Any) -> object:
    if not tensor.is_cpu:
        raise _Unusable(f"is on the device {tensor.device}, not in host memory; use tensor.cpu()")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise _Unusable("is a sparse, nested or quantized tensor; only dense ones are plain bytes")
    if not tensor.is_contiguous():
        raise _Unusable(_NOT_CONTIGUOUS)
    if tensor.is_conj() or tensor.is_neg():
        raise _Unusable("is a lazily conjugated or negated tensor; use tensor.clone()")
    storage = tensor.untyped_storage()
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not storage.resizable():
        return storage, tensor.data_ptr(), tensor.nbytes
    # This is slower, but only numpy() makes a storage unresizable. It knows no bfloat16.
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def _of_array(array: Any) -> object:
    if array.dtype.hasobject:
        raise _Unusable(_HOLDS_OBJECTS)
    if not array.flags.c_contiguous:
        raise _Unusable(_NOT_CONTIGUOUS)
    return array.reshape(-1).view("u1")  # the protocol has no format for dates or added types


def _is_on_device(item: Any) -> bool:
    if hasattr(item, "__dlpack_device__"):
        return item.__dlpack_device__()[0] not in _CPU_DEVICES
    return hasattr(item, "__cuda_array_interface__")


def _view_of(item: Any, writable: bool) -> object:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(item, torch.Tensor):
        return _of_tensor(item, torch)
    if numpy and isinstance(item, numpy.ndarray):
        item = _of_array(item)
    elif _is_on_device(item):
        raise _Unusable("is on a GPU or another device, not in host memory; copy it to the CPU")
    view = memoryview(item)
    if "O" in re.sub(":.*?:", "", view.format):
        raise _Unusable(_HOLDS_OBJECTS)
    if not view.c_contiguous:
        raise _Unusable(_NOT_CONTIGUOUS)
    if writable and view.readonly:
        raise _Unusable("is read-only, so nothing can be written into it")
    return view


def _name(item: object, source: object, index: int) -> str:
    kind = type(item).__name__
    if item is source:
        return f"the {kind}"
    return f"item {list(source)[index] if isinstance(source, Mapping) else index!r} ({kind})"


def adapt(item: object, writable: bool, source: object, index: int) -> object:
    """Return the memory of `item`, which is at `index` in `source`.

    That is a plain buffer, or else writable memory as (owner, address, length).
    """
    try:
        return _view_of(item, writable)
    except _Unusable as reason:
        raise BufferError(f"{_name(item, source, index)} {reason}") from None
    except TypeError as error:
        name = _name(item, source, index)
        raise TypeError(f"{name} is neither a buffer nor a tensor") from error
