"""How a stretch of ops folds: by recorded call or scope, by inferred call, by loop in the source, by repetition."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from gradscope.autograd.callstack import Call
from gradscope.autograd.node import Node
from gradscope.tracing.folding_groups import Child, Group, Loop, start_of, stop_of
from gradscope.tracing.folding_places import COMPREHENSIONS, LoopSyntax, Place, Places
from gradscope.tracing.folding_repeats import inferred_calls, iteration_starts, repeats
from gradscope.tracing.recording import Recording

# Calls nested deeper than this are not told apart.
MAX_CALL_DEPTH = 16

_Entered: TypeAlias = tuple[LoopSyntax, ...]


class Folder:
    """Finds the children of groups, given the node id at each position."""

    def __init__(self, recording: Recording, ops: Sequence[int]) -> None:
        self._nodes, self._edges = [recording.nodes[i] for i in ops], [recording.edges[i] for i in ops]
        self._locate, self._place_of = recording.locator.locate, Places()
        self.places = [self._place_of[self._locate(node.code, node.lasti)] for node in self._nodes]

    def unfold(self, start: int, stop: int, call: Call | None, depth: int, entered: _Entered = ()) -> list[Child]:
        """The children of a recorded call or scope, or of the top level."""
        if depth >= MAX_CALL_DEPTH:
            return self._with_repeats(list(range(start, stop)))
        children: list[Child] = []
        for inner, run in itertools.groupby(range(start, stop), _CallsWithin(call, self._nodes).at):
            positions = list(run)
            if inner is None:
                children += positions
                continue
            place = self._place_of[self._locate(inner.code, inner.lasti)]
            first, end = positions[0], positions[-1] + 1
            # A scope shares its frame with the loops around it, while a function starts afresh.
            unfold = partial(self.unfold, first, end, inner, depth + 1, place.loops if inner.is_scope else ())
            children.append(Group("scope" if inner.is_scope else "call", inner.name, first, end, place, unfold))
        return self._with_loops(self._with_inferred_calls(children), entered)

    def _describe(self, children: Sequence[Child]) -> tuple[list[Place], list[str]]:
        places, nodes = self.places, self._nodes
        return (
            [places[c] if isinstance(c, int) else c.place or places[c.start] for c in children],
            [nodes[c].op.name if isinstance(c, int) else c.title if c.kind == "call" else "" for c in children],
        )

    def _with_inferred_calls(self, children: list[Child]) -> list[Child]:
        """Group by function the ops that ran with no trace open, for which no calls were recorded."""
        places, tags = self._describe(children)
        callers = {place for place in set(places) if place.source.function not in COMPREHENSIONS}
        if len({place.function if _is_in_function(place) else None for place in callers}) <= 1:
            return children
        top: list[Child] = []
        # Each running call: the index of its last member, its function's name, and its children.
        stack: list[tuple[int, str, list[Child]]] = []
        for i, last in enumerate(inferred_calls(places, tags)):
            if _is_in_function(places[i]) and all(last != running[0] for running in stack):
                stack.append((last, places[i].source.function, []))
            (stack[-1][2] if stack else top).append(children[i])
            while stack and stack[-1][0] <= i:
                _, name, members = stack.pop()
                siblings = stack[-1][2] if stack else top
                # A function may call a helper before it runs an op of its own. It is known by being called again.
                helpers = {_inferred_name(member) for member in members} - {None}
                while siblings and _inferred_name(siblings[-1]) in helpers:
                    members.insert(0, siblings.pop())
                unfold = partial(self._with_call_sites, members)
                siblings.append(Group("call", name, start_of(members[0]), stop_of(members[-1]), None, unfold))
        return _at_next_place(top, self.places)

    def _with_call_sites(self, children: list[Child]) -> list[Child]:
        return self._with_loops(_at_next_place(children, self.places), ())

    def _with_loops(self, children: list[Child], entered: _Entered) -> list[Child]:
        """Fold the loops of the source that are not `entered` yet, and then whatever else repeats."""
        places, tags = self._describe(children)
        loops_left = {place: [loop for loop in place.loops if loop not in entered] for place in set(places)}
        outermost = {place: loops[0] if loops else None for place, loops in loops_left.items()}
        # To a loop, a loop inside it is one step.
        step = {place: loops[1] if len(loops) > 1 else place for place, loops in loops_left.items()}
        folded: list[Child] = []
        stop = 0
        for syntax, run in itertools.groupby(places, outermost.__getitem__):
            steps = [step[place] for place in run]
            start, stop = stop, stop + len(steps)
            members = children[start:stop]
            if syntax is None:
                folded += members
                continue
            unfold = partial(self._with_loops, entered=(*entered, syntax))
            starts = _rounds_of_scopes(members) or iteration_starts(
                steps, tags[start:stop], partial(self._is_called_again, members)
            )
            place = Place(syntax.source, None, ())
            folded += [Loop(syntax.title, place, members, starts, unfold)] if len(starts) > 1 else unfold(members)
        return self._with_repeats(folded)

    def _is_called_again(self, members: list[Child], i: int) -> bool:
        """Whether a member from the same expression as the one before it comes from another call."""
        previous, member = members[i - 1 : i + 1]
        if isinstance(member, int):
            return self._nodes[member - 1] in self._edges[member]
        # One call of a Sequential enters each of its modules from the same expression.
        return member.kind != "scope" or _scope_name(previous) == member.title

    def _with_repeats(self, children: list[Child]) -> list[Child]:
        places, tags = self._describe(children)
        # Modules are alike by what they do, since their names count up.
        tags = [
            f"{self._nodes[child.start].op.name} {len(child)}"
            if isinstance(child, Group) and child.kind == "scope"
            else tag
            for tag, child in zip(tags, children, strict=True)
        ]
        folded: list[Child] = []
        done = 0
        for start, stop, starts in repeats(places, tags):
            what = "layers" if _scope_name(children[start]) else (len(starts) == stop - start and tags[start]) or "ops"
            title = f"repeated {what}" if places[start] is places[stop - 1] else "loop"
            folded += [
                *children[done:start],
                Loop(title, places[start], children[start:stop], starts, self._with_repeats),
            ]
            done = stop
        return folded + children[done:]


def _is_in_function(place: Place) -> bool:
    return place.source.function != "<module>" and place.source.function not in COMPREHENSIONS


def _scope_name(child: Child) -> str | None:
    return child.title if isinstance(child, Group) and child.kind == "scope" else None


def _rounds_of_scopes(members: list[Child]) -> list[int]:
    """Where each round starts, if the members are the same several scopes over and over, as a Sequential's are."""
    names = list(map(_scope_name, members))
    size = len(set(names))
    is_rounds = None not in names and 1 < size < len(names) and names == names[:size] * (len(names) // size)
    return list(range(0, len(names), size)) if is_rounds else []


def _inferred_name(child: Child) -> str | None:
    return child.title if isinstance(child, Group) and child.place is None else None


def _at_next_place(children: list[Child], places: Sequence[Place]) -> list[Child]:
    """Give each inferred call the place of the caller's next op, which most likely uses its result."""
    known = [place for child in children if (place := places[child] if isinstance(child, int) else child.place)]
    following = known[-1] if known else Place(places[start_of(children[0])].source, None, ())
    for child in reversed(children):
        if isinstance(child, int):
            following = places[child]
        else:
            following = child.place = child.place or following
    return children


class _CallsWithin(dict[Call | None, Call | None]):
    """From an op's innermost call to the call that `outer` itself made on the way there, or None."""

    def __init__(self, outer: Call | None, nodes: Sequence[Node]) -> None:
        super().__init__({outer: None, None: None})
        self._nodes = nodes

    def at(self, position: int) -> Call | None:
        return self[self._nodes[position].call]

    def __missing__(self, call: Call | None) -> Call | None:
        chain = []
        while call is not None and call not in self:
            chain.append(call)
            call = call.parent
        found = self[call]
        for link in reversed(chain):
            found = self[link] = found or (None if link.name in COMPREHENSIONS and not link.is_scope else link)
        return found
