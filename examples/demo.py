"""Exports a pretrained ResNet-18, dense and with 2:4 sparsity, and writes a report that compares the two.

The weights come from the Hugging Face Hub (47 MB, once). The photographs are installed with scikit-image and
scikit-learn.
"""

import shutil
import tempfile
from pathlib import Path

import skimage
import sklearn
import timm
import torch

import edgekit
from edgekit.bundle import compare_output
from edgekit.profiling.timer import time_calls

MODEL = "resnet18.a1_in1k"
BUNDLE = Path("demo.edgekit")
DENSE_BUNDLE = Path("demo-dense.edgekit")
REPORT = Path("demo.html")
SIDE = 160
"""Half the pixels of the usual 224, so that two exports take little time."""
MAX_ERROR = 0.5
"""These photographs are too few to judge top-1 accuracy, so the budget is on the logits' relative error."""

SKIMAGE = Path(skimage.__file__).parent / "data"
SKLEARN = Path(sklearn.__file__).parent / "datasets" / "images"
FOR_SOLVER = [
    SKIMAGE / "astronaut.png",
    SKIMAGE / "camera.png",
    SKIMAGE / "grass.png",
    SKIMAGE / "hubble_deep_field.jpg",
    SKIMAGE / "ihc.png",
    SKIMAGE / "retina.jpg",
    SKLEARN / "china.jpg",
    SKLEARN / "flower.jpg",
]
HELD_OUT = [SKIMAGE / "chelsea.png", SKIMAGE / "coffee.png", SKIMAGE / "rocket.jpg"]


def folder_of(photographs: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for photograph in photographs:
        shutil.copy(photograph, folder)
    return folder


def export(bundle: Path, *, sparse24: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        report = edgekit.export_model(
            f"timm:{MODEL}",
            bundle,
            calib=folder_of(FOR_SOLVER, Path(scratch, "calib")),
            val=folder_of(HELD_OUT, Path(scratch, "val")),
            sparse24=sparse24,
            max_error=MAX_ERROR,
            preprocessing={"height": SIDE, "width": SIDE},
            progress=True,
        )
    print(
        f"\nWrote {bundle} in {report.seconds:.0f} s: {report.size_bytes / 1e6:.1f} MB, INT8, "
        f"with {report.sparse_share:.0%} of its multiply-adds 2:4."
    )
    (error,) = report.accuracy.output_errors.values()
    print(f"Its error is {error:.2f} over {report.accuracy.samples} crops of the held-out photographs.\n")


def print_closeness(engine: edgekit.Engine, source: torch.nn.Module) -> None:
    classes = timm.data.ImageNetInfo()
    print("The held-out photographs, which the accuracy gate saw and the solver did not:")
    print(f"  {'':12} {'error':6} {'source model':24} bundle")
    for photograph in HELD_OUT:
        x = engine.preprocess(photograph)
        expected, actual = source(torch.from_numpy(x)).numpy(), engine(x)
        names = [classes.index_to_description(y.argmax()).split(",")[0] for y in (expected, actual)]
        print(
            f"  {photograph.name:12} {compare_output(expected, actual).error:<6.2f} {names[0]:24} {names[1]}"
        )
    print("This shows closeness to the source model. It is not an accuracy on ImageNet.")


def print_speed(engine: edgekit.Engine, source: torch.nn.Module) -> None:
    x = engine.preprocess(HELD_OUT[0])
    torch.set_num_threads(engine.threads)
    with edgekit.load(BUNDLE, backend="onnxruntime", threads=engine.threads) as portable:
        latencies = time_calls(
            {
                "source model, PyTorch FP32": lambda: source(torch.from_numpy(x)),
                "bundle, onnxruntime backend": lambda: portable(x),
                "bundle, cpu backend": lambda: engine(x),
            },
            seconds=0.5,
        )
    print("\nMedian time for one picture, on one thread:")
    for name, latency in latencies.items():
        print(f"  {name:28} {latency.p50_ms:6.1f} ms")


def write_report() -> None:
    report = edgekit.profile(
        {"dense INT8": DENSE_BUNDLE, "2:4 INT8": BUNDLE}, HELD_OUT[0], seconds=2, threads=1
    )
    print("\nDense against 2:4:")
    for result in report.results:
        energy = f"{result.energy.mj_per_call:.0f} mJ" if result.energy else "not measured"
        print(f"  {result.name:28} {result.latency.p50_ms:6.1f} ms   energy {energy}")
    print(f"The speed-up is {report.results[1].comparison.speedup}.")
    report.save_html(REPORT)


def main() -> None:
    print(f"Exporting {MODEL} for {SIDE} x {SIDE} pictures, from {len(FOR_SOLVER)} photographs.")
    print(f"The budget is a relative error of {MAX_ERROR}.")
    export(DENSE_BUNDLE, sparse24=False)
    export(BUNDLE, sparse24=True)
    source = timm.create_model(MODEL, pretrained=True).eval()
    with edgekit.load(BUNDLE, backend="cpu", threads=1) as engine, torch.inference_mode():
        print_closeness(engine, source)
        print_speed(engine, source)
    write_report()
    print(f"\nTo see what was done to each layer: .venv/bin/edgekit inspect {BUNDLE}")
    print(f"The report is {REPORT.resolve().as_uri()}")


if __name__ == "__main__":
    try:
        main()
    except edgekit.EdgekitError as error:
        raise SystemExit(f"error: {error}") from None
