"""Every fault in cases/ is located and gone after its repair, and every healthy program gets no finding."""

import json
import linecache
import operator
import types
from pathlib import Path

import numpy as np
import pytest

import gradscope as gs
from gradscope.diagnosis.findings import NON_FINITE_KINDS

CASES = Path(__file__).parent / "cases"
FIXES = json.loads((CASES / "fixes.json").read_text())
HEALTHY = sorted(path.stem for path in CASES.glob("*.py") if path.stem not in FIXES)
OPS = types.SimpleNamespace(detach=operator.methodcaller("detach"), custom=gs.custom_op)
MARK = "  # <- cause"


def run(name, fix=("", ""), scale=1):
    source = (CASES / f"{name}.py").read_text().replace(MARK, "").replace(*fix)
    filename, case = f"<{name} {hash(source)}>", {}
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), case)
    params = {key: gs.tensor(value, requires_grad=True) for key, value in case["params"]().items()}
    with np.errstate(all="ignore"), gs.trace(params) as t:
        loss = case["loss"](params, OPS)
        (loss if scale == 1 or loss.dtype != np.float64 else loss * scale).backward()
    return case, gs.diagnose(t)


def family(kind):
    return "non-finite" if kind in NON_FINITE_KINDS else kind


@pytest.mark.parametrize("name", FIXES)
def test_fault_is_located(name):
    lines = (CASES / f"{name}.py").read_text().splitlines()
    case, (finding,) = run(name)
    assert family(finding.kind) == family(case["KIND"])
    assert finding.param == case["PARAM"] if "PARAM" in case else lines[finding.line - 1].endswith(MARK)
    assert family(finding.kind) not in [family(after.kind) for after in run(name, FIXES[name])[1]]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_program_is_silent(name):
    assert list(run(name)[1]) == []


@pytest.mark.parametrize("name", [*FIXES, *HEALTHY])
def test_scaling_the_loss_changes_nothing(name):
    plain, small, large = ([(f.kind, f.line) for f in run(name, scale=scale)[1]] for scale in (1, 1e-12, 1e12))
    assert small == plain == large
