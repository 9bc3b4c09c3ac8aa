"""Gives the extension module its signatures and docstrings, which are written in its stub."""

import ast
import functools
from pathlib import Path


@functools.cache
def _classes() -> dict[str, ast.ClassDef]:
    stub = Path(__file__).with_name("_native.pyi")
    body = ast.parse(stub.read_bytes()).body if stub.exists() else []  # Bundlers leave stubs out.
    return {node.name: node for node in body if isinstance(node, ast.ClassDef)}


def describe(path: str) -> tuple[str, str]:
    """The signature and docstring of "Class" or "Class.member"."""
    owner, _, member = path.partition(".")
    node = _classes().get(owner)
    if node and not member:
        return "", ast.get_docstring(node) or ""
    for each in node.body if node else ():
        if isinstance(each, ast.FunctionDef) and each.name == member:
            result = ast.unparse(each.returns or ast.Constant(None))
            signature = f"def {member}({ast.unparse(each.args)}) -> {result}"
            return signature, ast.get_docstring(each) or ""
    if node and node.bases:
        return describe(f"{ast.unparse(node.bases[0])}.{member}")
    return f"def {member}(*args, **kwargs)", ""
