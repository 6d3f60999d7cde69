// An array's statistics, histogram and heat map, from widgets/arrays.py.
import { html, svg, thousands } from "./dom.js";

const NEGATIVE = [43, 111, 208];
const POSITIVE = [221, 106, 11];
const NON_FINITE_CELLS = { "?": "NaN", "!": "inf" };
const MAP_WIDTH = 256;
const MAP_HEIGHT = 72;

function histogram({ counts, low, high, zero, sampled }) {
  const most = Math.max(...counts);
  const bars = counts.map((count, i) => {
    const height = count && Math.max(1.5, (40 * count) / most);
    return svg("rect", { x: i + 0.08, y: 40 - height, width: 0.84, height }, svg("title", {}, thousands(count)));
  });
  const x = zero * counts.length;
  const origin = zero != null && svg("line", { x1: x, x2: x, y1: 0, y2: 40 });
  const box = { viewBox: `0 0 ${counts.length} 40`, preserveAspectRatio: "none" };
  return [
    svg("svg", { class: "gs-histogram", role: "img", "aria-label": "Histogram", ...box }, bars, origin),
    html("div", { class: "gs-axis" }, [low, sampled ? "a sample" : " ", high].map((text) => html("span", {}, text))),
  ];
}

function paintCell(context, cell, x, y, width, height) {
  if (cell in NON_FINITE_CELLS) {
    context.fillStyle = "#e0315b";
    context.fillRect(x, y, width, height);
    // A slash for inf and a cross for NaN, so that colour is not the only sign.
    const reach = Math.min(width, height, 16) * 0.3;
    context.beginPath();
    for (const slope of cell === "?" ? [1, -1] : [1]) {
      context.moveTo(x + width / 2 - reach, y + height / 2 + slope * reach);
      context.lineTo(x + width / 2 + reach, y + height / 2 - slope * reach);
    }
    context.stroke();
  } else if (cell !== "0") {
    const level = (cell.toLowerCase().charCodeAt(0) - 96) / 26;
    context.fillStyle = `rgba(${cell >= "a" ? NEGATIVE : POSITIVE}, ${0.06 + 0.94 * level})`;
    context.fillRect(x, y, width, height);
  }
}

function heatMap({ rows, size, peak }) {
  const columns = rows[0].length;
  const shownHeight = Math.min(MAP_HEIGHT, 18 * rows.length);
  const [width, height] = [Math.ceil((2 * MAP_WIDTH) / columns), Math.ceil((2 * shownHeight) / rows.length)];
  const canvas = html("canvas", {
    class: "gs-heat",
    role: "img",
    "aria-label": "Heat map",
    width: width * columns,
    height: height * rows.length,
    style: `height: ${shownHeight}px`,
  });
  const context = Object.assign(canvas.getContext("2d"), { strokeStyle: "#fff", lineWidth: 1.5 });
  rows.forEach((row, y) => [...row].forEach((cell, x) => paintCell(context, cell, x * width, y * height, width, height)));
  const pooled = size[0] > rows.length || size[1] > columns;
  canvas.title = pooled ? "Each cell shows the element of largest size in its block." : "";
  const key = html("span", { class: "gs-heat-key" }, `−${peak}`, html("i"), `+${peak}`);
  return [canvas, html("div", { class: "gs-axis" }, html("span", {}, size.map(thousands).join(" × ")), peak !== "0" && key)];
}

export function arrayView({ title, note, stats, problems, histogram: bins, heat }) {
  const rows = stats?.map(([name, value]) => html("div", {}, html("dt", {}, name), " ", html("dd", {}, value), " "));
  return html(
    "section",
    { class: "gs-array" },
    html("h4", {}, title, " ", problems && html("span", { class: "gs-chip gs-bad" }, problems)),
    html("div", {}, note ? html("div", { class: "gs-muted" }, note) : html("dl", {}, rows)),
    html("div", {}, bins && histogram(bins)),
    html("div", {}, heat && heatMap(heat)),
  );
}
