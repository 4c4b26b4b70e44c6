"""A folder is a layer, and imports go down only."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import gmm_em

PACKAGE = Path(gmm_em.__file__).parent
LAYERS = [
    "_runtime",
    "_data",
    "_backends",
    "_distribution",
    "_models",
    "_engine",
    "_starts",
    "_inference",
    "_estimators",
    "_tasks",
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            folder = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), folder) + "."
            for package, _, rest in ((prefix + a.name).partition(".") for a in node.names):
                if package == "gmm_em":
                    yield rest.partition(".")[0]


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_down_only(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (PACKAGE / layer).rglob("*.py"):
        assert set(imported_layers(path)) <= set(allowed), path
