"""The package's layers, as docs/architecture.md gives them. Imports in functions and for types count too."""

import ast
import graphlib
import re
from pathlib import Path

import symssm

ROOT = Path(symssm.__file__).parent
ORDER = """version support spec compiled data symbolic inference likelihood estimated_start family cache
structure design replicates families results checks plots studies fit posterior model __init__ cli __main__"""
LAYERS = ORDER.split()
SOURCES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
TREES = {name: ast.parse(path.read_bytes()) for name, path in SOURCES.items()}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, *parts in (name.split(".") for name in names):
            if package == "symssm":
                options = (".".join(each) for each in (parts, parts[:-1], [*parts[:-1], "__init__"]))
                yield next((name for name in options if name in SOURCES), "__init__")


IMPORTS = {name: set(imported(tree)) - {name} for name, tree in TREES.items()}


def layer(name):
    return LAYERS.index(name.split(".")[0])


def family(name):
    parts = name.split(".")
    return parts[1] if parts[0] == "families" and len(parts) > 2 else None


def pairs():
    return [(name, other) for name, others in IMPORTS.items() for other in sorted(others)]


def test_a_layer_imports_only_those_before_it():
    assert len(pairs()) > 500
    assert [pair for pair in pairs() if layer(pair[1]) > layer(pair[0])] == []


def test_no_modules_form_a_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_only_the_public_classes_import_a_family():
    strangers = [(name, other) for name, other in pairs() if family(other) not in (None, family(name))]
    assert [pair for pair in strangers if pair[0] not in ("model", "__init__")] == []


def test_only_the_description_asks_which_family_a_model_has():
    asking = re.compile(r"""family(\.name)? *(==|!=|in|not in) *[("']""")
    outside = (name for name in SOURCES if not family(name) and not name.startswith("spec."))
    assert [name for name in outside if asking.search(SOURCES[name].read_text("utf-8"))] == []


def test_the_private_names_of_numba_stand_in_one_file():
    private = re.compile(r"\bnumba\.(core|np|cpython)\b")
    assert len([name for name, path in SOURCES.items() if private.search(path.read_text("utf-8"))]) == 1
