"""Import gymnax without the plotting libraries, which are most of its import time."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

_ONLY_FOR_RENDERING = ("seaborn", "matplotlib", "matplotlib.pyplot", "matplotlib.colors")


class _Deferred(ModuleType):
    """Stands for a module in gymnax's globals, and imports it when an attribute is first read."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system asks for these
            raise AttributeError(name)
        if isinstance(inner := sys.modules.get(f"{self.__name__}.{name}"), _Deferred):
            return inner
        _withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw() -> None:
    for name in _ONLY_FOR_RENDERING:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]


@functools.cache
def import_gymnax() -> ModuleType:
    # Beside a real package, a stand-in for one of its modules would hide that module.
    packages = {name for name in _ONLY_FOR_RENDERING if name in sys.modules}
    for name in _ONLY_FOR_RENDERING:
        if name.partition(".")[0] not in packages:
            sys.modules[name] = _Deferred(name)
    try:
        return importlib.import_module("gymnax")
    finally:
        _withdraw()
