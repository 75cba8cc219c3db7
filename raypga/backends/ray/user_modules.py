"""Identify the user's modules, locate their source, and find those that a function imports."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import importlib.machinery
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_EXCLUDED_PACKAGES = ("raypga", "topologies", "__main__", "__mp_main__")


class ModuleLocation(NamedTuple):
    file: str | None  # None for a namespace package.
    search_path: list[str] | None  # None unless it is a package.


class UserModules:
    """An index of the modules that are neither in the standard library nor installed."""

    def __init__(self) -> None:
        directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        self._installed_prefixes = tuple(os.path.join(directory, "") for directory in directories)
        entries = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
        self.roots = [
            root
            for root in entries
            if os.path.isdir(root) and not os.path.join(root, "").startswith(self._installed_prefixes)
        ]
        self._installed_prefixes += tuple(prefix for root in self.roots for prefix in _list_installed_paths(root))
        self.loaded: dict[str, ModuleType] = {}
        self.unimportable: list[ModuleType] = []  # Loaded from a file that no import would find.
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not (isinstance(file, str) and self._is_user_source(name, file)) or module.__name__ != name:
                continue
            path = Path(file).absolute()
            stem = path.parent if path.stem == "__init__" else path.with_suffix("")
            if any(Path(root, *name.split(".")) == stem for root in self.roots) or _is_importable(name, file):
                self.loaded[name] = module
            else:
                self.unimportable.append(module)

    def list_top_level_names(self) -> frozenset[str]:
        """Return a superset of the top-level names that `locate_module` finds."""
        names = {name.partition(".")[0] for name in self.loaded}
        for root in self.roots:
            with contextlib.suppress(OSError):
                names.update(entry.removesuffix(".py") for entry in os.listdir(root))
        return frozenset(filter(str.isidentifier, names)).difference(_EXCLUDED_PACKAGES)

    def locate_module(self, name: str) -> ModuleLocation | None:
        """Find a user module without importing it or its parent packages."""
        parent_name, _, base_name = name.rpartition(".")
        if name in sys.modules:
            namespace = getattr(sys.modules[name], "__dict__", {})
            file, search_path = namespace.get("__file__"), namespace.get("__path__")
            if file is not None and name not in self.loaded:
                return None
        else:
            parent = self.locate_module(parent_name) if parent_name else ModuleLocation(None, sys.path)
            if parent is None or parent.search_path is None or name in sys.builtin_module_names:
                return None
            spec = importlib.machinery.PathFinder.find_spec(base_name, parent.search_path)
            if spec is None:
                return None
            file, search_path = spec.origin, spec.submodule_search_locations
        directories = None if search_path is None else [os.path.abspath(entry) for entry in search_path]
        files = [file] if file else [os.path.join(directory, "__init__.py") for directory in directories or ()]
        if not (files and all(self._is_user_source(name, candidate) for candidate in files)):
            return None
        return ModuleLocation(file and os.path.abspath(file), directories)

    def _is_user_source(self, name: str, file: str) -> bool:
        return (
            not file.startswith(self._installed_prefixes)
            and file.endswith(".py")
            and name.partition(".")[0] not in _EXCLUDED_PACKAGES
        )


def _list_installed_paths(root: str) -> Iterator[str]:
    """Yield the path prefixes of what a package manager put in `root`, as with `pip install --target`."""
    if os.path.basename(root) in ("site-packages", "dist-packages"):
        yield os.path.join(root, "")
        return
    for record in Path(root).glob("*.dist-info/RECORD"):
        for entry in {line.partition(",")[0].partition("/")[0] for line in record.read_text("utf-8").split()}:
            yield os.path.join(root, entry) if entry.endswith(".py") else os.path.join(root, entry, "")


def _is_importable(name: str, file: str) -> bool:
    """Return whether an installed finder, such as an editable install's, resolves `name` to `file`."""
    top_level_name = name.partition(".")[0]
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):
            spec = finder.find_spec(top_level_name, None)
            if spec is not None:
                return file.startswith(tuple(spec.submodule_search_locations or [str(spec.origin)]))
    return False


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of every function and class nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def list_referenced_values(function: FunctionType) -> list[Any]:
    """Return a function's globals, defaults and closure values, and the attributes it names on modules among them."""
    names = {name for code in walk_code(function.__code__) for name in code.co_names}
    values = [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # An empty cell.
            values.append(cell.cell_contents)
    return values + [vars(value).get(name) for value in values if type(value) is ModuleType for name in names]


@functools.lru_cache(maxsize=1024)
def find_function_imports(code: CodeType, package: str | None) -> list[str]:
    """Return the names that the import statements in a function may import."""
    names: list[str] = []
    for nested_code in walk_code(code):
        instructions = [item for item in dis.get_instructions(nested_code) if item.opname != "EXTENDED_ARG"]
        for level, from_list, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
            if instruction.opname == "IMPORT_NAME":
                names += _resolve_import(instruction.argval, level.argval, from_list.argval or (), package)
    return names


@functools.lru_cache(maxsize=1024)
def find_module_imports(source: bytes, package: str) -> list[str]:
    """Return the names that a module's unconditional top-level import statements may import."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # The import reports it.
        return []
    names: list[str] = []
    for statement in statements:
        if isinstance(statement, ast.Try):
            statements.extend(statement.body)
        elif isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            from_list = tuple(alias.name for alias in statement.names)
            names += _resolve_import(statement.module or "", statement.level, from_list, package)
    return names


def _resolve_import(name: str, level: int, from_list: tuple[str, ...], package: str | None) -> list[str]:
    try:
        name = importlib.util.resolve_name("." * level + name, package)
    except ImportError:
        return []
    return [name, *(f"{name}.{member}" for member in from_list)]
