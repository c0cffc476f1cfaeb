"""A grid of returns as a picture."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edgekit.tasks.control.grid import Robustness

_CELL_WIDTH, _CELL_HEIGHT = 60, 36
_LEFT, _TOP, _EDGE, _BOTTOM = 90, 64, 20, 60
_LEAST_WIDTH = 520
_COLOURS = np.array([(48, 18, 80), (50, 100, 142), (54, 170, 128), (250, 232, 70)])
"""From the least return to the greatest. They brighten steadily, so they also read in grey."""


def draw_heat_map(found: Robustness, title: str) -> Image.Image:
    """Mass rises upwards, and friction to the right."""
    grid, means = found.grid, found.cell_means
    right, bottom = _LEFT + _CELL_WIDTH * len(grid.frictions), _TOP + _CELL_HEIGHT * len(grid.masses)
    picture = Image.new("RGB", (max(right + _EDGE, _LEAST_WIDTH), bottom + _BOTTOM), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)

    def write(x: float, y: float, text: str, anchor: str = "mm", colour: str = "black") -> None:
        pen.text((x, y), text, colour, font, anchor)

    # A scale that takes in zero keeps a grid of nearly equal returns from looking dramatic.
    scale = np.linspace(min(means.min(), 0), max(means.max(), found.nominal.value, 1e-9), len(_COLOURS))
    for (row, column), value in np.ndenumerate(means):
        x, y = _LEFT + _CELL_WIDTH * column, bottom - _CELL_HEIGHT * (row + 1)
        colour = tuple(round(np.interp(value, scale, channel)) for channel in _COLOURS.T)
        pen.rectangle((x, y, x + _CELL_WIDTH - 2, y + _CELL_HEIGHT - 2), colour)
        ink = "black" if value > scale.mean() else "white"
        write(x + _CELL_WIDTH / 2, y + _CELL_HEIGHT / 2, return_text(value), colour=ink)
    for row, mass in enumerate(grid.masses):
        write(_LEFT - 8, bottom - _CELL_HEIGHT * (row + 0.5), f"{mass:.3g}", "rm")
    for column, friction in enumerate(grid.frictions):
        write(_LEFT + _CELL_WIDTH * (column + 0.5), bottom + 14, f"{friction:.3g}")
    write(8, (_TOP + bottom) / 2, "Mass", "lm")
    write((_LEFT + right) / 2, bottom + 40, f"Friction of {grid.friction_of}")
    write(8, 18, title, "lm")
    write(
        8,
        40,
        f"Mean return at multiples of the nominal task, which gives {return_text(found.nominal.value)}",
        "lm",
    )
    return picture


def return_text(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
