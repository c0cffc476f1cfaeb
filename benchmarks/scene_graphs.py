"""Every figure of docs/scene-graphs.md. Models in the work folder are reused, so a run can be resumed."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

import edgekit
from benchmarks import machine
from edgekit.bundle import Estimate
from edgekit.data import read_image
from edgekit.models.scenes.batches import View
from edgekit.models.scenes.detector import detect
from edgekit.models.scenes.detector_training import detector_map50
from edgekit.models.scenes.network import SceneNetwork
from edgekit.models.scenes.prior import count_triplets, frequency_prior
from edgekit.models.scenes.recipe import PARTS, Recipe
from edgekit.models.scenes.scoring import network_hits, run_network
from edgekit.models.scenes.storage import load_network
from edgekit.models.scenes.training import train_scenes
from edgekit.profiling.figures import BATCHES, speedup
from edgekit.profiling.timer import time_calls
from edgekit.tasks.jackknife import subsets, with_interval
from edgekit.tasks.scenes import SceneGrapher
from edgekit.tasks.scenes.annotations import Scene, read_annotations
from edgekit.tasks.scenes.interface import Interface, Mode
from edgekit.tasks.scenes.recall import Hits, Recall, find_hits
from edgekit.tasks.scenes.splits import hold_out

app = typer.Typer(no_args_is_help=True, help=__doc__)
Folder = Annotated[Path, typer.Argument(help="With annotations_train.json and annotations_test.json.")]
Work = Annotated[Path, typer.Option(help="Where the models are kept.")]
Only = Annotated[list[str] | None, typer.Option(help="A row's name. By default, all.")]

MODELS = {model: Recipe(model) for model in PARTS}
HEADS = {
    "reldn": MODELS["reldn"],
    "reldn-plain": Recipe("reldn", without=PARTS["reldn"]),
    "hlnet": MODELS["hlnet"],
    "hlnet-plain": Recipe("hlnet", without=PARTS["hlnet"]),
    "rtpb": MODELS["rtpb"],
    "rtpb-none": Recipe("rtpb", bias="none"),
}
WITH_PICTURES = HEADS | {
    "sparse-rcnn": MODELS["sparse-rcnn"],
    "sparse-rcnn-siamese": Recipe("sparse-rcnn", without=("siamese",)),
}
WITHOUT_PICTURES = HEADS | {f"rtpb-{bias}": Recipe("rtpb", bias=bias) for bias in ("vb", "pb", "eb")}


def chosen(recipes: dict[str, Recipe], only: list[str] | None) -> dict[str, Recipe]:
    return {name: recipes[name] for name in only or recipes}


def recipes_for(data: Path) -> dict[str, Recipe]:
    return WITH_PICTURES if read_annotations(data).has_pictures else WITHOUT_PICTURES


def test_scenes(data: Path) -> list[Scene]:
    return [scene for scene in read_annotations(data, "test").scenes if len(scene.relations)]


def figures(hits: Sequence[Hits], predicates: int) -> np.ndarray:
    """R@20, R@50 and mR@50, on all scenes and on each jackknife subset."""
    top20, top50 = Recall(hits, 20, predicates), Recall(hits, 50, predicates)
    return np.array(
        [list(map(score, subsets(len(hits)))) for score in (top20.plain, top50.plain, top50.mean)]
    )


def line(table: np.ndarray, sign: str = "") -> str:
    def text(score: Estimate) -> str:
        return f"{score.value:{sign}.1f} ({score.low:.1f} to {score.high:.1f})"

    scores = map(with_interval, table.tolist())
    return ", ".join(f"{name} {text(s)}" for name, s in zip(("R@20", "R@50", "mR@50"), scores, strict=True))


def hits_of(
    run: Callable[..., dict], interface: Interface, scenes: Sequence[Scene], mode: Mode
) -> list[Hits]:
    return [find_hits(interface.find(run, *interface.given(scene, mode)), scene) for scene in scenes]


def prior_figures(data: Path, scenes: Sequence[Scene]) -> np.ndarray:
    """The frequency prior of the scenes that the models train on, in PredCls."""
    training = read_annotations(data)
    names = training.vocabulary
    table = (
        frequency_prior(count_triplets(hold_out(training.scenes)[0], names)).log_softmax(-1)[..., 1:].numpy()
    )

    def run(inputs: dict) -> dict:
        labels = inputs["labels"][0]
        objects = labels[:, None] == np.arange(len(names.objects))
        return {
            "corners": inputs["boxes"],
            "objects": objects[None] * 1.0,
            "predicates": table[np.ix_(labels, labels)][None],
        }

    interface = Interface(names, None, MODELS["reldn"].sizes.slots, ("boxes", "labels"))
    return figures(hits_of(run, interface, scenes, "PredCls"), len(names.predicates))


def shared_views(network: SceneNetwork) -> Callable[[Scene], View] | None:
    """In float32. Every model has the first one's detector, so it runs once on each picture."""

    @cache
    @torch.no_grad()
    def view(scene: Scene) -> View:
        inputs, _ = network.interface.feed(*network.interface.given(scene, "SGDet"))
        pyramid, proposals = network.detector(torch.from_numpy(inputs["image"]))
        return View(torch.zeros(0, 4), pyramid, detect(proposals, network.interface.slots))

    return view if network.detector else None


@app.callback()
def one_thread() -> None:
    torch.set_num_threads(1)


@app.command()
def train(data: Folder, work: Work, only: Only = None) -> None:
    """Trains RelDN with the detector, and then the other models and the variants on that detector."""
    work.mkdir(parents=True, exist_ok=True)
    recipes = recipes_for(data)
    for name, recipe in chosen(recipes, only).items():
        if not (work / f"{name}.onnx").exists():
            lender = work / "reldn.safetensors" if recipes is WITH_PICTURES and name != "reldn" else None
            started = time.process_time()
            trained = train_scenes(data, work / f"{name}.onnx", recipe, detector=lender, device="cpu")
            held_out = {mode: round(scores["R@50"].value, 1) for mode, scores in trained.scores.items()}
            print(f"{name}: {time.process_time() - started:.0f} CPU seconds, held-out R@50 {held_out}")
            print(f"  checkpoint scores {trained.outcome.scores}", flush=True)


@app.command()
def quality(data: Folder, work: Work, only: Only = None) -> None:
    """The torch models on the test set, each against the prior and each variant against its full model."""
    scenes, first = test_scenes(data), load_network(work / "reldn.safetensors")
    prior, views = prior_figures(data, scenes), shared_views(first)
    print(f"{len(scenes)} scenes\nfrequency prior PredCls: {line(prior)}")
    if first.detector:
        map50 = detector_map50(first.detector, scenes, first.interface.steps, first.interface.slots)
        print(f"detector mAP50: {map50:.1f}")
    full: dict[tuple[str, Mode], np.ndarray] = {}

    def report(name: str, network: SceneNetwork) -> None:
        for mode in network.interface.modes:
            table = figures(
                network_hits(network, scenes, mode, views), len(network.interface.vocabulary.predicates)
            )
            print(f"{name} {mode}: {line(table)}", flush=True)
            if name in MODELS:
                full[name, mode] = table
            elif (network.recipe.model, mode) in full:
                print(f"  the full model gains {line(full[network.recipe.model, mode] - table, '+')}")
            if mode == "PredCls" and name in MODELS:
                print(f"  over the prior: {line(table - prior, '+')}")

    for name in chosen(recipes_for(data), only):
        network = load_network(work / f"{name}.safetensors")
        report(name, network)
        if name == "sparse-rcnn":
            print(f"  focusing exponents: {network.head.focus.tolist()}")
            network.head.adjustment.zero_()  # It plays no part in training.
            report("sparse-rcnn-adjustment", network)


@app.command()
def engines(data: Folder, work: Work, only: Only = None) -> None:
    """Exports each model with --sparse24, and sets the engine's recall beside torch's."""
    scenes, views = test_scenes(data), shared_views(load_network(work / "reldn.safetensors"))
    for name in chosen(MODELS, only):
        network, bundle = load_network(work / f"{name}.safetensors"), work / f"{name}.edgekit"
        interface, started = network.interface, time.process_time()
        if not bundle.exists():
            report = edgekit.export_model(
                work / f"{name}.onnx", bundle, calib=data, sparse24=True, target="orin"
            )
            print(f"{name}: exported in {time.process_time() - started:.0f} CPU seconds", *report.notes)
        with edgekit.load(bundle, "cpu", threads=1) as engine:
            layers = engine.manifest.layers
            int8 = sum(layer.macs for layer in layers if layer.precision == "int8") / sum(
                layer.macs for layer in layers
            )
            print(f"{name}: {engine.manifest.sparse_share:.0%} 2:4, {int8:.1%} INT8")
            for mode in dict.fromkeys([interface.modes[0], interface.modes[-1]]):
                both = (
                    hits_of(engine.run, interface, scenes, mode),
                    network_hits(network, scenes, mode, views),
                )
                ours, torchs = (figures(hits, len(interface.vocabulary.predicates)) for hits in both)
                print(f"  {mode}: {line(ours)}\n    against torch: {line(ours - torchs, '+')}", flush=True)


@app.command()
def speed(data: Folder, work: Work, only: Only = None, seconds: float = 0.6) -> None:
    """On one thread. The eager model gets whichever memory layout suits it better."""
    print(machine.describe())
    frame = np.asarray(read_image(test_scenes(data)[0].picture))
    large = np.asarray(read_image(test_scenes(data)[0].picture).resize((1920, 1080)))
    for name in chosen(MODELS, only):
        planar, by_pixel = (load_network(work / f"{name}.safetensors") for _ in range(2))
        by_pixel.to(memory_format=torch.channels_last)
        inputs, _ = planar.interface.feed(*planar.interface.given(test_scenes(data)[0], "SGDet"))
        with SceneGrapher(edgekit.load(work / f"{name}.edgekit", threads=1)) as grapher:
            calls = {
                "torch": partial(run_network, planar, inputs),
                "torch, channels last": partial(run_network, by_pixel, inputs),
                f"engine on {grapher.engine.backend}": partial(grapher.engine.run, inputs),
                "SceneGrapher": partial(grapher, frame),
                "SceneGrapher, 1080p": partial(grapher, large),
            }
            latencies = time_calls(calls, seconds=seconds, rounds=BATCHES, pause_s=0)
        peer = min(list(latencies.values())[:2], key=lambda latency: latency.p50_ms)
        for way, latency in latencies.items():
            print(f"{name}, {way}: {latency.p50_ms:.1f} ms, speed-up {speedup(peer, latency)}")


if __name__ == "__main__":
    app()
