"""Training: the debugger that records, checks and clips every step of a loop."""

from gradscope.training.debugger import GradientDebugger
from gradscope.training.findings import GradientError

__all__ = ["GradientDebugger", "GradientError"]
