import errno
import os
import subprocess
import sys

import pytest

import cantortrie as ct
from cantortrie._core.output import write_atomically


@pytest.mark.parametrize("write", [ct.save, ct.CantorTrie.render])
def test_a_full_disk_leaves_the_old_file_and_is_reported_by_its_name(tmp_path, monkeypatch, write):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = write_atomically(tmp_path / "trie.svg", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space") as caught:
        write(ct.CantorTrie.from_data([1, 2]), path)
    assert caught.value.filename == str(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(sys.platform == "win32", reason="there is no /dev/stdout")
def test_standard_output_is_written_in_place(tmp_path):
    code = "from cantortrie._core.output import *; write_atomically('/dev/stdout', b'page')"
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command) == b"page"
    with (tmp_path / "redirected").open("w+b") as file:
        subprocess.run(command, stdout=file, check=True)
        assert file.read() == b"page"
