"""Traces as tables of plain data, and back."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from gradscope.autograd.buffer import Buffer, Snapshot, Undo
from gradscope.autograd.callstack import Call
from gradscope.autograd.leaves import Owner
from gradscope.autograd.node import CachedInputs, Inputs, Literal, Node, WrittenNode
from gradscope.autograd.tape import Exit, Pass, WriteGradient
from gradscope.backend import is_array
from gradscope.checking import check_node
from gradscope.diagnosis import diagnose
from gradscope.ops.sources import LEAF
from gradscope.storage.recorded_rules import RecordedRule
from gradscope.storage.records import RECORDS
from gradscope.storage.values import Decoder, Encoder, builtin_op
from gradscope.tracing.context import TracerContext
from gradscope.tracing.recording import Recording
from gradscope.tracing.source import Source
from gradscope.tracing.watch import WATCH, Watch


class _Table:
    """Rows for objects that are saved once and referred to by number."""

    def __init__(self, to_row: Callable[[Any], Any]) -> None:
        self.rows: list[Any] = []
        self._to_row = to_row
        # Holding the objects keeps their ids from being reused.
        self._numbered: dict[Hashable, tuple[int, Any]] = {}

    def __call__(self, item: Any) -> int:
        if id(item) not in self._numbered:
            row = self._to_row(item)
            self._numbered[id(item)] = len(self.rows), item
            self.rows.append(row)
        return self._numbered[id(item)][0]


class Writer:
    def __init__(self) -> None:
        self._texts, self._sources = _Table(list), _Table(self._source_row)
        self._traces = _Table(lambda t: _TraceWriter(t, self).row())
        self._logs: list[Any] = []
        self._moments: dict[Undo, tuple[int, int]] = {}
        shared = {Source: self._sources, TracerContext: self._traces, Snapshot: self._moment, Owner: lambda _: None}
        self.encode = Encoder(RECORDS, shared)  # type: ignore[arg-type]

    def document(self, content: Any) -> dict[str, Any]:
        tables = {"texts": self._texts.rows, "sources": self._sources.rows, "traces": self._traces.rows}
        return {"content": self.encode(content), "logs": self._logs, **tables}

    def source(self, source: Source) -> int:
        return self._sources(source)

    def _source_row(self, source: Source) -> dict[str, Any]:
        return {**vars(source), "lines": self._texts(source.lines)}

    def _moment(self, snapshot: Snapshot) -> tuple[int, int]:
        """A written array is saved once, with the log of what each write replaced. This is a place in that log."""
        undo = snapshot.undo
        if undo not in self._moments:
            entries: list[Any] = []
            self._moments[undo] = len(self._logs), 0
            while undo.following is not None:
                entries.append([undo.region, undo.replaced])
                undo = undo.following
                self._moments[undo] = len(self._logs), len(entries)
            self._logs.append(self.encode([snapshot.buffer.array, entries]))
        return self._moments[snapshot.undo]


class _TraceWriter:
    def __init__(self, t: TracerContext, writer: Writer) -> None:
        self.t, self.recording, self.encode, self.writer = t, t.recording, writer.encode, writer
        self.calls = _Table(self._call_row)

    def row(self) -> dict[str, Any]:
        t, recording, ids = self.t, self.recording, self.recording.ids
        custom = [i for i, node in enumerate(recording.nodes) if node.op.custom and node.needs_grad]
        checks = {i: check_node(t, i) for i in custom}
        return {
            "nodes": [self._node_row(i, node) for i, node in enumerate(recording.nodes)],
            "calls": self.calls.rows,
            "passes": [self._pass_row(run) for run in t.passes],
            "exits": [[ids[e.node], e.how, self._site(e.code, e.lasti)] for e in t.exits if e.node in ids],
            "declared": list(recording.declared.items()),
            "aliases": [[tensor_id, name] for tensor_id, names in recording.aliases.items() for name in names],
            "node_clips": self.encode(t.applied_clips),
            "clipping": self.encode([list(t.clipping), t.clipping.names]),
            "final_gradients": self.encode(t.final_gradients),
            "report": self.encode(diagnose(t)),
            "checks": self.encode(checks),
        }

    def _site(self, code: Any, lasti: int) -> int:
        return self.writer.source(self.recording.locator.locate(code, lasti))

    def _call(self, call: Call | None) -> int | None:
        return None if call is None else self.calls(call)

    def _call_row(self, call: Call) -> list[Any]:
        return [self._call(call.parent), call.name, call.is_scope, self._site(call.code, call.lasti), call.is_inner]

    def _node_row(self, i: int, node: Node) -> list[Any]:
        ids, params = self.recording.ids, node.params
        if node.op.custom:
            params = {}
        elif node.op is WATCH:
            watch = params["watch"]
            params = {"name": watch.name, "changes": bool(watch.hook or watch.clip)}
        return [
            node.op.name,
            node.op.custom,
            [ids[x] if isinstance(x, Node) else [self.encode(x.value)] for x in self.recording.edges[i]],
            {name: self.encode(param) for name, param in params.items()},
            self.encode(node.snapshot if isinstance(node, WrittenNode) else node.value),
            node.needs_grad,
            node.tensor_id,
            node.label,
            self._site(node.code, node.lasti),
            self._call(node.call),
        ]

    def _pass_row(self, run: Pass) -> dict[str, Any]:
        ids = self.recording.ids
        return {
            "root": ids[run.root],
            "seed": self.encode(run.seed),
            "order": [ids[node] for node in run.order],
            "ends": [ids[node] for node, inputs in zip(run.order, run.edges, strict=True) if not inputs],
            "gradients": [[ids[node], self.encode(g)] for node, g in run.gradients.items()],
            "shares": [[ids[node], self.encode(list(shares))] for node, shares in run.shares.items()],
        }


class Reader:
    def __init__(self, document: dict[str, Any], arrays: list[Any]) -> None:
        texts = [tuple(map(_text, lines)) for lines in document["texts"]]
        self.sources = [_read_source(row, texts) for row in document["sources"]]
        self._logs: list[list[Snapshot]] = []
        self._traces: list[TracerContext] = []
        shared = {
            Source: self.sources.__getitem__,
            TracerContext: self._traces.__getitem__,
            Snapshot: lambda moment: self._logs[moment[0]][moment[1]],
            Owner: lambda _: Owner(),
        }
        self.decode = Decoder(arrays, RECORDS, shared)  # type: ignore[arg-type]
        self._logs += [_snapshots(*self.decode(log)) for log in document["logs"]]
        self._traces += [_TraceReader(row, self).trace() for row in document["traces"]]
        self.content = self.decode(document["content"])


def _expect(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"found {type(value).__name__} in place of {kinds[0].__name__}")
    return value


def _text(value: Any) -> Any:
    return _expect(value, str)


def _read_source(row: dict[str, Any], texts: list[tuple[str, ...]]) -> Source:
    source = Source(**{**row, "lines": texts[row["lines"]], "operands": tuple(map(_text, row["operands"]))})
    for field in dataclasses.fields(Source):
        _expect(getattr(source, field.name), tuple if field.name in ("lines", "operands") else field.type)  # type: ignore[arg-type]
    return source


def _snapshots(array: Any, entries: list[Any]) -> list[Snapshot]:
    buffer, undos = Buffer(array), [Undo() for _ in range(len(entries) + 1)]
    for undo, following, (region, replaced) in zip(undos, undos[1:], entries, strict=False):
        undo.region, undo.replaced, undo.following = region, replaced, following
    return [Snapshot(buffer, undo) for undo in undos]


class _TraceReader:
    def __init__(self, row: dict[str, Any], reader: Reader) -> None:
        self.row, self.decode, self.sources = row, reader.decode, reader.sources
        self.calls: list[Call] = []
        self.nodes: list[Node] = []
        self.edges: list[Inputs] = []
        self.rules: dict[Node, RecordedRule] = {}

    def trace(self) -> TracerContext:
        row = self.row
        for parent, name, is_scope, site, is_inner in row["calls"]:
            self.calls.append(
                Call(self._call(parent), _text(name), bool(is_scope), self.sources[site], 0, bool(is_inner))
            )
        for node_row in row["nodes"]:
            self._read_node(*node_row)
        recording = Recording([])
        recording.declared = dict(row["declared"])
        for tensor_id, name in row["aliases"]:
            recording.add_alias(tensor_id, _text(name))
        passes = [self._read_pass(run) for run in row["passes"]]
        recording.extend(self.nodes, self.edges, passes)
        recording.parameters  # noqa: B018 (fails now if the file names a parameter that it lacks)
        t = TracerContext.of(recording, self.decode(row["node_clips"]))
        t.passes, t.final_gradients = passes, self.decode(row["final_gradients"])
        t.applied_clips = dict(t.node_clips)
        t.add_clipping(*self.decode(row["clipping"]))
        t.exits = [Exit(self.nodes[i], _text(how), self.sources[site], 0) for i, how, site in row["exits"]]
        report = t.derived("report", lambda: self.decode(row["report"]))
        t.derived("saved_report", lambda: report)
        t.derived("saved_checks", lambda: self.decode(row["checks"]))
        return t

    def _call(self, number: int | None) -> Call | None:
        return None if number is None else self.calls[number]

    def _read_node(
        self, name: str, custom: bool, operands: list[Any], params: dict[str, Any], value: Any, needs_grad: bool,
        tensor_id: int, label: str | None, site: int, call: int | None,
    ) -> None:  # fmt: skip
        params, value = {key: self.decode(param) for key, param in params.items()}, self.decode(value)
        rule = None
        if custom:
            rule = RecordedRule(_text(name), True, [])
        op = rule.as_op() if rule else builtin_op(name)
        if op is WATCH:
            rule = RecordedRule(_text(params["name"]), False, [])
            params = {"watch": rule.as_watch() if params["changes"] else Watch(rule.name)}
        # An input can only be an earlier node, so no file can describe a cycle.
        inputs = tuple(Literal(self.decode(x[0])) if type(x) is list else self.nodes[x] for x in operands)
        if op.caches:
            inputs = CachedInputs(inputs)
            inputs.cache = None
        kind = WrittenNode if isinstance(value, Snapshot) else Node
        node = kind(op, inputs, params, value, bool(needs_grad), self.sources[site], 0, self._call(call))
        node.tensor_id, node.label = _expect(tensor_id, int), _expect(label, str, type(None))
        if node.dtype.kind not in "fciub" or (op is LEAF and inputs):
            raise ValueError(f"node {len(self.nodes)} is not an op on numbers")
        self.nodes.append(node)
        self.edges.append(inputs)
        if rule:
            self.rules[node] = rule

    def _read_pass(self, row: dict[str, Any]) -> Pass:
        nodes, ends = self.nodes, set(row["ends"])
        edges = [() if i in ends else self.edges[i] for i in row["order"]]
        run = Pass(nodes[row["root"]], self.decode(row["seed"]), [nodes[i] for i in row["order"]], edges)
        for i, saved in row["gradients"]:
            g = run.gradients[nodes[i]] = self.decode(saved)
            whole = g.snapshot.buffer.array if isinstance(g, WriteGradient) else g
            if whole.shape != nodes[i].shape or (whole.ndim and not is_array(whole)):
                raise ValueError(f"the gradient of node {i} has the wrong shape")
        for i, saved in row["shares"]:
            shares = run.shares[nodes[i]] = self.decode(saved)
            self.rules[nodes[i]].calls.append((run.gradients[nodes[i]], shares))
        return run
