"""The one table of samples that drives every op's tests: the `SAMPLES` of each module in `samples/`."""

import importlib
import pkgutil

from tests.ops import samples

SAMPLES = [
    sample
    for module in pkgutil.iter_modules(samples.__path__)
    for sample in importlib.import_module(f"{samples.__name__}.{module.name}").SAMPLES
]
