"""The CSV table and the trace."""

import csv
import json
from collections import defaultdict
from itertools import pairwise

import pytest

from edgekit import EdgekitError


def test_names_stay_text_in_a_spreadsheet(report, tmp_path):
    report.save_csv(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["layer.name"] for row in rows[:3]] == ["", "<script>alert(1)</script>", "'=1+1"]
    assert (rows[3]["name"], float(rows[3]["latency.p50_ms"])) == ("'@fast", 20)
    assert float(rows[0]["budget.peak_headroom_watts"]) < 0  # A negative number stays a number.


def test_the_trace_has_every_call_and_no_slices_that_overlap(report, tmp_path):
    report.save_trace(tmp_path / "out.json")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[event["tid"]].append(event)
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in tracks.values() for a, b in pairwise(track))
    assert [event["dur"] for event in events if event["name"] == "call"] == [40_000] * 20 + [20_000] * 20

    _, window, _ = next(iter(tracks.values()))
    power = [event for event in events if event["name"] == "power"]
    watts = [
        event["args"]["watts"] for event in power if 0 <= event["ts"] - window["ts"] < window["dur"] - 1e5
    ]
    assert sum(watts) / len(watts) == pytest.approx(report.energy.mean_watts, rel=0.01)


def test_a_file_that_cannot_be_written(report, tmp_path):
    with pytest.raises(EdgekitError, match="cannot write"):
        report.save_json(tmp_path / "absent" / "out.json")
