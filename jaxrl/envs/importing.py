"""Import what a name such as `my.module:factory` stands for."""

import importlib
import sys
from typing import Any

from jaxrl.errors import UsageError, unknown_name


def import_object(path: str) -> Any:
    """The object that `my.module:name` stands for."""
    module_name, _, attribute = path.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise UsageError(f"{path!r} must have the form my.module:factory, with dots for folders.")
    module = import_module(module_name, path)
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise unknown_name(f"name in {module_name}", attribute, public)
    return getattr(module, attribute)


def import_module(name: str, path: str) -> Any:
    # A stored config names what it imports, so it must not reach the likes of os:system.
    if name.split(".")[0] in sys.stdlib_module_names:
        raise UsageError(f"{path!r} is in Python's standard library. Name a module of your own.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot import {path!r}: {error}. Install it, or put its folder on PYTHONPATH."
        ) from error
