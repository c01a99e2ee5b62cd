"""The table, for a terminal or a Markdown page, and the raw figures as JSON."""

import json
import math
import platform
import re
from pathlib import Path

from .libraries import Library, Role
from .measure import Cell, Results, where
from .rows import Row

LEGEND = (
    "Medians. A ratio is Weft's figure over the best peer's: lower is better for times and memory,"
    " higher for rates.\nBuffers come from the C library's allocator, or from MPI_Alloc_mem in"
    " `imb` rows.\nIn `touched` and `imb` rows the program writes what it sends"
    " and reads what it receives, and that is timed too."
)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Linux {platform.release()}"


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def figure_of(cell: Cell | None) -> float:
    return math.nan if cell is None or cell.figure is None else cell.figure


def text_of(cell: Cell) -> str:
    return cell.problem or ("no sample" if cell.figure is None else number(cell.figure))


def best_peer(row: Row, cells: dict[str, Cell], roles: dict[str, Role]) -> float:
    peers = [cell for name, cell in cells.items() if roles[name] is Role.PEER]
    # The one that has no sample may be the best.
    if any(not cell.samples and not cell.problem for cell in peers):
        return math.nan
    figures = [cell.figure for cell in peers if cell.figure is not None]
    return (max if row.higher_is_better else min)(figures, default=math.nan)


def verdict(row: Row, weft: float, peer: float, floor: float) -> str:
    target = row.target
    if target is None:
        return ""
    if target.holds(weft, peer, floor):
        return f"{target.text}: met"
    needed = [weft, peer if target.relative else 0, floor if target.floor != "floor" else 0]
    unknown = any(map(math.isnan, needed))
    return target.text if unknown else f"{target.text}: missed"


def table(results: Results, libraries: list[Library]) -> str:
    """Markdown, padded so that it reads in a terminal too."""
    roles = {library.name: library.role for library in libraries}
    names = [name for name in roles if any(name in cells for cells in results.values())]
    names.sort(key=lambda name: (roles[name].value, name))
    lines = [["row", "unit", *names, "ratio", "target"]]
    for row, cells in results.items():
        shown = {name: text_of(cell) for name, cell in cells.items()}
        weft = figure_of(cells.get("weft"))
        floor = figure_of(cells.get(row.target.floor if row.target else "floor"))
        peer = best_peer(row, cells, roles)
        ratio = f"{weft / peer:#.3g}" if peer > 0 and not math.isnan(weft) else ""
        figures = [shown.get(name, "") for name in names]
        lines.append([row.name, row.unit, *figures, ratio, verdict(row, weft, peer, floor)])

    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    numeric = [2 <= column < len(widths) - 1 for column in range(len(widths))]
    columns = list(zip(widths, numeric, strict=True))
    lines.insert(1, ["-" * (width - 1) + (":" if right else "-") for width, right in columns])

    def render(line: list[str]) -> str:
        texts = zip(line, columns, strict=True)
        return " | ".join((t.rjust if right else t.ljust)(width) for t, (width, right) in texts)

    return "".join(f"| {render(line)} |\n" for line in lines)


def page(results: Results, libraries: list[Library], split: float | None) -> str:
    """One table, or with `split` one for the cores near each other and one for them far apart."""
    if split is None:
        tables = table(results, libraries)
    else:
        near, far = where(results, lambda ns: ns < split), where(results, lambda ns: ns >= split)
        tables = (
            f"Near: a cache line took under {split:g} ns from core to core.\n\n"
            f"{table(near, libraries)}\nFar: it took longer.\n\n{table(far, libraries)}"
        )
    return f"{tables}\n{machine()}. {LEGEND}\n"


def as_json(results: Results) -> str:
    def describe(cell: Cell) -> dict[str, object]:
        return {
            "median": cell.figure,
            "samples": [sample.figure for sample in cell.samples],
            "distances": [sample.distances for sample in cell.samples],
            "problem": cell.problem or None,
        }

    rows = [
        {"row": row.name, "unit": row.unit, "libraries": {n: describe(c) for n, c in cells.items()}}
        for row, cells in results.items()
    ]
    return json.dumps({"format": 1, "machine": machine(), "rows": rows}, indent=1) + "\n"
