"""Who is measured: each library, and how to start a job on it."""

import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from .rows import Program, Row, Shape

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCES = REPOSITORY / "bench/c"
BUILD = REPOSITORY / "target/bench"
# Every program has these.
MEASURING_SOURCES = ("measure.c", "distance.c")
MPI_SOURCES = (
    "main.c",
    "kinds.c",
    "data.c",
    "pair.c",
    "depth.c",
    "collective.c",
    "exchange.c",
    "window.c",
    "file.c",
    "resources.c",
    "progress.c",
    "loss.c",
)
FLOOR_SOURCES = (
    "floor.c",
    "floor_pair.c",
    "floor_exchange.c",
    "floor_sum.c",
    "bare.c",
    "data.c",
)
WRITTEN_FLOORS = {
    "shm": ("latency", "halo", "alltoall", "sparse", "allreduce", "iallreduce"),
    "tcp": ("halo", "alltoall"),
}
# Left to itself, UCX also opens and polls every network interface.
UCX_SHM = {"UCX_TLS": "self,sm"}
PROVIDERS = ("shm", "tcp")


class Role(Enum):
    WEFT = auto()
    PEER = auto()
    FLOOR = auto()


@dataclass(frozen=True)
class Library:
    """One column of the table, on one path."""

    name: str
    role: Role
    path: str
    launcher: Callable[[Shape], list[str]]
    benchmark: Path
    must_map: tuple[Path, ...] = ()  # its MPI library comes first
    environment: dict[str, str] = field(default_factory=dict)
    runs_imb: bool = True
    must_say: str = ""  # each rank says it, or the job is not what it should be
    bare: str = ""  # a floor's way, where that is not its path

    def runs(self, row: Row) -> bool:
        shape = row.shape
        if shape.path != self.path:
            return False
        if self.bare:
            return row.kind == "latency" and (self.bare == "tcp" or row.size == 8)
        if self.role is Role.FLOOR and "touched" in row.variants:
            return row.kind in WRITTEN_FLOORS[self.path]
        if self.role is Role.FLOOR:
            # Between two cores, only a word has a bare latency: that of its cache line.
            has_latency = row.kind == "latency" and (self.path == "tcp" or row.size == 8)
            plain = shape == Shape(self.path) and not row.variants
            return plain and (has_latency or row.kind == "bandwidth")
        if self.role is Role.PEER and not shape.peers:
            return False
        # Whatever its transport, Open MPI reaches an allocated window by shared memory.
        if self.name == "ompi" and "allocated" in row.variants and not shape.shares_windows:
            return False
        return self.runs_imb or shape.program is not Program.IMB

    def argument(self, row: Row) -> str:
        way = self.bare or self.path
        return f"{way}-{row.argument}" if self.role is Role.FLOOR else row.argument


def compiled(name: str, sources: tuple[str, ...], flags: list[str]) -> Path:
    """Builds a program, unless it is newer than every source."""
    program = BUILD / name
    newest = max(source.stat().st_mtime for source in SOURCES.iterdir())
    if not program.exists() or program.stat().st_mtime < newest:
        BUILD.mkdir(parents=True, exist_ok=True)
        # GCC takes MPICH's MPI_STATUSES_IGNORE for an array of no length.
        warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-stringop-overflow"]
        files = [str(SOURCES / source) for source in (*sources, *MEASURING_SOURCES)]
        compiler = os.environ.get("CC", "cc")
        # A loop that straddles a line in one ABI's binary would take twice as long there.
        tuning = ["-O3", "-falign-loops=64"]
        subprocess.run([compiler, *tuning, *warnings, *files, "-o", program, *flags], check=True)
    return program


def benchmark_for(prefix: Path, soname: str) -> Path:
    """The benchmark for one ABI. It has no run path, so the launch picks the library."""
    link = [str(prefix / "lib" / soname), "-Wl,--allow-shlib-undefined"]
    return compiled(f"for-{soname}", MPI_SOURCES, ["-isystem", str(prefix / "include"), *link])


def floor_program() -> Path:
    return compiled("floor", FLOOR_SOURCES, [])


def ucx_of(prefix: Path) -> Path | None:
    return next(prefix.glob("lib/**/libucp.so.0"), None)


def on_libfabric(library: Library, libfabric: Path) -> Library:
    """Puts a library of an ofi path on this libfabric, whichever one it came with."""
    named = library.environment.get("OMPI_MCA_opal_common_ofi_provider_include")
    provider = named or library.path.removeprefix("ofi-")
    chosen = {"LD_PRELOAD": str(libfabric), "FI_PROVIDER": provider, "FI_TCP_IFACE": "lo"}
    environment = library.environment | chosen
    return replace(library, must_map=(*library.must_map, libfabric), environment=environment)


def open_mpi(prefix: Path) -> Iterator[Library]:
    def library(name: str, path: str, parameters: dict[str, str], *also: Path) -> Library:
        def launcher(shape: Shape) -> list[str]:
            binding = "core" if shape.ranks <= shape.cores else "none"
            options = ["-n", str(shape.ranks), "--oversubscribe", "--bind-to", binding]
            return [str(prefix / "bin/mpiexec"), *options]

        environment = {f"OMPI_MCA_{key}": value for key, value in parameters.items()} | {
            "LD_LIBRARY_PATH": str(prefix / "lib"),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            **UCX_SHM,
        }
        benchmark = benchmark_for(prefix, "libmpi.so.40")
        must_map = (prefix / "lib/libmpi.so.40", *also)
        return Library(name, Role.PEER, path, launcher, benchmark, must_map, environment, False)

    yield library("ompi", "shm", {"pml": "ob1", "btl": "self,sm"})
    yield library("ompi", "tcp", {"pml": "ob1", "btl": "self,tcp", "btl_tcp_if_include": "lo"})
    if ucx := ucx_of(prefix):
        over_ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
        yield from (library("ompi-ucx", path, over_ucx, ucx) for path in ("shm", "ucx"))
    # It refuses a provider that reaches no other host, as shm, and cannot listen on bare tcp.
    over_ofi = {"pml": "cm", "mtl": "ofi", "opal_common_ofi_provider_include": "tcp;ofi_rxm"}
    yield library("ompi", "ofi-tcp", over_ofi | {"btl": "self"})


def under_hydra(name: str, path: str, prefix: Path, benchmark: Path, **settings: str) -> Library:
    def launcher(shape: Shape) -> list[str]:
        command = [str(prefix / "bin/mpiexec.hydra"), "-n", str(shape.ranks)]
        # Intel's launcher binds unasked.
        if name != "impi" and shape.ranks <= shape.cores:
            command += ["-bind-to", "user:" + ",".join(map(str, two_cores()))]
        return command

    search = f"{prefix / 'bin'}:{os.environ['PATH']}"
    environment = {"LD_LIBRARY_PATH": str(prefix / "lib"), "PATH": search, **settings}
    must_map = (prefix / "lib/libmpi.so.12",)
    return Library(name, Role.PEER, path, launcher, benchmark, must_map, environment)


def mpich(prefix: Path, benchmark: Path) -> Iterator[Library]:
    yield under_hydra("mpich", "shm", prefix, benchmark, **UCX_SHM)
    ofi = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    ucx = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
    yield under_hydra("mpich", "tcp", prefix, benchmark, MPIR_CVAR_NOLOCAL="1", **ofi)
    only_ofi = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"}
    for provider in PROVIDERS:
        yield under_hydra("mpich", f"ofi-{provider}", prefix, benchmark, **only_ofi)
    # The UCX inside MPICH's wheel cannot connect on loopback.
    if (prefix / "lib/libucp.so.0").exists():
        yield under_hydra("mpich-ucx", "tcp", prefix, benchmark, MPIR_CVAR_NOLOCAL="1", **ucx)


def intel_mpi(prefix: Path, benchmark: Path) -> Iterator[Library]:
    home = {"I_MPI_ROOT": str(prefix), "FI_PROVIDER_PATH": str(prefix / "lib")}
    tcp = {"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    yield under_hydra("impi", "shm", prefix, benchmark, I_MPI_FABRICS="shm", **home)
    yield under_hydra("impi", "tcp", prefix, benchmark, **tcp, **home)


def weft(
    name: str, build: Path, settings: list[str], benchmark: Path, ucx: Path | None
) -> Iterator[Library]:
    def library(path: str, plugin: str, options: list[str], ucx: Path | None = None) -> Library:
        def launcher(shape: Shape) -> list[str]:
            unshared = [] if shape.shares_windows else ["pml.share_windows=false"]
            own = [word for setting in unshared + settings for word in ("--set", setting)]
            return [str(build / "weft"), "run", "-n", str(shape.ranks), *options, *own]

        must_map = (build / "libweft_mpi.so", build / plugin, *([ucx] if ucx else []))
        # At this level the log tells which paths UCX chose.
        environment = {"WEFT_LOG": "info", **UCX_SHM} if path == "ucx" else {}
        if ucx:
            environment["LD_LIBRARY_PATH"] = str(ucx.parent)
        return Library(name, Role.WEFT, path, launcher, benchmark, must_map, environment)

    yield library("shm", "libweft_plugin_shm.so", [])
    yield (tcp := library("tcp", "libweft_plugin_tcp.so", ["--transports", "tcp"]))
    yield from (replace(tcp, name=f"{name}-tcp", path=path) for path in ("relay", "encrypted"))
    encrypt = ["--transports", "tcp", "--set", "transport.tcp.encrypt=true"]
    yield library("encrypted", "libweft_plugin_tcp.so", encrypt)
    relay = library("relay", "libweft_plugin_relay.so", ["--transports", "relay"])
    gateway = [str(REPOSITORY / "bench/through-gateway"), str(build / "weft")]
    yield replace(relay, launcher=lambda shape: [*gateway, *relay.launcher(shape)])
    offload = ["--transports", "mx", "--set", "pml.matching=native"]
    yield library("ucx", "libweft_optional_mx.so", offload, ucx)
    for provider in PROVIDERS:
        options = ["--transports", "ofi", "--set", f"transport.ofi.provider={provider}"]
        yield library(f"ofi-{provider}", "libweft_optional_ofi.so", options)


def floor(path: str) -> Library:
    def launcher(shape: Shape) -> list[str]:
        return ["env", f"BENCH_RANKS={shape.ranks}"]

    return Library("floor", Role.FLOOR, path, launcher, floor_program())


def find(peers: Path, builds: list[Path], settings: list[str]) -> list[Library]:
    """Every library. One binary runs on Weft, MPICH and Intel MPI."""
    if not (peers / "mpich/lib/libmpi.so.12").exists():
        raise SystemExit(f"{peers}/mpich holds no MPICH; bench/install-peers {peers} installs it")
    benchmark = benchmark_for(peers / "mpich", "libmpi.so.12")
    found: list[Library] = []
    for index, build in enumerate(builds):
        name = f"weft-{index + 1}" if index else "weft"
        found += weft(name, build, settings, benchmark, ucx_of(peers / "ompi"))
    if (peers / "ompi").exists():
        found += open_mpi(peers / "ompi")
    found += mpich(peers / "mpich", benchmark)
    if (peers / "impi").exists():
        found += intel_mpi(peers / "impi", benchmark)
    libfabric = next((peers / "mpich").glob("lib/**/libfabric.so.1"))
    found = [on_libfabric(it, libfabric) if it.path.startswith("ofi-") else it for it in found]
    return found + [floor(path) for path in ("shm", "tcp")]


def two_cores() -> list[int]:
    """The first two CPUs that we may use and that share no core, if there are such."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise SystemExit("the benchmark needs two CPUs")

    def siblings(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()

    return [first, next((cpu for cpu in others if siblings(cpu) != siblings(first)), others[0])]
