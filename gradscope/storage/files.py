"""Opening files, with errors that name the user's path, and replacing one atomically."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gradscope.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileAccessError,
    FilePermissionError,
    FolderError,
    MissingFileError,
)

FilePath = str | os.PathLike[str]

_EXPLAINED = {
    FileNotFoundError: (MissingFileError, "Check the path, and that its folder exists."),
    IsADirectoryError: (FolderError, "Give the name of a file in it."),
    PermissionError: (FilePermissionError, "Change its permissions, or use another place."),
}


@contextlib.contextmanager
def _located(path: FilePath, verb: str) -> Iterator[Path]:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f'Cannot {verb} a {type(path).__name__}. Pass a path, such as "run.gradscope".')
    try:
        location = Path(path).expanduser().resolve()
        if location.is_dir() or os.fspath(path).endswith(os.sep):
            raise IsADirectoryError(errno.EISDIR, "It is a folder")
        if location.exists() and not location.is_file():
            raise ArgumentError(f"Cannot {verb} {os.fspath(path)!r}: it is a device or a pipe. Use an ordinary file.")
        yield location
    except OSError as error:
        kind, remedy = _EXPLAINED.get(type(error), (FileAccessError, "Check the path and the disk."))
        explained = kind(f"Cannot {verb} {os.fspath(path)!r}: {error.strerror or error}. {remedy}")
        explained.errno = error.errno
        raise explained from None


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[BinaryIO]:
    with _located(path, "open") as location, open(location, "rb") as file:
        yield file


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` when the block ends well and is gone if it does not."""
    with _located(path, "save to") as location:
        unfinished = location.with_name(f".gradscope-{secrets.token_hex(8)}.tmp")
        try:
            with open(unfinished, "xb") as file:
                if location.exists():
                    unfinished.chmod(location.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(location)
        finally:
            unfinished.unlink(missing_ok=True)
