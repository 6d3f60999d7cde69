"""`gradcheck`: the gradient of a whole function against finite differences."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.autograd.handle import Handle
from gradscope.autograd.mode import probing
from gradscope.backend import same_bits
from gradscope.checking.arguments import Arguments
from gradscope.checking.blame import blame
from gradscope.checking.callables import Differentiated, Function, WithBackward, WithGradient
from gradscope.checking.compare import compare, compare_together, unchecked
from gradscope.checking.config import GradCheckConfig, config_or_default
from gradscope.checking.draws import DIRECTION, UPSTREAM, Draws
from gradscope.checking.progress import Progress, Tick, part, reporting, share
from gradscope.checking.result import Check, GradCheckResult
from gradscope.checking.screen import screen
from gradscope.checking.subject import Packed, Subject, Values, attempt, filled
from gradscope.checking.vectors import components, finite_part, peak
from gradscope.errors import ArgumentError, ArgumentTypeError

_HIGHEST_ORDER = 4
# Every evaluation costs all the inputs, so beyond this many those of like size share one sample of elements.
_MOST_SEPARATE_INPUTS = 64
_DECADES_ALIKE = 2
_IGNORED_FIX = "Compute from fn's own arguments: it is given copies, so a variable that it closes over never changes."


def gradcheck(
    fn: Function,
    inputs: Any,
    config: GradCheckConfig | None = None,
    *,
    grad: Function | bool | None = None,
    backward: Function | None = None,
    order: int = 1,
    progress: Progress | None = None,
) -> GradCheckResult:
    """Check the gradient of `fn(*inputs)`, of any output shape, against finite differences.

    A bare array or dict is one argument, and integers are held constant. `fn` gets tensors, unless its gradient is
    hand-written: `grad(*inputs)` gives a scalar `fn`'s gradients (with `grad=True`, `fn` returns `(loss, grads)`), and
    `backward` is a layer's rule, as in `custom_op`. `order=2` checks the second derivatives too.
    `progress(done, total)` replaces the status line of a long check, and cancels it by raising.

    >>> import gradscope as gs, numpy as np
    >>> x = np.array([1.0, 2.0, 3.0])
    >>> gs.gradcheck(np.tanh, x).passed
    True
    >>> print(gs.gradcheck(lambda x: np.sum(x**2), x, grad=lambda x: x).message)
    The gradient is 0.5 times the true one: at [2] it is 3, and finite differences give 6 (3 of 3 elements tried).
    """
    config, grad = config_or_default(config), None if grad is False else grad
    _validate(fn, grad, backward, order)
    draws = Draws(config.seed)
    arguments = Arguments(fn, inputs, config.double_precision, as_tensors=grad is None and backward is None)
    checks: list[Check] = []
    with reporting(progress, "Checking gradients") as report, probing(), np.errstate(all="ignore"):
        for done in range(order):
            subject: Subject = Differentiated(fn, arguments, draws, done + 1)
            if grad is not None:
                subject = WithGradient(fn, grad, arguments)
            elif backward is not None:
                subject = WithBackward(fn, backward, arguments)
            result = _check(subject, arguments, config, draws, done + 1, part(report, done, order))
            checks += result.checks
            # A higher order is the slope of this one, so it could only repeat the bad news.
            if not result.passed:
                break
        report(order, order)
    return dataclasses.replace(result, checks=tuple(checks))


def _validate(fn: Any, grad: Any, backward: Any, order: Any) -> None:
    if not callable(fn) or isinstance(fn, Handle):
        raise ArgumentTypeError(
            f"gradcheck needs a function, not {type(fn).__name__}: gs.gradcheck(fn, inputs). "
            "To check a computation that has been traced, use gs.check_nodes(t)."
        )
    if grad is not None and grad is not True and not callable(grad):
        raise ArgumentTypeError(
            "grad must be a function of the inputs, or True if fn returns (loss, grads). "
            "For gradients that are computed already, pass grad=lambda *inputs: gradients."
        )
    if backward is not None and not callable(backward):
        raise ArgumentTypeError("backward must be a function: backward(grad, out, *inputs).")
    if grad is not None and backward is not None:
        raise ArgumentError("Pass grad= for a scalar function or backward= for a layer, not both.")
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or not 1 <= order <= _HIGHEST_ORDER:
        raise ArgumentError(f"order must be a whole number from 1 to {_HIGHEST_ORDER}, not {order!r}.")
    if order > 1 and (grad is not None or backward is not None):
        raise ArgumentError(
            "A hand-written gradient has no second order. Check it as a function: gs.gradcheck(grad, inputs)."
        )


def _check(
    subject: Subject, arguments: Arguments, config: GradCheckConfig, draws: Draws, order: int, tick: Tick
) -> GradCheckResult:
    suffix = f" (order {order})" if order > 1 else ""
    if config.max_elements == 0 and (found := screen(subject, arguments.values, config, draws)):
        name = arguments.variables[0].name if len(arguments.variables) == 1 else "all inputs"
        return GradCheckResult((Check(name + suffix, whole_function=True, **found),))
    notes = [] if isinstance(subject, Differentiated) else _skip_inputs_without_gradient(subject, arguments, draws)
    names = [variable.name for variable in arguments.variables]

    def blank(members: Sequence[int]) -> Check:
        first = names[members[0]]
        if len(members) > 1:
            return Check(f"{first} and {len(members) - 1:,} more{suffix}", "inconclusive", whole_function=True)
        return Check(first + suffix, "inconclusive", input=members[0], input_name=first, whole_function=True)

    values, trace = arguments.values, None
    evaluated = subject.quickest(values) if isinstance(subject, Differentiated) else subject
    if len(values) <= _MOST_SEPARATE_INPUTS or config.max_elements is None:
        groups = [[i] for i in range(len(values))]
        checks = compare(evaluated, values, [*map(blank, groups)], config, draws, tick)
    else:
        groups, checks = _alike(subject, values, draws), []
        for done, members in enumerate(groups):
            settings = config, draws, share(tick, done, len(groups))
            check = compare_together(Packed(evaluated, values, members), blank(members), *settings)
            if check.input is not None:
                check = dataclasses.replace(check, name=names[check.input] + suffix, input_name=names[check.input])
            checks.append(check)
    if order == 1 and (ignored := _ignored(subject, values, groups, checks, draws)):
        if len(ignored) < len(checks):
            notes.append(f"fn ignores its argument {', '.join(checks[i].name for i in ignored)}.")
        for i in ignored:
            message = f"fn ignores its argument {checks[i].name}: the output stays the same whatever its value."
            if len(ignored) == len(checks):
                checks[i] = unchecked(blank(groups[i]), message, _IGNORED_FIX)
            elif checks[i].status == "fail":
                message += " Yet its gradient is not zero."
                checks[i] = dataclasses.replace(checks[i], message=message, fix=_IGNORED_FIX)
    if isinstance(subject, Differentiated) and any(check.status == "fail" for check in checks):
        checks, trace = blame(subject, values, names, checks, config, tick)
    if isinstance(subject, WithGradient):
        checks = [*map(_with_lookup_hint, checks)]
    return GradCheckResult(tuple(checks), " ".join(notes), trace)


def _with_lookup_hint(check: Check) -> Check:
    """Behind a scalar loss, repeated indices leave no pattern to be recognised by."""
    if check.status != "fail" or check.pattern or "np.add.at" in check.fix:
        return check
    hint = " After a lookup, `gradient[index] += grad` drops an index that repeats: use np.add.at."
    return dataclasses.replace(check, fix=check.fix + hint)


def _alike(subject: Subject, values: Values, draws: Draws) -> list[list[int]]:
    """The values, grouped by their size and their gradient's, so that none hides under the tolerance of another."""
    out, pull = subject.linearize(values)
    gradients = filled(pull(draws.array(UPSTREAM, out.shape, out.dtype.kind == "c")), values)
    groups = defaultdict(list)
    for i, pair in enumerate(zip(values, gradients, strict=True)):
        sizes = np.log10([peak(finite_part(components(x))) for x in pair], dtype=float)
        groups[values[i].dtype, *np.round(sizes / _DECADES_ALIKE)].append(i)
    return list(groups.values())


def _skip_inputs_without_gradient(subject: Subject, arguments: Arguments, draws: Draws) -> list[str]:
    """Hold constant the inputs for which hand-written code returns None, such as the data. Gives a note on them."""
    out, pull = subject.linearize(arguments.values)
    gradients = pull(draws.array(UPSTREAM, out.shape, out.dtype.kind == "c"))
    skipped = [variable for variable, g in zip(arguments.variables, gradients, strict=True) if g is None]
    if len(skipped) in (0, len(gradients)):
        return []
    arguments.hold_constant(skipped)
    return [f"Not checked, as the gradient given is None: {', '.join(variable.name for variable in skipped)}."]


def _ignored(
    subject: Subject, values: Values, groups: Sequence[Sequence[int]], checks: Sequence[Check], draws: Draws
) -> list[int]:
    """The checks whose values can be moved anywhere with no effect on the output, and that no op of the graph reads."""
    flat = [
        i
        for i, check in enumerate(checks)
        if check.checked + check.directions + check.round_off and not (check.numeric or check.samples["numeric"].any())
    ]
    if not flat:
        return []
    out, pull = subject.linearize(values)
    out = out.copy()
    if isinstance(subject, Differentiated):
        gradients = pull(np.ones_like(out))
        flat = [i for i in flat if all(gradients[k] is None for k in groups[i])]

    def has_effect(i: int) -> bool:
        packed = Packed(subject, values, groups[i])
        x, noise = packed.vector, draws.array(DIRECTION, packed.vector.shape)
        for far in (-x, x + noise, (abs(x) + 1) * 1e3 * noise, (abs(x) + 1) * -1e30 * noise):
            moved = attempt(packed, [far.astype(x.dtype)])
            if moved is None or not same_bits(moved, out):
                return True
        return False

    return [i for i in flat if not has_effect(i)]
