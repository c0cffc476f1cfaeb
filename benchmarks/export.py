"""Export's CPU time and peak memory, also as the calibration folder grows."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from edgekit.data.images import find_images


def main(
    calib: Annotated[Path, typer.Argument(help="A folder of pictures.")],
    arguments: Annotated[
        list[str], typer.Argument(help="After --, those of `edgekit export` but for --calib.")
    ],
    pictures: Annotated[
        list[int] | None,
        typer.Option(help="Taken evenly from the folder, some twice if need be. May be repeated."),
    ] = None,
) -> None:
    found = find_images(calib)
    for count in pictures or [len(found)]:
        with tempfile.TemporaryDirectory() as folder:
            for index in range(count if pictures else 0):
                picture = found[index * len(found) // count]
                shutil.copy(picture, Path(folder, f"{index}{picture.suffix}"))
            command = [sys.executable, "-m", "edgekit", "export", "-o", f"{folder}/out.edgekit", *arguments]
            export = subprocess.Popen([*command, "--calib", folder if pictures else calib])
            _, status, usage = os.wait4(export.pid, 0)
        if status:
            raise typer.Exit(1)
        print(f"{count} pictures: {usage.ru_utime + usage.ru_stime:.0f} CPU s, {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    typer.run(main)
