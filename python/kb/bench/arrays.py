"""Copies of arguments that keep their strides and alignment, in any library.

Inside the benchmark every array is NumPy's or PyTorch's. CuPy's are PyTorch's in all but name.
"""

import sys
from collections.abc import Callable
from typing import Any, Literal

from kb._arrays import library_name
from kb._install import require
from kb.bench import gpu
from kb.spec import ALIGNMENT, ML_DTYPES, TensorSpec

Library = Literal["torch", "numpy", "cupy"]


def is_on_gpu(value: Any) -> bool:
    library = library_name(value)
    return library == "cupy" or (library == "torch" and value.device.type == gpu.DEVICE)


def leaves(tree: Any) -> list[Any]:
    """What nested tuples, lists and dicts hold, in order."""
    if isinstance(tree, tuple | list | dict):
        items = tree.values() if isinstance(tree, dict) else tree
        return [leaf for item in items for leaf in leaves(item)]
    return [tree]


def arrays_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if library_name(leaf)]


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """An array that occurs twice is mapped once."""
    return _mapped(function, tree, {})


def _mapped(function: Callable[[Any], Any], node: Any, done: dict[int, Any]) -> Any:
    """As a closure it would be a cycle, and keep the new arrays until a garbage collection."""
    if library_name(node):
        if id(node) not in done:
            done[id(node)] = function(node)
        return done[id(node)]
    if isinstance(node, dict):
        mapped = node.copy()
        mapped.update({key: _mapped(function, item, done) for key, item in node.items()})
        return mapped
    if isinstance(node, tuple | list):
        return getattr(node, "_make", type(node))([_mapped(function, x, done) for x in node])
    return node


def size_bytes(tree: Any) -> int:
    return sum(int(array.nbytes) for array in arrays_in(tree))


def dtype_text(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _span(x: Any) -> Any:
    """A tensor's memory from its first element to its last, which can be written in any layout."""
    extent = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.detach().as_strided((extent,), (1,))


def _clone_tensor(x: Any, device: Any) -> Any:
    torch = sys.modules["torch"]
    if x.layout != torch.strided or x.numel() == 0:
        return x.detach().to(device, copy=True)
    span, lead = _span(x), x.data_ptr() % ALIGNMENT // x.element_size()
    storage = torch.empty(lead + len(span), dtype=x.dtype, device=device)
    storage[lead:].copy_(span)
    # Without `detach`, torch.compile would see a view of the storage.
    return storage.as_strided(x.shape, x.stride(), lead).detach().requires_grad_(x.requires_grad)


def _clone_ndarray(x: Any) -> Any:
    np = sys.modules["numpy"]
    if x.size == 0 or x.dtype.hasobject or type(x) is not np.ndarray:
        return x.copy()
    reaches = [(size - 1) * step for size, step in zip(x.shape, x.strides, strict=True)]
    raw = np.zeros(sum(map(abs, reaches)) + x.itemsize + ALIGNMENT, np.uint8)
    before = -sum(reach for reach in reaches if reach < 0)
    start = before + (x.ctypes.data - raw.ctypes.data - before) % ALIGNMENT
    clone = np.ndarray(x.shape, x.dtype, raw, start, x.strides)
    clone[...] = x
    return clone


def clone(array: Any) -> Any:
    if library_name(array) == "numpy":
        return _clone_ndarray(array)
    return _clone_tensor(array, gpu.DEVICE if is_on_gpu(array) else array.device)


def restore(copy: Any, original: Any) -> None:
    """Give a clone its first values again."""
    if library_name(copy) == "numpy":
        copy[...] = original
    elif copy.numel():
        _span(copy).copy_(_span(original))


def to_torch(array: Any, device: Any = None) -> Any:
    """It shares the array's memory where it can."""
    torch, library = require("torch"), library_name(array)
    if library == "cupy":
        backwards = min(array.strides, default=0) < 0
        array = torch.from_dlpack(array.copy() if backwards else array)
    elif library == "numpy":
        if min(array.strides, default=0) < 0:
            array = array.copy()
        elif not array.flags.writeable:
            array = _clone_ndarray(array)
        if array.dtype.name in ML_DTYPES:
            bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
            array = bits.view(getattr(torch, array.dtype.name))
        else:
            array = torch.from_numpy(array)
    if device is None or array.device.type == torch.device(device).type:
        return array
    return _clone_tensor(array, device)


def to_numpy(value: Any) -> Any:
    if library_name(value) not in ("torch", "cupy"):
        return require("numpy").asarray(value)
    tensor = to_torch(value, "cpu").detach()
    if (name := dtype_text(tensor)) in ML_DTYPES:
        bits = tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.itemsize}"))
        return bits.numpy().view(getattr(require("ml_dtypes"), name))
    return tensor.numpy()


def to_cupy(tensor: Any) -> Any:
    return require("cupy").from_dlpack(tensor.detach())


def without_cupy(tree: Any) -> Any:
    return map_arrays(lambda x: to_torch(x) if library_name(x) == "cupy" else x, tree)


def same_bits(a: Any, b: Any) -> bool:
    """Both are of one library."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if library_name(a) == "numpy":
        return bool(a.tobytes() == b.tobytes())
    torch = sys.modules["torch"]
    if a.layout != torch.strided:
        a, b = a.to_dense(), b.to_dense()
    # As integers, a NaN equals itself.
    kind = {2: torch.int16, 4: torch.int32, 8: torch.int64}.get(a.element_size(), torch.uint8)
    if a.is_complex():
        return same_bits(torch.view_as_real(a.detach()), torch.view_as_real(b.detach()))
    return bool(torch.equal(a.detach().view(kind), b.detach().to(a.device).view(kind)))


def poisoned(spec: TensorSpec, device: Any) -> Any:
    """A tensor of all ones in binary, since fresh memory may hold an earlier right answer."""
    torch = sys.modules["torch"]
    dtype = getattr(torch, spec.dtype)
    storage = torch.empty(spec.storage_bytes // dtype.itemsize, dtype=dtype, device=device)
    storage.view(torch.uint8).fill_(0xFF)
    return storage.as_strided(spec.shape, spec.strides, spec.offset if storage.numel() else 0)
