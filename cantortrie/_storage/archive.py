"""The container: a zip of one JSON manifest and plain arrays, all under checksums."""

import hashlib
import json
import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.jobs import spans
from cantortrie._core.limits import check_memory
from cantortrie._storage.values import TAG, from_json, to_json

FORMAT, VERSION = "cantortrie", 2  # The newest version. A file has the oldest that can hold it.
NEEDS = "$version"  # The key under which a record names the version that it needs, if above 1.
MAX_MANIFEST_BYTES = 2**30
_MANIFEST = "manifest.json"
_BYTES_AT_ONCE = 2**18  # Small enough to stay in the cache from reading to checksum to copy.
_LONGEST_HEADER = 1024

Record = dict[str, Any]  # Of records, lists, arrays and the values that `to_json` takes.


class NewerFormatError(ValueError):
    """The file may be whole, but a later release wrote it."""


def write(file: IO[bytes], record: Record) -> None:
    """Write a record. The same record always gives the same bytes."""
    versions = {1}
    with zipfile.ZipFile(file, "w") as archive:

        def encode(item: Any, path: str) -> Any:
            if isinstance(item, dict):
                versions.add(item.get(NEEDS, 1))
                return {key: encode(part, f"{path}.{key}") for key, part in item.items()}
            if isinstance(item, list):
                return [encode(part, f"{path}.{at}") for at, part in enumerate(item)]
            if isinstance(item, np.ndarray):
                return _write_array(archive, f"{path[1:]}.npy", item)
            return to_json(item)

        content = encode(record, "")
        manifest = {"format": FORMAT, "version": max(versions), "sha256": _digest(content)}
        text = json.dumps(manifest | {"content": content})
        _check_manifest_size(len(text))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)


def read(file: IO[bytes]) -> Record:
    """Read a record, verifying every byte that goes into it."""
    with zipfile.ZipFile(file) as archive:
        _check_manifest_size(archive.getinfo(_MANIFEST).file_size)
        manifest = json.loads(archive.read(_MANIFEST))
        require(manifest["format"] == FORMAT, "its manifest names another format")
        version = manifest["version"]
        require(type(version) is int and version >= 1, "its format version is no version")
        if version > VERSION:
            raise NewerFormatError(
                f"has format version {version}, which is newer than the version {VERSION} that "
                "this release reads. Upgrade cantortrie"
            )
        require(
            manifest["sha256"] == _digest(manifest["content"]), "its manifest fails its checksum"
        )
        size = sum(member.file_size for member in archive.infolist())
        check_memory(size, "the file's arrays", "Load it on a larger machine")

        def decode(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(decode, item))
            if isinstance(item, dict) and TAG not in item:
                return {key: decode(part) for key, part in item.items()}
            if isinstance(item, dict) and item[TAG] == "array":
                return _read_array(archive, item)
            return from_json(item)

        return dict(decode(manifest["content"]))


def require(condition: Any, fault: str) -> None:
    """Refuse a file."""
    if not condition:
        raise ValueError(fault)


def checked(
    record: Record,
    name: str,
    dtype: Any,
    shape: tuple[int | None, ...],
    within: range | None = None,
) -> NDArray[Any]:
    """Return a record's array, if it has a dtype, a shape (None for any length) and a range."""
    array = record[name]
    require(isinstance(array, np.ndarray) and array.dtype == dtype, f"{name!r} has the wrong type")
    require(
        array.ndim == len(shape)
        and all(due in (None, length) for due, length in zip(shape, array.shape, strict=True)),
        f"{name!r} has the wrong shape",
    )
    if within is not None and array.size:
        ends = int(array.min()), int(array.max())
        require(all(end in within for end in ends), f"{name!r} holds a value out of range")
    return np.asarray(array)


def checked_offsets(record: Record, name: str, n_parts: int, length: int) -> NDArray[np.int64]:
    """Return an array that says where each part of another starts, and where the last ends."""
    offsets = checked(record, name, np.int64, (n_parts + 1,), range(length + 1))
    is_whole = offsets[0] == 0 and offsets[-1] == length
    require(is_whole and (np.diff(offsets) >= 0).all(), f"{name!r} does not span its array")
    return offsets


def _check_manifest_size(n_bytes: int) -> None:
    require(
        n_bytes <= MAX_MANIFEST_BYTES,
        f"the names, labels and categories take {n_bytes:,} bytes; the limit is "
        f"{MAX_MANIFEST_BYTES:,}",
    )


def _digest(content: Any) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _write_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> Record:
    array = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    info = zipfile.ZipInfo(name)
    info.file_size = array.nbytes  # From this, zipfile knows whether it needs 64-bit sizes.
    with archive.open(info, "w") as member:
        np.save(member, array, allow_pickle=False)
    return {
        TAG: "array",
        "file": name,
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "crc32": info.CRC,
    }


def _read_array(archive: zipfile.ZipFile, entry: Record) -> NDArray[Any]:
    """Take the type and shape from the manifest, so that no unverified header is ever parsed."""
    info, dtype, shape = archive.getinfo(entry["file"]), np.dtype(entry["dtype"]), entry["shape"]
    require(dtype.kind in "biufmM", f"{info.filename} is no plain array")
    require(entry["crc32"] == info.CRC, f"{info.filename} fails its checksum")
    header = info.file_size - dtype.itemsize * math.prod(shape)
    require(0 < header <= _LONGEST_HEADER, f"{info.filename} has the wrong size")
    array = np.empty(shape, dtype)
    raw = array.reshape(-1).view(np.uint8)
    with archive.open(info) as member:  # It verifies the CRC on reading the last byte.
        member.read(header)
        for part in spans(len(raw), _BYTES_AT_ONCE):
            raw[part] = np.frombuffer(member.read(part.stop - part.start), np.uint8)
    return array.astype(dtype.newbyteorder("="), copy=False)
