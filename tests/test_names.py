import ast
from collections import Counter

from support.cli import ROOT


def test_no_two_classes_have_one_name():
    files = [file for folder in ("abrun", "injectors", "tasks") for file in (ROOT / folder).rglob("*.py")]
    nodes = (node for file in files for node in ast.parse(file.read_bytes()).body)
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, times in names.items() if times > 1] == []
