"""The forward structure of a trace: its nodes numbered in execution order, with their edges, sources and names."""

import difflib
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from gradscope.autograd.callstack import Call
from gradscope.autograd.handle import Handle
from gradscope.autograd.leaves import owner_of
from gradscope.autograd.node import Inputs, Node
from gradscope.autograd.tape import Pass
from gradscope.backend import Array, is_array
from gradscope.errors import ArgumentTypeError, NodeLookupError
from gradscope.ops.regions import ADD_AT, SETITEM
from gradscope.ops.sources import CONSTANT_ARRAY, LEAF
from gradscope.tracing.source import Locator, Source


class Recording:
    """Lists indexed by node id. Every analysis reads a trace through this and `TracerContext.local_gradient`."""

    def __init__(self, parameters: Sequence[tuple[str | None, Node]]) -> None:
        self.nodes: list[Node] = []
        # The operands of each node, scalars included. Use these: a node's own `inputs` may have been released.
        self.edges: list[Inputs] = []
        self.ids: dict[Node, int] = {}
        self.passes: list[Pass] = []
        self.locator = Locator()
        # The name, if any, of each parameter that the trace was given, by Tensor.id.
        self.declared: dict[int, str | None] = {}
        # By Tensor.id, the further names of tied parameters and the names found for other leaves.
        self.aliases: dict[int, list[str]] = {}
        for name, node in parameters:
            if self.declared.setdefault(node.tensor_id, name) != name and name:
                self.add_alias(node.tensor_id, name)
            self._adopt(node)

    def add_alias(self, tensor_id: int, name: str) -> None:
        self.aliases.setdefault(tensor_id, []).append(name)

    def extend(self, nodes: Iterable[Node], edges: Iterable[Inputs], passes: Sequence[Pass]) -> None:
        """Number more nodes. Leaves, constants and nodes from before the trace go just ahead of their first use."""
        self.passes += passes
        for derived in ("consumers", "names", "tensor_map", "parameters", "_by_name", "_pass_edges"):
            self.__dict__.pop(derived, None)
        ids = self.ids
        for node, inputs in zip(nodes, edges, strict=True):
            for parent in inputs:
                if parent not in ids and isinstance(parent, Node):
                    self._adopt(parent)
            if node not in ids:
                ids[node] = len(self.nodes)
                self.nodes.append(node)
                self.edges.append(inputs)
        for run in passes:
            if run.root not in ids:
                self._adopt(run.root)

    @cached_property
    def _pass_edges(self) -> dict[Node, Inputs]:
        return {node: inputs for run in self.passes for node, inputs in zip(run.order, run.edges, strict=True)}

    def _adopt(self, outsider: Node) -> None:
        if outsider.inputs == () and outsider not in self.ids:
            self._number(outsider, ())
            return
        found: dict[Node, Inputs] = {}
        waiting = [outsider]
        while waiting:
            node = waiting.pop()
            if node not in found and node not in self.ids:
                found[node] = self._pass_edges.get(node, ()) if node.inputs is None else node.inputs
                waiting += [parent for parent in found[node] if isinstance(parent, Node)]
        for node in sorted(found, key=operator.attrgetter("serial")):
            self._number(node, found[node])

    def _number(self, node: Node, inputs: Inputs) -> None:
        self.ids[node] = len(self.nodes)
        self.nodes.append(node)
        self.edges.append(inputs)

    def __len__(self) -> int:
        return len(self.nodes)

    def inputs(self, i: int) -> tuple[int, ...]:
        """The ids of a node's inputs in order, without the scalars."""
        return tuple([self.ids[parent] for parent in self.edges[i] if isinstance(parent, Node)])

    @cached_property
    def consumers(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _ in self.nodes]
        for i in range(len(self.nodes)):
            for parent in dict.fromkeys(self.inputs(i)):
                consumers[parent].append(i)
        return consumers

    def is_write(self, i: int) -> bool:
        return self.nodes[i].op in (SETITEM, ADD_AT)

    def local_value(self, i: int) -> Array:
        """A node's value, not to be changed. For a write it is what was written, which needs no rebuilding."""
        if self.is_write(i) and self.edges[i]:
            return self.edges[i][1].value
        return self.nodes[i].value

    def source(self, i: int) -> Source:
        return self.locator.locate(self.nodes[i].code, self.nodes[i].lasti)

    def calls(self, i: int) -> list[Call]:
        """The function calls, scopes and modules around a node, outermost first."""
        calls, call = [], self.nodes[i].call
        while call is not None:
            calls.append(call)
            call = call.parent
        return calls[::-1]

    def scope(self, i: int) -> str:
        """The dotted path of the scopes and modules around a node, or else of the functions."""
        calls = self.calls(i)
        named = [call.name for call in calls if call.is_scope]
        return ".".join(named or [call.name for call in calls if not call.name.startswith("<")])

    def given_name(self, i: int) -> str | None:
        """A name from `params`, `name=` or `watch`."""
        node = self.nodes[i]
        return self.declared.get(node.tensor_id) or node.label or self.aliases.get(node.tensor_id, [None])[0]

    def name(self, i: int) -> str | None:
        """A node's given name, or else the variable that its expression is assigned to, here or by a caller."""
        if (given := self.given_name(i)) or self.nodes[i].label == "":
            return given
        source, call = self.source(i), self.nodes[i].call
        while source.returned and call is not None and not call.is_inner:
            if not call.is_scope:
                source = self.locator.locate(call.code, call.lasti)
            call = call.parent
        return source.variable

    @cached_property
    def names(self) -> list[str | None]:
        return [self.name(i) for i in range(len(self.nodes))]

    def label(self, i: int) -> str:
        """What to call a node in a message or a drawing: its name, a constant's expression, or its op."""
        node = self.nodes[i]
        if node.op is CONSTANT_ARRAY and self.consumers[i]:
            user = self.consumers[i][0]
            operands = self.source(user).operands
            if len(operands) == len(self.edges[user]) and self.nodes[user].label != "":
                return operands[self.edges[user].index(node)]
        return self.name(i) or node.op.name

    @cached_property
    def tensor_map(self) -> dict[int, int]:
        latest = {node.tensor_id: i for i, node in enumerate(self.nodes)}
        for run in self.passes:
            for node in reversed(run.order):
                if node.op is LEAF and node in self.ids:
                    latest[node.tensor_id] = self.ids[node]
        return latest

    @cached_property
    def parameters(self) -> list[int]:
        """The nodes of the parameters that the trace was given, or else of all leaves that need a gradient."""
        if self.declared:
            return [self.tensor_map[tensor_id] for tensor_id in self.declared]
        leaves = [node for node in self.nodes if node.needs_grad and node.op is LEAF]
        owned = [node for node in leaves if owner_of(node)] or leaves
        return list(dict.fromkeys(self.tensor_map[node.tensor_id] for node in owned))

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        """A given name hides variables that are spelled the same, and means its tensor's latest version."""
        given: dict[str, dict[int, None]] = defaultdict(dict)
        variables = defaultdict(list)
        for i, name in enumerate(self.names):
            if name is None:
                continue
            latest = self.tensor_map[self.nodes[i].tensor_id]
            if self.given_name(i):
                for spelling in (name, *self.aliases.get(self.nodes[i].tensor_id, ())):
                    given[spelling][latest] = None
            elif latest == i or self.nodes[latest].op is not LEAF:
                variables[name].append(i)
        return {**variables, **{name: list(ids) for name, ids in given.items()}}

    def find_all(self, key: Any) -> list[int]:
        """The ids that a key matches: a node id, a Tensor, a name or a compiled regex."""
        if isinstance(key, Handle):
            if self.nodes and isinstance(self.nodes[0].code, Source):
                raise NodeLookupError("A loaded trace knows no live tensors. Look the node up by its name or id.")
            if key._node.tensor_id not in self.tensor_map:
                raise NodeLookupError("That tensor is not in this trace: it was neither made nor used inside it.")
            return [self.tensor_map[key._node.tensor_id]]
        if isinstance(key, str):
            if key not in self._by_name:
                raise NodeLookupError(f"No node is named {key!r}. {self._suggest(key)}")
            return list(self._by_name[key])
        if isinstance(key, re.Pattern):
            found = sorted({i for name, ids in self._by_name.items() if key.search(name) for i in ids})
            if not found:
                raise NodeLookupError(f"No node's name matches {key.pattern!r}. {self._suggest(key.pattern)}")
            return found
        if isinstance(key, bool) or not hasattr(key, "__index__") or (is_array(key) and key.ndim > 0):
            raise ArgumentTypeError(f"A key is a node id, a Tensor, a name or a compiled regex, not {type(key)}.")
        if not 0 <= operator.index(key) < len(self.nodes):
            raise NodeLookupError(f"There is no node {operator.index(key)}: ids run from 0 to {len(self.nodes) - 1}.")
        i = operator.index(key)
        # A Node may come from another run of the same program, but not from another program.
        if (op := getattr(key, "op", None)) not in (None, self.nodes[i].op.name):
            raise NodeLookupError(
                f"That {op} node is from another trace: here node {i} is {self.nodes[i].op.name}. Use its name."
            )
        return [i]

    def find(self, key: Any) -> int:
        found = self.find_all(key)
        if len(found) > 1:
            raise NodeLookupError(
                f"{key!r} matches {len(found):,} nodes, as a variable in a loop does. "
                f"List them with t.nodes({key!r}) and pick one, such as the last: t.nodes({key!r})[-1]."
            )
        return found[0]

    def _suggest(self, wanted: str) -> str:
        if not self._by_name:
            return 'Name one with gs.watch(x, "name").'
        near = difflib.get_close_matches(wanted, self._by_name, n=5, cutoff=0.4) or list(self._by_name)[:8]
        return f"Near names: {', '.join(map(repr, near))}."
