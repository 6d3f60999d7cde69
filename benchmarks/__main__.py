"""Runs each named benchmark (default: all) in a process of its own, on one thread unless THREADS says otherwise."""

import os
import subprocess
import sys
from pathlib import Path

folder = Path(__file__).parent
# These two pin OpenBLAS to an old, slow kernel on some machines.
environment = {
    name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
environment |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], os.getenv("THREADS", "1"))
names = sys.argv[1:] or sorted(path.stem for path in folder.glob("[a-z]*.py") if "\ndef main(" in path.read_text())
commands = ([sys.executable, "-c", f"from benchmarks.{name} import main; main()"] for name in names)
sys.exit(max(subprocess.call(command, env=environment, cwd=folder.parent) for command in commands))
