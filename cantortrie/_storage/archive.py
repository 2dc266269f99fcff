"""The container of a saved file: a zip of one JSON manifest and plain arrays, all checksummed.

This module knows nothing of the saved classes. It writes and reads a *record*: a dict whose
values are records, lists, NumPy arrays, or the single values that `to_json` accepts.
"""

import datetime as dt
import hashlib
import json
import math
import zipfile
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.jobs import spans
from cantortrie._core.limits import check_memory

FORMAT = "cantortrie"
VERSION = 3  # Every file is written in this version. All earlier ones can still be read.
MAX_MANIFEST_BYTES = 2**30  # The manifest is parsed in memory, before anything else is checked.
_MANIFEST = "manifest.json"
_TAG = "$"  # A JSON object with this key stands for an array, or for a value that JSON lacks.
_BYTES_AT_ONCE = 2**18  # Small enough to stay in the cache from reading to checksum to copy.
_LONGEST_HEADER = 1024  # NumPy pads the header of a .npy file, usually to 128 bytes.

Record = dict[str, Any]


class NewerFormatError(ValueError):
    """The file may be intact, but it has a format version that this release cannot read."""


def write(file: IO[bytes], record: Record) -> None:
    """Write a record. The same record always gives the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:

        def encode(item: Any, path: str) -> Any:
            if isinstance(item, dict):
                return {key: encode(part, f"{path}.{key}") for key, part in item.items()}
            if isinstance(item, list):
                return [encode(part, f"{path}.{at}") for at, part in enumerate(item)]
            if isinstance(item, np.ndarray):  # Its member is named by the keys that lead to it.
                return _write_array(archive, f"{path[1:]}.npy", item)
            return to_json(item)

        content = encode(record, "")
        manifest = {"format": FORMAT, "version": VERSION, "sha256": _digest(content)}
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
        require(type(version) is int and version >= 1, "its format version is not valid")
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
            if isinstance(item, dict) and _TAG not in item:
                return {key: decode(part) for key, part in item.items()}
            if isinstance(item, dict) and item[_TAG] == "array":
                return _read_array(archive, item)
            return _from_json(item)

        return dict(decode(manifest["content"]))


def require(condition: Any, fault: str) -> None:
    """Refuse a file unless a condition holds. `load` puts the file's name before the fault."""
    if not condition:
        raise ValueError(fault)


def _check_manifest_size(n_bytes: int) -> None:
    require(
        n_bytes <= MAX_MANIFEST_BYTES,
        f"the names, labels and categories take {n_bytes:,} bytes; the limit is "
        f"{MAX_MANIFEST_BYTES:,}",
    )


def _digest(content: Any) -> str:
    """Hash JSON content, whatever the order of its keys and the spaces in its text."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _write_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> Record:
    """Add an array as a little-endian .npy member, and return its entry for the manifest."""
    array = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    info = zipfile.ZipInfo(name)
    info.file_size = array.nbytes  # From this, zipfile knows whether it needs 64-bit sizes.
    with archive.open(info, "w") as member:
        np.save(member, array, allow_pickle=False)
    return {
        _TAG: "array",
        "file": name,
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "crc32": info.CRC,
    }


def _read_array(archive: zipfile.ZipFile, entry: Record) -> NDArray[Any]:
    """Take the type and shape from the manifest, so that no unverified header is ever parsed."""
    info, dtype, shape = archive.getinfo(entry["file"]), np.dtype(entry["dtype"]), entry["shape"]
    require(dtype.kind in "biufmM", f"{info.filename} is not a plain array")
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


def to_json(value: Any) -> Any:
    """Return a value as it is if JSON has it, or else as ``{"$": type, "of": parts}``."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mMc":
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    # The most specific class comes first: a Timestamp is a datetime, which is a date.
    name = next((c.__name__ for c in type(value).__mro__ if c.__name__ in _TYPES), None)
    if name is None:
        raise TypeError(
            f"{value!r} cannot be saved, since the file format has no {type(value).__name__}. "
            "Convert such column names, labels or categories to strings"
        )
    return {_TAG: name, "of": [to_json(part) for part in _TYPES[name][0](value)]}


def _from_json(tagged: Any) -> Any:
    """Undo `to_json`."""
    if not isinstance(tagged, dict):
        return tagged
    return _TYPES[tagged[_TAG]][1](*map(_from_json, tagged["of"]))


def _pandas() -> Any:
    """Import pandas only for a file that holds one of its values."""
    import pandas as pd

    return pd


def _zone_name(zone: Any) -> str | None:
    """Name a time zone of zoneinfo or pytz. For any other zone, only the offset is saved."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _timestamp(text: str, zone: str | None) -> Any:
    moment = _pandas().Timestamp(text)
    return moment if zone is None else moment.tz_convert(zone)


def _iso(value: Any) -> list[str]:
    return [value.isoformat()]


# For each type that JSON lacks: how to split a value into parts, and how to rebuild it from them.
_TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (list, lambda *items: items),
    "bytes": (lambda x: [x.hex()], bytes.fromhex),
    "float": (lambda x: [str(x)], float),
    "Fraction": (Fraction.as_integer_ratio, lambda above, below: Fraction(above, below)),
    "Decimal": (lambda x: [str(x)], Decimal),
    "date": (_iso, dt.date.fromisoformat),
    "time": (_iso, dt.time.fromisoformat),
    "datetime": (_iso, dt.datetime.fromisoformat),
    "timedelta": (lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "Timestamp": (lambda x: [x.isoformat(), _zone_name(x.tz)], _timestamp),
    "Timedelta": (_iso, lambda text: _pandas().Timedelta(text)),
    "Period": (lambda x: [str(x), x.freqstr], lambda *parts: _pandas().Period(*parts)),
    "Interval": (lambda x: [x.left, x.right, x.closed], lambda *parts: _pandas().Interval(*parts)),
}
