"""A Python file as top-level statements, each with the names that it defines and uses."""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_REACHING_ANY_NAME = re.compile(
    r"\b(globals\(|sys\.modules|__subclasses__|__init_subclass__)|(?<![.\w])(eval|exec)\("
)


class Import(NamedTuple):
    module: str
    """With its leading dots, if it is relative."""
    name: str | None = None
    """What is taken from it; None for all."""


class Statement(NamedTuple):
    text: str
    """Its syntax tree, which has no comments, docstrings or layout."""
    defines: frozenset[str] = frozenset()
    """Empty if it may do more than define names. It then counts for all the file's code."""
    uses: frozenset[str] = frozenset()
    """Names, and texts that may be names."""
    imports: tuple[Import, ...] = ()
    is_import: bool = False
    is_dynamic: bool = False
    """Whether it may reach code by a name that it computes."""
    changes_path: bool = False


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _dump(node: Any) -> Any:
    """Unlike `ast.dump`, the same in every version of Python."""
    if isinstance(node, list):
        return [_dump(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, _dump(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [field for field in fields if field[1] not in (None, [])]
    return node


def _bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], Import(alias.name)
        else:
            module = "." * node.level + (node.module or "")
            taken = None if alias.name == "*" else alias.name
            yield alias.asname or alias.name, Import(module, taken)


def _texts(node: ast.AST) -> list[str]:
    constants = (child.value for child in ast.walk(node) if isinstance(child, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _imports_inside(node: ast.AST) -> Iterator[Import]:
    for child in ast.walk(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield from (imported for _, imported in _bindings(child))
        elif isinstance(child, ast.Call) and child.args:
            if not ast.unparse(child.func).endswith(("import_module", "__import__")):
                continue
            start = next(iter(_texts(child.args[0])), "")
            is_fixed = isinstance(child.args[0], ast.Constant)
            # A computed name may be that of any module in the package that it starts with.
            yield Import(start if is_fixed else f"{start.rpartition('.')[0]}.*".lstrip("."))


def _defined(node: ast.stmt, harmless: set[str]) -> set[str]:
    """The names by which a statement is used, if defining them is all that it does."""
    if isinstance(node, _DEFINITIONS):
        names = {node.name}
        for decorator in node.decorator_list:
            if re.split(r"\W", ast.unparse(decorator))[0] not in harmless:
                return set()
            names.update(_texts(decorator))
        return names
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        has_call = any(isinstance(child, ast.Call) for child in ast.walk(node))
        if not has_call and all(isinstance(target, ast.Name) for target in targets):
            return {ast.unparse(target) for target in targets}
    return set()


def _is_for_scripts(node: ast.stmt) -> bool:
    is_branch = isinstance(node, ast.If) and not node.orelse
    return is_branch and ast.unparse(node).startswith("if __name__ == '__main__':")


@functools.lru_cache(1024)
def statements_of(source: bytes) -> tuple[Statement, ...]:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return (Statement(repr(source)),)  # Running it will say what is wrong.
    statements, harmless = [], set()
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name, imported in _bindings(node):
                defines = frozenset({name} - {"*"})
                text = repr((name, *imported))
                statements.append(Statement(text, defines, imports=(imported,), is_import=True))
                # Another decorator may keep what it is given, for code that never names it.
                if imported.module.partition(".")[0] in ("fedopt", "dataclasses"):
                    harmless.add(name)
        elif not _is_docstring(node) and not _is_for_scripts(node):
            names = (child.id for child in ast.walk(node) if isinstance(child, ast.Name))
            code = ast.unparse(node)
            statements.append(
                Statement(
                    text=repr(_dump(node)),
                    defines=frozenset(_defined(node, harmless)),
                    uses=frozenset([*names, *_texts(node)]),
                    imports=tuple(_imports_inside(node)),
                    is_dynamic=bool(_REACHING_ANY_NAME.search(code)),
                    changes_path="sys.path" in code,
                )
            )
    return tuple(statements)
