"""Recognising the usual mistakes in a backward rule from the elements that failed."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradscope.checking.probe import Probe
from gradscope.checking.subject import filled
from gradscope.checking.survey import Survey
from gradscope.checking.vectors import Vector, components


class Pattern(NamedTuple):
    name: str | None
    # Completes "The gradient ...".
    finding: str
    fix: str
    factor: float | None = None


_UNKNOWN = Pattern(
    None,
    "is wrong",
    "Look for a term of the chain rule that is left out, such as one through a sum or a mean that ties the elements "
    "together, or for a value that is used twice and counted once.",
)
_PARTLY_WRONG = Pattern(
    None,
    "is wrong for some elements and right for others",
    "Look for a branch, a mask or an edge that the rule misses. If the wrong ones are picked by an index that "
    "repeats, use np.add.at(gradient, index, grad): `gradient[index] += grad` drops the repeats.",
)
_PARTLY_NEGATED = Pattern(
    "sign", "has the wrong sign for some elements", "Check the sign in each branch, and where np.abs is taken."
)
_PATTERNS = {
    pattern.name: pattern
    for pattern in (
        Pattern(
            "non_finite",
            "is not finite where the function is smooth",
            "Look for 0 * inf, 0 / 0 or an overflow on the way back, and keep such values out of untaken branches.",
        ),
        Pattern("missing", "is zero where the output does change", "Return the gradient there, not None or zeros."),
        Pattern(
            "spurious",
            "is not zero, though the output does not change",
            "Mask it where the forward is flat. If it is a straight-through estimator, this is what it is meant to do.",
        ),
        Pattern("ignores_upstream", "does not depend on the upstream gradient", "Multiply by the incoming gradient."),
        Pattern("sign", "has the wrong sign", "Negate it."),
        Pattern("offset", "is off by the same amount everywhere", "Look for a missing or extra term."),
        Pattern("transposed", "is transposed", "Check which operands need .T, and that no reshape stands in for one."),
        Pattern("reversed", "is in reverse order", "Check for a missing or extra flip."),
        Pattern("conjugate", "is the complex conjugate of the true one", "Return grad * np.conj(derivative)."),
        Pattern("swapped", "is that of another input", "Return the gradients in the order of the inputs."),
        Pattern(
            "repeated_indices",
            "keeps only the last contribution where an index repeats",
            "Accumulate with np.add.at(gradient, index, grad): `gradient[index] += grad` drops the repeats.",
        ),
    )
}


def _close(a: Vector, b: Vector, rtol: float) -> bool:
    return bool((abs(a - b) <= rtol * (abs(b) + 0.01 * abs(b).max())).all())


def recognise(survey: Survey) -> Pattern:
    probe, rtol = survey.probe, max(0.002, 2 * survey.probe.experiment.rtol)
    judged = {index: verdict for index, verdict in survey.elements.items() if verdict.outcome in ("pass", "fail")}
    wrong = np.array([verdict.outcome == "fail" for verdict in judged.values()], bool)
    if not wrong.any():
        analytic, numeric = np.array([(a, v.numeric) for a, v in survey.directions if v.outcome == "fail"]).T
        return _proportional(probe, analytic, numeric, rtol) or _UNKNOWN
    indices = np.array(list(judged))
    analytic, numeric = probe.gradient[indices], np.array([verdict.numeric for verdict in judged.values()])
    if not np.isfinite(analytic).all():
        return _PATTERNS["non_finite"]
    if not probe.gradient.any():
        return _PATTERNS["missing"]
    if _ignores_upstream(probe):
        return _PATTERNS["ignores_upstream"]
    if _close(analytic, numeric, rtol):
        return _UNKNOWN
    if found := _proportional(probe, analytic, numeric, rtol):
        return found
    for name, candidate in _rearrangements(probe):
        if _close(components(candidate)[indices], numeric, rtol):
            return _PATTERNS[name]
    if not _close(analytic, numeric, 0.1) and _pushes_forward(probe):
        return _PATTERNS["transposed"]
    if all(_keeps_last_only(probe, index, judged[index].step, rtol) for index in indices[wrong][:4].tolist()):
        return _PATTERNS["repeated_indices"]
    if not analytic[wrong].any():
        return _PATTERNS["missing"]
    if (abs(numeric[wrong]) <= 1e-6 * abs(analytic[wrong])).all():
        return _PATTERNS["spurious"]
    if _close(analytic[wrong], -numeric[wrong], rtol):
        return _PARTLY_NEGATED
    errors = analytic - numeric
    if errors.size > 2 and _close(errors, errors[:1], rtol):
        return _PATTERNS["offset"]
    # A few elements agree by chance, or by being tiny.
    right = np.count_nonzero(abs(numeric[~wrong]) > 0.01 * abs(numeric).max())
    return _PARTLY_WRONG if right > numeric.size / 10 else _UNKNOWN


def _is_round(factor: float) -> bool:
    """Whether a factor or its inverse is a whole number or has two digits."""
    sizes = (abs(factor), 1 / abs(factor)) if 0 < abs(factor) < math.inf else ()
    return any(math.isclose(x, round(x) if x > 10 else float(f"{x:.2g}"), rel_tol=1e-5) for x in sizes)


def _proportional(probe: Probe, analytic: Vector, numeric: Vector, rtol: float) -> Pattern | None:
    if _close(analytic, -numeric, rtol):
        return _PATTERNS["sign"]
    largest = abs(numeric).argmax()
    factor = float(analytic[largest] / numeric[largest])
    # One element is always some multiple of the truth, so only a round one tells.
    convincing = np.count_nonzero(numeric) > 1 or (probe.x.size == 1 and _is_round(factor))
    if not (convincing and 1e-9 < abs(factor) < 1e9 and _close(analytic, factor * numeric, rtol)):
        return None
    whole = max(abs(factor), 1 / abs(factor))
    is_count = 2.5 < whole < 1e6 and math.isclose(whole, round(whole), rel_tol=1e-5)
    hint = f" If {whole:,.0f} is a batch size or a number of elements, check a sum against a mean." if is_count else ""
    fix = f"Divide it by {factor:.4g}." if abs(factor) > 1 else f"Multiply it by {1 / factor:.4g}."
    return Pattern("factor", f"is {factor:.4g} times the true one", fix + hint, factor)


def _ignores_upstream(probe: Probe) -> bool:
    experiment = probe.experiment
    once, twice = (filled(experiment.pull(experiment.upstream * k), experiment.values)[probe.position] for k in (1, 2))
    return bool(np.array_equal(once, twice))


def _rearrangements(probe: Probe) -> Iterator[tuple[str, NDArray[Any]]]:
    """What the true gradient would be under each mistake that only moves its elements about."""
    experiment = probe.experiment
    g = (probe.gradient.view(complex) if probe.is_complex else probe.gradient).reshape(probe.shape)
    for other in experiment.gradients:
        if other.shape == g.shape and other.dtype.kind == g.dtype.kind:
            yield "swapped", other
    if probe.is_complex:
        yield "conjugate", g.conj()
    if g.ndim > 1:
        yield "transposed", g.swapaxes(-1, -2)
        yield "transposed", g.reshape(g.swapaxes(-1, -2).shape).swapaxes(-1, -2)
    for axis in (None, *range(g.ndim)):
        yield "reversed", np.flip(g, axis)


def _pushes_forward(probe: Probe) -> bool:
    """Whether the rule applies the Jacobian in place of its transpose, as `grad @ W` does for `grad @ W.T`."""
    experiment = probe.experiment
    if not experiment.all_finite or experiment.out.shape != probe.shape or experiment.weights.size != probe.x.size:
        return False
    step = experiment.first_step * float(probe.scales.mean())
    moved = list(experiment.values)
    moved[probe.position] = moved[probe.position] + step * experiment.upstream
    return _close(experiment.changes(moved) / step, probe.gradient, 0.05)


def _keeps_last_only(probe: Probe, index: int, step: float, rtol: float) -> bool:
    """Whether an element feeds several outputs, and its gradient is what the last of them alone would give."""
    experiment, origin = probe.experiment, probe.x[index]
    probe.x[index] += step * probe.scale(index)
    shares = experiment.changes(experiment.values) * experiment.weights / float(probe.x[index] - origin)
    probe.x[index] = origin
    shares = shares[shares != 0]
    return shares.size > 1 and _close(shares[-1:], probe.gradient[index : index + 1], 10 * rtol)
