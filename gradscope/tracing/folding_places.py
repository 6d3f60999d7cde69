"""Where in the program an op ran: its expression, the function around it, and the loops around it there."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from gradscope.tracing.source import Source

_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Block = ast.For | ast.AsyncFor | ast.While | _Comprehension | _Function

# Before Python 3.12 these run in frames of their own, though nobody thinks of them as calls.
COMPREHENSIONS = frozenset(["<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"])


@dataclass(frozen=True, eq=False)
class LoopSyntax:
    title: str
    # The loop's first line.
    source: Source


@dataclass(frozen=True, eq=False)
class Place:
    """An expression. There is one `Place` for each, although Python may run it from several instructions."""

    source: Source
    function: Hashable
    # Within the function, outermost first. Empty if there is no source text.
    loops: tuple[LoopSyntax, ...]


def _title(loop: ast.AST) -> str:
    if isinstance(loop, ast.While):
        return f"while {ast.unparse(loop.test)}"
    clause = loop.generators[0] if isinstance(loop, _Comprehension) else loop
    assert isinstance(clause, ast.For | ast.AsyncFor | ast.comprehension)
    target = ast.unparse(clause.target)
    return f"for {target[1:-1] if isinstance(clause.target, ast.Tuple) else target} in {ast.unparse(clause.iter)}"


def _blocks_by_line(lines: tuple[str, ...]) -> dict[int, list[_Block]]:
    """The loops and functions that cover each line, outermost first."""
    blocks: dict[int, list[_Block]] = defaultdict(list)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("\n".join(lines))
    except (SyntaxError, ValueError):
        return blocks
    for node in ast.walk(tree):
        if isinstance(node, _Block):
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
                blocks[line].append(node)
    return blocks


def _covers(block: _Block, source: Source) -> bool:
    # The syntax tree counts columns in bytes.
    start = source.line, len(source.text[: source.column].encode())
    return (block.lineno, block.col_offset) <= start < (block.end_lineno or 0, block.end_col_offset or 0)


class Places(dict[Source, Place]):
    """From source positions to places, parsing each file once."""

    def __init__(self) -> None:
        self._by_span: dict[Hashable, Place] = {}
        self._blocks: dict[str, dict[int, list[_Block]]] = {}
        self._loops: dict[_Block, LoopSyntax] = {}

    def __missing__(self, source: Source) -> Place:
        span = source.file, source.function, source.line, source.column, source.end_line, source.end_column
        if span not in self._by_span:
            self._by_span[span] = self._locate(source)
        place = self[source] = self._by_span[span]
        return place

    def _locate(self, source: Source) -> Place:
        if source.file not in self._blocks:
            self._blocks[source.file] = _blocks_by_line(source.lines)
        function: Hashable = source.file, source.function
        loops: list[LoopSyntax] = []
        for block in self._blocks[source.file].get(source.line, ()):
            if not _covers(block, source):
                continue
            if isinstance(block, _Function):
                function, loops = block, []
            else:
                loops.append(self._loop(block, source))
        return Place(source, function, tuple(loops))

    def _loop(self, block: _Block, inside: Source) -> LoopSyntax:
        if block not in self._loops:
            line = block.lineno
            text = inside.lines[line - 1]
            column = len(text.encode()[: block.col_offset].decode(errors="ignore"))
            header = Source(inside.file, inside.function, line, line, column, len(text), inside.lines)
            self._loops[block] = LoopSyntax(_title(block), header)
        return self._loops[block]
