// A scene from plots/scene.py as SVG elements.
import { classes, svg, toneClass } from "./dom.js";

const VERDICT_SIGNS = { pass: "M-3 0l2 2.3 4-4.6", fail: "M-2.4-2.4l4.8 4.8m0-4.8l-4.8 4.8", inconclusive: "M-2.8 0h5.6" };

function label(className, x, y, ...content) {
  return svg("text", { class: className, x, y: y + 4 }, ...content);
}

/** A rounded box. Pointed ends mark a non-finite node for those who cannot tell its colour. */
function body(className, { width, height, nonFinite }, radius, offset = 0) {
  const common = { class: className, transform: offset ? `translate(${offset} ${offset})` : null };
  if (!nonFinite) return svg("rect", { ...common, width, height, rx: radius });
  const corners = [5, 0, width - 5, 0, width + 3, height / 2, width - 5, height, 5, height, -3, height / 2];
  return svg("polygon", { ...common, points: corners.join(" ") });
}

function badge(className, x, y, sign, tip) {
  const parts = [svg("circle", { r: 7 }), svg("path", { d: sign }), svg("title", {}, tip)];
  return svg("g", { class: `gs-badge ${className}`, transform: `translate(${x} ${y})` }, parts);
}

function badges({ width, finding, verdict }) {
  const beside = width - 1 - (finding ? 16 : 0);
  return [
    verdict && badge(`gs-verdict-${verdict}`, beside, 0, VERDICT_SIGNS[verdict], `Check: ${verdict}`),
    finding && badge(toneClass(finding.tone), width - 1, 0, "M0-3.4v3.8m0 2.8v.1", finding.kind),
  ];
}

function toggleButton(x, y, opens) {
  const parts = [svg("rect", { x: -8, y: -8, width: 16, height: 16, rx: 4 }), svg("path", { d: opens ? "M-3.5 0h7M0-3.5v7" : "M-3.5 0h7" })];
  return svg("g", { class: "gs-toggle", transform: `translate(${x} ${y})` }, parts, svg("title", {}, opens ? "Open" : "Fold"));
}

function strip({ strip: colours, width, height }) {
  const step = (width - 24) / colours.length;
  const cell = (fill, i) => fill && svg("rect", { x: 13 + i * step, y: height - 9, width: step + 0.4, height: 3.5, fill });
  return svg("g", { class: "gs-strip" }, colours.map(cell));
}

function contents(shape) {
  const { kind, width, height, detail } = shape;
  const stripe = !shape.nonFinite && svg("rect", { class: "gs-stripe", x: 4, y: 5, width: 3, height: height - 10, rx: 1.5 });
  if (kind === "op") {
    const text = label("gs-label", 13, height / 2, shape.label, detail && svg("tspan", { class: "gs-small" }, ` ${detail}`));
    return [body("gs-body-shape", shape, 6), stripe, text, label("gs-small gs-value", width - 9, height / 2)];
  }
  if (kind === "group" || kind === "stretch") {
    return [
      body("gs-behind", shape, 7, 3),
      body("gs-body-shape", shape, 7),
      strip(shape),
      label("gs-label", 13, 13, shape.label),
      label("gs-small", 13, 29, detail),
      label("gs-small gs-value", width - 9, 29),
      toggleButton(width - 16, 13, true),
    ];
  }
  return [body("gs-body-shape", shape, height / 2), label("gs-stub-label", width / 2, height / 2 - 0.5, shape.label)];
}

function selectable(shape, className, ...children) {
  const { key, x, y, tip } = shape;
  const attributes = { class: className, "data-node": key, transform: `translate(${x} ${y})` };
  return svg("g", attributes, children, svg("title", {}, tip));
}

export function nodeElement(shape) {
  const className = classes("gs-node", `gs-${shape.kind}-node`, shape.nonFinite && "gs-non-finite");
  return selectable(shape, className, ...contents(shape), ...badges(shape));
}

export function paintNode(element, shape, mode) {
  const [colour, text] = shape.paints?.[mode] ?? [null, ""];
  element.style.setProperty("--paint", colour);
  element.classList.toggle("gs-unpainted", !colour);
  element.querySelector(".gs-strip")?.setAttribute("opacity", mode === "size" ? 1 : 0);
  element.querySelector(".gs-value")?.replaceChildren(text);
}

export function frameGround({ x, y, width, height }) {
  return svg("rect", { class: "gs-frame", x, y, width, height, rx: 9 });
}

export function frameTitle(frame) {
  const foldable = frame.key != null;
  const plate = svg("rect", { class: "gs-plate", x: 3, y: 3, width: frame.titleWidth, height: 19, rx: 6 });
  const count = frame.detail && svg("tspan", { class: "gs-count" }, ` ${frame.detail}`);
  const text = label("gs-small", foldable ? 26 : 10, 12, frame.label, count);
  return selectable(frame, "gs-frame-title", plate, foldable && toggleButton(14, 12.5, false), text);
}

export function edgeElement({ points, side }) {
  const steps = points.slice(1).map(([x, y], i) => {
    const [fromX, fromY] = points[i];
    const middleX = (fromX + x) / 2;
    return side ? `C${middleX} ${fromY} ${middleX} ${y} ${x} ${y}` : `C${fromX} ${y} ${x} ${fromY} ${x} ${y}`;
  });
  return svg("path", { class: "gs-edge", d: `M${points[0].join(" ")}${steps.join("")}` });
}
