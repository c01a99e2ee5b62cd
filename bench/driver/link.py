"""The libraries on a link between hosts: network namespaces, or real ones."""

import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .libraries import BUILD, REPOSITORY, Library, Role, compiled, two_cores
from .rows import INCAST_RATE, Shape

AGENT = REPOSITORY / "bench/agent"


@dataclass(frozen=True)
class Link:
    """Without `real_hosts`, each job gets namespaces of its own, and each host one core."""

    interface: str = "link0"
    real_hosts: tuple[str, ...] = ()

    def hosts(self, shape: Shape) -> list[str]:
        return list(self.real_hosts) or [f"10.1.0.{rank + 1}" for rank in range(shape.ranks)]

    @property
    def agent(self) -> str:
        return "ssh" if self.real_hosts else str(AGENT)

    def around(self, shape: Shape, launcher: list[str]) -> list[str]:
        """Puts a launcher on the first host. The program's words follow."""
        if self.real_hosts:
            return launcher
        throttled = ["--hosts", str(shape.ranks), "--rate", f"{INCAST_RATE}mbit"]
        network = throttled if shape.path == "incast" else ["--direct"]
        cores = f"BENCH_CORES={' '.join(map(str, two_cores()))}"
        cluster = ["env", cores, str(REPOSITORY / "scripts/cluster"), *network]
        # Like ssh, the agent joins its words for a shell.
        quoted = ["bash", "-c", 'exec "$0" 10.1.0.1 "${@@Q}"', self.agent]
        return [*cluster, *quoted, *launcher]

    def hydra(self, prefix: Path, flag: str = "-launcher") -> Callable[[Shape], list[str]]:
        def launcher(shape: Shape) -> list[str]:
            remote = [flag, "ssh", f"{flag}-exec", self.agent, "-iface", self.interface]
            places = ["-hosts", ",".join(self.hosts(shape)), "-ppn", "1", "-n", str(shape.ranks)]
            return self.around(shape, [str(prefix / "bin/mpiexec.hydra"), *remote, *places])

        return launcher

    def prterun(self, prefix: Path) -> Callable[[Shape], list[str]]:
        def launcher(shape: Shape) -> list[str]:
            remote = ["--prtemca", "plm_ssh_agent", self.agent, "-x", "LD_LIBRARY_PATH"]
            places = ["--host", ",".join(self.hosts(shape)), "--bind-to", "none"]
            options = [*remote, "--prefix", str(prefix), *places, "-n", str(shape.ranks)]
            return self.around(shape, [str(prefix / "bin/mpiexec"), *options])

        return launcher


def peer(link: Link, on_loopback: Library) -> Library:
    """A peer's tcp column, moved to the link."""
    prefix = on_loopback.must_map[0].parents[1]
    launchers = {"ompi": link.prterun(prefix), "impi": link.hydra(prefix, "-bootstrap")}
    moved = {k: link.interface if v == "lo" else v for k, v in on_loopback.environment.items()}
    launcher = launchers.get(on_loopback.name, link.hydra(prefix))
    return replace(on_loopback, path="link", launcher=launcher, environment=moved)


def weft(link: Link, on_loopback: Library, mpich: Path, settings: list[str]) -> Iterator[Library]:
    build, prefix = on_loopback.must_map[0].parent, BUILD / on_loopback.name
    subprocess.run([REPOSITORY / "mpi/install", build, prefix], check=True)

    def column(suffix: str, path: str, transports: str, *more: str) -> Library:
        places = [f"transport.{name}.interfaces={link.interface}" for name in transports.split(",")]
        pairs = (it.split("=", 1) for it in (f"transports={transports}", *places, *more, *settings))
        environment = {f"WEFT_{key.replace('.', '_').upper()}": value for key, value in pairs} | {
            "LD_LIBRARY_PATH": str(prefix / "lib/weft"),
            "WEFT_PLUGIN_PATH": str(build),
            "WEFT_LOG": "info",
        }
        return replace(
            on_loopback,
            name=on_loopback.name + suffix,
            path=path,
            launcher=link.hydra(mpich),
            must_map=(prefix / "lib/weft/libweft_mpi.so",),
            environment=environment,
            must_say=f"closing xdp ({link.interface} with bypass" if "xdp" in transports else "",
        )

    yield column("", "link", "xdp,tcp")
    yield column("-tcp", "link", "tcp")
    yield column("-tcp-attached", "link", "xdp,tcp", "transport.xdp.priority=0")
    if not link.real_hosts:
        yield column("", "incast", "xdp")
        yield column("-tcp", "incast", "tcp")


def floors(link: Link, mpich: Path) -> Iterator[Library]:
    program = compiled("link-floor", ("link_floor.c", "bare.c", "data.c"), [])
    environment = {"BENCH_LINK": link.interface, "BENCH_FIRST_HOST": link.hosts(Shape())[0]}
    for name, kind in (("floor", "xdp"), ("floor-tcp", "tcp")):
        yield Library(
            name, Role.FLOOR, "link", link.hydra(mpich), program, (), environment, bare=kind
        )


def find(link: Link, local: list[Library], peers: Path, settings: list[str]) -> Iterator[Library]:
    """The columns of the link, from those of tcp on loopback."""
    for library in local:
        if library.path == "tcp" and library.role is Role.WEFT:
            yield from weft(link, library, peers / "mpich", settings)
        elif library.path == "tcp" and library.role is Role.PEER:
            yield peer(link, library)
    yield from floors(link, peers / "mpich")
