"""The statistics of a whole run, in bounded memory."""

import bisect
import copy
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from gradscope import display
from gradscope.clipping.sample import NormSample
from gradscope.errors import ArgumentError, NodeLookupError
from gradscope.training.measure import COUNTS, ENTRY, MOMENTS, OCTAVES, SHARES

if TYPE_CHECKING:
    import pandas as pd

STATISTICS = (*MOMENTS, *SHARES, *COUNTS)
MAX_SERIES = 20_000
# Ordinary steps are thinned when they pass either limit, but never to under `_MIN_STEPS`.
MAX_STEPS, MAX_BYTES = 2048, 32 << 20
MAX_NOTABLE_STEPS = 16_384
_MIN_STEPS = 128
_SAMPLED_NORMS = 4096
_NO_ENTRIES = np.zeros(0, ENTRY)
_step_of = operator.attrgetter("step")


@dataclass(slots=True)
class StepRecord:
    """One step of a run. What is unknown is NaN."""

    step: int
    loss: float
    # The global norm before and after clipping, and the limit on it.
    global_norm: float
    clipped_norm: float
    threshold: float = math.nan
    clipped: bool = False
    skipped: bool = False
    failed: bool = False
    spike: bool = False
    # An `ENTRY` for each series that had a gradient.
    entries: NDArray[Any] = field(default_factory=lambda: _NO_ENTRIES, repr=False, compare=False)

    @property
    def notable(self) -> bool:
        return self.failed or self.spike

    @property
    def detailed(self) -> bool:
        """Whether it has all statistics. Most steps of a large model have only norms and update ratios."""
        return bool(self.entries.size) and not math.isnan(self.entries["zero_fraction"][0])


TIMELINE = np.dtype([(f.name, np.dtype(f.type)) for f in fields(StepRecord) if f.name != "entries"])
_timeline_row = operator.attrgetter(*TIMELINE.names or ())


class Histogram(NamedTuple):
    """The share of a gradient's elements between each two magnitudes. Zeros and non-finite values are in no bin."""

    shares: NDArray[np.float64]
    edges: NDArray[np.float64]


@dataclass
class HistoryState:
    """A history as a few arrays, for saving."""

    kinds: dict[str, str]
    timeline: NDArray[Any]
    entries: NDArray[Any]
    entries_per_step: NDArray[np.int64]
    norms: NormSample
    clipped_steps: int
    failed_steps: int


def _representatives(records: list[StepRecord]) -> list[StepRecord]:
    """The few of some neighbouring steps that give a plot the outline it would have with all."""
    norm, loss = operator.attrgetter("global_norm"), operator.attrgetter("loss")
    return [records[0], max(records, key=norm), min(records, key=norm), max(records, key=loss)]


def _thinned(records: list[StepRecord], count: int) -> dict[int, StepRecord]:
    """At most about `count` of the records, by step. Spans are powers of two, so that later ones hold earlier."""
    span = 1 << (4 * (records[-1].step + 1) // count).bit_length()
    groups = itertools.groupby(records, lambda record: record.step // span)
    return {record.step: record for _, group in groups for record in _representatives(list(group))}


class History(Sequence[StepRecord]):
    """The kept steps of a run, in order. A long run keeps its latest steps, its spikes and failures, and an outline."""

    def __init__(self) -> None:
        # "parameter", "watch" or "layer" for each series, by name. Entries refer to a series by its position here.
        self.kinds: dict[str, str] = {}
        # Of all finite steps, thinned or not.
        self.norms = NormSample()
        self.clipped_steps = self.failed_steps = 0
        self._numbers: dict[str, int] = {}
        self._records: list[StepRecord] = []
        self._room = 0

    @overload
    def __getitem__(self, index: int) -> StepRecord: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[StepRecord]: ...
    def __getitem__(self, index: int | slice) -> StepRecord | Sequence[StepRecord]:
        return self._records[index]

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[StepRecord]:
        return iter(self._records[:])

    def __reversed__(self) -> Iterator[StepRecord]:
        return reversed(self._records[:])

    @property
    def steps(self) -> int:
        """How many steps the run has made, kept or not."""
        return self._records[-1].step + 1 if self._records else 0

    def names(self, kind: str | None = None) -> list[str]:
        """The names of all series, or of one kind: "parameter", "watch" or "layer"."""
        return [name for name, its_kind in self.kinds.copy().items() if kind in (None, its_kind)]

    def number(self, name: str, kind: str) -> int:
        """The number of a series, which may be new."""
        if name not in self._numbers:
            if len(self.kinds) == MAX_SERIES:
                raise ArgumentError(
                    f"The run has over {MAX_SERIES:,} differently named gradients, the latest being {name!r}. "
                    "Use the same names at every step."
                )
            self._numbers[name], self.kinds[name] = len(self.kinds), kind
        return self._numbers[name]

    def append(self, record: StepRecord) -> None:
        self._records.append(record)
        self.clipped_steps += record.clipped
        self.failed_steps += record.failed
        if math.isfinite(record.global_norm):
            self.norms.add(record.global_norm, _SAMPLED_NORMS)
        self._room -= max(record.entries.nbytes, 1)
        if self._room < 0:
            self._thin(record.entries.nbytes)

    def _thin(self, bytes_per_step: int) -> None:
        limit = max(_MIN_STEPS, min(MAX_STEPS, MAX_BYTES // max(bytes_per_step, 1)))
        if len(self._records) > limit:
            older, latest = self._records[: -limit // 8], self._records[-limit // 8 :]
            kept = _thinned(older, limit // 2)
            notable = [record for record in older if record.notable]
            if len(notable) > MAX_NOTABLE_STEPS:
                notable = list(_thinned(notable, MAX_NOTABLE_STEPS).values())
            for i, record in enumerate(notable):
                # Of very many, the later ones keep their totals only.
                kept.setdefault(record.step, record if i < limit // 4 else replace(record, entries=_NO_ENTRIES))
            self._records = sorted(kept.values(), key=_step_of) + latest
        self._room = max(limit - len(self._records), limit // 4) * max(bytes_per_step, 1)

    def at(self, step: int, *, detailed: bool = False) -> StepRecord:
        """The record of a step, or else the nearest before it that is kept and, if asked, `detailed`."""
        records = self._records
        if not 0 <= step < self.steps:
            raise NodeLookupError(f"There is no step {step}: the run has made {display.count(self.steps, 'step')}.")
        position = bisect.bisect_right(records, step, key=_step_of) - 1
        while detailed and position and not records[position].detailed:
            position -= 1
        return records[position]

    def timeline(self) -> NDArray[Any]:
        """A structured array with a row per kept step, and a column per field of `StepRecord`."""
        return np.array(list(map(_timeline_row, self)), TIMELINE)

    def _known(self, name: str) -> int:
        if name not in self._numbers:
            raise NodeLookupError(f"Nothing in the history is named {name!r}. It has: {', '.join(self.names()[:12])}.")
        return self._numbers[name]

    def series(self, name: str) -> NDArray[Any]:
        """A structured array with `step` and each statistic, for the kept steps at which `name` had a gradient."""
        timeline, entries, counts = columns_of(list(self))
        chosen = entries["series"] == self._known(name)
        table = np.empty(chosen.sum(), [("step", "i8"), *((column, ENTRY[column]) for column in STATISTICS)])
        table["step"] = timeline["step"].repeat(counts)[chosen]
        table[list(STATISTICS)] = entries[chosen][list(STATISTICS)]
        return table

    def histogram(self, name: str, step: int | None = None) -> Histogram:
        """The magnitudes in a gradient at a step (default: the latest). The first bin takes all smaller ones too."""
        record = self.at(self.steps - 1 if step is None else step, detailed=True)
        for entry in record.entries[record.entries["series"] == self._known(name)]:
            return histogram_of(entry)
        raise NodeLookupError(f"The history has no gradient of {name!r} at step {record.step}.")

    def to_dataframe(self) -> "pd.DataFrame":
        """A pandas table with a row per kept step and series. The step's own columns repeat in each of its rows."""
        import pandas as pd

        timeline, entries, counts = columns_of(list(self))
        steps = pd.DataFrame(timeline)
        names = np.array(self.names(), object)[entries["series"]]
        columns = {"step": timeline["step"].repeat(counts), "name": names, "kind": [self.kinds[n] for n in names]}
        rows = pd.DataFrame(columns | {column: entries[column] for column in STATISTICS})
        return rows.merge(steps, how="right", on="step")

    def state(self) -> HistoryState:
        timeline, entries, counts = columns_of(list(self))
        norms = copy.deepcopy(self.norms)
        return HistoryState(self.kinds.copy(), timeline, entries, counts, norms, self.clipped_steps, self.failed_steps)

    @classmethod
    def from_state(cls, state: HistoryState) -> "History":
        history = cls()
        for name, kind in state.kinds.items():
            history.number(name, kind)
        entries = state.entries.astype(ENTRY)
        if entries.size and not 0 <= entries["series"].min() <= entries["series"].max() < len(state.kinds):
            raise ArgumentError("The history refers to gradients that it does not name.")
        tables = np.split(entries, np.cumsum(state.entries_per_step))[:-1]
        rows: list[Any] = state.timeline.astype(TIMELINE).tolist()
        history._records = [replace(StepRecord(*row), entries=table) for row, table in zip(rows, tables, strict=True)]
        history.norms, history.clipped_steps, history.failed_steps = (
            state.norms,
            state.clipped_steps,
            state.failed_steps,
        )
        return history

    def __repr__(self) -> str:
        thinned = f" ({len(self):,} kept)" if len(self) < self.steps else ""
        return (
            f"<History: {display.count(self.steps, 'step')}{thinned} of {display.count(len(self.kinds), 'gradient')}>"
        )

    def _repr_html_(self) -> str:
        title = repr(self)[1:-1]
        if not self:
            return display.tag("div", title)
        columns = ("norm", "mean", "std", "zero_fraction", *SHARES)
        # The latest step's update has not happened yet.
        record, names = self.at(max(self.steps - 2, 0), detailed=True), self.names()
        rows = [
            (
                names[entry["series"]],
                *(display.number(None if np.isnan(entry[c]) and c in SHARES else entry[c]) for c in columns),
            )
            for entry in record.entries
        ]
        return display.tag("div", f"{title}. At step {record.step:,}:", display.table(("name", *columns), rows))


def columns_of(records: Sequence[StepRecord]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.int64]]:
    """The records' timeline, all their entries in one array, and the number of entries of each."""
    # Joining bytes is many times faster than np.concatenate, which compares the fields of every array.
    entries = np.frombuffer(b"".join([record.entries.tobytes() for record in records]), ENTRY)
    counts = np.array([len(record.entries) for record in records], np.int64)
    return np.array(list(map(_timeline_row, records)), TIMELINE), entries, counts


def histogram_of(entry: Any) -> Histogram:
    with np.errstate(over="ignore"):
        edges = np.ldexp(1.0, np.arange(-OCTAVES, 1) + entry["top"])
    return Histogram(entry["histogram"].astype(np.float64), edges)
