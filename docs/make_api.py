"""Writes api.md from the docstrings of the public names. A test checks that it is current."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import surefoot

_HEADER = "# API reference\n\nGenerated from the docstrings by `python docs/make_api.py`."


def reference() -> str:
    blocks = [_HEADER]
    for module in (surefoot, surefoot.algorithms, surefoot.theory, surefoot.tabular):
        blocks.append(f"## `{module.__name__}`")
        for name in module.__all__:
            if not isinstance(found := getattr(module, name), ModuleType):
                blocks += [f"### `{name}`", *filter(None, _entry(found))]
    return "\n\n".join(blocks) + "\n"


def _entry(found: object) -> Iterator[str]:
    node = _parsed(found)
    if isinstance(node, ast.FunctionDef):
        yield f"    {_signature(node)}"
    yield _markdown(ast.get_docstring(node) or "")
    if isinstance(found, type):
        # Fields of a base that has an entry of its own are listed there.
        public = [getattr(surefoot.algorithms, name) for name in surefoot.algorithms.__all__]
        own = (each for each in found.__mro__ if each is found or each not in public)
        bases = [_parsed(each) for each in own if each.__module__.startswith("surefoot")]
        rows = dict(row for base in reversed(bases) for row in _members(base))
        yield "\n".join(row for name, row in rows.items() if not name.startswith("_"))


def _members(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Fields, and the methods that have a docstring."""
    for member, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(member, ast.AnnAssign):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            has_default = isinstance(member.value, ast.Constant | ast.Name)
            shown = ast.unparse(member if has_default else member.annotation)
            shown = shown if has_default else f"{member.target.id}: {shown}"
            yield member.target.id, f"- `{shown}` {' '.join(text.split())}".rstrip()
        elif isinstance(member, ast.FunctionDef) and (text := ast.get_docstring(member)):
            is_property = any("property" in ast.unparse(each) for each in member.decorator_list)
            shown = member.name if is_property else _signature(member)
            yield member.name, f"- `{shown}` {textwrap.indent(_markdown(text), '  ').lstrip()}"


def _parsed(found: object) -> ast.AST:
    return ast.parse(textwrap.dedent(inspect.getsource(found))).body[0]


def _signature(node: ast.FunctionDef) -> str:
    arguments = re.sub(r"^(self|cls),? ?", "", ast.unparse(node.args))
    return f"{node.name}({arguments}) -> {ast.unparse(node.returns)}"


def _markdown(text: str) -> str:
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^    (\**\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^Returns:\n +", "**Returns:** ", text, flags=re.MULTILINE)
    return text.replace("Args:\n", "").replace("Example:\n", "")


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
