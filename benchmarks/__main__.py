"""The command line of the benchmarks."""

import json
import platform
import re
import sys
from pathlib import Path
from typing import Any

import click

from benchmarks import report
from benchmarks.check import WrongData
from benchmarks.compare import Settings, ask, compare
from benchmarks.contenders import CONTENDERS
from benchmarks.options import photos_option
from benchmarks.workloads import WORKLOADS
from containers.machine import usable_cores

_GPU_NAME = "import torch; print(torch.cuda.get_device_name())"


def _processor() -> str:
    """With its family and model, as a virtual machine's name for it may not tell the generation."""
    if not (listing := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    facts = re.findall(r"(?m)^(model name|cpu family|model)\s*: (.*)", listing.read_text())
    return ", ".join(f"{name} {value}" for name, value in dict(facts).items())


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)), metavar="[WORKLOADS]...")
@photos_option
@click.option(
    "--lerobot",
    type=click.Path(exists=True, dir_okay=False),
    help="The Python of an environment with LeRobot. Default: this one.",
)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(CONTENDERS)),
    help="Run only this contender. Repeatable.",
)
@click.option("--all-modes", is_flag=True, help="Also try the peers' other set-ups.")
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns per contender.")
@click.option("--seconds", type=click.FloatRange(min=0), default=4, help="Measured time a turn.")
@click.option("--smoke", is_flag=True, help="Tiny data and runs, to see that it works at all.")
@click.option("--gpu-on-cpu", is_flag=True, hidden=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs/benchmarks",
    show_default=True,
    help="The folder for results.json, tables.md and chart.svg.",
)
def main(
    names: tuple[str, ...],
    photos: tuple[Path, ...],
    lerobot: str | None,
    only: tuple[str, ...],
    all_modes: bool,
    rounds: int,
    seconds: float,
    smoke: bool,
    gpu_on_cpu: bool,
    out: Path,
) -> None:
    """Run the WORKLOADS (by default all) beside the peers. Exits 1 if a goal is missed."""
    workloads = {name: WORKLOADS[name] for name in names or WORKLOADS}
    wants_gpu = not gpu_on_cpu and any(workload.needs_gpu for workload in workloads.values())
    gpu = ask(sys.executable, _GPU_NAME) if wants_gpu else None
    settings = Settings(
        photos=list(photos),
        rounds=rounds,
        seconds=0 if smoke else seconds,
        only=only,
        all_modes=all_modes,
        lerobot=lerobot or sys.executable,
        gpu="cpu" if gpu_on_cpu else "cuda" if gpu else None,
        smoke=smoke,
    )
    results: dict[str, Any] = {
        "machine": {
            "processor": _processor(),
            "cores": usable_cores(),
            "gpu": gpu,
            "python": platform.python_version(),
        },
        "pictures": "photographs" if photos else "textures",
        "rounds": rounds,
        "seconds": settings.seconds,
        "smoke": smoke,
        "workloads": {},
    }
    click.echo(f"{usable_cores()} cores, {results['pictures']}; rates are windows a second")
    out.mkdir(parents=True, exist_ok=True)
    for name, workload in workloads.items():
        try:
            results["workloads"][name] = result = compare(workload, settings)
        except WrongData as error:
            raise click.ClickException(f"{name}: {error}") from None
        click.echo(report.text(name, result))
        # After each workload, so that a run that is cut short leaves what it has.
        (out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
        report.draw(results, out)
    click.echo(f"results.json, tables.md and chart.svg are in {out}")
    is_missed = any(result.get("missed") for result in results["workloads"].values())
    sys.exit(1 if is_missed and not smoke else 0)


if __name__ == "__main__":
    main(max_content_width=100)
