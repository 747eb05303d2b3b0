"""How the tests themselves are laid out."""

import ast
from pathlib import Path


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module or ''}.{alias.name}" for alias in node.names)


def modules_of_tests(source):
    """The test modules and conftest files that the source imports from."""
    parts = (part for name in imported_names(source) for part in name.split("."))
    return [part for part in parts if part.startswith("test_") or part == "conftest"]


def test_each_form_of_import_is_seen():
    source = "import tests.test_a\nfrom tests import test_b\nfrom .conftest import c\nimport os"
    assert modules_of_tests(source) == ["test_a", "test_b", "conftest"]


def test_no_module_imports_a_test_module():
    found = {
        path: modules_of_tests(path.read_text()) for path in Path(__file__).parent.rglob("*.py")
    }
    assert not {path: names for path, names in found.items() if names}, "use tests/support"
