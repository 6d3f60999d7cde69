// Building elements. Strings become text nodes, and nothing here or elsewhere parses markup, so users' text stays text.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function replace(element, ...children) {
  element.replaceChildren(...children.flat(2).filter(Boolean));
}

export function classes(...names) {
  return names.filter(Boolean).join(" ");
}

export function toneClass(tone) {
  return tone && `gs-${tone}`;
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

export function thousands(n) {
  return n.toLocaleString("en-US");
}
