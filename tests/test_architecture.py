import ast
from collections import Counter
from pathlib import Path

import surefoot

ROOT = Path(surefoot.__file__).parent
MODULES = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")}
# A package imports only from those before it, and from the modules at the top.
ORDER = "math tabular envs policies collectors _runtime algorithms io evaluation diagnostics"
ORDER += " training api cli"


def packages_imported_by(module):
    nodes = (node for node in ast.walk(module) if isinstance(node, ast.ImportFrom))
    return {node.module.split(".")[1] for node in nodes if node.module.startswith("surefoot.")}


def test_imports_point_one_way_and_algorithms_and_the_runtime_are_strangers():
    order = ORDER.split()
    for path, module in MODULES.items():
        if (package := path.with_suffix("").parts[0]) in order:
            later = set(order[order.index(package) + 1 :])
            later |= {"_runtime"} if package == "algorithms" else set()
            assert not packages_imported_by(module) & later, path


def test_no_two_modules_or_classes_share_a_name():
    names = Counter(path.name for path in MODULES if path.name != "__init__.py")
    for module in MODULES.values():
        names.update(node.name for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
