"""Writing a file so that it is never left half changed."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

# Names such as /dev/stdout, which stand for a stream even when that leads to a file.
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))


def write_atomically(path: str | os.PathLike[str], data: bytes) -> Path:
    """Write a file whole or not at all."""
    path = Path(path)
    with replacing(path) as file:
        file.write(data)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing. A pipe or a device cannot be replaced, so it is written in place."""
    if path.is_dir():
        raise ValueError(f"{path} exists and is not an ordinary file")
    is_stream = path.exists() and (not path.is_file() or path.parent in _STREAM_FOLDERS)
    try:
        with path.open("wb") if is_stream else _draft_of(path) as file:
            yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # Not the draft's name.


@contextmanager
def _draft_of(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file beside a path, and rename it to that path once it is on the disk."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    # The name is cut short so that the draft's stays within the file system's limit.
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
