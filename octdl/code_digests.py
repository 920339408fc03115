"""Digests of source code, so that what other code computed is not taken for current."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from octdl.files import digest_of_file, digest_of_value

_OCTDL = Path(__file__).parent


@cache
def digest_of_octdl(*patterns: str) -> str:
    """Of those of octdl's files that match a pattern, such as `imaging/*.py`."""
    files = sorted(file for pattern in patterns for file in _OCTDL.glob(pattern))
    return digest_of_value(list(map(digest_of_file, files)))


def digest_of_users_code(kind: type) -> str | None:
    """Of a class's modules and all that they import, libraries aside. None for octdl's own.

    Comments and layout do not count.
    """
    todo = [base.__module__ for base in kind.__mro__]
    packages = {name.partition(".")[0] for name in todo}
    sources: dict[str, Any] = {}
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
    """Of all code that may decide the features of a method of this class.

    A module that is edited while Python runs may or may not be reloaded. What is computed then
    goes under both its versions, so that no other process takes it for either.
    """
    own = digest_of_octdl(*(f"{x}/**/*.py" for x in ("data", "features", "methods", "networks")))
    return digest_of_value([own, _first_digest(kind), digest_of_users_code(kind)])


@cache
def _first_digest(kind: type) -> str | None:
    return digest_of_users_code(kind)


def _structure(node: Any) -> Any:
    """Like `ast.dump`, without the empty fields, in which versions of Python differ."""
    if isinstance(node, ast.AST):
        fields = {name: _structure(x) for name, x in ast.iter_fields(node) if x not in (None, [])}
        return [type(node).__name__, fields]
    return list(map(_structure, node)) if isinstance(node, list) else ascii(node)


def _source_file(module: str) -> Path | None:
    """Found without importing anything."""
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
    """Also within functions. Some of the names are no modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
