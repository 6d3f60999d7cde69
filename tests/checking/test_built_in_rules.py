"""Break each built-in rule in turn: `check_nodes` must flag that op and no other, and nothing when all are whole."""

import functools

import pytest

import gradscope as gs
from gradscope.tracing.source import Locator
from tests.checking.helpers import FAST, traced
from tests.ops.table import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@functools.cache
def checked_samples():
    traces = {sample.name: traced(sample.fn, *sample.inputs) for sample in SAMPLES}
    locator = Locator()
    for t in traces.values():
        t.recording.locator = locator  # Each file of samples is parsed once.
    return {name: (t, gs.check_nodes(t, config=FAST)) for name, t in traces.items() if any(t.recording.edges)}


def witnesses():
    """For each op and position (None where one rule serves all), the traces that use it, smallest first."""
    found = {}
    for t, result in sorted(checked_samples().values(), key=lambda pair: len(pair[0].recording)):
        for check in result.checks:
            op, inputs = t.recording.nodes[check.node].op, t.recording.edges[check.node]
            if check.passed and check.analytic:
                positions = [i for i, rule in enumerate(op.rules[: len(inputs)]) if rule and inputs[i].needs_grad]
                for position in positions if op.rules else [None]:
                    found.setdefault((op, position), []).append(t)
    return found


def break_rule(patch, op, position, factor):
    rules, joint, expand = op.rules, op.joint, op.expand
    if rules:
        broken = (*rules[:position], lambda *a, **k: factor * rules[position](*a, **k), *rules[position + 1 :])
        patch.setattr(op, "rules", broken)
    elif joint:
        patch.setattr(op, "joint", lambda *a, **k: [g if g is None else factor * g for g in joint(*a, **k)])
    else:
        patch.setattr(op, "expand", lambda *a, **k: factor * expand(*a, **k))


def test_no_whole_rule_is_flagged():
    assert [name for name, (_, result) in checked_samples().items() if result.failed] == []


def test_nearly_every_rule_has_a_witness():
    used = {node.op for t, _ in checked_samples().values() for node in t.recording.nodes if node.op.differentiable}
    # The others are piecewise constant, and no factor changes a zero.
    assert len({op for op, _ in witnesses()}) > 0.9 * len(used)


@pytest.mark.parametrize("factor", [-1, 1.05, 0], ids=["sign", "factor", "dropped"])
def test_a_broken_rule_is_flagged_and_no_other(factor, monkeypatch):
    missed, accused = [], []
    for (op, position), traces in witnesses().items():
        with monkeypatch.context() as patch:
            break_rule(patch, op, position, factor)
            results = ((t, gs.check_nodes(t, config=FAST)) for t in traces)
            t, result = next((pair for pair in results if pair[1].failed), (None, None))
        flagged = {t.recording.nodes[check.node].op for check in result.failed} if t else set()
        if op not in flagged:
            missed.append((op.name, position))
        # An op that is differentiated through others is truly wrong when one of those is.
        accused += [(op.name, other.name) for other in flagged - {op} if not other.expand]
    assert accused == []
    # These two rules give zero.
    assert sorted(missed) == [("copysign", 1), ("nextafter", 1)]
