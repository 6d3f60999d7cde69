"""Finding iterations and calls in a sequence of ops, from where each ran and nothing else.

A sequence is given as two lists: each member's place, and a tag that tells apart members of one place (an op's name).
Neighbours with the same place are one step, since one call of the user's may record several ops.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from gradscope.tracing.folding_places import COMPREHENSIONS, Place

# With no loop in the source to vouch for it, a pattern must occur this often, or cover this many members.
_CONVINCING_REPEATS = 3
_CONVINCING_LENGTH = 16
_MAX_PERIOD = 64


def _steps(places: Sequence[Hashable]) -> list[int]:
    return [i for i, place in enumerate(places) if i == 0 or place is not places[i - 1]]


def _like_the_first(tags: Sequence[str]) -> list[int]:
    return [i for i, tag in enumerate(tags) if tag == tags[0]]


def iteration_starts(places: Sequence[Hashable], tags: Sequence[str], is_again: Callable[[int], bool]) -> list[int]:
    """Where each iteration of a known loop starts: at a step that the running one has already taken.

    An iteration may skip all but its first step. `is_again` says whether a member that is like the one before it is
    such a new start, and not another result of the same call.
    """
    steps = _steps(places)
    if len(steps) == 1:
        return _like_the_first(tags) if isinstance(places[0], Place) else [0]
    if isinstance(first := places[0], Place):
        alike = [i for i in range(1, len(places)) if places[i] is first is places[i - 1] and tags[i] == tags[i - 1]]
        steps = sorted(steps + list(filter(is_again, alike)))
    starts, taken = [0], set[Hashable]()
    for i in steps:
        step = places[i], tags[i]
        if step in taken:
            starts.append(i)
            taken.clear()
        taken.add(step)
    return starts


def _longest_pattern(tags: Sequence[str]) -> range:
    """The starts of the rounds in the longest stretch that is one pattern over and over."""
    codes, best = np.unique(tags, return_inverse=True)[1], range(0)
    for period in range(1, min(_MAX_PERIOD, len(tags) // _CONVINCING_REPEATS) + 1):
        breaks = np.flatnonzero(np.concatenate([[True], codes[period:] != codes[:-period], [True]]))
        longest = int(np.diff(breaks).argmax())
        start, rounds = int(breaks[longest]), int(breaks[longest + 1] - breaks[longest] - 1) // period + 1
        if rounds >= _CONVINCING_REPEATS and rounds * period > best.stop - best.start:
            best = range(start, start + rounds * period, period)
    return best


def repeats(places: Sequence[Place], tags: Sequence[str]) -> Iterator[tuple[int, int, list[int]]]:
    """The stretches in which steps recur: the start and stop of each, and its iterations' starts within it."""
    steps = _steps(places)
    keys = [(places[i], tags[i]) for i in steps]
    latest = {key: n for n, key in enumerate(keys)}
    steps.append(len(places))
    first = reach = 0
    for n, key in enumerate(keys):
        reach = max(reach, latest[key])
        if n < reach:
            continue
        start, stop = steps[first], steps[n + 1]
        if n > first:
            starts = [steps[m] - start for m in range(first, n + 1) if keys[m] == keys[first]]
            if len(starts) >= _CONVINCING_REPEATS or stop - start >= _CONVINCING_LENGTH:
                yield start, stop, starts
        elif stop - start >= _CONVINCING_LENGTH:
            # All from one expression, such as the call of a module: only their tags can show a loop.
            rounds = _longest_pattern(tags[start:stop])
            if rounds.stop - rounds.start >= _CONVINCING_LENGTH:
                yield start + rounds.start, start + rounds.stop, [i - rounds.start for i in rounds]
        first = n + 1


def inferred_calls(places: Sequence[Place], tags: Sequence[str]) -> list[int]:
    """For each member, the index of the last member of the same function call, where no calls were recorded.

    A call lasts until its function returns a value, or comes back to a step that is in no loop.
    """
    running: dict[Hashable, tuple[int, set[Hashable]]] = {}
    firsts: list[int] = []
    for i, place in enumerate(places):
        if i and (place is places[i - 1] or (place.source.function in COMPREHENSIONS and not place.loops)):
            firsts.append(firsts[-1])
            continue
        step = place, tags[i]
        if place.function not in running or (step in running[place.function][1] and not place.loops):
            running[place.function] = i, set()
        first, taken = running[place.function]
        taken.add(step)
        firsts.append(first)
        if place.source.returned:
            del running[place.function]
    last = {first: i for i, first in enumerate(firsts)}
    return [last[first] for first in firsts]
