// Search by name, op or line, in the index from widgets/listing.py.
import { html, replace, thousands } from "./dom.js";

const MAX_RESULTS = 9;

/** Lower is better, and -1 is no match. A bare number means a line. */
function rank({ label, op, place }, query) {
  const line = query.match(/^(?:line\s*|:)?(\d+)$/)?.[1];
  const name = label.toLowerCase();
  const tests = line
    ? [place.endsWith(` line ${line}`), name.includes(query)]
    : [name === query, op === query, name.startsWith(query), `${name} ${op}`.includes(query), place.toLowerCase().startsWith(query)];
  return tests.indexOf(true);
}

export function searchBox(send, leave) {
  let [entries, more, found, active] = [[], 0, [], 0];
  const input = html("input", { type: "search", placeholder: "Find a name, op or line", "aria-label": "Find a node" });
  const list = html("div", { class: "gs-results", role: "listbox" });

  function choose({ index }) {
    send({ type: "match", index });
    leave();
  }

  function result(entry, i) {
    const { label, op, place, count } = entry;
    const about = [op !== label && op, count > 1 && `×${thousands(count)}`].filter(Boolean).join(" ");
    return html(
      "div",
      { role: "option", "aria-selected": String(i === active), onclick: () => choose(entry) },
      html("b", {}, label),
      html("span", {}, about),
      html("span", { class: "gs-place" }, place),
    );
  }

  function draw() {
    const hidden = found.length - MAX_RESULTS;
    const note = [!found.length && "No match", hidden > 0 && `${thousands(hidden)} more`, more > 0 && `${thousands(more)} not searched`];
    const footer = note.some(Boolean) && html("div", { class: "gs-place" }, note.filter(Boolean).join("; "));
    replace(list, input.value.trim() && [found.slice(0, MAX_RESULTS).map(result), footer]);
  }

  function search() {
    const query = input.value.trim().toLowerCase();
    const ranked = entries.map((entry, index) => ({ ...entry, index, rank: rank(entry, query) }));
    [found, active] = [query ? ranked.filter((entry) => entry.rank >= 0).sort((a, b) => a.rank - b.rank) : [], 0];
    draw();
  }

  function onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const shown = Math.min(found.length, MAX_RESULTS);
    if (step && shown) active = (active + step + shown) % shown;
    else if (event.key === "Enter" && shown) choose(found[active]);
    else if (event.key === "Escape") leave();
    else return;
    event.preventDefault();
    draw();
  }

  input.addEventListener("input", search);
  input.addEventListener("keydown", onKey);
  // The list shows while the input has the focus, so a press on the list must not take it.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  return {
    element: html("div", { class: "gs-search" }, input, list),
    focus: () => (input.focus(), input.select()),
    setIndex(index) {
      ({ entries, more } = index);
      search();
    },
  };
}
