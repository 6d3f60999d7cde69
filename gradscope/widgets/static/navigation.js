// Where an arrow key leads from a node of a scene.

const centre = ({ x, y, width, height }) => [x + width / 2, y + height / 2];

function nearest(shapes, from) {
  const [x, y] = centre(from);
  const distance = (shape) => Math.hypot(centre(shape)[0] - x, 3 * (centre(shape)[1] - y));
  return shapes.reduce((best, shape) => (!best || distance(shape) < distance(best) ? shape : best), null);
}

/** Up and down follow the edges, to an input or a consumer. Left and right go along the row. */
export function neighbour(scene, from, arrow) {
  if (!from) return scene.boxes[0];
  if (arrow === "ArrowLeft" || arrow === "ArrowRight") {
    const [x, y] = centre(from);
    const ahead = (shape) => (centre(shape)[0] - x) * (arrow === "ArrowLeft" ? -1 : 1) > 1;
    const inRow = (shape) => Math.abs(centre(shape)[1] - y) < (from.height + shape.height) / 2;
    return nearest([...scene.boxes, ...scene.stubs].filter((shape) => shape.kind !== "more" && ahead(shape) && inRow(shape)), from);
  }
  const [near, far] = arrow === "ArrowUp" ? ["head", "tail"] : ["tail", "head"];
  const linked = new Set(scene.edges.filter((edge) => edge[near] === from.key).map((edge) => edge[far]));
  const boxes = scene.boxes.filter((box) => linked.has(box.key) && box !== from);
  const beyond = scene.boxes.filter((box) => (arrow === "ArrowUp" ? box.y < from.y : box.y > from.y));
  return nearest(boxes, from) ?? nearest(beyond, from);
}
