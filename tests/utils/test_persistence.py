import pytest

from sklearn_noisyT._utils.files import write_atomically


def test_no_file_is_replaced_unless_all_are_written(tmp_path):
    def fail(file):
        file.write(b"half")
        raise OSError("The disk is full.")

    first, second = tmp_path / "first", tmp_path / "second"
    write_atomically({first: lambda file: file.write(b"old")})
    with pytest.raises(OSError, match="full"):
        write_atomically({first: lambda file: file.write(b"new"), second: fail})
    assert list(tmp_path.iterdir()) == [first]
    assert first.read_bytes() == b"old"
