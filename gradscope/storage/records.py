"""The only classes that a file can name. Their names here, and their fields, are part of the format."""

from gradscope.autograd.tape import WriteGradient
from gradscope.checking import Check
from gradscope.clipping.adaptive import Adaptive, AutoClip, ZClip
from gradscope.clipping.results import ClippingResult, ClippingStats
from gradscope.clipping.sample import NormSample
from gradscope.clipping.strategies import GlobalNorm, PerTensorNorm, UnitwiseClip, ValueClip
from gradscope.diagnosis import Finding, Report
from gradscope.ops.regions import Region
from gradscope.storage.recorded_rules import UnsavedStrategy
from gradscope.training.debugger import DebuggerState
from gradscope.training.findings import FindingLog, LoggedFinding
from gradscope.training.history import HistoryState
from gradscope.training.traces import KeptTraces

RECORDS: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        Region, WriteGradient, Check, Finding, Report,
        Adaptive, AutoClip, ZClip, GlobalNorm, PerTensorNorm, UnitwiseClip, ValueClip, UnsavedStrategy,
        ClippingResult, ClippingStats, DebuggerState, FindingLog, LoggedFinding, HistoryState, KeptTraces, NormSample,
    )
}  # fmt: skip
