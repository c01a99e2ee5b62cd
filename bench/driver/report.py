"""The table, for a terminal or a Markdown page, and the raw figures as JSON."""

import json
import math
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from .libraries import Library, Role
from .measure import Cell, Results, by_distance
from .rows import Row

LEGEND = (
    "Medians. A ratio is Weft's figure over the best peer's: lower is better for times and memory,"
    " higher for rates.\nBuffers come from the C library's allocator, or from MPI_Alloc_mem in"
    " `imb` rows.\nIn `touched` and `imb` rows, and those of the sets `patterns` and `sizes`, the"
    " program writes what it sends and reads what it receives, and that is timed too."
)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Linux {platform.release()}"


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def figure_of(cell: Cell | None) -> float:
    return math.nan if cell is None or cell.figure is None else cell.figure


def text_of(cell: Cell | None) -> str:
    if cell is None:
        return ""
    return cell.problem or ("no sample" if cell.figure is None else number(cell.figure))


@dataclass(frozen=True)
class Comparison:
    """Weft beside the best peer on one row. An absent figure is NaN."""

    weft: float
    peer: float = math.nan
    peer_name: str = ""

    @property
    def ratio(self) -> float:
        return self.weft / self.peer if self.peer > 0 else math.nan


def compare(row: Row, cells: dict[str, Cell], libraries: list[Library]) -> Comparison:
    weft = figure_of(cells.get("weft"))
    names = {library.name for library in libraries if library.role is Role.PEER}
    peers = {name: cell for name, cell in cells.items() if name in names and not cell.problem}
    # The one that has no sample may be the best.
    if not peers or not all(cell.samples for cell in peers.values()):
        return Comparison(weft)
    figures = [(figure_of(cell), name) for name, cell in peers.items()]
    return Comparison(weft, *(max(figures) if row.higher_is_better else min(figures)))


def ratio_text(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:#.3g}"


def verdict(row: Row, weft: float, peer: float, floor: float) -> str:
    target = row.target
    if target is None:
        return ""
    if target.holds(weft, peer, floor):
        return f"{target.text}: met"
    needed = [weft, peer if target.relative else 0, floor if target.floor != "floor" else 0]
    unknown = any(map(math.isnan, needed))
    return target.text if unknown else f"{target.text}: missed"


def markdown(lines: list[list[str]], words: set[str]) -> str:
    """Padded, so that it reads in a terminal too. Only the columns headed `words` align left."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    columns = [(width, head not in words) for width, head in zip(widths, lines[0], strict=True)]
    rule = ["-" * (width - 1) + (":" if right else "-") for width, right in columns]

    def render(line: list[str]) -> str:
        texts = zip(line, columns, strict=True)
        return " | ".join((t.rjust if right else t.ljust)(width) for t, (width, right) in texts)

    return "".join(f"| {render(line)} |\n" for line in (lines[0], rule, *lines[1:]))


def table(results: Results, libraries: list[Library], targets: bool) -> str:
    """A column for each library."""
    roles = {library.name: library.role for library in libraries}
    names = [name for name in roles if any(name in cells for cells in results.values())]
    names.sort(key=lambda name: (roles[name].value, name))
    lines = [["row", "unit", *names, "ratio", "target"]]
    for row, cells in results.items():
        best = compare(row, cells, libraries)
        floor = figure_of(cells.get(row.target.floor if row.target else "floor"))
        figures = [text_of(cells.get(name)) for name in names]
        judged = verdict(row, best.weft, best.peer, floor)
        lines.append([row.name, row.unit, *figures, ratio_text(best.ratio), judged])
    return markdown([line if targets else line[:-1] for line in lines], {"row", "unit", "target"})


def page(results: Results, libraries: list[Library], split: float | None, targets: bool) -> str:
    """One table, or with `split` one for the cores near each other and one for them far apart."""
    tables = [table(part, libraries, targets) for part in by_distance(results, split).values()]
    if split is not None:
        tables[0] = f"Near: a cache line took under {split:g} ns from core to core.\n\n{tables[0]}"
        tables[1] = f"Far: it took longer.\n\n{tables[1]}"
    return "\n".join([*tables, f"{machine()}. {LEGEND}\n"])


def compact(results: Results, libraries: list[Library], split: float | None) -> str:
    """Weft, the best peer and the floor. With `split`, near and far are side by side."""
    width = 4 if any("floor" in cells for cells in results.values()) else 3
    lines = [["row", "unit"], *([row.name, row.unit] for row in results)]
    for distance, part in by_distance(results, split).items():
        lines[0] += [f"Weft, {distance}" if distance else "Weft", "best peer", "ratio", "floor"][
            :width
        ]
        for line, (row, cells) in zip(lines[1:], part.items(), strict=True):
            best = compare(row, cells, libraries)
            peer = f"{number(best.peer)} {best.peer_name}" if best.peer_name else ""
            weft, floor = text_of(cells.get("weft")), text_of(cells.get("floor"))
            line += [weft, peer, ratio_text(best.ratio), floor][:width]
    return markdown(lines, {"row", "unit", "best peer"})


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
