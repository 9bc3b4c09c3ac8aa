"""Gives the extension module's classes the signatures and docstrings that its stub has."""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _native

# Each public class, and the one in the stub that has its members.
_CLASSES = [
    ("Layout", "Layout"),
    ("Tensor", "_Handle"),
    ("Tensor", "Tensor"),
    ("TensorSet", "_Handle"),
    ("TensorSet", "TensorSet"),
    ("Frame", "Frame"),
    ("Loan", "Loan"),
]


def install() -> None:
    stub = Path(__file__).with_name("_native.pyi")
    if not stub.exists():  # Bundlers leave stubs out.
        return
    body = ast.parse(stub.read_bytes()).body
    nodes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}
    for name, described_by in _CLASSES:
        kind = getattr(_native, name)
        kind.__doc__ = ast.get_docstring(nodes[name])
        for member in nodes[described_by].body:
            if isinstance(member, ast.FunctionDef) and (doc := ast.get_docstring(member)):
                _describe(kind, member, doc)


def _describe(kind: type, member: ast.FunctionDef, doc: str) -> None:
    native = vars(kind)[member.name]
    if isinstance(native, property):
        native.__doc__ = doc
        return
    for argument in (*member.args.posonlyargs, *member.args.args, *member.args.kwonlyargs):
        argument.annotation = None
    function: Any = _plain(native)
    function.__name__, function.__qualname__ = member.name, f"{kind.__name__}.{member.name}"
    function.__doc__, function.__text_signature__ = doc, f"({ast.unparse(member.args)})"
    is_static = any(ast.unparse(each) == "staticmethod" for each in member.decorator_list)
    setattr(kind, member.name, staticmethod(function) if is_static else function)


def _plain(native: Callable[..., Any]) -> Callable[..., Any]:
    """nanobind's own functions take no docstring, and show their C++ overloads."""
    return lambda *args, **kwargs: native(*args, **kwargs)
