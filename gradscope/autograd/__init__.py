"""The engine: tensors, the nodes that they record, and the backward pass."""
