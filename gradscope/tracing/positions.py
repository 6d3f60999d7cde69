"""Where a code object's instructions stand in the source, also after its file has been edited.

Line numbers go stale when a file is edited above a function, and %autoreload numbers each function that it patches
from line 1. Both are put right by finding the same instructions in the file as it is now.
"""

import bisect
import dis
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType

# The first and last line, and the first and last column in UTF-8 bytes.
Span = tuple[int, int, int, int]

_LOADS = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"}
# The compiler's use of these depends on line breaks, or on what else is in the file.
_INCIDENTAL = ("NOP", "PUSH_NULL", "EXTENDED_ARG", "LOAD_FAST", "STORE_FAST")


def _span(positions: dis.Positions | None, code: CodeType) -> Span:
    line, end_line, column, end_column = positions or dis.Positions()
    line = line or code.co_firstlineno
    return line, end_line or line, column or 0, end_column or 0


def _meaning(instruction: dis.Instruction) -> tuple[str, object]:
    is_placed = instruction.opcode in dis.hasjrel or isinstance(instruction.argval, CodeType)
    return instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), None if is_placed else instruction.argval


def _essentials(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if not instruction.opname.startswith(_INCIDENTAL)]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """A code object and all those that are defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def own_spans(code: CodeType) -> list[Span]:
    """The span of each two bytes of code, as compiled."""
    return [_span(dis.Positions(*positions), code) for positions in code.co_positions()]


def current_spans(code: CodeType, namesakes: Sequence[CodeType]) -> list[Span] | None:
    """Like `own_spans`, but from whichever of the file's present functions does the same. None if none does."""
    if code in namesakes:
        return own_spans(code)
    ours = _essentials(code)
    offsets = [instruction.offset for instruction in ours]

    def distance(other: CodeType) -> tuple[bool, int]:
        return other.co_qualname != code.co_qualname, abs(other.co_firstlineno - code.co_firstlineno)

    for other in sorted(namesakes, key=distance):
        theirs = _essentials(other)
        if list(map(_meaning, theirs)) == list(map(_meaning, ours)):
            places = (bisect.bisect_right(offsets, offset) - 1 for offset in range(0, len(code.co_code), 2))
            return [_span(theirs[place].positions, other) for place in places]
    return None


def variables_by_line(code: CodeType) -> dict[int, list[tuple[Span, str]]]:
    """The variables that the code reads, and where it says they stand."""
    found = defaultdict(list)
    for instruction in dis.get_instructions(code):
        span = _span(instruction.positions, code)
        # Python can be told to keep no columns.
        if instruction.opname in _LOADS and instruction.argval.isidentifier() and span[-1]:
            found[span[0]].append((span, instruction.argval))
    return found
