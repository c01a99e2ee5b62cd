"""SVG plots: figures over message size, and a summary of the set `patterns`."""

import importlib
import math
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from .libraries import BUILD, Library
from .measure import Results, by_distance
from .report import compare, figure_of
from .rows import SETS, Row, size_name

FEWEST_SIZES = 4
COLOURS = {
    "weft": "#d62728",
    "ompi": "#1f77b4",
    "ompi-ucx": "#17becf",
    "mpich": "#2ca02c",
    "mpich-ucx": "#bcbd22",
    "impi": "#9467bd",
    "floor": "#7f7f7f",
}
BAR_COLOURS = {"": "#d62728", "near": "#d62728", "far": "#f2a2a2"}
LONGEST_BAR = 2
PLACES = {
    "shm": "Two ranks, shared memory",
    "4-ranks": "Four ranks on two cores",
    "tcp": "Two ranks, TCP",
}
PATTERNS = {
    "latency": "Ping-pong",
    "halo": "Halo exchange",
    "allreduce": "Allreduce",
    "iallreduce": "Non-blocking allreduce",
    "alltoall": "All-to-all",
    "sparse": "Sparse exchange",
}


def load_matplotlib() -> Any:
    """Only plots need matplotlib, so it is installed on first use."""
    home = BUILD / "matplotlib"
    if not (home / "bin/fonttools").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        pip = [str(home / "bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "matplotlib"], check=True)
    sys.path[:0] = map(str, home.glob("lib/*/site-packages"))
    importlib.import_module("matplotlib.figure")
    return importlib.import_module("matplotlib")


def series(results: Results) -> dict[str, list[Row]]:
    """The groups of rows that differ only in size."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(results, key=lambda row: row.size):
        if row.size:
            size = (size_name(row.size), str(row.size))
            groups["-".join(part for part in row.name.split("/") if part not in size)].append(row)
    return {title: rows for title, rows in groups.items() if len(rows) >= FEWEST_SIZES}


def write_plots(
    results: Results, libraries: list[Library], directory: Path, split: float | None
) -> None:
    """A file for each series, with two panels if there is a `split`, and one for `patterns`."""
    groups = series(results)
    summarised = all(row in results for row in SETS["patterns"])
    if not groups and not summarised:
        raise SystemExit(
            "nothing to plot: the sets `patterns`, `sizes`, `sweep` and `imb` have plots"
        )

    matplotlib = load_matplotlib()
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft"})
    directory.mkdir(parents=True, exist_ok=True)
    parts = by_distance(results, split)
    for title, rows in groups.items():
        figure = matplotlib.figure.Figure(figsize=(5.6 * len(parts), 4), layout="constrained")
        all_axes = figure.subplots(ncols=len(parts), sharey=True, squeeze=False)[0]
        for axes, (distance, part) in zip(all_axes, parts.items(), strict=True):
            draw_series(axes, f"{title}, {distance}" if distance else title, rows, part)
        figure.savefig(directory / f"{title}.svg", metadata={"Date": None})
    if summarised:
        figure = matplotlib.figure.Figure(figsize=(8, 6 + 1.5 * len(parts)), layout="constrained")
        draw_summary(figure, parts, libraries)
        figure.savefig(directory / "patterns.svg", metadata={"Date": None})


def draw_series(axes: Any, title: str, rows: list[Row], results: Results) -> None:
    sizes = [row.size for row in rows]
    for name in sorted({name for row in rows for name in results[row]}):
        figures = [figure_of(results[row].get(name)) for row in rows]
        style = ".:" if name == "floor" else ".-"
        axes.plot(sizes, figures, style, label=name, color=COLOURS.get(name))
    across = "sends outstanding" if rows[0].kind == "outstanding" else "message size, bytes"
    axes.set(title=title, xlabel=across, ylabel=rows[0].unit, xscale="log")
    axes.set_yscale("linear" if rows[0].higher_is_better else "log")
    axes.set_xticks(sizes[::2], [size_name(size) for size in sizes[::2]])
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.grid(alpha=0.3)
    axes.legend()


def in_words(row: Row) -> str:
    if row.kind == "outstanding":
        return f"{row.size:,} sends outstanding"
    size = size_name(row.size)
    in_bytes = f"{size} B" if size.isdigit() else f"{size[:-1]} {size[-1]}iB"
    return f"{PATTERNS[row.kind]}, {in_bytes}"


def draw_summary(figure: Any, parts: dict[str, Results], libraries: list[Library]) -> None:
    """A panel for each kind of job, and a bar for each row and distance."""
    groups = [[row for row in SETS["patterns"] if row.name.startswith(f"{p}/")] for p in PLACES]
    all_axes = figure.subplots(len(groups), sharex=True, height_ratios=list(map(len, groups)))
    thickness = 0.8 / len(parts)
    for axes, title, rows in zip(all_axes, PLACES.values(), groups, strict=True):
        for index, (distance, part) in enumerate(parts.items()):
            ratios = [compare(row, part[row], libraries).ratio for row in rows]
            places = [at - 0.4 + (index + 0.5) * thickness for at in range(len(rows))]
            lengths = [0 if math.isnan(ratio) else min(ratio, LONGEST_BAR) for ratio in ratios]
            colour = BAR_COLOURS[distance]
            bars = axes.barh(places, lengths, thickness, color=colour, label=f"cores {distance}")
            labels = ["no figure" if math.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios]
            axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=1)
        axes.margins(x=0.08)
        axes.set_yticks(range(len(rows)), map(in_words, rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[-1].set_xlabel("Weft's time over the fastest other MPI's. Under 1, Weft is faster.")
    if len(parts) > 1:
        figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
