"""Measuring and reporting, shared by every benchmark."""

import time


def mean_seconds(step, budget=0.5):
    """The mean time of `step` after a warm-up, so that garbage collection counts."""
    start = time.perf_counter()
    step()
    # A step that takes seconds is its own average.
    fewest = 1 if time.perf_counter() - start > 2 else 3
    if fewest > 1:
        step()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < budget or calls < fewest:
        step()
        calls += 1
    return elapsed / calls


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:,.0f} {unit}" if seconds >= 100 * size else f"{seconds / size:.3g} {unit}"
    raise AssertionError


def print_table(title, header, rows):
    """Print a Markdown table, ready for the docs."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
