// The header: what the trace is, and a row for each finding.
import { chip, prose } from "./blocks.js";
import { html, replace } from "./dom.js";

function findingRow({ chip: label, place, message }, index, send) {
  return html(
    "button",
    { class: "gs-finding", title: message, onclick: () => send({ type: "finding", index }) },
    chip(label),
    html("span", { class: "gs-place" }, place),
    html("span", { class: "gs-message" }, prose(message)),
  );
}

export function summaryPane(element, send) {
  element.classList.add("gs-summary");
  const show = ({ title, facts, chips, findings }) =>
    replace(
      element,
      html(
        "header",
        {},
        html("h3", {}, title),
        html("span", { class: "gs-facts" }, facts.join(" · ")),
        html("span", { class: "gs-chips" }, chips.map(chip)),
      ),
      findings.length && html("div", { class: "gs-findings" }, findings.map((row, index) => findingRow(row, index, send))),
    );
  return { show };
}
