// The user's code, with each line's gradient and finding in the margin. A click selects the line's nodes.
import { classes, html, replace, thousands, toneClass } from "./dom.js";

const WRAP_INDENT = 4;

function sourceLine(file, { number, text, count, paint, finding }, send) {
  const [colour, size] = paint ?? [];
  return html(
    count ? "button" : "div",
    {
      class: classes("gs-line", toneClass(finding?.tone)),
      "data-line": number,
      style: colour && `--paint: ${colour}`,
      title: finding?.message ?? (count && `Runs ${thousands(count)} of the ops; the largest gradient norm is in the margin`),
      onclick: () => count && send({ type: "line", file, line: number }),
    },
    html("span", { class: "gs-size" }, size),
    html("span", { class: "gs-number" }, finding && html("i", {}, "!"), String(number)),
    html("span", { class: "gs-text", style: `--indent: ${text.search(/\S|$/) + WRAP_INDENT}ch` }, text, finding && html("span", { class: "gs-chip" }, finding.kind)),
  );
}

export function sourcePane(element, send) {
  element.classList.add("gs-source", "gs-panel");
  const rows = new Map();

  function listing({ name, lines, more }, file) {
    const shown = lines.map((line, i) => {
      const row = sourceLine(file, line, send);
      rows.set(`${file}:${line.number}`, row);
      return [i > 0 && line.number > lines[i - 1].number + 1 && html("hr"), row];
    });
    const rest = more > 0 && html("div", { class: "gs-place" }, `and ${thousands(more)} more lines`);
    return html("section", {}, html("div", { class: "gs-place" }, name), shown, rest);
  }

  function show(files) {
    rows.clear();
    replace(element, files.length ? files.map(listing) : html("div", { class: "gs-place" }, "This code has no source text."));
  }

  function mark({ lines }) {
    const selected = new Set(lines.map((line) => line.join(":")));
    rows.forEach((row, key) => row.classList.toggle("gs-selected", selected.has(key)));
    revealSelected();
  }

  function revealSelected() {
    const top = element.querySelector(".gs-selected")?.offsetTop;
    const { scrollTop, clientHeight } = element;
    if (top < scrollTop || top > scrollTop + clientHeight - 24) element.scrollTop = top - clientHeight / 2;
  }

  // A pane in a hidden tab has no size to scroll in until it is shown.
  new ResizeObserver(revealSelected).observe(element);

  return { show, mark };
}
