// The bar under the graph: one op's gradient over the iterations of a loop, with a slider to open any of them.
import { html, replace, svg, thousands } from "./dom.js";

export function loopBar(send) {
  const title = html("span", { class: "gs-loop-title" });
  const readout = html("output");
  const range = html("div", { class: "gs-loop-range" });
  const plot = svg("svg", { preserveAspectRatio: "none", role: "img", "aria-label": "Gradient norm over iterations" });
  const slider = html("input", { type: "range", min: 0, "aria-label": "Iteration" });
  const track = html("div", { class: "gs-loop-track" }, plot, slider);
  const element = html("div", { class: "gs-loop", hidden: "" }, html("header", {}, title, readout), range, track);

  const showReadout = () => replace(readout, `iteration ${thousands(slider.valueAsNumber)}`);
  // Answers lag behind a drag, and must not pull the handle back.
  let held = false;
  slider.addEventListener("pointerdown", () => (held = true));
  for (const name of ["pointerup", "pointercancel"]) slider.addEventListener(name, () => (held = false));
  slider.addEventListener("input", () => {
    showReadout();
    send({ type: "iteration", iteration: slider.valueAsNumber }, { latestOnly: true });
  });

  function show(loop) {
    element.hidden = !loop;
    if (!loop) return;
    const { points, count } = loop;
    const line = points.map(([x, height]) => `${x} ${1 - height}`).join(" ");
    plot.setAttribute("viewBox", `0 0 ${count - 1} 1`);
    replace(
      plot,
      points.length && svg("polygon", { points: `${points[0][0]} 1 ${line} ${points.at(-1)[0]} 1` }),
      svg("polyline", { points: line }),
      loop.nonFinite.map((x) => svg("line", { x1: x, x2: x, y1: 0, y2: 1 })),
    );
    replace(title, "Gradient norm of ", html("b", {}, loop.label), ` over ${thousands(count)} iterations`);
    title.title = loop.title;
    replace(range, loop.range.map((text) => html("span", {}, text)));
    slider.max = count - 1;
    if (!held) slider.value = loop.iteration;
    showReadout();
  }

  return { element, show };
}
