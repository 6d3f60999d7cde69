"""Ops and their derivative rules, a file per family. Arrays in, arrays out: nothing here knows of Tensor."""

import importlib
import os

# Importing a family registers it. SciPy's is left until one of its functions meets a tensor.
for _file in sorted(os.listdir(os.path.dirname(__file__))):
    if _file.endswith(".py") and not _file.startswith(("_", "special")):
        importlib.import_module(f"{__name__}.{_file.removesuffix('.py')}")
