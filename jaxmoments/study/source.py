"""Identify the source code of a trial, for outputs that a replay cannot check."""

import ast
import hashlib
import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .references import find_references, get_names, is_user_code, iterate_code


def digest_source(trial: Callable[..., Any]) -> str:
    """Return a digest of the user's code that `trial` refers to, ignoring comments and formatting.

    It covers function definitions, the module-level assignments and classes that they name, and the numbers and
    strings that a closure or a `functools.partial` binds. Other state is left out, because it varies between runs.
    """
    references = find_references(trial)
    functions = [value for value in references if isinstance(value, FunctionType) and is_user_code(value)]
    modules = [value for value in references if isinstance(value, ModuleType) and is_user_code(value)]
    parse = cache(_parse_file)
    texts = {text for f in functions for text in _describe_function(f, parse(f.__code__.co_filename))}
    for value in references:
        if isinstance(value, partial):
            texts.update(_describe_constants(dict(enumerate(value.args)) | value.keywords))
    paths = {f.__code__.co_filename for f in functions} | {vars(m).get("__file__") or "" for m in modules}
    names = {name for function in functions for name in get_names(function.__code__)}
    texts.update(_find_definitions([statement for path in paths for statement in parse(path).body], names))
    return hashlib.sha256(ascii(sorted(texts)).encode()).hexdigest()


def _parse_file(path: str) -> ast.Module:
    """Return the syntax tree of a file or a notebook cell, which is empty if the source is unavailable."""
    linecache.checkcache(path)
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:
        return ast.Module([], [])


def _describe_function(function: FunctionType, tree: ast.Module) -> Iterator[str]:
    code = function.__code__
    nodes = [node for node in ast.walk(tree) if _is_definition_of(code, node)]
    # A function from `exec` or an interactive prompt has no source text.
    yield from map(ast.unparse, nodes) if nodes else map(_describe_code, iterate_code(code))
    variables: dict[Any, Any] = dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
    mutable = {name for node in ast.walk(tree) if isinstance(node, ast.Nonlocal) for name in node.names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not yet assigned.
            variables[name] = cell.cell_contents
    yield from _describe_constants({name: value for name, value in variables.items() if name not in mutable})


def _is_definition_of(code: CodeType, node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef):
        return (node.name, [*node.decorator_list, node][0].lineno) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or ("<lambda>", node.lineno) != (code.co_name, code.co_firstlineno):
        return False
    # A line may hold several lambdas.
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return any(start < (line or 0, column or 0) < end for line, _, column, _ in code.co_positions())


def _describe_code(code: CodeType) -> str:
    return repr((code.co_code, code.co_names, [*_describe_constants(dict(enumerate(code.co_consts)))]))


def _describe_constants(variables: dict[Any, Any]) -> Iterator[str]:
    return (f"{name}={value!r}" for name, value in variables.items() if isinstance(value, (int, float, complex, str)))


def _find_definitions(statements: list[ast.stmt], names: set[str]) -> Iterator[str]:
    """Yield the assignments and classes among `statements` that define `names`, and those that they depend on."""
    pending = {statement: _get_defined_names(statement) for statement in statements}
    while matches := [statement for statement, defined in pending.items() if defined & names]:
        for statement in matches:
            del pending[statement]
            names = names | _get_variable_names(statement)
            yield ast.unparse(statement)


def _get_defined_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Assign):
        return _get_variable_names(*statement.targets)
    if isinstance(statement, (ast.AnnAssign, ast.AugAssign)):
        return _get_variable_names(statement.target)
    return {statement.name} if isinstance(statement, ast.ClassDef) else set()


def _get_variable_names(*trees: ast.AST) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
