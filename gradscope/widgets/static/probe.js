// The widget that tells Python the theme and the width to draw plots for.
import { watchTheme } from "./theme.js";

const WIDTH_STEP = 20;

function render({ model, el }) {
  el.classList.add("gs-probe");
  return watchTheme(el, (name, width) => {
    model.set("name", name);
    model.set("width", Math.round(width / WIDTH_STEP) * WIDTH_STEP);
    model.save_changes();
  });
}

export default { render };
