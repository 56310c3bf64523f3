"""`python -m benchmarks.report RESULTS`: the tables and the chart, without measuring again."""

import json
from pathlib import Path
from typing import Any

import click

from benchmarks import chart
from benchmarks.contenders import title_of
from benchmarks.workloads import OURS

Result = dict[str, Any]

_MIB = 1 << 20


def _figure(rate: float, result: Result) -> str:
    return f"{1 / rate:.2f} s" if result["times_start"] else f"{rate:,.0f}/s"


def _cells(name: str, result: Result) -> list[str]:
    """A contender's title, median, spread, our ratio to it, p99 wait and memory."""
    own, ours = result["contenders"][name], result["contenders"].get(OURS)
    if "skipped" in own:
        return [title_of(name), f"skipped: {own['skipped']}", "", "", "", ""]
    rates = sorted((turn["rate"] for turn in own["turns"]), reverse=result["times_start"])
    return [
        title_of(name),
        _figure(own["rate"], result),
        f"{_figure(rates[0], result)} to {_figure(rates[-1], result)}",
        f"{ours['rate'] / own['rate']:.2f}x" if ours and name != OURS else "",
        f"{own['wait_p99'] * 1000:,.1f} ms" if "wait_p99" in own else "",
        f"{own['memory'] / _MIB:,.0f} MiB",
    ]


def text(name: str, result: Result) -> str:
    if "skipped" in result:
        return f"{name}: skipped: {result['skipped']}"
    facts = []
    if "ratio" in result:
        facts += [f"{result['ratio']:.2f}x {title_of(result['against'])} (goal {result['goal']}x)"]
    if "floor_share" in result:
        facts += [f"{result['floor_share']:.0%} of the floor (goal {result['floor_goal']:.0%})"]
    if "memory_bound" in result:
        added, bound = result["contenders"][OURS]["memory_added"], result["memory_bound"]
        facts += [f"added {added / _MIB:,.0f} MiB (at most {bound / _MIB:,.0f})"]
    if result.get("missed"):
        facts += [f"MISSED: {', '.join(result['missed'])}"]
    rows = [["", "median", "spread", "ratio", "p99 wait", "memory"]]
    rows += [_cells(contender, result) for contender in result["contenders"]]
    lines = ("  {:<32}{:>12}{:>28}{:>9}{:>12}{:>12}".format(*row).rstrip() for row in rows)
    return "\n".join([f"{name}: {'; '.join(facts)}", *lines])


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def markdown(results: Result) -> str:
    """A row for each workload, then one for each contender."""
    summary, details = [], []
    for name, result in results["workloads"].items():
        cells = [f"skipped: {result['skipped']}" if "skipped" in result else "", "", "", ""]
        if "ratio" in result:
            ours, theirs = _cells(OURS, result), _cells(result["against"], result)
            cells = [ours[1], theirs[0], theirs[1], f"**{result['ratio']:.2f}x**"]
        goal = f"{result['goal']}x"
        if "floor_share" in result:
            cells[-1] += f"; {result['floor_share']:.0%} of the floor"
            goal += f"; {result['floor_goal']:.0%}"
        if "ratio_to_batch_reader" in result:
            cells[-1] += f"; {result['ratio_to_batch_reader']:.2f}x a hand-written batch reader"
        if result.get("missed"):
            goal += f" (missed: {', '.join(result['missed'])})"
        summary.append([f"`{name}`", result["what"], *cells, goal])
        details += [[f"`{name}`", *_cells(each, result)] for each in result.get("contenders", ())]
    return "\n".join(
        [
            _table(["Workload", "What", OURS, "Against", "Its median", "Ratio", "Goal"], summary),
            _table(
                ["Workload", "Contender", "Median", "Spread", "Our ratio", "p99 wait", "Memory"],
                details,
            ),
        ]
    )


def draw(results: Result, folder: Path) -> None:
    (folder / "tables.md").write_text(markdown(results))
    (folder / "chart.svg").write_text(chart.svg(results))


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(file: Path) -> None:
    """Print the results in FILE, and write tables.md and chart.svg beside it."""
    results = json.loads(file.read_text())
    for name, result in results["workloads"].items():
        click.echo(text(name, result))
    draw(results, file.parent)


if __name__ == "__main__":
    main()
