"""The container: a zip of one JSON document and a flat `.npy` member for each dtype."""

import json
import math
import zipfile
from collections import defaultdict
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from gradscope.backend import Array, to_host
from gradscope.errors import FileFormatError

FORMAT = "gradscope"
VERSION = 1
MAX_ARRAY_BYTES = 16 << 30
MAX_JSON_BYTES = 512 << 20
# Beyond this a member is a decompression bomb: real documents shrink about tenfold, and arrays are not compressed.
_MAX_COMPRESSION = 500
_MANIFEST, _DOCUMENT = "manifest.json", "document.json"


class ArrayTable:
    """The arrays to be saved, each once. Thousands of small ones share a member, since each member costs time."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def number(self, array: Array) -> int:
        if id(array) not in self._numbers:
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._numbers[id(array)]


def _memory_order(array: Array) -> list[int] | None:
    """The axes from outermost to innermost, if not in C order. Keeping it makes a replay round as the run did."""
    if array.flags.c_contiguous or 0 in array.strides:
        return None
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _refuse_oversized(array_bytes: int, json_bytes: int, what: str) -> None:
    if array_bytes > MAX_ARRAY_BYTES or json_bytes > MAX_JSON_BYTES:
        raise FileFormatError(
            f"{what} is over the limit of {MAX_ARRAY_BYTES >> 30} GiB of arrays and {MAX_JSON_BYTES >> 20} MiB of "
            "JSON. Trace a smaller batch or fewer steps."
        )


def write_archive(file: BinaryIO, kind: str, document: dict[str, Any], table: ArrayTable) -> None:
    pools: dict[np.dtype[Any], list[Array]] = defaultdict(list)
    rows = []
    for array in table.arrays:
        order = _memory_order(array)
        stored = array if order is None else array.transpose(order)
        pools[array.dtype].append(stored)
        rows.append([list(pools).index(array.dtype), stored.shape, order, isinstance(array, np.generic)])
    if any(dtype.hasobject for dtype in pools):
        raise FileFormatError("An array of Python objects cannot be saved. Pass arrays of numbers.")
    text = json.dumps({**document, "arrays": rows}, separators=(",", ":"), allow_nan=False)
    _refuse_oversized(sum(array.nbytes for array in table.arrays), len(text), "What is being saved")

    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps({"format": FORMAT, "version": VERSION, "kind": kind}))
        archive.writestr(_DOCUMENT, text, zipfile.ZIP_DEFLATED, compresslevel=1)
        for number, (dtype, arrays) in enumerate(pools.items()):
            _write_pool(archive, number, dtype, arrays)


def _write_pool(archive: zipfile.ZipFile, number: int, dtype: np.dtype[Any], arrays: list[Array]) -> None:
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": (sum(x.size for x in arrays),)}
    with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, header)
        for array in arrays:
            member.write(to_host(array).tobytes())


def read_archive(archive: zipfile.ZipFile, name: str) -> tuple[str, dict[str, Any], list[Array]]:
    """The kind of object saved, its document, and its arrays by number."""
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    _refuse_oversized(sum(sizes.values()) - sizes.get(_DOCUMENT, 0), sizes.get(_DOCUMENT, 0), name)
    if any(m.file_size > max(1 << 26, _MAX_COMPRESSION * m.compress_size) for m in archive.infolist()):
        raise FileFormatError(f"{name} is compressed beyond the limit of {_MAX_COMPRESSION} to 1. Save it again.")
    manifest = json.loads(archive.read(_MANIFEST)) if 0 < sizes.get(_MANIFEST, 0) < 4096 else {}
    if manifest.get("format") != FORMAT:
        raise FileFormatError(f"{name} is a zip file, but not a gradscope file. gs.load opens what gs.save wrote.")
    if manifest["version"] > VERSION:
        raise FileFormatError(
            f"{name} has format version {manifest['version']}, newer than the {VERSION} that this gradscope reads. "
            "Upgrade gradscope."
        )
    document = json.loads(archive.read(_DOCUMENT))
    pools = {number: _read_pool(archive, number) for number in {row[0] for row in document["arrays"]}}
    used = dict.fromkeys(pools, 0)
    arrays = []
    for number, shape, order, is_scalar in document["arrays"]:
        start, used[number] = used[number], used[number] + math.prod(shape)
        array = pools[number][start : used[number]].reshape(shape)
        arrays.append(array[()] if is_scalar else array if order is None else array.transpose(np.argsort(order)))
    return manifest["kind"], document, arrays


def _read_pool(archive: zipfile.ZipFile, number: int) -> Array:
    member = archive.getinfo(f"arrays/{number}.npy")
    with archive.open(member) as stream:
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        # The header decides what is allocated, so it must agree with the size that was held to the limit.
        if len(shape) != 1 or shape[0] * dtype.itemsize != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} does not hold what its header says")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
