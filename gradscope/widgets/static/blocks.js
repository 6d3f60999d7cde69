// The blocks of widgets/blocks.py, which make up the details, check and clip panes.
import { arrayView } from "./arrays.js";
import { classes, html, replace, thousands, toneClass } from "./dom.js";

export function chip({ chip: label, tone }) {
  return html("span", { class: classes("gs-chip", toneClass(tone)) }, label);
}

export function picture({ png, theme }, alt = "Plot") {
  return html("img", { class: `gs-picture gs-for-${theme}`, src: `data:image/png;base64,${png}`, alt, draggable: "false" });
}

function nodeLink({ node, label }, send) {
  const onclick = () => send({ type: "node", node });
  return html("button", { class: "gs-link", title: `Node ${node}`, onclick }, label);
}

function tableCell(cell, send) {
  return html("td", {}, cell?.chip ? chip(cell) : cell?.label ? nodeLink(cell, send) : cell);
}

function andMore(more, rest = "") {
  return more > 0 && html("span", { class: "gs-muted" }, `and ${thousands(more)} more ${rest}`);
}

/** A message, with what it puts between backticks set as code. */
export function prose(message) {
  return message.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html("code", {}, part) : part));
}

const BLOCKS = {
  heading: (block) =>
    html(
      "header",
      { class: "gs-heading" },
      html("h3", {}, block.title),
      block.facts.map((fact) => [" ", html("span", { class: "gs-fact" }, fact)]),
      block.chip && chip(block.chip),
    ),
  text: ({ text, tone }) => html("div", { class: tone ? `gs-notice gs-${tone}` : "gs-muted" }, prose(text)),
  code: ({ text }) => html("div", { class: "gs-code gs-copyable" }, text),
  excerpt: ({ place, parts: [before, marked, after] }) =>
    html(
      "div",
      { class: "gs-excerpt" },
      html("div", { class: "gs-place" }, place),
      (before || marked) && html("div", { class: "gs-code" }, before, html("mark", {}, marked), after),
    ),
  card: ({ chip: label, place, message, fix }) =>
    html(
      "div",
      { class: classes("gs-notice gs-card", toneClass(label.tone)) },
      html("div", {}, chip(label), " ", html("span", { class: "gs-place" }, place)),
      html("div", {}, prose(message)),
      fix && html("div", {}, html("b", {}, "Fix: "), prose(fix)),
    ),
  arrays: ({ arrays }) => html("div", { class: "gs-arrays" }, arrays.map(arrayView)),
  links: ({ rows }, send) =>
    html(
      "div",
      { class: "gs-links" },
      rows.map(({ title, links, more }) =>
        html("div", {}, html("h4", {}, title), links.map((link) => nodeLink(link, send)), andMore(more)),
      ),
    ),
  table: ({ header, rows, more, rest }, send) =>
    html(
      "div",
      { class: "gs-table" },
      html(
        "table",
        {},
        html("thead", {}, html("tr", {}, header.map((title) => html("th", {}, title)))),
        html("tbody", {}, rows.map((row) => html("tr", {}, row.map((cell) => tableCell(cell, send))))),
      ),
      andMore(more, rest),
    ),
  picture: (block) => picture(block),
};

export function blocksPane(element, send) {
  element.classList.add("gs-blocks");
  return { show: (blocks) => replace(element, blocks.map((block) => BLOCKS[block.type](block, send))) };
}

export function detailsPane(element, send) {
  element.classList.add("gradscope-details", "gs-panel");
  element.setAttribute("aria-live", "polite");
  return blocksPane(element, send);
}
