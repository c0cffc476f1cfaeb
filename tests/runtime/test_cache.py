import os

import pytest

from edgekit.runtime.cache import Cache, cache_folder


@pytest.fixture
def cache(tmp_path):
    cache = Cache(tmp_path)
    cache.write("key", b"machine code")
    return cache


def test_bytes_come_back_by_key(cache, tmp_path):
    assert Cache(tmp_path).read("key") == b"machine code"
    assert cache.read("another") is None


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data.upper(), lambda _: b""])
def test_a_damaged_entry_is_a_miss(cache, tmp_path, damage):
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.read("key") is None


def test_an_entry_copied_over_another_is_a_miss(cache, tmp_path):
    (first,) = tmp_path.iterdir()
    cache.write("another", b"other code")
    (second,) = set(tmp_path.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert cache.read("another") is None


def test_an_entry_that_others_can_write_is_a_miss(cache, tmp_path):
    (entry,) = tmp_path.iterdir()
    entry.chmod(0o666)
    assert cache.read("key") is None


def test_a_folder_that_cannot_be_written_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file" / "cache")
    cache.write("key", b"data")
    cache.write("another", b"data")
    assert cache.read("key") is None
    assert caplog.text.count("cannot update the cache") == 1


def test_an_entry_that_vanishes_does_not_fail_a_write(tmp_path):
    (tmp_path / "gone.entry").symlink_to(tmp_path / "nothing")
    assert Cache(tmp_path).write("key", b"data")


def test_the_oldest_entries_make_room(tmp_path):
    cache = Cache(tmp_path, max_bytes=2500)
    cache.write("old", bytes(1000))
    os.utime(next(tmp_path.iterdir()), (0, 0))
    cache.write("newer", bytes(1000))
    cache.write("newest", bytes(1000))
    assert [cache.read(key) is not None for key in ("old", "newer", "newest")] == [False, True, True]


def test_the_argument_comes_before_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE_DIR", str(tmp_path / "environment"))
    assert cache_folder() == tmp_path / "environment"
    assert cache_folder(tmp_path / "argument") == tmp_path / "argument"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder("~/plans") == tmp_path / "plans"
