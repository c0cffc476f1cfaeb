"""Writes a before-and-after picture of low-light fusion, with the shipped weights.

The photograph is NASA's, in the public domain, and is installed with scikit-image. Darkness and NIR are both
simulated from it. Real NIR is less like the colour picture, so this shows the idea and is not a measurement.
"""

from pathlib import Path

import numpy as np
import skimage
from PIL import Image, ImageDraw, ImageFont

import edgekit
from edgekit.models.fusion.protocol import darken

PICTURE = Path("demo-fusion.jpg")
PHOTOGRAPH = Path(skimage.__file__).parent / "data" / "astronaut.png"
CROP = (60, 0, 412, 352)
NIR_FROM_BGR = (0.05, 0.3, 0.65)
CAPTION_HEIGHT, GAP = 32, 4


def captioned(panes: dict[str, np.ndarray]) -> Image.Image:
    height, width, _ = next(iter(panes.values())).shape
    sheet = Image.new("RGB", (len(panes) * (width + GAP) - GAP, height + CAPTION_HEIGHT), "#14171c")
    for index, (caption, bgr) in enumerate(panes.items()):
        left = index * (width + GAP)
        sheet.paste(Image.fromarray(bgr[..., ::-1]), (left, 0))
        middle = left + width // 2, height + CAPTION_HEIGHT // 2
        ImageDraw.Draw(sheet).text(middle, caption, "white", ImageFont.load_default(19), anchor="mm")
    return sheet


def main() -> None:
    daylight = np.asarray(Image.open(PHOTOGRAPH).convert("RGB").crop(CROP))[..., ::-1]
    dark, gain = darken(daylight, 4.0, np.random.default_rng(0))
    nir = (255 * (daylight @ NIR_FROM_BGR / 255) ** 0.8).astype(np.uint8)
    # For one picture, compiling the faster cpu backend's kernels would not pay.
    with edgekit.streaming.Fuser(backend="onnxruntime") as fuser:
        fused = fuser(dark, nir, gain)
    panes = {
        "Camera (simulated darkness)": dark,
        "Only brightened": (dark * gain).clip(0, 255).astype(np.uint8),
        "NIR (simulated from colour)": np.dstack([nir] * 3),
        "Fused": fused,
    }
    captioned(panes).save(PICTURE, quality=88)
    print(f"Wrote {PICTURE.resolve().as_uri()}: low-light fusion, with simulated darkness and NIR.\n")


if __name__ == "__main__":
    try:
        main()
    except edgekit.EdgekitError as error:
        raise SystemExit(f"error: {error}") from None
