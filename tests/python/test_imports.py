"""The package's modules form layers: none imports itself by way of others."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

import wick


def statements_in(path, with_types):
    """All of a file's nodes, those in functions too. `with_types` keeps `if TYPE_CHECKING:`."""
    for top in ast.parse(path.read_text()).body:
        if with_types or not ast.unparse(top).startswith("if TYPE_CHECKING:"):
            yield from ast.walk(top)


def imports_in(package, with_types=False):
    """By module, the package's modules that it imports."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths} | {f"{package.name}._core"}

    def targets(node, parent):
        if isinstance(node, ast.Import):
            return {alias.name for alias in node.names}
        if not isinstance(node, ast.ImportFrom):
            return set()
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
        members = (f"{source}.{alias.name}" for alias in node.names)
        return {member if member in modules else source for member in members}

    return {
        name.removesuffix(".__init__"): {
            target
            for node in statements_in(path, with_types)
            for target in targets(node, name.rpartition(".")[0]) & modules
        }
        for name, path in paths.items()
    }


def test_the_package_has_no_cycle():
    imports = imports_in(Path(wick.__file__).parent)
    assert "wick._trace.symbols" in imports["wick._trace.spellings"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_tracer_has_none_in_its_annotations_either():
    imports = imports_in(Path(wick.__file__).parent, with_types=True)
    tracer = {name: used for name, used in imports.items() if name.startswith("wick._trace")}
    assert len(tracer) > 20
    graphlib.TopologicalSorter(tracer).prepare()


def test_a_cycle_is_found_though_a_function_hides_it(tmp_path):
    (tmp_path / "pair").mkdir()
    (tmp_path / "pair/low.py").write_text("def f():\n    from . import high\n")
    (tmp_path / "pair/high.py").write_text("from .low import f\n")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_in(tmp_path / "pair")).prepare()
