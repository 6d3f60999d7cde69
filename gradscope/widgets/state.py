"""The inspector's state and actions, with no user interface."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from gradscope.checking import GradCheckConfig, GradCheckResult, check_nodes
from gradscope.clipping.clipper import require_strategy
from gradscope.clipping.strategies import Strategy
from gradscope.diagnosis import Finding, Report, diagnose
from gradscope.errors import ArgumentError, TraceError
from gradscope.plots.measures import Gradients
from gradscope.plots.outline import Outline, is_long
from gradscope.plots.paint import Painter
from gradscope.settings import checked_number
from gradscope.tracing.context import TracerContext, checked_node_clips
from gradscope.tracing.folding import fold
from gradscope.tracing.folding_groups import Group, Loop
from gradscope.tracing.replay import replay, require_trace, with_clipped_parameters

# Gives the state for one change, after which the inspector is redrawn or shows the error.
Change: TypeAlias = Callable[[], AbstractContextManager["Inspection"]]


class Inspection:
    """What is open, selected, found, checked and clipped in one trace, which itself never changes.

    Each attribute is replaced rather than changed in place, so a view can tell by identity what to redraw.
    """

    def __init__(self, t: TracerContext, baseline: TracerContext | None = None) -> None:
        require_trace(t, "gs.inspect").require_nodes()
        self.trace, self.baseline, self.recording, self.folding = t, baseline, t.recording, fold(t)
        self._extent = len(t.ops), len(t.passes)
        gradients = Gradients.of(t, self.folding)
        self.painter = Painter(self.folding, gradients, gradients, Gradients.of_baseline(baseline, t))
        self._show(Outline.readable(self.folding))
        self.color = "change" if baseline else "size"
        # Node ids, and the group that they make up if it was chosen as a whole.
        self.selection: tuple[int, ...] = ()
        self.group: tuple[str, Group] | None = None
        # None until `diagnose`, which may take longer than drawing does.
        self.report: Report | None = None
        # The finding whose path is highlighted.
        self.finding: Finding | None = None
        self.check_result: GradCheckResult | None = None
        self.clip: Strategy | None = None
        self.node_clips: Mapping[Any, Strategy] = dict(t.node_clips)
        # The trace under the clips that are being tried.
        self.replayed = t
        self._under_node_clips = t, gradients

    def require_current(self) -> None:
        """Raise if the trace was still open, and has recorded more since."""
        if self._extent != (len(self.trace.ops), len(self.trace.passes)):
            raise TraceError("The trace has grown since this inspector was made. Call gs.inspect(t) after its block.")

    def _show(self, outline: Outline) -> None:
        self.outline, self.drawn = outline, outline.drawn()

    def diagnose(self) -> Report:
        if self.report is None:
            self.report = diagnose(self.trace)
            self.painter = self.painter.with_report(self.report)
        return self.report

    def set_color(self, mode: str) -> None:
        if mode not in (modes := list(self.painter.legends())):
            raise ArgumentError(f"color must be one of {', '.join(map(repr, modes))}, not {mode!r}.")
        self.color = mode

    def find(self, keys: Any) -> list[int]:
        """The node ids for a key, or for a list of keys."""
        several = isinstance(keys, list | tuple | set | range) or (isinstance(keys, np.ndarray) and keys.ndim > 0)
        return sorted({i for key in (keys if several else [keys]) for i in self.recording.find_all(key)})

    def findings_at(self, nodes: Iterable[int]) -> list[Finding]:
        nodes = set(nodes)
        return [found for found in self.report or () if found.node in nodes or not nodes.isdisjoint(found.nodes)]

    def path_of(self, finding: Finding) -> Sequence[int]:
        """The nodes that a finding's harm went through. A wrong rule spoils every gradient that it leads to."""
        if finding.path or finding.kind != "wrong_gradient":
            return finding.path
        path: list[int] = self.trace.derived(f"upstream of {finding.node}", lambda: self._upstream(finding))
        return path

    def _upstream(self, finding: Finding) -> list[int]:
        found, waiting = set[int](), [finding.node, *finding.nodes]
        while waiting:
            if (i := waiting.pop()) not in found and self.painter.recorded.reached[i]:
                found.add(i)
                waiting += self.recording.inputs(i)
        return sorted(found)

    def select(self, nodes: Iterable[int], *, reveal: bool = True) -> None:
        """Select nodes by id. Unless one is in sight already, open the groups around the first."""
        self.selection, self.group = tuple(sorted(set(nodes))), None
        here = self.findings_at(self.selection)
        if not self.selection:
            self.finding = None
        elif here and self.finding not in here:
            self.finding = here[0]
        if reveal and self.selection and (position := int(self.folding.positions[self.selection[0]])) >= 0:
            in_sight = {self.folding.ops[child] for _, child in self.drawn.boxes if isinstance(child, int)}
            if in_sight.isdisjoint(self.selection):
                self._show(self.outline.revealing(position))

    def pick(self, key: str, add: bool = False) -> None:
        """A click on a drawn node or group. With `add` it joins the selection, or leaves it."""
        group = self.drawn.groups.get(key)
        if group is None and not key.isdigit():
            return  # The drawing has changed since the click.
        nodes = set(self.find(int(key)) if group is None else self.folding.members(group))
        if add:
            nodes = set(self.selection) - nodes if nodes.issubset(self.selection) else nodes.union(self.selection)
        self.select(nodes, reveal=False)
        self.group = None if add or group is None else (key, group)

    def select_position(self, position: float) -> None:
        """Select the op nearest to a point on the flow plot."""
        if ops := self.folding.ops:
            self.select([ops[min(max(round(position), 0), len(ops) - 1)]])

    def focus(self, index: int) -> None:
        """Select the node that a finding blames, and highlight the way that its harm took."""
        self.finding = self.diagnose()[index]
        self.select([self.finding.node])

    def toggle(self, key: str) -> None:
        """Open a drawn group, or close it. A stretch of iterations opens at the one next to that on show."""
        group = self.drawn.groups.get(key)
        if group is None:
            return
        loop_key, _, side = key.rpartition(".")
        if group.kind == "iterations" and isinstance(loop := self.drawn.groups.get(loop_key), Loop):
            self._go_to(loop_key, loop, loop.iteration_at(group.stop - 1 if side == "before" else group.start))
        elif any(frame.key == key for frame in self.drawn.frames):
            self._show(self.outline.closing(key))
        else:
            self._show(self.outline.opening(key))

    def current_loop(self) -> tuple[str, Loop] | None:
        """The long loop that is selected, or else the innermost around the selection, or else the largest in sight."""
        candidates = [self.group] if self.group else []
        if self.selection and (position := int(self.folding.positions[self.selection[0]])) >= 0:
            candidates += reversed(self.outline.around(position))
        candidates += sorted(self.drawn.groups.items(), key=lambda item: -len(item[1]))
        return next(((key, group) for key, group in candidates if is_long(group)), None)

    def followed(self, loop: Loop) -> int:
        """The position of the op to follow through a loop: the selected one, or else the one that carries its state."""
        if len(self.selection) == 1 and self.folding.is_op[self.selection[0]]:
            position = int(self.folding.positions[self.selection[0]])
            if loop.start <= position < loop.stop:
                return position
        return self.folding.carried(loop)

    def show_iteration(self, n: int) -> None:
        """Open the current loop at an iteration, and select there the op that is being followed."""
        current = self.current_loop()
        if current is None:
            raise ArgumentError("No long loop is in sight. Select a node inside one first.")
        last = current[1].count - 1
        wanted = f"a whole number from 0 to {last}"
        n = int(checked_number("iteration", n, wanted, lambda x: 0 <= x <= last and x.is_integer()))
        self._go_to(*current, n)

    def _go_to(self, key: str, loop: Loop, n: int) -> None:
        position = int(self.folding.counterparts(loop, self.followed(loop))[n])
        self._show(self.outline.at_iteration(key, n))
        self.select([self.folding.ops[position if position >= 0 else loop.iteration(n).stop - 1]], reveal=False)

    def run_check(
        self, nodes: Sequence[int] | None, config: GradCheckConfig, progress: Callable[[float, int], None] | None = None
    ) -> GradCheckResult:
        """Check without changing the state, so that another thread can. Hand the result to `show_check`."""
        return check_nodes(self.trace, nodes, config, progress=progress)

    def show_check(self, result: GradCheckResult) -> None:
        """Paint a result's verdicts, over those of earlier checks."""
        nodes = self.recording.nodes
        checked = [(check.node, check.op) for check in result.checks if check.node is not None]
        if any(i >= len(nodes) or nodes[i].op.name != op for i, op in checked):
            raise ArgumentError("That result is from another trace. Check this one, with inspector.check().")
        self.painter = replace(self.painter, verdicts={**self.painter.verdicts, **result.verdicts})
        self.check_result, self.color = result, "verdict"

    def _for_replay(self, node_clips: Mapping[Any, Strategy]) -> dict[Any, Strategy]:
        """Copies, so that trying a strategy teaches it nothing. The trace's own keep the thresholds that they had."""
        own = {i: strategy for key, strategy in self.trace.node_clips.items() for i in self.find(key)}
        applied = self.trace.applied_clips
        clips: dict[Any, Strategy] = {}
        for key, strategy in node_clips.items():
            ids = self.find(key)
            if all(own.get(i) is strategy for i in ids):
                clips |= {i: applied[i] for i in ids if i in applied}
            else:
                clips[key] = strategy
        return {key: copy.deepcopy(strategy) for key, strategy in clips.items()}

    def set_clips(self, clip: Strategy | None, node_clips: Mapping[Any, Strategy] | None) -> None:
        """Replay backward under these clips. If that fails, the state stays as it was."""
        node_clips = checked_node_clips(node_clips)
        if node_clips == self.trace.node_clips:
            replayed, gradients = self.trace, self.painter.recorded
        elif node_clips == self.node_clips:
            replayed, gradients = self._under_node_clips
        else:
            replayed = replay(self.trace, node_clips=self._for_replay(node_clips))
            gradients = Gradients.of(replayed, self.folding)
        under_node_clips = replayed, gradients
        if clip is not None:
            self.trace.require_backward()
            replayed = with_clipped_parameters(replayed, copy.deepcopy(require_strategy(clip)))
            gradients = gradients.with_final_gradients(replayed)
        self._under_node_clips = under_node_clips
        self.clip, self.node_clips, self.replayed = clip, node_clips, replayed
        self.painter = replace(self.painter, gradients=gradients)
        if self.color == "verdict":
            self.color = "size"

    def keys_for_selection(self) -> list[str | int]:
        """The selection as keys for `node_clips`: by name where that means no other node, since names outlive ids."""
        selected, keys = set(self.selection), list[str | int]()
        for name in dict.fromkeys(map(self.recording.name, self.selection)):
            if name is not None and selected.issuperset(named := self.recording.find_all(name)):
                selected.difference_update(named)
                keys.append(name)
        return keys + sorted(selected)

    def clip_selection(self, strategy: Strategy | None) -> None:
        """Give the selected nodes this clip, or none."""
        if not self.selection:
            raise ArgumentError("Select a node first: click one in the graph.")
        selected = set(self.selection)
        others: dict[Any, Strategy] = {}
        for key, old in self.node_clips.items():
            covered = self.find(key)
            # A key that covers more than the selection keeps its clip on the rest.
            others |= dict.fromkeys([key] if selected.isdisjoint(covered) else sorted(set(covered) - selected), old)
        self.set_clips(self.clip, others | (dict.fromkeys(self.keys_for_selection(), strategy) if strategy else {}))

    def clip_of_selection(self) -> Strategy | None:
        """Of several keys that match a node, the last one counts."""
        first = self.selection[0] if self.selection else None
        return next((self.node_clips[key] for key in reversed(list(self.node_clips)) if first in self.find(key)), None)


def opening_step(traces: Mapping[int, TracerContext], failure: TracerContext | None) -> int:
    """The step of a run to show first, among those with a kept trace: the failure, or else the latest."""
    return next((step for step, t in traces.items() if t is failure), max(traces))
