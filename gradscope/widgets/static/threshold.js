// A clipping strategy with a logarithmic slider. Only the user's own moves are sent, never what the kernel set.
import { html, replace } from "./dom.js";

const STEP_IN_DECADES = 0.02;

function spelled(value) {
  const rounded = Number(value.toPrecision(3));
  return rounded >= 1e-3 && rounded < 1e5 ? String(rounded) : rounded.toExponential();
}

export function thresholdPane(element, send) {
  const title = html("h4");
  const strategy = html("select", { "aria-label": "Strategy", onchange: changeStrategy });
  const setting = html("span", { class: "gs-muted" });
  const slider = html("input", { type: "range", step: STEP_IN_DECADES, "aria-label": "Threshold" });
  const typed = html("input", { type: "text", placeholder: "off", "aria-label": "Exact threshold" });
  const off = html("button", { class: "gs-button", onclick: () => choose(null) }, "Off");
  element.classList.add("gs-threshold");
  element.append(title, strategy, setting, slider, typed, off);
  slider.addEventListener("input", () => choose(spelled(10 ** slider.valueAsNumber)));

  let data;
  let asked = 0;
  let typing = false;
  typed.addEventListener("input", () => (typing = true));
  // In a notebook, Enter makes no change event.
  const finishTyping = () => typing && choose(typed.value.trim() || null);
  typed.addEventListener("keydown", (event) => event.key === "Enter" && finishTyping());
  typed.addEventListener("blur", finishTyping);

  /** With no value, the slider rests at the top. */
  function display(value) {
    const { setting: name, decades } = data.choices[strategy.value];
    replace(setting, name);
    [slider.min, slider.max] = decades;
    slider.value = value ? Math.log10(value) : slider.max;
    typed.value = value ?? "";
    element.classList.toggle("gs-resting", !value);
  }

  function choose(value) {
    typing = false;
    display(value);
    asked = Math.max(asked + 1, Date.now());
    send({ type: "threshold", strategy: strategy.value, value, subject: data.subject, asked }, { latestOnly: true });
  }

  function changeStrategy() {
    if (!data.active) return display(null);
    const [low, high] = data.choices[strategy.value].decades.map((exponent) => 10 ** exponent);
    choose(typed.value >= low && typed.value <= high ? typed.value : spelled(high));
  }

  function show(latest) {
    data = latest;
    if (!strategy.length) replace(strategy, Object.keys(data.choices).map((name) => html("option", {}, name)));
    replace(title, data.title);
    strategy.disabled = slider.disabled = typed.disabled = !data.enabled;
    off.disabled = !data.active;
    // Answers lag behind a drag, and must neither pull the handle back nor wipe a half-typed number.
    if (data.answered < asked || typing) return;
    strategy.value = data.strategy ?? strategy.value;
    display(data.value && spelled(data.value));
  }

  return { show };
}
