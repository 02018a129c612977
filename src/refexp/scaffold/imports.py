"""Find the imports in a project's own Python files that the installed refexp cannot satisfy."""

import ast
import subprocess
import symtable
from collections.abc import Iterator
from pathlib import Path

from refexp.project_files import PACKAGE_DIRECTORY


def find_broken_imports(directory: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each Python file's path in `directory`, with its unresolvable names from refexp."""
    for name in _list_python_files(directory):
        try:
            tree = ast.parse((directory / name).read_bytes())
        except SyntaxError, ValueError, OSError:  # the file cannot run with any refexp version
            continue
        imported_names = dict.fromkeys(_iter_imported_names(tree))
        if broken_names := [imported for imported in imported_names if _is_broken(imported)]:
            yield name, broken_names


def _list_python_files(directory: Path) -> list[str]:
    """List the files that git does not ignore, which excludes environments and outputs."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py"]
    output = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
    return sorted(filter(None, output.split("\0")))


def _iter_imported_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}".removesuffix(".*") for alias in node.names)


def _is_broken(dotted_name: str) -> bool:
    """Check the package's source without importing it, since that may need an extra."""
    package, *parts = dotted_name.split(".")
    if package != "refexp" or _find_module_file(parts):
        return False
    if not (path := _find_module_file(parts[:-1])):
        return True
    names = symtable.symtable(path.read_text(encoding="utf-8"), str(path), "exec").get_identifiers()
    return parts[-1] not in names


def _find_module_file(parts: list[str]) -> Path | None:
    path = PACKAGE_DIRECTORY.joinpath(*parts)
    return next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None)
