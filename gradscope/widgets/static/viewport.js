// Pan and zoom. The drawing lies in a box that scrolls natively, so wheels, touch and scroll bars need no code.
import { clamp } from "./dom.js";

const ZOOM_RANGE = [0.05, 3];
// A drawing opens whole if its labels can be read at that size, and otherwise at a comfortable size, to be scrolled.
const [LEGIBLE, COMFORTABLE, LARGEST] = [0.76, 0.88, 1.1];
const DRAG_THRESHOLD = 4;
const SCROLL_BAR = 12;

export class Viewport {
  scale = 1;
  // Until the user zooms, the scale follows the drawing and the window.
  automatic = true;

  constructor(box, drawing) {
    Object.assign(this, { box, drawing });
    box.addEventListener("pointerdown", (event) => this.drag(event));
    box.addEventListener("wheel", (event) => this.pinch(event), { passive: false });
  }

  setBounds(bounds) {
    this.bounds = bounds;
    this.drawing.setAttribute("viewBox", `${bounds.x} ${bounds.y} ${bounds.width} ${bounds.height}`);
    this.refit();
  }

  refit() {
    if (!this.bounds) return;
    const whole = Math.min(this.fittingScale(), LARGEST);
    this.resize(!this.automatic ? this.scale : whole >= LEGIBLE ? whole : COMFORTABLE);
  }

  fittingScale() {
    return Math.min((this.box.offsetWidth - 2) / this.bounds.width, (this.box.offsetHeight - 2) / this.bounds.height);
  }

  resize(scale) {
    this.scale = scale;
    this.drawing.style.width = `${this.bounds.width * scale}px`;
    this.drawing.style.height = `${this.bounds.height * scale}px`;
  }

  fit() {
    this.automatic = false;
    this.resize(Math.min(this.fittingScale(), LARGEST));
  }

  /** Zooms so that the point at `x`, `y` in the window, by default the centre, stays where it is. */
  zoom(factor, x, y) {
    const view = this.box.getBoundingClientRect();
    [x, y] = [x ?? view.x + view.width / 2, y ?? view.y + view.height / 2];
    const before = this.drawing.getBoundingClientRect();
    this.automatic = false;
    this.resize(clamp(this.scale * factor, Math.min(ZOOM_RANGE[0], this.scale), ZOOM_RANGE[1]));
    const after = this.drawing.getBoundingClientRect();
    const grown = after.width / before.width;
    this.box.scrollBy(after.x + (x - before.x) * grown - x, after.y + (y - before.y) * grown - y);
  }

  /** Scrolls so that an element is back at `where`, an earlier `getBoundingClientRect()`. */
  pin(element, where) {
    const now = element.getBoundingClientRect();
    this.box.scrollBy(now.x - where.x, now.y - where.y);
  }

  reveal(element) {
    const [view, at] = [this.box, element].map((item) => item.getBoundingClientRect());
    const shift = (low, high) =>
      at[low] < view[low] || at[high] > view[high] - SCROLL_BAR ? (at[low] + at[high] - view[low] - view[high]) / 2 : 0;
    this.box.scrollBy(shift("left", "right"), shift("top", "bottom"));
  }

  pinch(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 200), event.clientX, event.clientY);
  }

  drag(start) {
    const { box } = this;
    const onScrollBar = start.target === box && (start.offsetX > box.clientWidth || start.offsetY > box.clientHeight);
    if (start.button !== 0 || start.pointerType === "touch" || onScrollBar) return;
    const { scrollLeft, scrollTop } = box;
    const finished = new AbortController();
    const move = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      // Capturing the pointer also keeps the drag from ending as a click on a node.
      if (Math.hypot(dx, dy) > DRAG_THRESHOLD) box.setPointerCapture(event.pointerId);
      if (box.hasPointerCapture(event.pointerId)) box.scrollTo(scrollLeft - dx, scrollTop - dy);
    };
    window.addEventListener("pointermove", move, { signal: finished.signal });
    window.addEventListener("pointerup", () => finished.abort(), { signal: finished.signal });
  }
}
