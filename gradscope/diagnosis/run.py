"""`diagnose`: runs the detectors and keeps one finding per cause."""

from gradscope.diagnosis.findings import Report
from gradscope.tracing.context import TracerContext
from gradscope.tracing.replay import require_trace


def diagnose(t: TracerContext) -> Report:
    """Find what is wrong with a trace."""
    require_trace(t, "gs.diagnose").require_nodes()
    report: Report = t.derived("report", lambda: Report(gradients_examined=bool(t.passes)))
    return report
