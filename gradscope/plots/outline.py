"""Which groups of a folded trace are open, and so which boxes are drawn."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeGuard

from gradscope.tracing.folding import Folding
from gradscope.tracing.folding_groups import Child, Group, Loop, start_of

# With up to three leaves or constants beside each box, a drawing stays under 2,000 nodes.
MAX_BOXES = 480
READABLE_BOXES = 24
# Once a larger group has had to stay closed, smaller ones are opened only up to this many boxes.
_SPARE_BOXES = 16
# So few boxes say nothing: the largest is opened whatever it holds.
_TOO_FEW_BOXES = 3
_ROOT = "g"


class Box(NamedTuple):
    # An op's node id, or a group's path such as "g.2.0". A path is the same in every iteration of the loops around it.
    key: str
    child: Child


class Frame(NamedTuple):
    """An open group, around the boxes from `first` up to `stop`."""

    key: str
    group: Group
    first: int
    stop: int
    # The one iteration on show, in a long loop.
    iteration: int | None


@dataclass
class Drawn:
    """The boxes of an outline in execution order. Together they cover every op."""

    boxes: list[Box] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    # Open groups that are drawn closed for lack of room.
    refused: int = 0

    @cached_property
    def groups(self) -> dict[str, Group]:
        """Open and closed, by key."""
        closed = {key: child for key, child in self.boxes if isinstance(child, Group)}
        return closed | {frame.key: frame.group for frame in self.frames}


def is_long(group: object) -> TypeGuard[Loop]:
    return isinstance(group, Loop) and group.is_long


@dataclass(frozen=True)
class Outline:
    """A choice of open groups and of iterations. Every change gives a new one."""

    folding: Folding
    opened: frozenset[str] = frozenset()
    iterations: tuple[tuple[str, int], ...] = ()

    @classmethod
    def readable(cls, folding: Folding) -> "Outline":
        """Open the largest groups first, for as long as the whole can be read at once.

        Groups that are alike, as a model's blocks are, open together or not at all. Long loops stay closed.
        """
        outline, limit = cls(folding), READABLE_BOXES
        closed = list(outline._inside(_ROOT, folding.root))
        boxes = len(closed)
        while groups := {key: child for key, child in closed if isinstance(child, Group) and not is_long(child)}:
            largest = max(groups.values(), key=len)
            alike = {key for key, group in groups.items() if len(group) == len(largest) and group.kind == largest.kind}
            closed = [box for box in closed if box.key not in alike]
            inside = [box for key in sorted(alike) for box in outline._inside(key, groups[key])]
            total = boxes + len(inside) - len(alike)
            if total + len(alike) <= limit or (boxes <= _TOO_FEW_BOXES and len(alike) == 1):
                outline, boxes = replace(outline, opened=outline.opened | alike), total
                closed += inside
            else:
                limit = _SPARE_BOXES
        return outline

    def iteration_of(self, key: str, loop: Loop) -> int:
        return min(dict(self.iterations).get(key, 0), loop.count - 1)

    def _inside(self, key: str, group: Group) -> Iterator[Box]:
        before, after = [], []
        if is_long(group):
            n = self.iteration_of(key, group)
            before = [Box(f"{key}.before", group.stretch(0, n))] if n else []
            after = [Box(f"{key}.after", group.stretch(n + 1, group.count))] if n + 1 < group.count else []
            group = group.iteration(n)
        yield from before
        for index, child in enumerate(group.children):
            yield Box(str(self.folding.ops[child]) if isinstance(child, int) else f"{key}.{index}", child)
        yield from after

    def drawn(self) -> Drawn:
        drawn = Drawn()
        top = list(self._inside(_ROOT, self.folding.root))
        room = MAX_BOXES - len(top)
        # What is left to do, last first: boxes to draw and frames to end.
        waiting: list[Box | Frame] = [*reversed(top)]
        while waiting:
            item = waiting.pop()
            if isinstance(item, Frame):
                drawn.frames.append(item._replace(stop=len(drawn.boxes)))
                continue
            key, child = item
            if isinstance(child, Group) and key in self.opened:
                inside = list(self._inside(key, child))
                if len(inside) <= room:
                    room -= len(inside)
                    iteration = self.iteration_of(key, child) if is_long(child) else None
                    waiting += [Frame(key, child, len(drawn.boxes), 0, iteration), *reversed(inside)]
                    continue
                drawn.refused += 1
            drawn.boxes.append(item)
        return drawn

    def around(self, position: int) -> list[tuple[str, Group]]:
        """The groups around an op, open or not, outermost first."""
        key, group = _ROOT, self.folding.root
        found: list[tuple[str, Group]] = []
        while True:
            if is_long(group):
                group = group.iteration(group.iteration_at(position))
            index = bisect.bisect_right(group.children, position, key=start_of) - 1
            child = group.children[index]
            if isinstance(child, int):
                return found
            key, group = f"{key}.{index}", child
            found.append((key, group))

    def revealing(self, position: int) -> "Outline":
        """With every group around an op open, at its iteration."""
        around = self.around(position)
        iterations = {key: group.iteration_at(position) for key, group in around if is_long(group)}
        keys = frozenset(key for key, _ in around)
        chosen = tuple(sorted((dict(self.iterations) | iterations).items()))
        return Outline(self.folding, self.opened | keys, chosen)._within_limit(keys)

    def opening(self, key: str) -> "Outline":
        """With a group open, and those around it."""
        parts = key.split(".")
        keys = frozenset(".".join(parts[:n]) for n in range(2, len(parts) + 1))
        return replace(self, opened=self.opened | keys)._within_limit(keys)

    def closing(self, key: str) -> "Outline":
        return replace(self, opened=self.opened - {key})

    def at_iteration(self, key: str, n: int) -> "Outline":
        return replace(self, iterations=tuple(sorted((dict(self.iterations) | {key: n}).items()))).opening(key)

    def _within_limit(self, wanted: frozenset[str]) -> "Outline":
        """Make room for what was just asked for by closing everything else."""
        return replace(self, opened=wanted) if self.drawn().refused else self
