"""Finite-difference checks of whole functions and of single nodes."""

from gradscope.checking.config import GradCheckConfig
from gradscope.checking.function import gradcheck
from gradscope.checking.nodes import check_node, check_nodes
from gradscope.checking.result import Check, GradCheckResult

__all__ = ["Check", "GradCheckConfig", "GradCheckResult", "check_node", "check_nodes", "gradcheck"]
