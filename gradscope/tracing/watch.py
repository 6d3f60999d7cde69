"""`watch`: an identity op that names the gradient passing through it, and can hook or clip it."""

import copy
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from gradscope.autograd.conversion import plain_values
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import Handle
from gradscope.autograd.node import Node
from gradscope.autograd.record import apply
from gradscope.autograd.tape import Pass, conjugated
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, copy_of, device_of, resolve_device, to_device
from gradscope.clipping.clipper import clip_arrays, require_strategy
from gradscope.clipping.strategies import Strategy
from gradscope.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from gradscope.ops.registry import define

# Set during a replay, which must not advance the running averages of a watch's strategy.
REPLAYING: ContextVar[bool] = ContextVar("gradscope_replaying", default=False)


@dataclass(eq=False)
class Watch:
    name: str
    hook: Callable[[Array], Array | None] | None = None
    clip: Strategy | None = None
    # Where traces keep the gradient.
    device: str | None = None
    # The limit that `clip` last set here, which a replay keeps to whatever the strategy has learnt since.
    threshold: float | None = None


def _pass_on(g: Array, out: Array, x: Array, watch: Watch) -> Array:
    if watch.hook is None and watch.clip is None:
        return g
    if isinstance(g, Handle):
        raise UnsupportedError(f"The hook or clip of watch {watch.name!r} has no higher orders. Leave it out here.")
    g = conjugated(g)
    if watch.hook is not None:
        given = hand_out(copy_of(g))
        returned = watch.hook(given)
        g = copy_of(to_device(given if returned is None else plain_values(returned, "hook"), device_of(given)))
        if g.shape != x.shape:
            raise ArgumentError(
                f"The hook of watch {watch.name!r} returned shape {g.shape} for a gradient of shape {x.shape}. "
                "Return None to leave the gradient as it is."
            )
    strategy, replaying = watch.clip, REPLAYING.get()
    if strategy is not None and replaying:
        strategy = copy.deepcopy(strategy.as_applied(watch.threshold))
    if strategy is not None:
        (g,), results = clip_arrays(strategy, [g], [x], [0], [watch.name])
        if not replaying:
            watch.threshold = results.threshold
    return conjugated(g)


WATCH = define(
    "debug_gradient_identity",
    lambda x, watch: x,
    joint=lambda g, out, x, needs, watch: [_pass_on(g, out, x, watch)],
    keeps_shares=True,
)


def move_records(run: Pass) -> None:
    """Put what a finished pass kept of each watched gradient on the device that its watch asks for."""
    for node, (share,) in [item for item in run.shares.items() if item[0].op is WATCH]:
        device, g = node.params["watch"].device, run.gradients[node]
        if device is not None and device != device_of(g):
            run.gradients[node] = to_device(g, device)
            (moved,) = run.shares[node] = [run.gradients[node] if share is g else to_device(share, device)]
            # The watched tensor's own record is often the very same array.
            (watched,) = run.edges[run.order.index(node)]
            if isinstance(watched, Node) and run.gradients.get(watched) is share:
                run.gradients[watched] = moved


def watch(
    x: Tensor,
    name: str,
    *,
    hook: Callable[[Array], Array | None] | None = None,
    clip: Strategy | None = None,
    device: str | None = None,
) -> Tensor:
    """`x`, under a name that finds its gradient in a trace. Compute with the result, not with `x`.

    `hook` gets the gradient and may return another to flow on in its place; `clip` then clips it. With `device`,
    traces keep their record of the gradient there.
    """
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(
            f"gs.watch needs a tensor, and a plain {type(x).__name__} has no gradient. "
            "Wrap it: gs.tensor(array, requires_grad=True)."
        )
    if not isinstance(name, str) or not name:
        raise ArgumentTypeError('gs.watch needs a name: gs.watch(h, "hidden").')
    if hook is not None and not callable(hook):
        raise ArgumentTypeError("A hook is a function of the gradient, such as print or lambda g: -g.")
    settings: Any = Watch(name, hook, clip and require_strategy(clip), device and resolve_device(device))
    result: Tensor = apply(WATCH, (x,), {"watch": settings})
    result.name = name
    return result
