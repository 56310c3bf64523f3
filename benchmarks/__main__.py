"""The command line of the benchmarks."""

import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from benchmarks import data, measure
from benchmarks.workloads import BATCH, SEQUENCES, SIZE, WORKLOADS, Workload
from containers.machine import usable_cores
from dataloader.runtime.slots import KEPT_BATCHES

_CONTENDERS = ("framefeed", "torch")
_MIB = 1 << 20
_FRAME_BYTES = SIZE * SIZE * 8
_WORKER_BYTES = 64 * _MIB


def compare(root: Path, workload: Workload, rounds: int, effort: float) -> dict[str, Any]:
    measure.in_fresh_process(measure.check, root, workload)
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in _CONTENDERS}
    for _ in range(rounds):
        for name in _CONTENDERS:
            turns[name].append(measure.in_fresh_process(measure.turn, name, root, workload, effort))
    result: dict[str, Any] = {
        name: {figure: statistics.median(turn[figure] for turn in own) for figure in own[0]}
        | {"rates": [turn["rate"] for turn in own]}
        for name, own in turns.items()
    }
    ratio = result["framefeed"]["rate"] / result["torch"]["rate"]
    # Three batches in the making, the one in hand and the one before it.
    in_flight = (KEPT_BATCHES + 1) * BATCH * workload.window * _FRAME_BYTES
    bound = workload.cache_size + in_flight + (usable_cores() + 1) * _WORKER_BYTES
    is_met = ratio >= workload.target and result["framefeed"]["memory"] <= bound
    return result | {
        "ratio": ratio,
        "target": workload.target,
        "memory_bound": bound,
        "met": is_met,
    }


def report(name: str, result: dict[str, Any]) -> str:
    lines = [
        f"{name}: {result['ratio']:.2f}x torch (target {result['target']}x), memory bound "
        f"{result['memory_bound'] / _MIB:,.0f} MiB: {'met' if result['met'] else 'MISSED'}"
    ]
    for contender in _CONTENDERS:
        own = result[contender]
        lines.append(
            f"  {contender:<10}{own['rate']:7,.0f} windows/s ({min(own['rates']):,.0f} to "
            f"{max(own['rates']):,.0f}), p99 wait {own['wait_p99'] * 1000:,.0f} ms, "
            f"memory {own['memory'] / _MIB:,.0f} MiB"
        )
    return "\n".join(lines)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option(
    "--photos",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of photographs and 16-bit depth maps to crop. Repeatable. Default: textures.",
)
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns per contender.")
@click.option("--smoke", is_flag=True, help="Tiny data and runs, to see that it works at all.")
@click.option("--json", "output", type=click.Path(path_type=Path), help="Also write the results.")
def main(
    names: tuple[str, ...], photos: tuple[Path, ...], rounds: int, smoke: bool, output: Path | None
) -> None:
    """Run the workloads NAMES (by default all) beside torch's DataLoader. Exits 1 on a miss."""
    root = data.prepare(list(photos), 2 if smoke else SEQUENCES)
    click.echo(f"{usable_cores()} cores, {'photographs' if photos else 'textures'}, data in {root}")
    results = {}
    for name in names or WORKLOADS:
        workload = replace(WORKLOADS[name], sequences=2, warm_up=1) if smoke else WORKLOADS[name]
        results[name] = compare(root, workload, rounds, effort=0.02 if smoke else 1)
        click.echo(report(name, results[name]))
    if output:
        output.write_text(json.dumps(results, indent=2))
    sys.exit(0 if smoke or all(result["met"] for result in results.values()) else 1)


if __name__ == "__main__":
    main()
