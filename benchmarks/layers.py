"""The time of each kernel of a bundle on the `cpu` backend, against the hardware's limit."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import typer

from benchmarks.machine import describe, peak_gmacs
from edgekit.bundle import open_bundle
from edgekit.data import synthetic_inputs
from edgekit.runtime import cpu
from edgekit.runtime.cache import cache_folder
from edgekit.runtime.session import Placement


def least_ms(step: Placement, peaks: dict[bool, float], threads: int) -> float:
    """If only its multiplies took time, at the peak rate. A 2:4 layer does half of them."""
    multiplies = step.macs / 2 if "2:4" in step.kernel else step.macs
    return multiplies / (peaks[not step.kernel.startswith("int8")] * threads * 1e6)


def main(bundle: Path, threads: int = 1, runs: int = 50) -> None:
    opened = open_bundle(bundle)
    feed = synthetic_inputs(opened.manifest.inputs, opened.manifest.preprocessing)
    session = cpu.open_session(opened, threads=threads, cache_dir=cache_folder())
    timings = [session.time_layers(list(feed.values())) for _ in range(runs)]
    peaks = {is_float: peak_gmacs(is_float) for is_float in (False, True)}
    print(f"{describe()}; peak per core {peaks[False]:.0f} GMAC/s in INT8 and {peaks[True]:.0f} in float\n")
    medians = 1e3 * np.median([[seconds for _, seconds in timing] for timing in timings], axis=0)
    rows, totals = [], defaultdict[str, np.ndarray](lambda: np.zeros(3))
    for (step, _), milliseconds in zip(timings[0], medians, strict=True):
        figures = np.array([milliseconds, step.macs, least_ms(step, peaks, threads)])
        rows.append((step.kernel, step.nodes[0] if step.nodes else "", figures))
        totals[step.kernel] += figures
    rows += [(kernel, "(all)", figures) for kernel, figures in totals.items()]
    rows.append(("(all)", "(all)", np.sum(list(totals.values()), axis=0)))
    print(f"{'kernel':17}{'ms':>8}{'GMAC/s':>8}{'of limit':>9}  layer")
    for kernel, layer, (milliseconds, macs, least) in rows:
        rates = f"{macs / milliseconds / 1e6:8.0f}{least / milliseconds:9.0%}" if macs else " " * 17
        print(f"{kernel:17}{milliseconds:8.3f}{rates}  {layer}")


if __name__ == "__main__":
    typer.run(main)
