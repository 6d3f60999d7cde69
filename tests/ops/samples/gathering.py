import numpy as np

from tests.oracle import sample

CHOICE = np.array([[0, 2, 1], [1, 1, 0]])
PLACES = (1, [1], -1, [0, 0, 2], slice(None, None, 2), [], np.array([True, False, True]))

SAMPLES = [
    sample("block", lambda a, b: np.block([[a, np.eye(2)], [b, 1, b[0]]]), (2, 2), (2,)),
    sample("block of one", lambda a: (np.block(a), np.block([[[a]]])), (2,)),
    sample("delete", lambda x: [np.delete(x, at, axis) for at in PLACES for axis in (0, -1)], (3, 3)),
    sample("delete flat", lambda x: np.delete(x.T, [[1], [4]]), (2, 3)),
    sample(
        "insert scalar", lambda x, v: [np.insert(x, at, v, axis) for at in PLACES[:6] for axis in (None, 1)], (2, 3), ()
    ),
    sample("insert column", lambda x, v: (np.insert(x, 1, v, axis=1), np.insert(x, [1], v, axis=1)), (2, 3), (2,)),
    sample("insert constant", lambda x: (np.insert(x, 0, 1), np.insert([1.0, 2.0], 1, x)), (3,)),
    sample("resize", lambda x: [np.resize(x.T, shape) for shape in (4, (3, 5), (0, 2), ())], (2, 3)),
    sample("resize empty", lambda x: np.resize(x, 3), (0,)),
    sample("choose", lambda a, b: np.choose(CHOICE, [a, b, 2]), (2, 3), (3,)),
    sample("choose modes", lambda a: [np.choose(3 * CHOICE - 1, a, mode=mode) for mode in ("wrap", "clip")], (2, 3)),
    sample("unique", lambda x: (np.unique(x), np.unique(x, axis=-1), np.sort(np.unique_values(x))), (2, 3)),
    sample("unique repeats", lambda x: (np.unique(np.tile(x, 2), True, True, True), np.unique_all(x)), (3,)),
    sample("unique rows", lambda x: np.unique(x[[1, 0, 1]], return_counts=True, axis=0), (2, 3)),
]
