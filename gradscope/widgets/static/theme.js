// Whether the page around a widget is light or dark. `prefers-color-scheme` does not follow JupyterLab's theme.

function themeOf(element) {
  const [red, green, blue] = getComputedStyle(element).backgroundColor.match(/[\d.]+/g).map(Number);
  return 0.3 * red + 0.59 * green + 0.11 * blue < 128 ? "dark" : "light";
}

/** Keeps `data-theme` on the `.gradscope` box around `element`, and reports its theme and width. Returns a stopper. */
export function watchTheme(element, report) {
  const look = () => {
    const root = element.closest(".gradscope");
    if (!root?.offsetWidth) return;
    root.dataset.theme = themeOf(root);
    report(root.dataset.theme, root.offsetWidth);
  };
  const resized = new ResizeObserver(look);
  const restyled = new MutationObserver(look);
  resized.observe(element);
  restyled.observe(document.body, { attributes: true });
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.onchange = look;
  return () => {
    [resized, restyled].forEach((observer) => observer.disconnect());
    system.onchange = null;
  };
}
