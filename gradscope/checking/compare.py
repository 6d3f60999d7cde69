"""The careful check of a subject: a survey of each input, written up as a `Check`."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.checking.config import GradCheckConfig
from gradscope.checking.draws import Draws
from gradscope.checking.experiment import Experiment
from gradscope.checking.patterns import recognise
from gradscope.checking.probe import Probe
from gradscope.checking.progress import Tick, share
from gradscope.checking.result import SAMPLE, Check
from gradscope.checking.subject import Packed, Subject, Values, unraveled
from gradscope.checking.survey import Survey
from gradscope.display import count, number

# A function with a little dropout can repeat itself by chance, so a failure is held to many more tries.
_REPEATS_BEFORE, _REPEATS_AFTER_FAILURE = 1, 24

_RANDOM = {
    "message": "The function is random, or keeps state: the same inputs gave different outputs, so finite "
    "differences mean nothing.",
    "fix": "Seed its generator inside the function, draw the noise outside it, or switch dropout off with .eval().",
}
_NAN = "A NaN is never passed. gs.diagnose on a trace says where it is born."
_REASONS = {
    "kink": (
        "on a kink or a jump, where there is no one slope",
        "Check at another point, away from ties, exact zeros and thresholds.",
    ),
    "non_finite": (
        "not finite, or at the edge of the function's domain",
        "Check at a point inside the domain, where values and gradients are finite.",
    ),
    "round_off": (
        "lost in the round-off of the output",
        "Compute in float64 throughout, take large constants out of the output, or check where it varies more.",
    ),
}


def compare(
    subject: Subject,
    values: Values,
    blanks: Sequence[Check],
    config: GradCheckConfig,
    draws: Draws,
    tick: Tick,
    upstream: NDArray[Any] | None = None,
) -> list[Check]:
    """Fill in `blanks`, which say what each of `values` is, with the verdict on its gradient."""
    experiment = Experiment(subject, values, config, draws, upstream)
    if not experiment.out.size:
        return [unchecked(blank, "The output is empty.", "Check with inputs that give one.") for blank in blanks]
    trusted = blanks[0].builtin
    if trusted or experiment.is_repeatable(_REPEATS_BEFORE):
        surveys = [
            Survey(Probe(experiment, i).focused(), share(tick, i, len(values)), trusted) for i in range(len(values))
        ]
        for survey in surveys:
            survey.run()
        findings = [_findings(survey) for survey in surveys]
        if trusted or all(f["status"] == "pass" for f in findings) or experiment.is_repeatable(_REPEATS_AFTER_FAILURE):
            return [dataclasses.replace(blank, **found) for blank, found in zip(blanks, findings, strict=True)]
    return [unchecked(blank, **_RANDOM) for blank in blanks]


def compare_together(packed: Packed, blank: Check, *settings: Any) -> Check:
    """One check for several values, with the `settings` of `compare`. A failure's `input` is the worst of them."""
    (check,) = compare(packed, [packed.vector], [blank], *settings)
    if check.status != "fail" or check.worst_index is None:
        return dataclasses.replace(check, worst_index=None)
    which, index = packed.locate(*check.worst_index)
    message = check.message.replace(f"at {[*check.worst_index]} ", f"at {[*index]} " if index else "", 1)
    return dataclasses.replace(check, input=which, worst_index=index, message=message)


def unchecked(blank: Check, message: str, fix: str) -> Check:
    return dataclasses.replace(blank, status="inconclusive", message=message, fix=fix)


def _findings(survey: Survey) -> dict[str, Any]:
    probe, experiment = survey.probe, survey.probe.experiment
    width = 2 if probe.is_complex else 1
    rows = [(i // width, probe.gradient[i], v.numeric, v.outcome) for i, v in sorted(survey.elements.items())]
    samples = np.array(rows, SAMPLE)
    everything = np.array(rows + [(-1, a, v.numeric, v.outcome) for a, v in survey.directions], SAMPLE)
    tally = Counter(everything["outcome"].tolist())
    judged = everything[(everything["outcome"] == "pass") | (everything["outcome"] == "fail")]
    # Under an infinite output the weight is zero, and that alone makes NaNs in a rule.
    has_nan = experiment.has_nan or (experiment.all_finite and bool(np.isnan(probe.gradient).any()))
    checked = int(np.count_nonzero(judged["index"] >= 0))
    found = {
        "status": "pass",
        "checked": checked,
        "directions": len(judged) - checked,
        "kinks": tally["kink"],
        "non_finite": tally["non_finite"],
        "round_off": tally["round_off"],
        "has_nan": has_nan,
        "samples": samples,
        **_errors(judged, probe),
    }
    if tally["fail"]:
        return found | _failure(survey, found)
    if has_nan:
        where = "output" if experiment.has_nan else "gradient"
        return found | {"status": "inconclusive", "message": f"The {where} holds NaN.", "fix": _NAN}
    # Zeros that match do not vouch for a gradient whose other elements could not be seen.
    if not judged.size or (tally["round_off"] and not judged["analytic"].any()):
        return found | _doubt(tally)
    return found


def _errors(judged: NDArray[Any], probe: Probe) -> dict[str, Any]:
    """The largest errors, among the elements if any of those bears on the verdict."""
    failed = judged[judged["outcome"] == "fail"]
    rows = failed if failed.size else judged
    if not rows.size:
        return {}
    by_element = rows["index"].max() >= 0
    rows = rows[rows["index"] >= 0] if by_element else rows
    absolute = np.nan_to_num(abs(rows["analytic"] - rows["numeric"]), nan=math.inf, posinf=math.inf)
    sizes = np.maximum(abs(rows["analytic"]), abs(rows["numeric"]))
    if not failed.size:
        # Two slopes that are both nearly zero agree, whatever their ratio.
        config = probe.experiment.config
        floor = config.atol * min(1, probe.experiment.largest_gradient or 1) / max(config.rtol, 1e-12)
        sizes = np.maximum(sizes, floor if by_element else max(floor, probe.spread))
    relative = np.nan_to_num(np.where(absolute > 0, absolute / sizes, 0), nan=math.inf)
    worst = rows[(absolute if failed.size else relative).argmax()]
    return {
        "max_abs_error": float(absolute.max()),
        "max_rel_error": float(relative.max()),
        "worst_index": unraveled(worst["index"], probe.shape) if by_element else None,
        "analytic": float(worst["analytic"]),
        "numeric": float(worst["numeric"]),
    }


def _failure(survey: Survey, found: dict[str, Any]) -> dict[str, Any]:
    pattern, index = recognise(survey), found["worst_index"]
    close = found["max_rel_error"] < 0.05
    analytic, numeric = (f"{x:.6g}" if close else number(x) for x in (found["analytic"], found["numeric"]))
    where = "along a random direction " if index is None else f"at {list(index)} " if index else ""
    extent = f" ({len(survey.failures):,} of {count(found['checked'], 'element')} tried)" if index else ""
    message = f"The gradient {pattern.finding}: {where}it is {analytic}, and finite differences give {numeric}{extent}."
    return {"status": "fail", "pattern": pattern.name, "factor": pattern.factor, "message": message, "fix": pattern.fix}


def _doubt(tally: Counter[str]) -> dict[str, Any]:
    reasons = sorted((reason for reason in _REASONS if tally[reason]), key=tally.__getitem__, reverse=True)
    counted = "; ".join(f"{count(tally[reason], 'slope')} {_REASONS[reason][0]}" for reason in reasons)
    return {"status": "inconclusive", "message": f"Nothing to compare: {counted}.", "fix": _REASONS[reasons[0]][1]}
