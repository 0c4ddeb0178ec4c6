"""Each `.pxd` agrees with its Python module. The compiler would say so too, but only in minutes."""

import ast
import re
from pathlib import Path

import pytest

import aioucx

PACKAGE = Path(aioucx.__file__).parent
DECLARED = [
    path
    for path in sorted(PACKAGE.rglob("*.pxd"))
    if path.with_suffix(".py").exists() and not path.with_suffix(".pyx").exists()
]
BLOCKS = {
    name: (base, body)
    for path in DECLARED
    for name, base, body in re.findall(
        r"^cdef class (\w+)\(?(\w*)\)?:\n((?: .*\n|\n)*)", path.read_text(), re.MULTILINE
    )
}


def declared_attributes(name):
    base, body = BLOCKS[name]
    lines = re.findall(r"^    cdef ([^(\n]*)$", body, re.MULTILINE)
    own = {each.split()[-1] for line in lines for each in line.split(",")}
    return own | (declared_attributes(base) if base else set())


def declared_methods(name):
    methods = re.findall(r"^    cp?def [\w ]*?(\w+)\(([^)]*)\)", BLOCKS[name][1], re.MULTILINE)
    return {method: re.findall(r"(\w+)(?:=\*)?\s*(?:,|$)", rest) for method, rest in methods}


def classes():
    for path in DECLARED:
        for node in ast.parse(path.with_suffix(".py").read_text()).body:
            if isinstance(node, ast.ClassDef) and node.name in BLOCKS:
                yield node


def test_every_declared_class_exists():
    assert BLOCKS
    assert {node.name for node in classes()} == set(BLOCKS)


@pytest.mark.parametrize("node", list(classes()), ids=lambda node: node.name)
def test_a_class_has_the_attributes_and_methods_that_are_declared(node):
    assigned = {
        each.attr
        for each in ast.walk(node)
        if isinstance(each, ast.Attribute)
        and isinstance(each.ctx, ast.Store)
        and ast.unparse(each.value) == "self"
    }
    assert assigned <= declared_attributes(node.name)
    methods = {
        each.name: [argument.arg for argument in each.args.args]
        for each in node.body
        if isinstance(each, ast.FunctionDef)
    }
    declared = declared_methods(node.name)
    assert declared == {name: methods.get(name) for name in declared}
