"""Triplets drawn over their picture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from edgekit.arrays import Array

if TYPE_CHECKING:
    from edgekit.tasks.scenes.graph import Thing, Triplet

_LONG_SIDE = 960
_TEXT, _LINE, _MARGIN, _ARROWHEAD = 15, 22, 12, 9
_PAPER = (24, 24, 24)


def draw_graph(triplets: Sequence["Triplet"], picture: Image.Image | None) -> Image.Image:
    things = list(dict.fromkeys(thing for triplet in triplets for thing in (triplet.subject, triplet.object)))
    size = picture.size if picture else np.max([(1, 1), *(thing.box[2:] for thing in things)], axis=0)
    zoom, font = _LONG_SIDE / max(size), ImageFont.load_default(_TEXT)
    width, height = (max(round(zoom * side), 1) for side in size)
    lines = [str(triplet) for triplet in triplets] or ["No triplets"]
    panel = round(max(map(font.getlength, lines))) + 2 * _MARGIN
    canvas = Image.new("RGB", (width + panel, max(height, _LINE * len(lines) + 2 * _MARGIN)), _PAPER)
    if picture:
        canvas.paste(picture.resize((width, height)))
    draw = ImageDraw.Draw(canvas)

    for thing in things:
        draw.rectangle((zoom * np.array(thing.box)).tolist(), outline=_colour(thing), width=2)
    for triplet in triplets:
        start, end = (zoom * np.reshape(end.box, (2, 2)).mean(0) for end in (triplet.subject, triplet.object))
        _arrow(draw, start, end, _colour(triplet.subject))
    for thing in things:
        corner = max(zoom * thing.box[0], 0), max(zoom * thing.box[1] - _TEXT - 3, 0)
        draw.text(corner, str(thing), _colour(thing), font, stroke_width=2, stroke_fill=_PAPER)
    for row, line in enumerate(lines):
        colour = _colour(triplets[row].subject) if triplets else "white"
        draw.text((width + _MARGIN, _MARGIN + row * _LINE), line, colour, font)
    return canvas


def _colour(thing: "Thing") -> tuple[int, ...]:
    """Steps of the golden angle keep neighbours apart."""
    return ImageColor.getrgb(f"hsl({thing.index * 137.5 % 360}, 100%, 68%)")


def _arrow(draw: ImageDraw.ImageDraw, start: Array, end: Array, colour: tuple[int, ...]) -> None:
    along = (end - start) / max(float(np.linalg.norm(end - start)), 1)
    across = np.array([-along[1], along[0]])
    start, end = start + 3 * across, end + 3 * across  # So that the arrow back does not hide this one.
    base, half = end - _ARROWHEAD * along, across * _ARROWHEAD / 2
    draw.line([*start, *base], colour, 2)
    draw.polygon([*end, *(base + half), *(base - half)], colour)
