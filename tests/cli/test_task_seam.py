"""A small task of the test's own, taken through export, eval and run."""

import numpy as np
import onnx
import pytest
from PIL import Image

from edgekit.bundle import Estimate
from edgekit.bundle.manifest import StatedTask
from edgekit.bundle.plain import TASK_KEY
from edgekit.bundle.record import Record
from edgekit.data import open_dataset
from edgekit.tasks import registry
from edgekit.tasks.task import Report, Result, Task, options_of, settings_of
from tests.support.graphs import GraphBuilder

WIDTH = 16


class Settings(Record):
    repeats: int


class Options(Record):
    gain: float = 1


def numbers_in(path):
    return np.loadtxt(path, np.float32, ndmin=2)


class Repeating(Task):
    """Feeds the model its own output, and adds up the last one."""

    def total(self, run, x):
        for _ in range(settings_of(self.manifest, "repeating", Settings).repeats):
            x = run({"x": x})["y"]
        return float(x.sum())

    def samples(self, data, run):
        return open_dataset(numbers_in(data), self.manifest.inputs)

    def exam(self, held_out):
        assert type(held_out.reader).__name__ == "ArrayReader"
        return Totals(self, held_out)

    def evaluate(self, engine, data, options, progress):
        total = options_of(options, Options).gain * self.total(engine.run, numbers_in(data)[:1])
        return Report.of({"total": Estimate(value=total, low=total, high=total)}, {"total": "Total"}, 1)

    def results(self, engine, inputs, options, progress):
        for path in inputs:
            total = self.total(engine.run, numbers_in(path)[:1])
            arrays = {"total": np.array([total])}
            yield Result(
                str(path), arrays, f"{total:g} in all", {"total": total}, lambda: Image.new("L", (3, 2))
            )


class Totals:
    name = "total"

    def __init__(self, task, data):
        self.task, self.data = task, data

    def __len__(self):
        return len(self.data)

    def attempt(self, run, case):
        return self.task.total(run, self.data[case].inputs["x"])

    def scorer(self, source, judged):
        return lambda cases: float(np.mean([judged[case] for case in cases]))


def save_doubler(name="repeating", repeats=3):
    graph = GraphBuilder()
    y = graph.node("MatMul", graph.input("x", [1, WIDTH]), 2 * np.eye(WIDTH, dtype=np.float32), name="y")
    model = graph.model({y: [1, WIDTH]})
    task = StatedTask(name=name, settings={"repeats": repeats})
    onnx.helper.set_model_props(model, {TASK_KEY: task.model_dump_json()})
    onnx.save(model, "net.onnx")
    np.savetxt("ones.txt", np.ones((40, WIDTH)))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.TASKS, "repeating", f"{__name__}:Repeating")


EXPORT = "export", "net.onnx", "-o", "net.edgekit", "--calib", "ones.txt", "--precision", "int8", "--json"


def test_the_gate_judges_by_the_tasks_exam_and_the_bundle_keeps_the_task(edgekit):
    save_doubler(repeats=1)
    fields = edgekit(*EXPORT).json
    accuracy = fields["accuracy"]
    assert (accuracy["metric"], accuracy["source_score"], accuracy["samples"]) == ("total", 32, 10)
    assert fields["task"] == {"name": "repeating", "settings": {"repeats": 1}}
    assert edgekit("eval", "net.edgekit", "ones.txt", "--json").json["total"] == pytest.approx(32, rel=0.02)


def test_the_exam_sees_errors_that_build_up_over_calls(edgekit):
    save_doubler()  # In INT8, the second call's input is beyond the calibrated range.
    assert [layer["precision"] for layer in edgekit(*EXPORT).json["layers"]] == ["fp32"]


def test_eval_takes_the_tasks_options(edgekit):
    save_doubler()
    assert edgekit("eval", "net.onnx", "ones.txt", "--set", "gain=0.5", "--json").json["total"] == 64
    assert "which takes gain" in edgekit("eval", "net.onnx", "ones.txt", "--set", "gian=2").error
    assert "--set gain: " in edgekit("eval", "net.onnx", "ones.txt", "--set", "gain=high").error
    assert edgekit("eval", "net.onnx", "ones.txt", "--set", "gain").status == 2
    undrawn = edgekit("eval", "net.onnx", "ones.txt", "--draw", "a.png")
    assert (undrawn.status, "Total" in undrawn.out, "nothing to draw" in undrawn.err) == (1, True, True)


def test_run_prints_saves_and_draws_the_tasks_results(edgekit):
    save_doubler()
    assert edgekit("run", "net.onnx", "ones.txt").out == "ones.txt: 128 in all\n"
    assert edgekit("run", "net.onnx", "ones.txt", "--json").json["results"] == [
        {"source": "ones.txt", "total": 128}
    ]
    assert edgekit("run", "net.onnx", "ones.txt", "ones.txt", "-o", "out.npz", "--draw", "drawn").status == 0
    with np.load("out.npz") as saved, Image.open("drawn/0001-ones.png") as picture:
        assert (saved["total"].tolist(), picture.size) == ([128, 128], (3, 2))


def test_an_unknown_task_and_wrong_settings_are_named(edgekit):
    save_doubler(name="os:system")
    assert "upgrade edgekit" in edgekit("run", "net.onnx", "ones.txt").error
    save_doubler(repeats="many")
    assert "settings of net.onnx are wrong: repeats" in edgekit("run", "net.onnx", "ones.txt").error
