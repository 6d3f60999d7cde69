"""The Clip tab: a threshold for the selected nodes and one for the parameters, and what they do."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets

from gradscope.clipping.adaptive import Adaptive, AutoClip, ZClip
from gradscope.clipping.strategies import GlobalNorm, PerTensorNorm, Strategy, UnitwiseClip, ValueClip
from gradscope.display import MAX_ROWS, count, number
from gradscope.errors import ArgumentError
from gradscope.plots.style import shortened
from gradscope.widgets import blocks
from gradscope.widgets.blocks import Block
from gradscope.widgets.pane import Pane, button, styled
from gradscope.widgets.state import Change, Inspection


class _Choice(NamedTuple):
    make: Callable[..., Strategy]
    # The setting that the slider moves, and its range in powers of ten unless that follows the gradients.
    setting: str
    decades: tuple[float, float] | None = None


_CHOICES = {
    "GlobalNorm": _Choice(GlobalNorm, "max_norm"),
    "PerTensorNorm": _Choice(PerTensorNorm, "max_norm"),
    "ValueClip": _Choice(lambda max: ValueClip(-max, max), "max"),
    "UnitwiseClip": _Choice(UnitwiseClip, "ratio", (-5, 1)),
    "Adaptive": _Choice(Adaptive, "factor", (-0.5, 1)),
    "AutoClip": _Choice(AutoClip, "percentile", (0, 2)),
    "ZClip": _Choice(ZClip, "z", (-0.5, 1)),
}
_DECADES_BELOW = 4
_MAX_DECADE = 300
# In the code on show, more keys than this that share a strategy are written once.
_MOST_SPELLED_OUT = 3


def _decades_around(norm: float) -> tuple[int, int]:
    """From just above a norm to far below it, and at least down to 0.1, where exploding gradients are clipped."""
    top = math.ceil(math.log10(norm) + 0.01) if 0 < norm < math.inf else 1
    top = min(max(top, -_MAX_DECADE), _MAX_DECADE)
    return min(top - _DECADES_BELOW, -1), top


def _strategy_from(name: str, value: str | None) -> Strategy | None:
    if value is None:
        return None
    choice = _CHOICES[name]
    try:
        setting = float(value)
    except ValueError:
        raise ArgumentError(f"{choice.setting} must be a number, such as 0.5 or 1e-3, not {value!r}.") from None
    if not setting > 0:
        raise ArgumentError(f"{choice.setting} must be above 0, not {value}. To clip nothing, press Off.")
    return choice.make(**{choice.setting: setting})


class _Threshold:
    """One row of static/threshold.js. `apply` gives the state the strategy that the user chose there."""

    def __init__(self, change: Change, apply: Callable[[Inspection, Strategy | None], None]) -> None:
        self._change, self._apply = change, apply
        self.pane = Pane("threshold", self._act)
        # The end of a drag can arrive after a later click. It is dropped if the row's subject has changed since.
        self.subject = 0
        self._answered = 0

    def _act(self, action: dict[str, Any]) -> None:
        with self._change() as state:
            self._answered = action["asked"]
            if action["subject"] == self.subject:
                self._apply(state, _strategy_from(action["strategy"], action["value"]))

    def follow(self, title: str, strategy: Strategy | None, norm: float, *, enabled: bool) -> None:
        """Show the clip that the state has, for gradients of about this norm."""
        name = type(strategy).__name__
        value = getattr(strategy, _CHOICES[name].setting) if name in _CHOICES else None
        self.pane.data = {
            "title": title,
            "enabled": enabled,
            "active": strategy is not None,
            "choices": {
                name: {"setting": choice.setting, "decades": choice.decades or _decades_around(norm)}
                for name, choice in _CHOICES.items()
            },
            "strategy": name if name in _CHOICES else None,
            "value": value if value is not None and 0 < value < math.inf else None,
            "subject": self.subject,
            "answered": self._answered,
        }


def _spelled(strategy: Strategy) -> str:
    if type(strategy).__name__ not in _CHOICES:
        return repr(strategy)
    return re.sub(r"-?\binf\b", r'float("\g<0>")', f"gs.{strategy!r}")


def _node_clips_code(state: Inspection) -> str:
    keys: dict[str, list[str | int]] = defaultdict(list)
    for key, strategy in state.node_clips.items():
        keys[_spelled(strategy)] += [key] if isinstance(key, str) else state.find(key)
    entries = []
    for spelled, alike in keys.items():
        if len(alike) <= _MOST_SPELLED_OUT:
            entries += [f"{key!r}: {spelled}" for key in alike]
        else:
            entries.append(f"**dict.fromkeys({_list_code(alike)}, {spelled})")
    return "{" + ", ".join(entries) + "}"


def _list_code(keys: list[str | int]) -> str:
    """A list display in which evenly spaced ids, as a loop makes them, are ranges."""
    items = [repr(key) for key in keys if isinstance(key, str)]
    ids = sorted(key for key in keys if isinstance(key, int))
    start = 0
    while start < len(ids):
        stop = start + 1
        while stop < len(ids) and ids[stop] - ids[stop - 1] == ids[start + 1] - ids[start]:
            stop += 1
        if stop - start > _MOST_SPELLED_OUT:
            items.append(f"*range({ids[start]}, {ids[stop - 1] + 1}, {ids[start + 1] - ids[start]})")
            start = stop
        else:
            items.append(str(ids[start]))
            start += 1
    return f"[{', '.join(items)}]"


def clip_code(state: Inspection) -> str:
    """The Python that applies the clips on show at every training step."""
    settings = [f"clip={_spelled(state.clip)}"] if state.clip else []
    settings += [f"node_clips={_node_clips_code(state)}"] if state.node_clips else []
    return "debugger = gs.GradientDebugger(\n    params,\n" + "".join(f"    {setting},\n" for setting in settings) + ")"


def clip_blocks(state: Inspection) -> list[Block]:
    if not state.trace.passes:
        return [blocks.text("There is no gradient to clip: the trace has no backward pass.")]
    if state.clip is None and not state.node_clips:
        return [blocks.text("Drag a threshold to replay backward with it. The trace and every .grad stay as they are.")]
    results, recording = state.replayed.clipping, state.recording
    clipped = [result for result in results if result.was_clipped]
    rows = [
        [
            blocks.link(recording, recording.tensor_map[result.tensor_id]),
            number(result.original_norm),
            number(result.clipped_norm),
            blocks.chip("yes", "warning") if result.was_clipped else "no",
        ]
        for result in (results if len(results) <= MAX_ROWS else (clipped or results)[:MAX_ROWS])
    ]
    learning = isinstance(state.clip, Adaptive | AutoClip | ZClip)
    lesson = " This strategy learns its limit from earlier steps, so it clips nothing in a single one." * learning
    return [
        blocks.text(
            f"{len(clipped):,} of {count(len(results), 'gradient')} clipped.{lesson} To keep this in training:"
        ),
        blocks.code(clip_code(state)),
        blocks.table(["ClippingResult", "original_norm", "clipped_norm", "was_clipped"], rows, len(results)),
    ]


class ClipPanel:
    def __init__(self, change: Change, result: Pane) -> None:
        self._change = change
        self._selection: tuple[int, ...] = ()
        self._nodes = _Threshold(change, Inspection.clip_selection)
        self._parameters = _Threshold(change, lambda state, strategy: state.set_clips(strategy, state.node_clips))
        self._reset = styled(button("Reset", self._clip_nothing), "gs-reset")
        rows = [styled(self._nodes.pane, "gs-on-nodes"), styled(self._parameters.pane, "gs-on-parameters")]
        self.widget = styled(ipywidgets.VBox([*rows, result, self._reset]), "gs-panel", "gs-clip")

    def _clip_nothing(self) -> None:
        with self._change() as state:
            self._nodes.subject += 1
            self._parameters.subject += 1
            state.set_clips(None, state.trace.node_clips)

    def follow(self, state: Inspection) -> None:
        norms, selection, can_replay = state.painter.recorded.norms, state.selection, bool(state.trace.passes)
        if selection != self._selection:
            self._selection = selection
            self._nodes.subject += 1
        chosen = (
            shortened(state.recording.label(selection[0]), 24) if len(selection) == 1 else count(len(selection), "node")
        )
        title = f"Selection: {chosen}" if selection else "Selection: none"
        largest, total = float(norms[list(selection)].max(initial=0)), math.hypot(*norms[state.recording.parameters])
        self._nodes.follow(title, state.clip_of_selection(), largest, enabled=can_replay and bool(selection))
        self._parameters.follow("All parameters", state.clip, total, enabled=can_replay)
        self._reset.layout.display = "none" if state.replayed is state.trace else None
