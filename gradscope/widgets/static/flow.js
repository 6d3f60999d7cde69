// The gradient-flow picture, with the selection marked over it. A click selects the nearest op.
import { picture } from "./blocks.js";
import { html, replace } from "./dom.js";

const percent = (fraction) => `${100 * fraction}%`;

export function flowPane(element, send) {
  element.classList.add("gs-flow");
  let limits = [0, 1];
  const onclick = (event) => {
    const { left, width } = overlay.getBoundingClientRect();
    send({ type: "position", position: limits[0] + ((event.clientX - left) / width) * (limits[1] - limits[0]) });
  };
  const overlay = html("div", { class: "gs-flow-axes", onclick });

  function show(data) {
    const [left, bottom, width, height] = data.axes.map(percent);
    limits = data.limits;
    Object.assign(overlay.style, { left, bottom, width, height });
    replace(element, picture(data, "The gradient's norm at each op and parameter"), overlay);
  }

  function mark({ stretches }) {
    const along = (position) => (position - limits[0]) / (limits[1] - limits[0]);
    const band = ([first, last]) =>
      html("i", { style: `left: ${percent(along(first))}; width: ${percent(along(last) - along(first))}` });
    replace(overlay, stretches.map(band));
  }

  return { show, mark };
}
