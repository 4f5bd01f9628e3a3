"""Draws the networks of a saved run: each one's speed-up over its peer, as a bar.

python -m bench.chart build/bench/results.json > networks.svg
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

_WIDTH, _NAME_WIDTH, _LONGEST_BAR = 900, 330, 360
_TOP, _ROW_HEIGHT = 56, 22
_WINS, _LOSES, _FAINT = "#1b7a43", "#c62828", "#646c76"


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> None:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    SubElement(parent, tag, named).text = text


def draw(gpu: str, rows: list[dict[str, Any]]) -> Element:
    height = _TOP + _ROW_HEIGHT * len(rows) + 12
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {height}")
    svg.set("style", "font: 13px sans-serif")
    _add(svg, "rect", width=_WIDTH, height=height, fill="#fff")
    heading = f"Speed-up over PyTorch on one {gpu}: compiled FP16, or FP32 without tensor cores"
    _add(svg, "text", heading, x=12, y=24, font_weight="bold")

    unit = _LONGEST_BAR / max(1, *(row["speedup"] for row in rows))
    for index, row in enumerate(rows):
        top, length = _TOP + _ROW_HEIGHT * index, round(unit * row["speedup"])
        colour = _WINS if row["speedup"] >= 1 else _LOSES
        figures = f"{row['speedup']:.1f}x, {row['us']:,.0f} against {row['peer_us']:,.0f} µs"
        _add(svg, "text", row["name"], x=_NAME_WIDTH - 8, y=top + 13, text_anchor="end")
        _add(svg, "rect", x=_NAME_WIDTH, y=top, width=length, height=17, fill=colour)
        _add(svg, "text", figures, x=_NAME_WIDTH + max(length, round(unit)) + 6, y=top + 13)

    even = _NAME_WIDTH + round(unit)
    _add(svg, "line", x1=even, x2=even, y1=_TOP - 6, y2=height - 10, stroke="#1c2128")
    _add(svg, "text", "PyTorch", x=even, y=_TOP - 10, text_anchor="middle", fill=_FAINT)
    return svg


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.chart",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("results", type=Path, help="a file that `python -m bench` wrote")
    file = parser.parse_args().results
    try:
        results = json.loads(file.read_bytes())
        suites = [suite for suite in results["suites"] if suite["suite"] in ("networks", "zoo")]
        rows = [row for suite in suites for row in suite["rows"] if row["speedup"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"error: {file} is not a file of the benchmark's results: {error}")
    if not rows:
        sys.exit(f"error: {file} has no network that was timed beside its peer")
    sys.stdout.buffer.write(ElementTree.tostring(draw(results["machine"]["gpu"], rows)) + b"\n")


if __name__ == "__main__":
    main()
