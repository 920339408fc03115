"""Hash source code, so that results computed by an older version are not reused."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

from octdl.errors import InputError
from octdl.files import digest_of_file, digest_of_value

_OCTDL = Path(__file__).parent
_LIBRARIES = {"lightning_fabric", "pytorch_lightning", "timm", "torch", "torchvision"}


@cache
def digest_of_octdl(*patterns: str) -> str:
    """Hash octdl's files that match any of the patterns, such as `imaging/*.py`."""
    files = sorted(file for pattern in patterns for file in _OCTDL.glob(pattern))
    return digest_of_value(list(map(digest_of_file, files)))


def digest_of_users_code(*sources_of_code: Any) -> str | None:
    """Hash the modules of some classes or functions, and all that they import except libraries.

    Comments and layout are ignored. The result is None if none of the code is a user's.
    """
    todo = [base.__module__ for x in sources_of_code for base in getattr(x, "__mro__", [x])]
    packages = {name.partition(".")[0] for name in todo} - _LIBRARIES
    sources: dict[str, Any] = {}
    if "__main__" in todo and not _source_file("__main__"):  # a notebook has no file
        sources["__main__"] = [_bytecode(x) for x in sources_of_code if x.__module__ == "__main__"]
    while todo:
        name = todo.pop()
        package = name.partition(".")[0]
        if name in sources or package == "octdl" or package in sys.stdlib_module_names:
            continue
        if (file := _source_file(name)) and (package in packages or not _is_library(file)):
            tree = ast.parse(file.read_bytes())
            sources[name] = _structure(tree)
            parent = name if file.stem == "__init__" else name.rpartition(".")[0]
            todo += [*_imported_names(tree, parent), *filter(None, [parent])]
    return digest_of_value(sources)[:12] if sources else None


def digest_for_features(kind: type) -> str:
    """Hash all code that may affect the features of a method of this class.

    A module that is edited while Python runs may or may not be reloaded. The digest then covers
    both versions, so that no other process mistakes the features for those of either.
    """
    packages = ("data", "features", "methods", "networks")
    built_in = digest_of_octdl("transforms.py", *(f"{package}/**/*.py" for package in packages))
    return digest_of_value([built_in, _first_digest(kind), digest_of_users_code(kind)])


def digest_of_loaded_code(source: Any) -> str | None:
    """Hash a user's function, unless its files no longer hold the code that Python runs."""
    if (digest := digest_of_users_code(source)) != _first_digest(source):
        raise InputError(
            f"The code of {source.__module__} has changed since Python imported it. Restart Python."
        )
    return digest


@cache
def _first_digest(kind: Any) -> str | None:
    return digest_of_users_code(kind)


def _bytecode(source: Any) -> list[str]:
    """Describe a function, or the methods of a class, without their source."""
    members = vars(source).values() if isinstance(source, type) else [source]
    codes = [member.__code__ for member in members if isinstance(member, FunctionType)]
    return [re.sub("<code .*?>", "", repr([x.co_code, x.co_names, x.co_consts])) for x in codes]


def _structure(node: Any) -> Any:
    """Dump a syntax tree without its empty fields, which differ between versions of Python."""
    if isinstance(node, ast.AST):
        fields = {name: _structure(x) for name, x in ast.iter_fields(node) if x not in (None, [])}
        return [type(node).__name__, fields]
    return list(map(_structure, node)) if isinstance(node, list) else ascii(node)


def _source_file(module: str) -> Path | None:
    """Find a module's source file without importing anything."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        folders = sys.path
        for part in module.split("."):
            if not folders or not (spec := PathFinder.find_spec(part, folders)):
                return None
            file, folders = spec.origin, list(spec.submodule_search_locations or ())
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None


def _is_library(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield every imported name, even inside functions. Not all of the names are modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
