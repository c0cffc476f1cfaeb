"""How many of a pretrained detector's daylight detections it recovers in the dark, with fusion and without.

python -m benchmarks.fusion_detector DATA/val
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy import stats
from scipy.optimize import linear_sum_assignment
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from benchmarks.fusion_quality import brightened, dark_frame
from edgekit.arrays import Array
from edgekit.cli.output import print_table
from edgekit.models.fusion.pairs import read_pairs
from edgekit.streaming.fuser import Fuser
from edgekit.tasks.boxes import Detections, overlaps

SURE_SCORE, FOUND_SCORE, LEAST_OVERLAP = 0.7, 0.5, 0.5


def main(
    data: Annotated[Path, typer.Argument(help="Well-lit pairs in rgb/ and nir/, not trained on.")],
    detector: str = "facebook/detr-resnet-50",
    side: Annotated[int, typer.Option(help="The shorter side at which the detector sees a picture.")] = 480,
) -> None:
    steps = AutoImageProcessor.from_pretrained(
        detector, size={"shortest_edge": side, "longest_edge": 2 * side}
    )
    model = AutoModelForObjectDetection.from_pretrained(detector).eval()

    @torch.inference_mode()
    def detect(bgr: Array) -> Detections:
        outputs = model(**steps(bgr[..., ::-1].copy(), return_tensors="pt"))
        (found,) = steps.post_process_object_detection(outputs, FOUND_SCORE, [bgr.shape[:2]])
        return Detections(*(found[part].numpy() for part in ("boxes", "scores", "labels")))

    totals, counts = [], {}
    with Fuser(backend="onnxruntime") as fuser:
        for index, pair in enumerate(read_pairs(data)):
            daylight = detect(pair.colour)
            truth = daylight.select(daylight.scores >= SURE_SCORE)
            if not len(truth):
                continue
            totals.append(len(truth))
            dark, gain = dark_frame(pair, index)
            frames = {
                "fused": fuser(dark, pair.nir, gain),
                "colour alone, through the Fuser": fuser(dark, None, gain),
                "brightened colour": brightened(dark, pair.nir, gain),
                "NIR alone": np.dstack([pair.nir] * 3),
            }
            for name, frame in frames.items():
                found = detect(frame)
                sure = found.select(found.scores >= SURE_SCORE)
                counts.setdefault(name, []).append(
                    (matched(truth, found), len(sure) - matched(sure, daylight))
                )

    print(f"{sum(totals)} daylight detections in {len(totals)} pictures")
    rows = [["", "Recovered", "95% interval", "Not seen in daylight"]]
    for name, pictures in counts.items():
        recovered, spurious = np.transpose(pictures)
        # Whole pictures are resampled, as the objects in one succeed or fail together.
        low, high = stats.bootstrap(
            (recovered, totals), lambda a, b: a.sum() / b.sum(), paired=True, method="percentile", rng=0
        ).confidence_interval
        share = f"{recovered.sum()} ({recovered.sum() / sum(totals):.0%})"
        rows.append([name, share, f"{low:.0%} to {high:.0%}", str(spurious.sum())])
    print_table(rows)


def matched(first: Detections, second: Detections) -> int:
    """Pairs of one class that overlap enough, each box being in at most one."""
    fits = (overlaps(first.boxes, second.boxes) >= LEAST_OVERLAP) & (first.classes[:, None] == second.classes)
    return int(fits[linear_sum_assignment(fits, maximize=True)].sum())


if __name__ == "__main__":
    typer.run(main)
