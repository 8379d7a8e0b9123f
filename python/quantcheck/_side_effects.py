"""Finds out whether a function has changed the Python objects that it can reach.

It reaches its closure, its defaults and the globals that it names, and all that those hold. The modules and classes of
installed libraries are left out: what changes in them is caches.
"""

import contextlib
import ctypes
import functools
import gc
import io
import itertools
import operator
import sys
import threading
import types
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from quantcheck._abi import bytes_at
from quantcheck._places import is_users
from quantcheck._tensors import Array, is_torch

MOST_OBJECTS = 10_000
# Of a larger array, evenly spaced elements stand for all.
MOST_ELEMENTS = 1 << 16

UNCHANGING = {int, float, complex, bool, str, bytes, type(None), types.CodeType}
# Their objects hold caches, or state that other processes share anyway.
UNWATCHED_PACKAGES = {"_pytest", "pluggy", "logging", "multiprocessing", "pathlib", "quantcheck", "triton", "numba"}
# Their objects are there to wait for other threads.
THREAD_PACKAGES = {"threading", "queue", "_queue", "concurrent", "asyncio"}
# A package, and the module that shows it to have threads of its own, which it does not start again after a fork.
THREADED_RUNTIMES = {"jax": "jaxlib", "jaxlib": "jaxlib", "tensorflow": "tensorflow", "numba": "numba.np.ufunc.omppool"}


def is_users_module(name: str, module: Any) -> bool:
    if module is None or name == "__main__":
        return True
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and is_users(file)


def names_in(code: types.CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in names_in(constant)]
    return [*code.co_names, *inner]


def parts_of_function(function: types.FunctionType) -> list[Any]:
    parts: list[Any] = [function.__defaults__, function.__kwdefaults__, vars(function)]
    parts += gc.get_referents(*function.__closure__ or ())
    if not is_users(function.__code__.co_filename):
        return parts
    names = names_in(function.__code__)
    parts += [function.__globals__.get(name) for name in names]
    # Any of its names may also be an attribute of a module, as in `helpers.calls`. The list grows as it is read.
    opened: set[Any] = set()
    for part in parts:
        if type(part) is types.ModuleType and part not in opened and is_users_module(part.__name__, part):
            opened.add(part)
            parts.extend(vars(part).get(name) for name in names)
    return parts


def parts_of(item: Any) -> list[Any]:
    kind = type(item)
    if kind is types.FunctionType:
        return parts_of_function(item)
    if issubclass(kind, types.ModuleType | ctypes.CDLL | io.IOBase):
        return []
    if issubclass(kind, type):
        if not is_users_module(item.__module__, sys.modules.get(item.__module__)):
            return []
        return [*vars(item).values(), *item.__bases__]
    if kind is functools._lru_cache_wrapper:
        return [item.__wrapped__]
    if issubclass(kind, np.ndarray):
        return list(item.flat) if item.dtype == object else []
    if is_torch(item):
        return []
    # Python makes an object's dict when it is first asked for, and that must not look like a change later.
    with contextlib.suppress(AttributeError, TypeError):
        object.__getattribute__(item, "__dict__")
    return [*(dict.keys(item) if issubclass(kind, dict) else ()), *gc.get_referents(item)]


def digest(array: Array) -> int:
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return zlib.crc32(elements[:: array.size // MOST_ELEMENTS + 1].tobytes())


def contents_of(item: Any) -> Any:
    """What an object holds apart from other objects."""
    kind = type(item)
    if issubclass(kind, np.ndarray):
        return digest(np.asarray(item))
    if is_torch(item):
        storage = item.untyped_storage()
        return digest(bytes_at(storage.data_ptr(), storage.nbytes())) if item.is_cpu else item._version
    if issubclass(kind, io.StringIO | io.BytesIO):
        return item.tell()
    if issubclass(kind, io.IOBase):
        # Both processes write to the same file, so neither may keep anything back.
        return item.flush()
    if kind is itertools.count:
        return repr(item)
    # Only an iterator of C hides its position. Asking any other would run its code, which a MagicMock records.
    if isinstance(getattr(kind, "__next__", None), types.WrapperDescriptorType):
        return operator.length_hint(item)
    if kind.__module__ in ("ctypes", "array") or issubclass(kind, bytearray | ctypes.Array | ctypes.Structure):
        return digest(np.frombuffer(item, np.uint8))
    return None


class Snapshot:
    def __init__(self, functions: Iterable[Any]) -> None:
        # The parts are kept, and not their ids, since a new object could take the id of a freed one.
        self.parts: list[Any] = []
        self.contents: list[tuple[int, Any]] = []
        self.packages: set[str] = set()
        seen: set[int] = set()
        waiting = list(functions)
        while waiting and len(seen) < MOST_OBJECTS:
            item = waiting.pop()
            if id(item) not in seen:
                seen.add(id(item))
                waiting += self.record(item)
        self.is_whole = not waiting

    def record(self, item: Any) -> list[Any]:
        """Returns those of its parts that can change."""
        module = item.__name__ if type(item) is types.ModuleType else type(item).__module__
        package = str(module).partition(".")[0]
        self.packages.add(package)
        if package in UNWATCHED_PACKAGES:
            return []
        parts = parts_of(item)
        contents = None
        # As for a closed file, or a sparse tensor.
        with contextlib.suppress(Exception):
            contents = contents_of(item)
        self.parts += parts
        self.contents.append((len(parts), contents))
        return [part for part in parts if type(part) not in UNCHANGING]

    def differs_from(self, other: "Snapshot") -> bool:
        return self.contents != other.contents or any(map(operator.is_not, self.parts, other.parts))

    def needs_other_threads(self) -> bool:
        """A forked process has none of them, so the function might wait there for ever."""
        if threading.active_count() > 1 and self.packages & THREAD_PACKAGES:
            return True
        return any(THREADED_RUNTIMES.get(package) in sys.modules for package in self.packages)
