"""Saving traces and training runs, and opening them again. The format is in docs/file-format.md."""

import os
import zipfile

from gradscope.collector import collector_paused
from gradscope.errors import ArgumentTypeError, FileFormatError
from gradscope.storage.archive import read_archive, write_archive
from gradscope.storage.files import FilePath, reading, replacing
from gradscope.storage.traces import Reader, Writer
from gradscope.tracing.context import TracerContext
from gradscope.training import GradientDebugger


def save(obj: TracerContext | GradientDebugger, path: FilePath) -> None:
    """Write a trace or a debugger to one file, with its arrays, its findings and the source files that it ran in.

    A file already at `path` is replaced only once the new one is complete.
    """
    if not isinstance(obj, TracerContext | GradientDebugger):
        raise ArgumentTypeError(f"gs.save(obj, path) saves a trace or a GradientDebugger, not {type(obj).__name__}.")
    kind, content = ("trace", obj) if isinstance(obj, TracerContext) else ("debugger", obj.state())
    writer = Writer()
    with replacing(path) as file, collector_paused():
        write_archive(file, kind, writer.document(content), writer.encode.arrays)


def load(path: FilePath) -> TracerContext | GradientDebugger:
    """Open what `gs.save` wrote, on the CPU. No code in the file is run."""
    with reading(path) as file, collector_paused():
        name = repr(os.fspath(path))
        try:
            with zipfile.ZipFile(file) as archive:
                kind, document, arrays = read_archive(archive, name)
            content = Reader(document, arrays).content
            if kind == "trace" and isinstance(content, TracerContext):
                return content
            return GradientDebugger.from_state(content)
        except (FileFormatError, MemoryError):
            raise
        # Damage can surface as almost any error of zipfile, zlib, json or NumPy.
        except Exception as error:
            raise FileFormatError(
                f"{name} is truncated, damaged or not a gradscope file ({type(error).__name__}: {error}). "
                "Get a fresh copy of what gs.save wrote."
            ) from error
