// A pane as a widget, whose data comes from the kernel and whose actions go there.
import { PANES } from "./panes.js";

function render({ model, el }) {
  function send(action, { latestOnly } = {}) {
    if (!latestOnly) return model.send(action);
    // The time makes a return to the same value a change.
    model.set("dragged", { ...action, time: performance.now() });
    model.save_changes();
  }

  // Without this, JupyterLab takes Enter, the arrow keys and letters as its own shortcuts.
  el.dataset.lmSuppressShortcuts = "true";
  const pane = PANES[model.get("kind")](el, send);
  const whenKnown = (trait, use) => () => model.get("data") && model.get(trait) && use(model.get(trait));
  const mark = whenKnown("marks", (marks) => pane.mark(marks));
  const setIndex = whenKnown("index", (index) => pane.setIndex(index));
  const show = whenKnown("data", (data) => (pane.show(data), mark()));
  model.on("change:data", show);
  model.on("change:marks", mark);
  model.on("change:index", setIndex);
  show();
  setIndex();
  if (model.get("kind") === "graph") send({ type: "ready" });
}

export default { render };
