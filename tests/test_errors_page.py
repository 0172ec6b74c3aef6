"""docs/errors.md quotes messages that the source still has, and names every type of error."""

import ast
import re
from pathlib import Path

import foundry_saver

PAGE = (Path(__file__).parent.parent / "docs/errors.md").read_text(encoding="utf-8")


def test_every_quoted_message_is_in_the_source():
    trees = (ast.parse(path.read_bytes()) for path in Path(foundry_saver.__file__).parent.rglob("*.py"))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = "\n".join(
        str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
    )
    quotes = re.findall(r'"([^"]+)"', PAGE)
    assert quotes
    assert [quote for quote in quotes if quote not in texts] == []


def test_every_type_of_error_is_on_the_page():
    assert [name for name in foundry_saver.__all__ if name.endswith("Error") and name not in PAGE] == []
