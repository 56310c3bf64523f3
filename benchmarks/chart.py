"""The ratios as a bar chart in SVG."""

from html import escape
from typing import Any

from benchmarks.contenders import CONTENDERS, module_of

_WIDTH, _MARGIN, _TOP, _ROW = 860, 24, 76, 40
_BARS_LEFT, _LONGEST_BAR = 290, 370
_INK, _FAINT, _OURS, _THEIRS = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def _text(x: float, y: float, words: str, size: int, colour: str, bold: str = "") -> str:
    head = f'<tspan font-weight="bold" fill="{_INK}">{escape(bold)}</tspan>' if bold else ""
    style = f'font-size="{size}" fill="{colour}"'
    return f'<text x="{x:.0f}" y="{y}" {style}>{head}{escape(words)}</text>'


def _bar(y: int, length: float, height: int, colour: str) -> str:
    return (
        f'<rect x="{_BARS_LEFT}" y="{y}" width="{length:.1f}" height="{height}" fill="{colour}"/>'
    )


def _times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1}f}\N{MULTIPLICATION SIGN}"


def svg(results: dict[str, Any]) -> str:
    rows = {name: result for name, result in results["workloads"].items() if "ratio" in result}
    unit = _LONGEST_BAR / max([1, *(result["ratio"] for result in rows.values())])
    height, machine = _TOP + _ROW * len(rows) + 8, results["machine"]
    hardware = ", ".join(filter(None, [f"{machine['cores']} cores", machine["gpu"]]))
    note = f"{hardware}; medians of {results['rounds']}; longer is faster"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="Helvetica, Arial, sans-serif">',
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="white"/>',  # for dark pages
        _text(_MARGIN, 34, "", 17, _INK, "framefeed (blue) beside the rival named (grey)"),
        _text(_MARGIN, 54, note, 12, _FAINT),
    ]
    for row, (name, result) in enumerate(rows.items()):
        y, ratio = _TOP + _ROW * row, result["ratio"]
        rival = CONTENDERS[module_of(result["against"])].title
        parts += [
            _text(_MARGIN, y + 11, "", 14, _INK, name),
            _text(_MARGIN, y + 26, result["what"], 12, _FAINT),
            _bar(y, ratio * unit, 17, _OURS),
            _bar(y + 19, unit, 7, _THEIRS),
            _text(_BARS_LEFT + ratio * unit + 8, y + 13, f" {rival}", 13, _FAINT, _times(ratio)),
        ]
        if other := result.get("ratio_to_batch_reader"):
            words = f"{_times(other)} if it has a hand-written batch reader"
            parts.append(_text(_BARS_LEFT + unit + 8, y + 28, words, 11, _FAINT))
    return "\n".join([*parts, "</svg>\n"])
