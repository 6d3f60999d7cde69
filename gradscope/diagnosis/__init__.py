"""Diagnosis: which line broke the gradient, why, and what to do about it."""

from gradscope.diagnosis.findings import KINDS, Finding, Report
from gradscope.diagnosis.run import diagnose

__all__ = ["KINDS", "Finding", "Report", "diagnose"]
