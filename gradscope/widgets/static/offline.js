// The exported page. It has the inspector's panes, and answers their actions from what widgets/export.py stored.
import { html } from "./dom.js";
import { PANES } from "./panes.js";
import { watchTheme } from "./theme.js";

const NOT_STORED = [{ type: "text", tone: "plain", text: "This part of the trace is not in the exported file." }];

function closest(numbers, wanted, valueOf = Number) {
  return numbers.reduce((a, b) => (Math.abs(valueOf(b) - wanted) < Math.abs(valueOf(a) - wanted) ? b : a));
}

function tabs(pages) {
  const select = (title) =>
    Object.entries(pages).forEach(([name, page], i) => {
      page.hidden = name !== title;
      buttons[i].setAttribute("aria-selected", String(name === title));
    });
  const buttons = Object.keys(pages).map((title) => html("button", { role: "tab", onclick: () => select(title) }, title));
  select(Object.keys(pages)[0]);
  return html("div", { class: "gs-tabs" }, html("div", { class: "gs-tab-bar", role: "tablist" }, buttons), Object.values(pages));
}

class StoredTrace {
  selected = [];
  finding = null;
  color = "size";

  constructor(trace, root) {
    this.trace = trace;
    const [elements, panes] = [{}, {}];
    for (const kind of ["summary", "graph", "flow", "details", "source"]) {
      elements[kind] = html("div");
      panes[kind] = PANES[kind](elements[kind], (action) => this.act(action));
    }
    this.panes = panes;
    const side = html("div", { class: "gs-side" }, elements.flow, tabs({ Details: elements.details, Source: elements.source }));
    root.append(elements.summary, html("div", { class: "gs-body" }, elements.graph, side));
    for (const kind of ["summary", "flow", "source"]) panes[kind].show(trace[kind]);
    panes.graph.setIndex(trace.index);
    this.open(0);
    this.act(trace.summary.findings.length ? { type: "finding", index: 0 } : { type: "clear" });
  }

  open(number) {
    if (number === undefined) return false;
    this.scene = this.trace.scenes[number];
    this.panes.graph.show(this.scene.graph);
    return true;
  }

  reveal(ids) {
    const { boxes, stubs } = this.scene.graph;
    this.selected = ids.map(String);
    const inSight = [...boxes, ...stubs].some(({ key }) => this.selected.includes(key));
    return inSight || this.open(this.trace.nodes[ids[0]]?.scene);
  }

  /** Returns false if the file lacks what the action asks for. */
  apply(action) {
    const { trace, scene } = this;
    const ids = Object.keys(trace.nodes);
    switch (action.type) {
      case "pick": {
        const others = action.add ? this.selected.filter((key) => key !== action.key) : [];
        this.selected = action.add && others.length < this.selected.length ? others : [...others, action.key];
        return true;
      }
      case "toggle":
        return action.key in trace.nodes || this.open(scene.toggles[action.key]);
      case "iteration": {
        const stored = Object.keys(scene.iterations);
        this.selected = [];
        return stored.length > 0 && this.open(scene.iterations[closest(stored, action.iteration)]);
      }
      case "node":
        return this.reveal([action.node]);
      case "match":
        return this.reveal(trace.matches[action.index]);
      case "line":
        return this.reveal(trace.lines[action.file][action.line]);
      case "position":
        return this.reveal([closest(ids.toReversed(), action.position, (id) => trace.nodes[id].position)]);
      case "finding":
        this.finding = action.index;
        return this.reveal([trace.summary.findings[action.index].node]);
      case "color":
        this.color = action.color;
        return true;
      default:
        [this.selected, this.finding] = [[], null];
        return true;
    }
  }

  act(action) {
    const stored = this.apply(action);
    const { trace, scene, selected, panes, color } = this;
    const nodes = selected.map((key) => trace.nodes[key]).filter(Boolean);
    const details = trace.nodes[selected.at(-1)]?.details ?? scene.groups[selected.at(-1)] ?? trace.overview;
    panes.details.show(stored ? details : NOT_STORED);
    const [path, pathTone] = [scene.paths[this.finding] ?? [], trace.summary.findings[this.finding]?.chip.tone];
    panes.graph.mark({ selected, holding: [], clipped: [], path, pathTone, color, loop: scene.loop });
    panes.flow.mark({ stretches: nodes.map(({ position }) => [position, position]) });
    panes.source.mark({ lines: nodes.flatMap(({ lines }) => lines) });
  }
}

function section(className) {
  const probe = html("div", { class: "gs-probe" });
  const root = document.body.appendChild(html("div", { class: `gradscope ${className}` }, probe));
  watchTheme(probe, () => {});
  return root;
}

const { run, trace } = JSON.parse(document.getElementById("gradscope-data").textContent);
if (run) PANES.blocks(section("gs-run").appendChild(html("div")), () => {}).show(run);
if (trace) new StoredTrace(trace, section("gs-inspector"));
