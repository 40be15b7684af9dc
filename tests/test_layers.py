"""Imports run one way."""

import ast

from tests.support import ROOT

LAYERS = [
    *(
        "errors",
        "threads",
        "arrays",
        "files",
        "progress",
        "resources",
        "approaches",
        "plotting",
        "compiled",
        "genome",
    ),
    *("record", "options", "text", "samples", "genotypes", "products", "models", "scores", "stats"),
    *("results", "study", "engine", "commands", "cli", "__main__"),
]


def test_each_package_imports_only_those_above_it():
    package, checked = ROOT / "gwas2stage", 0
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gwas2stage."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), (
                    f"{path}: {node.module}"
                )
                checked += 1
    assert checked > 100
