"""Writing a file whole."""

import stat

from kettle.record.replacing import replace_file


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "kernel.py"
    replace_file(path, b"old")
    path.chmod(0o750)
    replace_file(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o750)
