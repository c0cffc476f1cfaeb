"""PSNR and SSIM of fusion by the test protocol, through `Fuser`, beside its baselines.

python -m benchmarks.fusion_quality DATA/val --no-nir edge-no-nir.edgekit --float edge.onnx
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from scipy import stats
from skimage.metrics import structural_similarity

from edgekit.arrays import Array
from edgekit.bundle import open_bundle
from edgekit.cli.output import print_table
from edgekit.models.fusion.pairs import Pair, fingerprint, read_pairs
from edgekit.models.fusion.protocol import darken, psnr
from edgekit.streaming.fuser import SHIPPED, Fuser

NOISES = (2, 4, 6, 8)
USUAL_NOISE = 4
GUIDED_FILTERS = [(radius, softness) for radius in (3, 6) for softness in (30, 300)]

Method = Callable[[Array, Array, float], Array]
Scores = dict[str, list[float]]
"""For each picture, by the name of the case."""


def main(
    data: Annotated[Path, typer.Argument(help="Well-lit pairs in rgb/ and nir/, not trained on.")],
    model: Path = SHIPPED,
    no_nir: Annotated[Path | None, typer.Option(help="From the preset edge-no-nir.")] = None,
    concatenation: Annotated[Path | None, typer.Option(help="From the preset edge-concatenation.")] = None,
    exact: Annotated[Path | None, typer.Option("--float", help="The model's own ONNX file.")] = None,
    backend: Annotated[str, typer.Option(help="For the model itself.")] = "auto",
    quick: Annotated[bool, typer.Option(help="Score the networks at noise 4 alone.")] = False,
    work: Annotated[Path, typer.Option(help="Where scores are kept.")] = Path("build/fusion"),
) -> None:
    pairs = read_pairs(data)
    work.mkdir(parents=True, exist_ok=True)

    def kept(key: bytes, measure: Callable[[], Scores]) -> Scores:
        path = work / f"{fingerprint(pairs)} {hashlib.sha256(key).hexdigest()[:16]}.json"
        if not path.exists():
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def network(path: Path, backend: str, noises: Sequence[int], has_faults: bool) -> Scores:
        def measure() -> Scores:
            with Fuser(path, backend=backend) as fuser:
                return score(lambda *given: fuser.fuse(*given, still=True).image, pairs, noises, has_faults)

        return kept(open_bundle(path).model_bytes() + f"{backend} {noises}".encode(), measure)

    noises = (USUAL_NOISE,) if quick else NOISES
    results = {"fusion": network(model, backend, noises, True)}
    # The others run on ONNX Runtime, which compiles nothing for each picture's size.
    if no_nir:
        results["no NIR"] = network(no_nir, "onnxruntime", noises, False)
    if concatenation:
        results["concatenation"] = network(concatenation, "onnxruntime", noises, True)
    if exact:
        results["fusion in float"] = network(exact, "onnxruntime", (USUAL_NOISE,), False)
    results["guided filter"] = kept(b"guided", lambda: best_guided_filter(pairs))
    results["gain alone"] = kept(b"gain", lambda: score(brightened, pairs, NOISES, False))
    report(results)


def dark_frame(pair: Pair, index: int, noise: int = USUAL_NOISE) -> tuple[Array, float]:
    return darken(pair.colour, noise, np.random.default_rng([index, noise]))


def brightened(dark: Array, nir: Array, gain: float) -> Array:
    return np.rint(dark * gain).clip(0, 255).astype(np.uint8)


def score(method: Method, pairs: Sequence[Pair], noises: Sequence[int], has_faults: bool) -> Scores:
    scores: Scores = defaultdict(list)
    for index, pair in enumerate(pairs):
        for noise in noises:
            dark, gain = dark_frame(pair, index, noise)
            result = method(dark, pair.nir, gain)
            scores[f"noise {noise}"].append(psnr(result, pair.colour))
            scores[f"SSIM {noise}"].append(ssim(result, pair.colour))
            if has_faults and noise == USUAL_NOISE:
                for fault, nir in faulty(pair.nir, pairs[(index + len(pairs) // 2) % len(pairs)].nir):
                    scores[fault].append(psnr(method(dark, nir, gain), pair.colour))
        if has_faults:
            scores["daylight"].append(psnr(method(pair.colour, pair.nir, 1), pair.colour))
    return scores


def ssim(result: Array, truth: Array) -> float:
    pictures = (picture.astype(np.float32) for picture in (result, truth))
    return float(structural_similarity(*pictures, channel_axis=2, data_range=255))


def faulty(nir: Array, other: Array) -> Iterator[tuple[str, Array]]:
    for shift in (2, 6, 24):
        yield f"NIR shifted {shift} px", np.roll(nir, shift, axis=1)
    yield "NIR blank", np.zeros_like(nir)
    yield "NIR of another scene", cv2.resize(other, nir.shape[::-1])


def best_guided_filter(pairs: Sequence[Pair]) -> Scores:
    """Its setting is chosen on each picture with the answer in hand, which flatters it."""
    truths = {id(pair.nir): pair.colour for pair in pairs}

    def method(dark: Array, nir: Array, gain: float) -> Array:
        results = (guided_filter(dark * np.float32(gain), nir, *setting) for setting in GUIDED_FILTERS)
        return max(results, key=lambda result: cv2.PSNR(result, truths[id(nir)]))

    return score(method, pairs, NOISES, False)


def guided_filter(colour: Array, nir: Array, radius: int, softness: float) -> Array:
    """He, Sun and Tang, 2010."""

    def mean(image: Array) -> Array:
        return cv2.blur(image, (2 * radius + 1,) * 2)

    guide = cv2.merge([nir.astype(np.float32)] * 3)
    guide_mean, colour_mean = mean(guide), mean(colour)
    slope = (mean(guide * colour) - guide_mean * colour_mean) / (mean(guide**2) - guide_mean**2 + softness)
    return np.rint(mean(slope) * guide + mean(colour_mean - slope * guide_mean)).clip(0, 255).astype(np.uint8)


def difference(first: Sequence[float], second: Sequence[float]) -> str:
    """Paired over the pictures, with its 95% interval."""
    low, high = stats.ttest_rel(first, second).confidence_interval()
    return f"{(low + high) / 2:+.2f} ({low:+.2f} to {high:+.2f})"


def report(results: dict[str, Scores]) -> None:
    fusion, usual = results["fusion"], f"noise {USUAL_NOISE}"

    def cell(scores: Scores, case: str) -> str:
        return f"{np.mean(scores[case]):.{3 if 'SSIM' in case else 2}f}" if case in scores else ""

    rows = [[case, *(cell(scores, case) for scores in results.values())] for case in sorted(fusion)]
    print_table([["", *results], *rows])
    print(f"\nThe least PSNR of a daylight picture is {min(fusion['daylight']):.1f} dB")
    for name in [name for name in ("no NIR", "concatenation", "fusion in float") if name in results]:
        print(f"\nFusion less {name}, in dB")
        for case in sorted(fusion):
            other = results[name].get(usual if name == "no NIR" and case.startswith("NIR") else case)
            if other and "SSIM" not in case:
                print(f"  {case:24}{difference(fusion[case], other)}")


if __name__ == "__main__":
    typer.run(main)
