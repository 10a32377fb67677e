"""Zarr arrays with a checksum on every chunk, read so that a fault is an error and never a number."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from distkernels.errors import IntegrityError
from distkernels.locations import UNFINISHED_WRITE, Location
from distkernels.sets import Indices, as_slice

Metadata = Mapping[str, Any]
"""The content of an array's ``zarr.json``."""

CHUNK_BYTES = 2**20
CHUNK_FILE = rf"c(?:/[0-9]+)*/(?:[0-9]+|{UNFINISHED_WRITE})"
"""The pattern of a chunk's path in its array's folder."""
GROUP = {"zarr_format": 3, "node_type": "group"}
REMEDY = (
    "Restore it from a backup, roll back to an earlier generation, or make this output again at a new path."
)
_CHUNKS_AT_ONCE = 16


def text_array(texts: Sequence[str]) -> NDArray[Any]:
    return np.array(texts, dtype=np.dtypes.StringDType())


def encode(
    values: NDArray[Any],
    *,
    shape: tuple[int, ...] | None = None,
    chunks: tuple[int, ...] | None = None,
    corner: tuple[int, ...] | None = None,
) -> tuple[Metadata, dict[str, memoryview]]:
    """The metadata and the chunk files of an array, cut along its first axis.

    With `shape`, `chunks` and `corner`, `values` are whole chunks of a larger array.
    """
    import zarr
    from zarr.codecs import Crc32cCodec

    if chunks is None:
        n_chunks = max(1, -(-values.nbytes // CHUNK_BYTES))
        chunks = tuple(max(1, n) for n in (-(-len(values) // n_chunks), *values.shape[1:]))
    files: dict[str, Any] = {}
    array = zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=shape or values.shape,
        chunks=chunks,
        dtype=str if values.dtype.kind == "T" else values.dtype,
        fill_value=np.nan if values.dtype.kind == "f" else None,
        compressors=[Crc32cCodec()],
        config={"write_empty_chunks": True},
    )
    if values.size:
        starts = corner or (0,) * values.ndim
        array[tuple(slice(start, start + n) for start, n in zip(starts, values.shape, strict=True))] = values
    metadata = json.loads(files.pop("zarr.json").to_bytes())
    return metadata, {key: memoryview(buffer.as_numpy_array()) for key, buffer in files.items()}


def group_metadata(attributes: Mapping[str, Any], nodes: Mapping[str, Metadata]) -> bytes:
    """The ``zarr.json`` of a group, with the metadata of all that it holds."""
    consolidated = {"kind": "inline", "must_understand": False, "metadata": nodes}
    return json.dumps(GROUP | {"attributes": attributes, "consolidated_metadata": consolidated}).encode()


def chunk_shape(metadata: Metadata) -> list[int]:
    return metadata["chunk_grid"]["configuration"]["chunk_shape"]


def chunk_key(*position: int) -> str:
    return "/".join(["c", *map(str, position)])


def pinned(metadata: Metadata, chunks: Mapping[str, memoryview]) -> Metadata:
    """Metadata that lists its chunks' checksums, so that no other chunk passes for one of them."""
    return {**metadata, "attributes": {"crc32c": {key: chunks[key][-4:].hex() for key in sorted(chunks)}}}


def is_sound(chunk: bytes) -> bool:
    """Whether a chunk matches the checksum at its end. A message followed by its own CRC has this constant's."""
    return google_crc32c.value(chunk) == 0x48674BC7


def check_chunk(data: bytes | None, folder: Location, key: str, metadata: Metadata) -> bytes:
    """The chunk's content, if it is there and matches the checksum at its end, and any that is pinned."""
    where, pins = folder / key, metadata.get("attributes", {}).get("crc32c")
    if data is None:
        raise IntegrityError(f"Chunk {where} is missing. {REMEDY}")
    if not is_sound(data) or (pins and pins[key] != data[-4:].hex()):
        raise IntegrityError(f"Chunk {where} is damaged. {REMEDY}")
    return data


def faults(folder: Location, metadata: Metadata) -> Iterator[str]:
    """Read every file of an array or a group, and describe each that is missing or damaged."""
    if (folder / "zarr.json").read() != json.dumps(metadata).encode():
        yield f"{folder / 'zarr.json'} is missing or damaged. {REMEDY}"
    if metadata["node_type"] == "array":
        counts = (-(-n // step) for n, step in zip(metadata["shape"], chunk_shape(metadata), strict=True))
        for position in product(*map(range, counts)):
            key = chunk_key(*position)
            try:
                check_chunk((folder / key).read(), folder, key, metadata)
            except IntegrityError as error:
                yield str(error)


def read_rows(folder: Location, metadata: Metadata, rows: Indices | None = None) -> NDArray[Any]:
    """Rows of an array that is cut along its first axis; by default all of them."""
    shape, height = metadata["shape"], chunk_shape(metadata)[0]
    is_text = metadata["data_type"] == "string"
    rows = np.arange(shape[0]) if rows is None else rows
    out = np.empty((len(rows), *shape[1:]), object if is_text else metadata["data_type"])
    if not out.size:
        return out
    order = np.argsort(rows // height, kind="stable")
    needed, firsts = np.unique(rows[order] // height, return_index=True)
    members = np.split(order, firsts[1:])
    for start in range(0, len(needed), _CHUNKS_AT_ONCE):
        batch = slice(start, start + _CHUNKS_AT_ONCE)
        keys = [chunk_key(i, *[0] * (len(shape) - 1)) for i in needed[batch]]
        for key, data, at in zip(keys, folder.read_many(keys), members[batch], strict=True):
            content = memoryview(check_chunk(data, folder, key, metadata))[:-4]
            chunk = _decode_text(content) if is_text else np.frombuffer(content, out.dtype)
            out[as_slice(at)] = chunk.reshape(height, *shape[1:])[as_slice(rows[at] % height)]
    return out


def _decode_text(content: memoryview) -> NDArray[Any]:
    from numcodecs import VLenUTF8

    return VLenUTF8().decode(bytes(content))
