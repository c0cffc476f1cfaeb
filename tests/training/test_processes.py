import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")


def torchrun(*arguments):
    script = Path(__file__).with_name("two_processes.py")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    here = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.run([*launcher, *here, script, *map(str, arguments)], capture_output=True, text=True)


def test_two_processes_are_killed_resume_and_end_with_the_same_weights_and_masks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    assert "SIGKILL" in torchrun(tmp_path, 5).stderr
    result = torchrun(tmp_path, -1)
    assert result.returncode == 0, result.stderr

    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first["resumed"]["resumed_from"] == second["resumed"]["resumed_from"] == 5
    assert not torch.equal(first["unbroken"]["batch"], second["unbroken"]["batch"])
    states = [results[run]["state"] for results in (first, second) for run in ("resumed", "unbroken")]
    assert "0.weight_mask" in states[0].keys() & first["own"].keys()
    for one, other in [*((states[0], state) for state in states[1:]), (first["own"], second["own"])]:
        torch.testing.assert_close(one, other, atol=0, rtol=0)
