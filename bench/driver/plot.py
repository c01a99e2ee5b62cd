"""SVG plots over message size."""

import importlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from .libraries import BUILD
from .measure import Results, where
from .report import figure_of
from .rows import Row, size_name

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


def write_plots(results: Results, directory: Path, split: float | None) -> None:
    """One file for each group of rows that differ only in size. With `split`, it has two panels."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(results, key=lambda row: row.size):
        if row.size:
            groups["-".join((row.name.split("/")[0], row.kind, *row.variants))].append(row)
    groups = {title: rows for title, rows in groups.items() if len(rows) >= FEWEST_SIZES}
    if not groups:
        raise SystemExit("nothing to plot: the sets `sweep` and `imb` have rows over message size")

    matplotlib = load_matplotlib()
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft"})
    directory.mkdir(parents=True, exist_ok=True)
    panels = {"": results}
    if split is not None:
        panels = {
            ", near": where(results, lambda ns: ns < split),
            ", far": where(results, lambda ns: ns >= split),
        }
    for title, rows in groups.items():
        figure = matplotlib.figure.Figure(figsize=(5.6 * len(panels), 4), layout="constrained")
        all_axes = figure.subplots(ncols=len(panels), sharey=True, squeeze=False)[0]
        for axes, (suffix, shown) in zip(all_axes, panels.items(), strict=True):
            draw(axes, title + suffix, rows, shown)
        figure.savefig(directory / f"{title}.svg", metadata={"Date": None})


def draw(axes: Any, title: str, rows: list[Row], results: Results) -> None:
    sizes = [row.size for row in rows]
    for name in sorted({name for row in rows for name in results[row]}):
        figures = [figure_of(results[row].get(name)) for row in rows]
        style = ".:" if name == "floor" else ".-"
        axes.plot(sizes, figures, style, label=name, color=COLOURS.get(name))
    axes.set(title=title, xlabel="message size, bytes", ylabel=rows[0].unit, xscale="log")
    axes.set_yscale("linear" if rows[0].higher_is_better else "log")
    axes.set_xticks(sizes[::2], [size_name(size) for size in sizes[::2]])
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.grid(alpha=0.3)
    axes.legend()
