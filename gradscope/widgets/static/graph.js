// The graph pane: toolbar, drawing, loop bar and legend.
import { html, replace, svg } from "./dom.js";
import { loopBar } from "./loop.js";
import { neighbour } from "./navigation.js";
import { searchBox } from "./search.js";
import { edgeElement, frameGround, frameTitle, nodeElement, paintNode } from "./shapes.js";
import { Viewport } from "./viewport.js";

const ZOOM_STEP = 1.25;
const KEYS_HELP = "Graph. Arrows move, Enter opens or folds, / searches, + and - zoom, F fits, Escape clears.";

function legendOf({ stops, low, high, swatches }) {
  if (swatches) {
    return Object.entries(swatches).map(([name, colour]) => [html("i", { style: `background: ${colour}` }), name]);
  }
  return [low, html("i", { class: "gs-ramp", style: `background: linear-gradient(90deg, ${stops})` }), high];
}

function toolButton(label, sign, onclick) {
  const icon = svg("svg", { viewBox: "-7 -7 14 14" }, svg("path", { d: sign }));
  return html("button", { class: "gs-button gs-tool", title: label, "aria-label": label, onclick }, icon);
}

class Graph {
  // The drawn shapes with their elements. A shared weight is drawn at each use, so keys can repeat.
  nodes = [];
  edges = [];
  // The node that the keyboard moves on from, and a group to keep in place while it opens or folds.
  cursor = null;
  pinned = null;

  constructor(element, send) {
    this.send = send;
    this.drawing = svg("svg", { class: "gs-drawing" });
    this.box = html("div", { class: "gs-viewport", tabindex: 0, role: "application", "aria-label": KEYS_HELP }, this.drawing);
    this.viewport = new Viewport(this.box, this.drawing);
    this.search = searchBox(send, () => this.box.focus({ preventScroll: true }));
    this.loop = loopBar(send);
    this.modes = html("select", { "aria-label": "Colour by", onchange: () => send({ type: "color", color: this.modes.value }) });
    this.legend = html("span", { class: "gs-legend" });
    this.note = html("span", { class: "gs-note" });
    const tools = [
      toolButton("Zoom out", "M-4.5 0h9", () => this.viewport.zoom(1 / ZOOM_STEP)),
      toolButton("Zoom in", "M-4.5 0h9M0-4.5v9", () => this.viewport.zoom(ZOOM_STEP)),
      toolButton("Fit", "M-5-2v-3h3M2-5h3v3M5 2v3h-3M-2 5h-3v-3", () => this.viewport.fit()),
    ];
    element.classList.add("gs-graph");
    element.append(
      html("div", { class: "gs-toolbar" }, this.search.element, tools),
      this.box,
      this.loop.element,
      html("footer", {}, this.modes, this.legend, this.note),
    );
    this.drawing.addEventListener("click", (event) => this.onClick(event));
    this.drawing.addEventListener("dblclick", (event) => this.onDoubleClick(event));
    this.box.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.onResize()).observe(this.box);
  }

  show(scene) {
    const shapes = [...scene.boxes, ...scene.stubs];
    this.scene = scene;
    this.nodes = [
      ...scene.frames.map((shape) => ({ shape, element: frameTitle(shape) })),
      ...shapes.map((shape) => ({ shape, element: nodeElement(shape) })),
    ];
    this.edges = scene.edges.map((edge) => ({ edge, element: edgeElement(edge) }));
    replace(this.drawing, scene.frames.map(frameGround), [...this.edges, ...this.nodes].map(({ element }) => element));
    replace(this.modes, Object.entries(scene.legends).map(([value, { title }]) => html("option", { value }, title)));
    replace(this.note, scene.note);
    this.note.title = scene.note;
    this.viewport.setBounds(scene.bounds);
    this.color = null;
    const again = this.pinned && this.find(this.pinned.key);
    if (again) this.viewport.pin(again.element, this.pinned.where);
    this.pinned = null;
  }

  mark({ selected, holding, path, pathTone, clipped, color, loop }) {
    if (color !== this.color) this.paint(color);
    this.drawing.style.setProperty("--path", `var(--gs-${pathTone ?? "bad"})`);
    const sets = { selected, holding, clipped };
    for (const [name, keys] of Object.entries(sets)) {
      const marked = new Set(keys);
      this.nodes.forEach(({ shape, element }) => element.classList.toggle(`gs-${name}`, marked.has(shape.key) && shape.kind !== "more"));
    }
    const [chosen, onPath] = [new Set(selected), new Set(path)];
    for (const { edge, element } of this.edges) {
      element.classList.toggle("gs-selected", chosen.has(edge.tail) || chosen.has(edge.head));
      element.classList.toggle("gs-on-path", edge.tail !== edge.head && onPath.has(edge.tail) && onPath.has(edge.head));
    }
    this.loop.show(loop);
    if (chosen.has(this.cursor?.shape.key)) this.cursor = this.find(this.cursor.shape.key, this.cursor.shape);
    else this.cursor = this.nodes.find(({ shape }) => chosen.has(shape.key));
    // The marks can arrive ahead of the drawing that has their nodes.
    const inSight = this.cursor && String(selected);
    if (inSight && inSight !== this.revealed) this.viewport.reveal(this.cursor.element);
    this.revealed = inSight;
  }

  setIndex(index) {
    this.search.setIndex(index);
  }

  paint(color) {
    this.color = this.modes.value = color;
    this.nodes.forEach(({ shape, element }) => shape.kind && paintNode(element, shape, color));
    replace(this.legend, legendOf(this.scene.legends[color]));
  }

  /** The node with a key, preferably the one drawn where `like` is. */
  find(key, like) {
    const found = this.nodes.filter(({ shape }) => shape.key === key);
    return found.find(({ shape }) => shape.y === like?.y) ?? found[0];
  }

  nodeOf(event) {
    const target = event.target.closest("[data-node]");
    return this.nodes.find(({ element }) => element === target);
  }

  pick(node, add) {
    this.cursor = node;
    // The kernel may be busy, so the click shows at once.
    if (!add) this.nodes.forEach(({ element }) => element.classList.toggle("gs-selected", element === node.element));
    this.send({ type: "pick", key: node.shape.key, add });
  }

  toggle({ shape, element }) {
    this.pinned = { key: shape.key, where: element.getBoundingClientRect() };
    this.send({ type: "toggle", key: shape.key });
  }

  onClick(event) {
    const node = this.nodeOf(event);
    this.box.focus({ preventScroll: true });
    if (event.detail > 1) return;
    if (!node) this.send({ type: "clear" });
    else if (event.target.closest(".gs-toggle")) this.toggle(node);
    else this.pick(node, event.shiftKey || event.ctrlKey || event.metaKey);
  }

  onDoubleClick(event) {
    const node = this.nodeOf(event);
    if (node && node === this.cursor && !event.target.closest(".gs-toggle")) this.toggle(node);
  }

  step(arrow, add) {
    const shape = neighbour(this.scene, this.cursor?.shape, arrow);
    if (!shape) return;
    const node = this.find(shape.key, shape);
    this.pick(node, add);
    this.viewport.reveal(node.element);
  }

  onKey(event) {
    const zoomIn = () => this.viewport.zoom(ZOOM_STEP);
    const commands = {
      Enter: () => this.cursor && this.toggle(this.cursor),
      Escape: () => this.send({ type: "clear" }),
      "/": () => this.search.focus(),
      "+": zoomIn,
      "=": zoomIn,
      "-": () => this.viewport.zoom(1 / ZOOM_STEP),
      f: () => this.viewport.fit(),
    };
    const command = event.key.startsWith("Arrow") ? () => this.step(event.key, event.shiftKey) : commands[event.key];
    if (!command || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    command();
  }

  onResize() {
    this.viewport.refit();
    if (this.cursor) this.viewport.reveal(this.cursor.element);
  }
}

export function graphPane(element, send) {
  return new Graph(element, send);
}
