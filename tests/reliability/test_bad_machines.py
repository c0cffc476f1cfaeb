"""A full disk, a read-only home, a damaged cache, a rival process and a kill."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import edgekit
from edgekit import BundleError
from edgekit.runtime.cache import Cache
from tests.support.bundles import FORMAT_1
from tests.support.graphs import accumulator

LOAD = f"import edgekit; edgekit.load({str(FORMAT_1)!r}, threads=1).close()"
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


@contextmanager
def full_disk(room):
    """Python ignores the signal, so a write past the limit fails as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_to_a_full_disk_leaves_the_old_bundle(tmp_path):
    path = edgekit.export_model(accumulator(), tmp_path / "net.edgekit").path
    before = contents(tmp_path)
    with pytest.raises(BundleError, match=r"cannot write .*net\.edgekit: File too large"), full_disk(500):
        edgekit.export_model(accumulator(2), path)
    assert contents(tmp_path) == before


def test_a_load_on_a_full_disk_only_warns(tmp_path, caplog):
    with full_disk(500):
        edgekit.load(FORMAT_1, cache_dir=tmp_path).close()
    assert caplog.text.count("cannot update the cache") == 1
    assert all(name.endswith(".entry") for name in contents(tmp_path))
    edgekit.load(FORMAT_1, cache_dir=tmp_path).close()


def test_a_load_in_a_read_only_home_only_warns(tmp_path):
    prctl = ctypes.CDLL(None).prctl
    tmp_path.chmod(0o555)
    variables = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    done = subprocess.run(
        [sys.executable, "-c", LOAD],
        env=variables | {"HOME": str(tmp_path)},
        preexec_fn=lambda: prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0),  # Or root could write there.
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    if any(tmp_path.iterdir()):
        pytest.skip("this root cannot give up its rights")
    (warning,) = done.stderr.splitlines()
    assert "cannot update the cache" in warning
    assert "Permission denied" in warning


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "folder"])
def test_a_damaged_or_foreign_cache_gives_the_same_engine(tmp_path, damage, backend):
    def result():
        with edgekit.load(FORMAT_1, backend, cache_dir=tmp_path) as engine:
            return engine(np.ones(engine.inputs[0].usual_shape, np.float32))

    expected, entries = result(), list(contents(tmp_path).items())
    for index, (name, data) in enumerate(entries):
        middle = len(data) // 2
        changed = {"cut": data[:middle], "swapped": entries[index - 1][1]}
        flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
        (tmp_path / name).write_bytes(changed.get(damage, flipped))
        if damage == "folder":
            (tmp_path / name).unlink()
            (tmp_path / name).mkdir()
    np.testing.assert_array_equal(result(), expected)


def test_two_processes_can_build_at_once(tmp_path):
    together = "import edgekit.runtime.cpu.compiler; print(flush=True); input()"
    command, variables = [sys.executable, "-c", f"{together}; {LOAD}"], {"EDGEKIT_CACHE_DIR": str(tmp_path)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    rivals = [subprocess.Popen(command, env=os.environ | variables, bufsize=0, **pipes) for _ in range(2)]
    for rival in rivals:
        rival.stdout.readline()
    for rival in rivals:
        rival.stdin.write(b"\n")
    assert [(rival.communicate(), rival.returncode) for rival in rivals] == [((b"", b""), 0)] * 2
    written = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    edgekit.load(FORMAT_1, threads=1, cache_dir=tmp_path).close()
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == written, "an entry was made again"


def test_a_kill_in_mid_write_leaves_the_old_bundle(tmp_path):
    path = tmp_path / "net.edgekit"
    path.write_bytes(FORMAT_1.read_bytes())
    # The limit's signal ends the process in the middle of a write, with no clean-up, as SIGKILL would.
    script = (
        "import resource, signal, sys\n"
        "from edgekit.bundle import open_bundle, write_bundle\n"
        "old = open_bundle(sys.argv[1])\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "for limit, size in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, 2000):\n"
        "    resource.setrlimit(limit, (size, size))\n"
        "write_bundle(sys.argv[1], old.manifest, old.model_bytes(), old.checks())"
    )
    assert subprocess.run([sys.executable, "-B", "-c", script, path]).returncode == -signal.SIGXFSZ
    assert len(contents(tmp_path)) == 2
    assert path.read_bytes() == FORMAT_1.read_bytes()


def test_the_cache_clears_away_what_a_killed_writer_left(tmp_path):
    for name in (".old.partial", ".new.partial"):
        (tmp_path / name).touch()
    os.utime(tmp_path / ".old.partial", (0, 0))
    Cache(tmp_path).write("key", b"")
    assert [name for name in contents(tmp_path) if "partial" in name] == [".new.partial"]
