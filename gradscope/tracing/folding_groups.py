"""The groups of a folded trace.

Ops are counted by position: in execution order, without the leaves and constants. Every group is then a range of
positions, and its children are worked out only when someone looks inside.
"""

import bisect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, TypeAlias

from gradscope.tracing.folding_places import Place

# More children than this are put in parts.
MAX_CHILDREN = 100
# A loop with more children than this is shown one iteration at a time.
_MAX_UNROLLED = 32

# An op's position, or a group.
Child: TypeAlias = "int | Group"
Unfold: TypeAlias = Callable[[], list[Child]]
Kind: TypeAlias = Literal["trace", "scope", "call", "loop", "iterations", "part"]


class Group:
    def __init__(
        self, kind: Kind, title: str, start: int, stop: int, place: Place | None, unfold: Unfold = list
    ) -> None:
        self.kind, self.title, self.start, self.stop = kind, title, start, stop
        # Where it was entered.
        self.place = place
        self._unfold = unfold
        # Whether a call that fills the whole group stays a group of its own.
        self.keeps_lone_call = False

    def __len__(self) -> int:
        return self.stop - self.start

    def __repr__(self) -> str:
        return f"<{self.kind} {self.title!r}, ops {self.start} to {self.stop - 1}>"

    @cached_property
    def children(self) -> list[Child]:
        children = self._unfold()
        # A module is a scope around one call of its `forward`, and a wrapper adds nothing.
        only = children[0] if len(children) == 1 and not self.keeps_lone_call else None
        if isinstance(only, Group) and only.kind == "call":
            return only.children
        return _in_parts([child.start if isinstance(child, Group) and len(child) == 1 else child for child in children])


class Loop(Group):
    """`members`, in iterations that begin at the indices `firsts`. `fold` finds the groups within one iteration."""

    def __init__(
        self,
        title: str,
        place: Place,
        members: list[Child],
        firsts: list[int],
        fold: Callable[[list[Child]], list[Child]],
    ) -> None:
        super().__init__("loop", title, start_of(members[0]), stop_of(members[-1]), place)
        self.count = len(firsts)
        # The first position of each iteration.
        self.starts = [start_of(members[i]) for i in firsts]
        self._members, self._bounds, self._fold = members, [*firsts, len(members)], fold
        self._iterations: dict[int, Group] = {}

    @cached_property
    def children(self) -> list[Child]:
        """Those of all iterations. In a long loop, ask for one `iteration` at a time."""
        return [child for n in range(self.count) for child in self.iteration(n).children]

    @property
    def is_long(self) -> bool:
        return self.count > _MAX_UNROLLED or len(self.children) > _MAX_UNROLLED

    def stretch(self, first: int, stop: int) -> Group:
        """The iterations from `first` up to `stop`."""
        title = f"iteration {first}" if stop == first + 1 else f"iterations {first}–{stop - 1}"
        end = self.starts[stop] if stop < self.count else self.stop
        members = self._members[self._bounds[first] : self._bounds[stop]]
        return Group("iterations", title, self.starts[first], end, self.place, partial(self._fold, members))

    def iteration(self, n: int) -> Group:
        if n not in self._iterations:
            self._iterations[n] = self.stretch(n, n + 1)
            self._iterations[n].keeps_lone_call = self.count <= _MAX_UNROLLED
        return self._iterations[n]

    def iteration_at(self, position: int) -> int:
        return bisect.bisect_right(self.starts, position) - 1


def start_of(child: Child) -> int:
    return child if isinstance(child, int) else child.start


def stop_of(child: Child) -> int:
    return child + 1 if isinstance(child, int) else child.stop


def _in_parts(children: list[Child]) -> list[Child]:
    while len(children) > MAX_CHILDREN:
        size = min(MAX_CHILDREN, max(20, len(children) // 20))
        chunks = [children[i : i + size] for i in range(0, len(children), size)]
        children = [
            Group("part", f"part {n} of {len(chunks)}", start_of(chunk[0]), stop_of(chunk[-1]), None, chunk.copy)
            for n, chunk in enumerate(chunks, 1)
        ]
    return children
