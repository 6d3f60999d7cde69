// A slider that reports only what the user does. The kernel's `position` never comes back as a choice.

function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "range" });
  let held = false;
  const follow = () => {
    if (held) return;
    [input.min, input.max, input.step] = model.get("scale");
    input.value = model.get("position");
  };
  input.setAttribute("aria-label", model.get("label"));
  input.addEventListener("pointerdown", () => (held = true));
  for (const end of ["pointerup", "pointercancel"]) input.addEventListener(end, () => (held = false));
  input.addEventListener(model.get("continuous") ? "input" : "change", () => {
    // The time makes a second choice of the same value a change too.
    model.set("chosen", [input.valueAsNumber, Date.now()]);
    model.save_changes();
  });
  for (const trait of ["scale", "position"]) model.on(`change:${trait}`, follow);
  follow();
  el.classList.add("gd-slider");
  el.append(input);
}

export default { render };
