"""The part of a driver module that a script needs, without annotations and docstrings. Nothing is imported."""

from __future__ import annotations

import ast
import importlib.util
from collections.abc import Iterable
from pathlib import Path


def used_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


class _Plain(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        if ast.get_docstring(node) and len(node.body) > 1:
            node.body = node.body[1:]
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.Assign([node.target], self.visit(node.value), lineno=node.lineno)


def _alias(alias: ast.alias) -> str:
    return alias.asname or alias.name.split(".")[0]


def _binds(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_alias, statement.names))
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name | ast.Tuple):
        return used_names(statement.targets[0])
    return set()


def _parsed(module: str) -> ast.Module:
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    return _Plain().visit(ast.parse(Path(spec.origin).read_text(encoding="utf-8")))


def defined(module: str) -> set[str]:
    return set().union(*map(_binds, _parsed(module).body))


def excerpt(module: str, wanted: Iterable[str], device: str | None) -> tuple[list[str], list[str]]:
    """The statements, and then the definitions, that `wanted` depends on. What binds no name stays too."""
    tree = _parsed(module)
    body = tree.body[1:] if ast.get_docstring(tree) else tree.body
    names, kept = set(wanted), []
    while new := [s for s in body if s not in kept and (not _binds(s) or _binds(s) & names)]:
        kept += new
        names.update(*map(used_names, new))
    statements: list[str] = []
    definitions: list[str] = []
    for statement in (s for s in body if s in kept):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if _alias(alias) in names]
        if device and isinstance(statement, ast.Assign) and _binds(statement) == {"DEVICE"}:
            statement.value = ast.Constant(device)
        # Whatever follows a definition may use it, so the order is kept from there on.
        late = definitions or isinstance(statement, ast.FunctionDef | ast.ClassDef)
        (definitions if late else statements).append(ast.unparse(statement))
    return statements, definitions
