"""What is measured: every row, the sets that rows belong to, and their targets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
INCAST_RATE = 400  # megabits a second
UNITS = {"latency": "µs", "rate": "M/s", "bandwidth": "GB/s", "strided": "GB/s"}


class Program(Enum):
    """What gives a row's figure."""

    OURS = auto()  # the C benchmark
    EMPTY = auto()  # the wall time of the C benchmark with no rows
    IMB = auto()  # Intel's IMB-P2P
    SIMULATION = auto()  # tests/examples/large_job.rs


@dataclass(frozen=True)
class Shape:
    """A kind of job. Rows of one shape share a launch."""

    path: str = "shm"
    ranks: int = 2
    cores: int = 2
    program: Program = Program.OURS
    apart: str = ""  # keeps rows that would disturb each other in separate launches
    patience: float = 4  # seconds without a result before the job is cut off
    peers: bool = True
    shares_windows: bool = True  # if not, an allocated window is reached by the path too


@dataclass(frozen=True)
class Target:
    """A rule on Weft's figure, the best peer's and the floor's. An absent figure is NaN."""

    text: str
    holds: Callable[[float, float, float], bool]
    relative: bool = True
    floor: str = "floor"  # the column that stands for the floor


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    name: str
    shape: Shape
    kind: str
    size: int
    unit: str
    variants: tuple[str, ...] = ()
    target: Target | None = None

    @property
    def argument(self) -> str:
        """How the C benchmark names it."""
        return ":".join((self.kind, str(self.size), *self.variants))

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


def at_most(factor: float) -> Target:
    return Target(f"≤ {factor:g}×", lambda weft, peer, _: weft <= factor * peer)


def at_least(factor: float) -> Target:
    return Target(f"≥ {factor:g}×", lambda weft, peer, _: weft >= factor * peer)


def under(limit: float) -> Target:
    return Target(f"≤ {limit:g}", lambda weft, _, __: weft <= limit, relative=False)


def or_floor(target: Target, text: str, near: Callable[[float, float], bool]) -> Target:
    return Target(
        f"{target.text} or {text}",
        lambda weft, peer, floor: target.holds(weft, peer, floor) or near(weft, floor),
    )


def or_near_floor(target: Target) -> Target:
    return or_floor(target, "1.1× floor", lambda weft, floor: weft <= 1.1 * floor)


def size_name(size: int) -> str:
    for unit, letter in ((GIB, "G"), (MIB, "M"), (KIB, "K")):
        if size >= unit and size % unit == 0:
            return f"{size // unit}{letter}"
    return str(size)


def pair(path: str, kind: str, size: int, target: Target | None = None) -> Row:
    name = f"{path}/{kind}/{size_name(size)}"
    return Row(name, Shape(path), kind, size, UNITS[kind], target=target)


def variant(row: Row, *variants: str) -> Row:
    return replace(row, name="/".join((row.name, *variants)), variants=variants, target=None)


def deep(kind: str, depth: int) -> Row:
    factor = {"posted": 0.6, "unexpected": 0.6, "any-source": 0.02}.get(kind)
    target = at_most(factor) if factor and depth == 8192 else None
    return Row(f"depth/{kind}/{depth}", Shape(), kind, depth, "µs", target=target)


def start(name: str, shape: Shape, target: Target | None = None) -> Row:
    return Row(name, replace(shape, program=Program.EMPTY), "start", 0, "ms", target=target)


def shm_rows() -> Iterator[Row]:
    near = or_floor(at_most(0.7), "floor + 40 ns", lambda weft, floor: weft <= floor + 0.04)
    yield pair("shm", "latency", 8, near)
    yield pair("shm", "latency", KIB, at_most(0.8))
    yield pair("shm", "latency", 64 * KIB, at_most(0.8))
    yield pair("shm", "rate", 8, at_least(2.5))
    yield pair("shm", "bandwidth", MIB, at_least(1.4))
    yield pair("shm", "strided", 256 * KIB, at_least(1.3))


def tcp_rows() -> Iterator[Row]:
    wide = or_floor(at_least(1.1), "0.95× floor", lambda weft, floor: weft >= 0.95 * floor)
    yield pair("tcp", "latency", 8, or_near_floor(at_most(0.9)))
    yield pair("tcp", "rate", 8, at_least(5))
    yield pair("tcp", "bandwidth", MIB, wide)


def headline() -> Iterator[Row]:
    yield from shm_rows()
    yield from (deep(kind, 8192) for kind in ("posted", "unexpected", "any-source"))
    yield Row("one-core/latency/8", Shape(cores=1), "latency", 8, "µs", target=at_most(0.8))
    yield from tcp_rows()
    yield start("start/2", Shape(), at_most(0.25))


def pattern(where: str, kind: str, size: int, factor: float | None = None) -> Row:
    """A row on written buffers. `where` is a path, or `4-ranks` for four that share two cores."""
    shape = Shape(ranks=4, patience=8) if where == "4-ranks" else Shape(where)
    target = or_near_floor(at_most(factor)) if factor else None
    if kind == "latency":
        return replace(variant(pair(where, kind, size), "touched"), target=target)
    name = f"{where}/{kind}/{size_name(size)}"
    return Row(name, shape, kind, size, "µs", ("touched",), target)


def outstanding(path: str, sends: int) -> Row:
    shape = Shape(path, apart="outstanding", patience=6)
    return Row(f"{path}/outstanding/{sends}", shape, "outstanding", sends, "µs", target=at_most(1))


def patterns() -> Iterator[Row]:
    for where in ("shm", "4-ranks"):
        yield pattern(where, "halo", 256 * KIB, 0.9)
        yield pattern(where, "halo", 2 * MIB, 0.9)
        yield pattern(where, "allreduce", MIB, 0.8)
        yield pattern(where, "allreduce", 8, 0.8)
        yield pattern(where, "iallreduce", 8, 0.9)
        yield pattern(where, "alltoall", 256 * KIB, 0.9)
        yield pattern(where, "sparse", 8, 0.9)
    yield pattern("shm", "latency", 8, 0.7)
    yield pattern("shm", "latency", KIB, 0.8)
    yield pattern("shm", "latency", 64 * KIB, 0.8)
    yield pattern("tcp", "halo", 256 * KIB, 0.9)
    yield pattern("tcp", "alltoall", 256 * KIB, 0.9)
    yield from (outstanding(path, sends) for path in ("shm", "tcp") for sends in (20_000, 200_000))


def sizes() -> Iterator[Row]:
    small = [8, 64, 256, KIB, 4 * KIB]
    large = [16 * KIB << power for power in range(9)]
    for where in ("shm", "4-ranks"):
        for kind in ("halo", "allreduce", "alltoall"):
            yield from (pattern(where, kind, size) for size in small + large)
        for kind in ("iallreduce", "sparse"):
            yield from (pattern(where, kind, size) for size in small)
    yield from (pattern("shm", "latency", size) for size in sorted([*small, 512, 2 * KIB, *large]))
    for kind in ("halo", "alltoall"):
        yield from (pattern("tcp", kind, size) for size in large)
    for path in ("shm", "tcp"):
        yield from (outstanding(path, sends) for sends in (2000, 20_000, 64_000, 200_000))


def applications() -> Iterator[Row]:
    for where, ranks in (("shm", 2), ("4-ranks", 4)):
        for kind, size, unit in (("lammps", 256, "µs"), ("petsc", 64, "ms")):
            for build in ("mpich", "ompi") if kind == "petsc" else ("ompi",):
                shape = Shape(f"{kind}-{build}", ranks, patience=8)
                yield Row(f"{where}/{kind}/{build}-build", shape, kind, size, unit)


def buffers() -> Iterator[Row]:
    yield from (variant(row, "touched") for row in (*shm_rows(), *tcp_rows()))


def depth() -> Iterator[Row]:
    for kind in ("posted", "any-source", "any-tag", "unexpected"):
        yield from (deep(kind, count) for count in (64, 8192))


def sweep() -> Iterator[Row]:
    for path in ("shm", "tcp"):
        for kind in ("latency", "bandwidth"):
            rows = [pair(path, kind, 1 << power) for power in range(3, 23)]
            yield from rows
            yield from (variant(row, "touched") for row in rows)


def imb() -> Iterator[Row]:
    for kind, ranks in (("PingPong", 2), ("Unirandom", 2), ("Stencil2D", 4)):
        shape = Shape(ranks=ranks, program=Program.IMB, apart=kind)
        for size in (0, *(1 << power for power in range(23))):
            name = f"imb/{kind}/{size_name(size)}"
            yield Row(name, shape, kind, size, "µs", target=at_most(1.05))


def collectives() -> Iterator[Row]:
    for ranks in (2, 8):
        shape, prefix = Shape(ranks=ranks, patience=8), f"{ranks}-ranks"
        yield Row(f"{prefix}/barrier", shape, "barrier", 0, "µs", target=at_most(1))
        for kind in ("broadcast", "allreduce", "alltoall"):
            for size in (8, MIB):
                name = f"{prefix}/{kind}/{size_name(size)}"
                yield Row(name, shape, kind, size, "µs", target=at_most(1))


def windows() -> Iterator[Row]:
    for path in ("shm", "tcp"):
        for memory in ("created", "allocated"):
            shape = Shape(path, apart=memory, patience=10, shares_windows=path == "shm")
            variants = (memory,) if memory == "allocated" else ()
            for name, kind, size, unit, target in (
                ("put/8", "put", 8, "µs", at_most(0.9)),
                ("get/8", "get", 8, "µs", at_most(0.9)),
                ("fetch-and-op/8", "fetch-and-op", 8, "µs", at_most(0.9)),
                ("put/1M", "put", MIB, "µs", at_most(1.05)),
                ("computing", "fetch-computing", 8, "ms", under(1)),
                ("loss", "loss-window", 8, "%", under(1)),
            ):
                name = f"windows/{path}/{memory}/{name}"
                yield Row(name, shape, kind, size, unit, variants, target)


def files() -> Iterator[Row]:
    for path in ("shm", "tcp"):
        shape = Shape(path, apart="files", patience=30)
        for kind, size in (("interleaved", 64 * MIB), ("contiguous", 256 * MIB)):
            name = f"files/{path}/{kind}/{size_name(size)}"
            yield Row(name, shape, f"{kind}-write", size, "GB/s", target=at_least(1))


def flood() -> Iterator[Row]:
    shape = Shape(apart="growth", patience=15)
    yield Row("flood/growth/1G", shape, "flood-growth", GIB, "MiB", target=under(80))
    yield Row("flood/last-first/128M", replace(shape, apart="last"), "last-first", 128 * MIB, "s")


def endurance() -> Iterator[Row]:
    blocked = Shape(apart="blocked", patience=15)
    yield Row("blocked/cpu", blocked, "blocked-cpu", 0, "%", target=under(1))
    steady = Shape(apart="steady", patience=120, peers=False)
    yield Row("steady/growth/1e8", steady, "steady-growth", 10**8, "MiB", target=under(1))


def progress() -> Iterator[Row]:
    for path in ("shm", "tcp"):
        shape = Shape(path, apart="progress", patience=10)
        for name, kind, size, unit, target in (
            ("burst/median", "burst-median", 8, "ms", under(2)),
            ("burst/p99", "burst-p99", 8, "ms", None),
            ("wait/transfer/64M", "transfer-wait", 64 * MIB, "ms", under(1)),
            ("wait/iallreduce/16M", "iallreduce-wait", 16 * MIB, "ms", under(1)),
            ("loss/idle", "loss-idle", 0, "%", under(0.5)),
            ("loss/posted", "loss-posted", 0, "%", under(1)),
        ):
            yield Row(f"progress/{path}/{name}", shape, kind, size, unit, target=target)


def scale() -> Iterator[Row]:
    for ranks in (16, 64, 256):
        shape = Shape(ranks=ranks, patience=10 + ranks / 8)
        contact = at_most(2) if ranks <= 64 else None
        yield start(f"start/{ranks}", shape)
        yield Row(f"{ranks}-ranks/first-contact", shape, "first-contact", 8, "s", (), contact)
        yield Row(f"{ranks}-ranks/memory", shape, "memory-per-rank", 8, "MiB")
    simulated = Shape(program=Program.SIMULATION, patience=300, peers=False)
    yield Row("simulated/100000-ranks/memory", simulated, "large-job", 0, "MiB", target=under(16))


def mx() -> Iterator[Row]:
    yield pair("ucx", "latency", 8, at_most(1))
    yield pair("ucx", "rate", 8, at_least(1))
    yield pair("ucx", "bandwidth", MIB)


def ofi() -> Iterator[Row]:
    for path in ("ofi-shm", "ofi-tcp"):
        yield pair(path, "latency", 8, at_most(1))
        yield pair(path, "rate", 8, at_least(1))
        yield pair(path, "bandwidth", MIB)


def link() -> Iterator[Row]:
    shape, attached = Shape("link", patience=10), "weft-tcp-attached"
    quick = Target("≤ 0.5×, 1.25× floor", lambda we, peer, floor: we <= min(peer / 2, 1.25 * floor))
    no_slower = Target("≤ 1.05× attached", lambda we, _, tcp: we <= 1.05 * tcp, False, attached)
    no_less = Target("≥ 0.95× attached", lambda we, _, tcp: we >= 0.95 * tcp, False, attached)
    powers = [1 << power for power in range(3, 23)]
    rows = [
        *(pair("link", "latency", size, quick if size == 8 else no_slower) for size in powers),
        Row("link/allreduce/8", shape, "allreduce", 8, "µs", target=at_most(0.5)),
        pair("link", "rate", 8, no_less),
        *(pair("link", "bandwidth", size, no_less) for size in powers),
    ]
    yield from (replace(row, shape=shape) for row in rows)


def relay() -> Iterator[Row]:
    near = Target("≤ 2.5× tcp", lambda we, _, tcp: we <= 2.5 * tcp, False, "weft-tcp")
    wide = Target("≥ 1 or 0.5× tcp", lambda we, _, tcp: we >= 1 or we >= tcp / 2, False, "weft-tcp")
    yield pair("relay", "latency", 8, near)
    yield pair("relay", "bandwidth", MIB)
    yield pair("encrypted", "latency", 8)
    yield pair("encrypted", "bandwidth", MIB, wide)


def incast() -> Iterator[Row]:
    shape = Shape("incast", ranks=17, patience=60, peers=False)
    full = Target(f"≥ 0.8 × {INCAST_RATE}", lambda weft, _, __: weft >= 0.8 * INCAST_RATE, False)
    yield Row("incast/16/1M", shape, "incast", MIB, "Mbit/s", target=full)


SETS = {
    rows.__name__: list(rows())
    for rows in (
        headline,
        patterns,
        sizes,
        applications,
        buffers,
        depth,
        sweep,
        imb,
        collectives,
        windows,
        files,
        flood,
        endurance,
        progress,
        scale,
        mx,
        ofi,
        link,
        relay,
        incast,
    )
}


def select(names: list[str]) -> list[Row]:
    """The rows of the named sets, and those whose names fit a shell pattern."""
    known: dict[str, Row] = {}
    for rows in SETS.values():
        for row in rows:
            known.setdefault(row.name, row)
    chosen: dict[str, Row] = {}
    for name in names:
        rows = SETS.get(name) or [row for row in known.values() if fnmatchcase(row.name, name)]
        if not rows:
            raise SystemExit(f"no set or row is called {name!r}; --list shows them")
        chosen.update((row.name, known[row.name]) for row in rows)
    return list(chosen.values())
