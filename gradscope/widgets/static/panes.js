// Each kind of pane is a function of an element and `send(action)`. It returns `show(data)`, and perhaps `mark(marks)`.
import { blocksPane, detailsPane } from "./blocks.js";
import { flowPane } from "./flow.js";
import { graphPane } from "./graph.js";
import { sourcePane } from "./source.js";
import { summaryPane } from "./summary.js";
import { thresholdPane } from "./threshold.js";

export const PANES = {
  blocks: blocksPane,
  details: detailsPane,
  flow: flowPane,
  graph: graphPane,
  source: sourcePane,
  summary: summaryPane,
  threshold: thresholdPane,
};
