import os

import pytest

import maxpost as mp
from maxpost.atomic import replacing


def write(path, text, error=None):
    with replacing(path) as temporary:
        temporary.write_text(text)
        if error:
            raise error


@pytest.mark.parametrize(("error", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, mp.InputError)])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, error, raised):
    write(tmp_path / "model.json", "old")
    with pytest.raises(raised):
        write(tmp_path / "model.json", "new", error)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.json", "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs permissions and links")
def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(("name", "cause"), [("absent/model.json", "folder does not exist"), (".", "is a folder")])
def test_a_bad_path_is_named(tmp_path, name, cause):
    with pytest.raises(mp.InputError, match=cause):
        write(tmp_path / name, "text")
