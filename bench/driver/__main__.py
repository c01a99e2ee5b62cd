"""The command line."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

from . import applications, libraries, link, plot, report, rows
from .libraries import REPOSITORY, Library, Role
from .measure import Measurer, where


def positive(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description="Compares Weft with Open MPI, MPICH and Intel MPI."
    )
    add = parser.add_argument
    sets = ", ".join(rows.SETS)
    add("rows", nargs="*", default=["headline"], help=f"patterns such as 'shm/*/8', or: {sets}")
    add("--list", action="store_true", help="list the rows of each set")
    add("-l", "--libraries", metavar="A,B", help="these columns only, such as weft,impi,floor")
    add("-p", "--passes", type=int, default=5, help="interleaved passes (default: 5)")
    add("--sample", type=positive, default=20, metavar="MS", help="a sample's length (default: 20)")
    add("--patience", type=positive, default=1, metavar="X", help="scales the cut-off times")
    add("--split", type=positive, metavar="NS", help="a table each for near and far cores")
    add("--nearest", type=positive, metavar="NS", help="leave out samples on nearer cores")
    add("--peers", type=Path, metavar="DIR", help="use DIR/{ompi,mpich,impi} and install nothing")
    add("--weft", type=Path, action="append", metavar="DIR", help="a build; repeat to compare")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a parameter of Weft")
    add("--hosts", metavar="A,B", help="run `link` between this host, A, and B, by ssh")
    add("--interface", metavar="NAME", help="the interface that joins them")
    add("--markdown", type=Path, metavar="FILE", help="write the table here, without its targets")
    add("--compact", type=Path, metavar="FILE", help="write Weft, the best peer and the floor here")
    add("--json", type=Path, metavar="FILE", help="write every sample here")
    add("--plots", type=Path, metavar="DIR", help="write SVG plots here")
    arguments = parser.parse_intermixed_args()
    if arguments.passes < 1:
        parser.error("--passes must be at least 1")
    if bool(arguments.hosts) != bool(arguments.interface):
        parser.error("--hosts and --interface go together")
    if arguments.hosts and arguments.hosts.count(",") != 1:
        parser.error("--hosts takes two names")
    return arguments


def choose(found: list[Library], names: str | None, chosen: list[rows.Row]) -> list[Library]:
    if names:
        known = {library.name for library in found}
        if unknown := set(names.split(",")) - known:
            raise SystemExit(f"no library is called {min(unknown)!r}; there are {sorted(known)}")
        found = [library for library in found if library.name in names.split(",")]
    found = [library for library in found if any(map(library.runs, chosen))]
    if not found:
        raise SystemExit("none of these libraries runs any of these rows")
    for file in (file for library in found for file in library.must_map):
        if not file.exists():
            raise SystemExit(f"{file} is missing; `make` builds Weft's files")
    return found


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for name, members in rows.SETS.items():
            print(f"{name}:", *(row.name for row in members), sep="\n  ")
        return 0
    # An exception, unlike the default action, ends the running job too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))

    chosen = rows.select(arguments.rows)
    peers = (arguments.peers or REPOSITORY / "target/peers").resolve()
    if not arguments.peers:
        subprocess.run([REPOSITORY / "bench/install-peers", peers], check=True)
    builds = [build.resolve() for build in arguments.weft or [REPOSITORY / "target/release"]]
    found = libraries.find(peers, builds, arguments.set)
    if any(row.shape.path in ("link", "incast") for row in chosen):
        real = arguments.hosts and link.Link(arguments.interface, tuple(arguments.hosts.split(",")))
        found += list(link.find(real or link.Link(), found, peers, arguments.set))
    if any(row in rows.SETS["applications"] for row in chosen):
        found += list(applications.find(found))
    columns = choose(found, arguments.libraries, chosen)

    measurer = Measurer(peers / "impi/bin/IMB-P2P", arguments.sample / 1e3, arguments.patience)
    results = measurer.run(chosen, columns, arguments.passes)
    shown = where(results, lambda ns: ns >= (arguments.nearest or 0))
    notes = "".join(f"{note}\n" for note in measurer.notes)
    print(report.page(shown, columns, arguments.split, targets=True) + notes, end="")
    if arguments.markdown:
        page = report.page(shown, columns, arguments.split, targets=False)
        arguments.markdown.write_text(page + notes)
    if arguments.compact:
        arguments.compact.write_text(report.compact(shown, columns, arguments.split))
    if arguments.json:
        arguments.json.write_text(report.as_json(results))
    if arguments.plots:
        plot.write_plots(shown, columns, arguments.plots, arguments.split)

    ours = {library.name for library in columns if library.role is Role.WEFT}
    return any(cells[name].problem for cells in results.values() for name in ours & cells.keys())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench/run: {error}")
