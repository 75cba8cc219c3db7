"""Lazy attributes of a package, which import their module on first access."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any


def create_lazy_getattr(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Return a module `__getattr__`. `modules` maps a submodule to its names, separated by spaces."""
    module_by_name = {name: module for module, names in modules.items() for name in names.split()}

    def load_attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{module_by_name[name]}")
        value = module if module_by_name[name] == name and not hasattr(module, name) else getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return load_attribute
