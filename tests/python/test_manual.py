"""The programs in docs/python.md, and the types. tests/python/check.sh runs the shell commands."""

import ast
from pathlib import Path

import pytest
from support import run_snippet, snippets

import fanwire


@pytest.mark.parametrize("snippet", snippets(with_torch=False))
def test_snippet(snippet):
    run_snippet(snippet)


def test_the_stub_declares_what_the_extension_has():
    package = Path(fanwire.__file__).parent
    assert (package / "py.typed").exists()
    stub = ast.parse((package / "_native.pyi").read_text())
    classes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}
    assert set(classes) == {name for name in dir(fanwire._native) if name.istitle()}
    del classes["Object"]
    for name, node in classes.items():
        actual = vars(getattr(fanwire._native, name))
        methods = {method.name: method for method in node.body if method.name[1] != "_"}
        assert set(methods) == {member for member in actual if member[1] != "_"}
        for method in methods.values():
            if signature := getattr(actual[method.name], "__text_signature__", None):
                parsed = ast.parse(f"def _{signature.replace('$', '')}: ...").body[0].args
                names = [argument.arg for argument in parsed.posonlyargs + parsed.args]
                assert names == [argument.arg.strip("_") for argument in method.args.args]
