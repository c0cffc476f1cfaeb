"""`edgekit profile`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from edgekit.cli.options import (
    BackendOption,
    HostRootOption,
    JsonOption,
    SensorOption,
    ThreadsOption,
    backend_choice,
    positive_option,
)

_COMMAND = "edgekit.command"


class ProfileCommand(TyperCommand):
    """Keeps what follows `--` apart from the files. The parser would drop the `--` and join the two."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def _writable(path: Path | None) -> Path | None:
    """Now, and not after minutes of measuring."""
    if path and (path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK))):
        raise typer.BadParameter(f"{path} is not a file's name in a folder that exists and is writable")
    return path


def _output(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, callback=_writable)


def profile(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE...] [-- COMMAND]", help="Bundles or .onnx files, or a program to meter."
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        positive_option("--seconds", "SECONDS", "Time each model for this long (3), or stop COMMAND then."),
    ] = None,
    rate_hz: Annotated[
        float | None, positive_option("--rate", "HZ", "Pace calls, and count missed deadlines.")
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option("--input", metavar="FILE", help="An image or arrays. By default, synthetic."),
    ] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Print every layer, not only the slowest.")
    ] = False,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    sensor: SensorOption = "auto",
    host_root: HostRootOption = Path("/"),
    budget_watts: Annotated[
        float | None, positive_option("--budget", "WATTS", "Show the headroom to this power.")
    ] = None,
    battery_wh: Annotated[
        float | None, positive_option("--battery", "WH", "Show the hours on this battery.")
    ] = None,
    tegrastats: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Report on a tegrastats log.")
    ] = None,
    interval_ms: Annotated[
        float | None,
        positive_option("--interval", "MS", "Between the log's lines, if they have no time stamps."),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="OLD.json", help="Fail if worse than this earlier --json output.")
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC=PERCENT",
            help="The rise allowed in p50, p90, p99, energy, watts, load or memory. By default, p50=10.",
        ),
    ] = None,
    html: Annotated[Path | None, _output("OUT.html", "Write a self-contained page.")] = None,
    trace: Annotated[Path | None, _output("OUT.json", "Write a trace for Perfetto.")] = None,
    csv: Annotated[Path | None, _output("OUT.csv", "Write the results and the layers as a table.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the latency and energy of models, or the power of a whole application."""
    command: list[str] = context.meta[_COMMAND]
    if [bool(files), bool(command), bool(tegrastats)].count(True) != 1:
        raise typer.BadParameter("give one of FILE..., -- COMMAND and --tegrastats LOG")
    if not files and (rate_hz or inputs or layers or threads or backend != "auto"):
        raise typer.BadParameter("--rate, --input, --layers, --backend and --threads apply only to FILE...")
    if (interval_ms and not tegrastats) or (tegrastats and (seconds or sensor != "auto")):
        raise typer.BadParameter("--interval goes with --tegrastats; --seconds and --sensor do not")
    limits = _limits(limit or [])
    _refuse_overwriting([*(files or ()), inputs, tegrastats, baseline], [html, trace, csv])

    from edgekit.cli.profile_output import finish, say
    from edgekit.profiling import applications, models

    common: dict[str, Any] = {
        "budget_watts": budget_watts,
        "battery_wh": battery_wh,
        "baseline": baseline,
        "limits": limits,
    }
    if tegrastats:
        report = applications.profile_log(tegrastats, interval_s=interval_ms and interval_ms / 1e3, **common)
    else:
        common |= {"sensor": sensor, "host_root": host_root, "progress": say}
        common |= {"seconds": seconds} if seconds else {}
        if files:
            choice = backend_choice(backend)
            report = models.profile(files, inputs, rate_hz=rate_hz, backend=choice, threads=threads, **common)
        else:
            report = applications.profile_command(command, quiet_stdout=as_json, **common)
    finish(report, html=html, trace=trace, csv=csv, as_json=as_json, every_layer=layers)


def _limits(options: list[str]) -> dict[str, float]:
    try:
        return {
            metric: float(percent.rstrip("%")) for metric, percent in (each.split("=") for each in options)
        }
    except ValueError:
        raise typer.BadParameter("expected METRIC=PERCENT, such as p99=20", param_hint="--limit") from None


def _refuse_overwriting(sources: list[Path | None], outputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in sources if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise typer.BadParameter(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())
