"""Colour and NIR pictures of one made-up scene."""

import numpy as np
from PIL import Image, ImageDraw


def scene(height, width, seed=0):
    """Uint8 BGR and NIR. Shapes have the same edges in both, and shades that are only alike."""
    random = np.random.default_rng(seed)
    picture = Image.new("RGBA", (width, height), (120, 110, 100, 130))
    draw = ImageDraw.Draw(picture)
    for reach in np.geomspace(40, 2, 10 + height * width // 200):
        left, top = random.uniform(-reach, (width, height))
        box = [left, top, *(np.add((left, top), random.uniform(1, 2 * reach, 2)))]
        shades = (random.uniform(30, 210) + random.normal(0, 15, 4)).clip(0, 255)
        (draw.ellipse if random.random() < 0.5 else draw.rectangle)(box, tuple(shades.astype(int).tolist()))
    values = np.asarray(picture)
    return values[..., :3].copy(), values[..., 3].copy()


def save_pairs(folder, count, side=96):
    for kind in ("rgb", "nir"):
        (folder / kind).mkdir(parents=True)
    for index in range(count):
        bgr, nir = scene(side, side + 16, index)
        Image.fromarray(bgr[..., ::-1]).save(folder / "rgb" / f"{index}.png")
        Image.fromarray(nir).save(folder / "nir" / f"{index}.png")
    return folder
