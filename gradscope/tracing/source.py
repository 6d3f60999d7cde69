"""From a code object and an instruction to the user's expression and the variable that it is assigned to."""

import ast
import functools
import linecache
import os
import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType

from gradscope.tracing.positions import Span, codes_in, current_spans, own_spans, variables_by_line


@dataclass(frozen=True, eq=False)
class Source:
    """An expression in the user's code. Lines count from 1 and columns, in characters, from 0."""

    # A path, or a notebook cell such as "In[3]". A path is followed by "(since edited)" if the line has changed.
    file: str
    function: str
    line: int
    end_line: int
    column: int
    end_column: int
    # The whole file or cell, shared between its expressions. Empty for code with no source.
    lines: tuple[str, ...] = field(default=(), repr=False)
    # The variable that the expression is assigned to, and whether its function returns it.
    variable: str | None = None
    returned: bool = False
    # The source of each operand of an operator or a call.
    operands: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The line on which the expression starts."""
        return self.lines[self.line - 1] if 0 < self.line <= len(self.lines) else ""

    @property
    def marked_columns(self) -> tuple[int, int]:
        """The part of `text` that the expression covers."""
        return self.column, self.end_column if self.end_line == self.line else len(self.text)

    def __str__(self) -> str:
        return f"{self.file} line {self.line}"


def _span(node: ast.expr | ast.stmt) -> Span:
    return node.lineno, node.end_lineno or node.lineno, node.col_offset, node.end_col_offset or 0


class _File:
    def __init__(self, filename: str, label: str, lines: tuple[str, ...]) -> None:
        self.label, self.lines = label, tuple(line.rstrip("\r\n") for line in lines)
        self.can_change = os.path.isfile(filename)
        self.expressions: dict[Span, ast.AST] = {}
        self.calls_by_end: dict[tuple[int, int], ast.AST] = {}
        self.variables: dict[ast.AST, str] = {}
        self.returned: set[ast.AST] = set()
        self.codes_by_name: dict[str, list[CodeType]] = defaultdict(list)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(self.lines))
                for code in codes_in(compile(tree, filename, "exec")) if self.can_change else ():
                    self.codes_by_name[code.co_name].append(code)
        except (SyntaxError, ValueError):
            return  # The file has been edited since it ran.
        for node in ast.walk(tree):
            self._index(node)

    def _index(self, node: ast.AST) -> None:
        if isinstance(node, ast.expr | ast.AugAssign):
            self.expressions.setdefault(_span(node), node)
        match node:
            case ast.Call():
                self.calls_by_end[_span(node)[1::2]] = node
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target) | ast.NamedExpr(target=target):
                self._assign(target, node.value)
            case ast.AugAssign(target=target):
                self._assign(target, node)
            case ast.Return(value=ast.expr() as value) | ast.Lambda(body=value):
                self.returned.add(value)

    def _assign(self, target: ast.expr, value: ast.AST | None) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts):
                for pair in zip(target.elts, value.elts, strict=True):
                    self._assign(*pair)
        elif isinstance(value, ast.IfExp):
            self._assign(target, value.body)
            self._assign(target, value.orelse)
        elif value is not None:
            self.variables[value] = ast.unparse(target)
            if isinstance(target, ast.Subscript):
                self.variables[target] = ast.unparse(target.value)

    def _characters(self, line: int, utf8_offset: int) -> int:
        text = self.lines[line - 1] if 0 < line <= len(self.lines) else ""
        return len(text.encode()[:utf8_offset].decode(errors="ignore")) if text else utf8_offset

    def has_in_place(self, names: list[tuple[Span, str]]) -> bool:
        """Whether variables stand where the bytecode says. Half will do, since the compiler adds some of its own."""
        found = sum(getattr(self.expressions.get(span), "id", None) == name for span, name in names)
        return 2 * found >= len(names)

    def source(self, function: str, span: Span) -> Source:
        # Python starts a method call that spans lines at the method's name, so only its end matches.
        node = self.expressions.get(span) or self.calls_by_end.get(span[1::2])
        line, end_line, column, end_column = span
        columns = self._characters(line, column), self._characters(end_line, end_column)
        variable = self.variables.get(node) if node else None
        return Source(
            self.label, function, line, end_line, *columns, self.lines, variable, node in self.returned, _operands(node)
        )


def _operands(node: ast.AST | None) -> tuple[str, ...]:
    match node:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return ast.unparse(left), ast.unparse(right)
        case ast.Call(args=arguments):
            return tuple(map(ast.unparse, arguments))
    return ()


def _label(filename: str) -> str:
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    cell = shell.compile.format_code_name(filename) if shell else None
    return str(cell[1]) if cell else filename


# Every step of a training run has a trace of its own, and the same few files.
_parsed = functools.lru_cache(maxsize=16)(_File)


def _read(filename: str) -> _File:
    linecache.checkcache(filename)
    return _parsed(filename, _label(filename), tuple(linecache.getlines(filename)))


class _Code:
    """The expressions of one function, module or statement of a cell."""

    def __init__(self, code: CodeType, file: _File) -> None:
        self.code, self.file = code, file
        spans = current_spans(code, file.codes_by_name[code.co_name]) if file.can_change else own_spans(code)
        self._spans = spans or own_spans(code)
        # Code that is not in the file, having been edited or rewritten as by pytest, is judged line by line.
        self._variables = {} if spans else variables_by_line(code)
        self._found: dict[int, Source] = {}

    def source(self, offset: int) -> Source:
        if offset not in self._found:
            span = self._spans[offset // 2]
            if self.file.has_in_place(self._variables.get(span[0], [])):
                self._found[offset] = self.file.source(self.code.co_name, span)
            else:
                # Better no text than that of another line.
                self._found[offset] = Source(f"{self.file.label} (since edited)", self.code.co_name, *span)
        return self._found[offset]


class Locator:
    """Resolves source positions, reading and parsing each file once."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        # Keyed by identity, since code objects of different files can compare equal.
        self._codes: dict[int, _Code] = {}

    def locate(self, code: CodeType | Source, lasti: int) -> Source:
        """The position of an instruction. A loaded trace has no code objects, and stores the position itself."""
        if isinstance(code, Source):
            return code
        if id(code) not in self._codes:
            if code.co_filename not in self._files:
                self._files[code.co_filename] = _read(code.co_filename)
            self._codes[id(code)] = _Code(code, self._files[code.co_filename])
        return self._codes[id(code)].source(lasti)
