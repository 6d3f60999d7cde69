"""`diagnose`: runs the detectors, causes before their symptoms."""

from collections import Counter

import numpy as np

from gradscope.autograd.mode import untraced
from gradscope.diagnosis import (
    broadcast,
    dead,
    disconnected,
    exploding,
    nonfinite_gradients,
    nonfinite_values,
    precision,
    saturated,
    vanishing,
    wrong_rules,
)
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.findings import Report
from gradscope.tracing.context import TracerContext
from gradscope.tracing.replay import require_trace


def _examine(t: TracerContext) -> Report:
    with untraced(), np.errstate(all="ignore"):
        ev = Evidence(t)
        nonfinite_values.find(ev)
        if not ev.findings:
            nonfinite_gradients.find(ev)
        # Sizes and gains mean nothing beside a NaN.
        finite = not ev.findings
        if finite:
            nonfinite_values.note_harmless(ev)
        ev.symptoms.clear()
        wrong_rules.find(ev)
        broadcast.find(ev)
        ev.symptoms.clear()
        # The rows of a Jacobian are no loss: most of their gradients are rightly zero.
        are_losses = all(n == 1 or root.stored.size == 1 for root, n in Counter(p.root for p in ev.passes).items())
        if ev.passes and are_losses and all(run.broken_at is None for run in ev.passes):
            disconnected.find(ev)
            for detector in (exploding, saturated, precision, vanishing, dead) if finite else ():
                detector.find(ev)
    # A gradient that looked rightly zero may have turned out to have a cause.
    harmed = {ev.recording.name(p) for p in ev.explained}
    notes = [note for note in ev.notes if note.kind != "dead" or note.param not in harmed]
    return Report(tuple(ev.findings), tuple(notes), bool(t.passes))


def diagnose(t: TracerContext) -> Report:
    """Find what is wrong with a trace: one finding per cause, worst first, and none for a healthy run.

    >>> import gradscope as gs, numpy as np
    >>> w = gs.tensor([0.0, 4.0], requires_grad=True)
    >>> with gs.trace({"w": w}) as t:
    ...     np.sum(np.sqrt(w)).backward()
    >>> [(finding.kind, finding.param) for finding in gs.diagnose(t)]
    [('inf_gradient', 'w')]
    """
    require_trace(t, "gs.diagnose").require_nodes()
    report: Report = t.derived("report", lambda: _examine(t))
    return report
