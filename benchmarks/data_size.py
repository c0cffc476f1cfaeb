"""Export's time and peak memory as the calibration folder grows. Pictures are repeated under new names."""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path
from typing import Annotated

import typer

from edgekit.data.images import find_images


def main(
    calib: Annotated[Path, typer.Argument(help="A folder of pictures.")],
    arguments: Annotated[
        list[str], typer.Argument(help="After --, those of `edgekit export` but for --calib.")
    ],
    pictures: Annotated[list[int], typer.Option(help="May be repeated.")],
) -> None:
    for count in pictures:
        with tempfile.TemporaryDirectory() as folder:
            for index, picture in zip(range(count), cycle(find_images(calib))):
                shutil.copy(picture, Path(folder, f"{index}{picture.suffix}"))
            command = [sys.executable, "-m", "edgekit", "export", *arguments, "--calib", folder]
            export = subprocess.Popen([*command, "-o", f"{folder}/out.edgekit"], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(export.pid, 0)
        if status:
            raise typer.Exit(1)
        print(f"{count} pictures: {usage.ru_utime + usage.ru_stime:.0f} CPU s, {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    typer.run(main)
