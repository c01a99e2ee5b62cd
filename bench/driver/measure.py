"""Launches the jobs, checks which library did the work, and collects the figures."""

import math
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from .job import Job
from .libraries import REPOSITORY, Library, floor_program, two_cores
from .rows import Program, Row, Shape

CUT_OFF, FAILED = "cut off", "failed"
MPI_LIBRARY = re.compile(r"lib(mpi|mpich|weft_mpi)\.so")
UCX_PATHS = re.compile(r"UCX \S+ reaches rank 1 by .*")
IMB_RESULT = re.compile(r"\s*(\d+)\s+\d+\s+([\d.]+)\s")


@dataclass(frozen=True)
class Sample:
    """A figure, and the nanoseconds that a cache line took between the cores before and after."""

    figure: float
    distances: tuple[float, ...]


@dataclass
class Cell:
    """One library's figures for one row, a pass each, or why it has none."""

    samples: list[Sample] = field(default_factory=list)
    problem: str = ""

    @property
    def figure(self) -> float | None:
        figures = [sample.figure for sample in self.samples]
        return median(figures) if figures and not self.problem else None


Results = dict[Row, dict[str, Cell]]


def where(results: Results, fits: Callable[[float], bool]) -> Results:
    """The results, less the samples at whose start or end the distance did not fit."""

    def narrow(cell: Cell) -> Cell:
        return Cell([s for s in cell.samples if all(map(fits, s.distances))], cell.problem)

    return {row: {n: narrow(c) for n, c in cells.items()} for row, cells in results.items()}


def by_distance(results: Results, split: float | None) -> dict[str, Results]:
    """The results as "near" and "far", or whole and unnamed if there is no `split`."""
    if split is None:
        return {"": results}
    return {
        "near": where(results, lambda ns: ns < split),
        "far": where(results, lambda ns: ns >= split),
    }


def distance_now() -> float:
    """For a job that cannot measure the distance itself."""
    cores = ",".join(map(str, two_cores()))
    command = ["taskset", "-c", cores, str(floor_program()), "0.0001", "shm-latency:8"]
    return float(subprocess.check_output(command).split()[-1])


@dataclass
class Measurer:
    imb: Path
    sample_seconds: float
    patience: float  # a factor on each shape's own
    results: Results = field(default_factory=lambda: defaultdict(lambda: defaultdict(Cell)))
    notes: set[str] = field(default_factory=set)
    answers: dict[Shape, tuple[str, float]] = field(default_factory=dict)  # each first, and whose

    def run(self, rows: list[Row], libraries: list[Library], passes: int) -> Results:
        """Each pass visits each shape on each library, starting from a different library."""
        for number in range(passes):
            first = number % len(libraries)
            for shape in dict.fromkeys(row.shape for row in rows):
                for library in libraries[first:] + libraries[:first]:
                    own = [row for row in rows if row.shape == shape and library.runs(row)]
                    if own and sys.stderr.isatty():
                        progress = f"pass {number + 1} of {passes}: {own[0].name} {library.name}"
                        print(f"\x1b[K{progress}", end="\r", file=sys.stderr)
                    self._visit(library, own)
        if sys.stderr.isatty():
            print("\x1b[K", end="", file=sys.stderr)
        return {row: dict(self.results[row]) for row in rows}

    def _visit(self, library: Library, rows: list[Row]) -> None:
        """A row that stops a job is given up, and a new job takes the rows after it."""
        left = [row for row in rows if not self.results[row][library.name].problem]
        while left:
            figures, problem = self._launch(library, left)
            for row, figure in zip(left, figures, strict=False):
                self.results[row][library.name].samples.append(figure)
            if not problem:
                return
            # A job that breaks down after its last result spoils that result.
            stopped = min(len(figures), len(left) - 1)
            lost = len(left) if left[0].shape.program is Program.IMB else stopped + 1
            for row in left[stopped:lost]:
                self.results[row][library.name].problem = problem
            left = left[lost:]

    def _launch(self, library: Library, rows: list[Row]) -> tuple[list[Sample], str]:
        shape = rows[0].shape
        cores = ",".join(map(str, two_cores()[: shape.cores]))
        figures: list[Sample] = []
        with tempfile.TemporaryDirectory() as scratch:
            command = ["taskset", "-c", cores, *self._command(library, rows, Path(scratch))]
            environment = dict(library.environment)
            # In a larger job, the measuring would be the ranks' first contact.
            if shape.ranks <= 8 and shape.cores == 2 and shape.path != "link":
                environment["BENCH_CORES"] = " ".join(map(str, two_cores()))
                environment["BENCH_BALL"] = f"{scratch}/ball"
                Path(scratch, "ball").write_bytes(bytes(4096))
            before = distance_now()
            with Job(command, environment) as job:
                try:
                    self._read(job, shape, figures)
                    problem = "" if job.succeeded() else FAILED
                except TimeoutError:
                    problem = CUT_OFF
                if shape.program is Program.EMPTY and not problem:
                    figures.append(Sample((time.monotonic() - job.started) * 1e3, ()))
            around = (before, distance_now())
            figures = [Sample(sample.figure, sample.distances or around) for sample in figures]
            if figures and library.must_map and shape.program is not Program.SIMULATION:
                assert_identity(library, shape, job.transcript, Path(scratch))
        for line in job.transcript:
            if line.startswith("answer "):
                self._assert_agreement(library, rows[0], float(line.split()[1]))
        self.notes.update(UCX_PATHS.findall("\n".join(job.transcript)))
        if not problem and len(figures) != len(rows):
            problem = FAILED
        if problem == FAILED:
            said = [line for line in job.transcript if not line.startswith("mapped ")]
            print(f"failed: {' '.join(command)}", *said[-15:], sep="\n  ", file=sys.stderr)
        return figures, problem

    def _assert_agreement(self, library: Library, row: Row, answer: float) -> None:
        """Libraries may add in different orders, so the last digits may differ."""
        name, first = self.answers.setdefault(row.shape, (library.name, answer))
        if not math.isclose(answer, first, rel_tol=1e-8):
            raise SystemExit(f"{row.name}: {library.name} computed {answer}, and {name} {first}")

    def _command(self, library: Library, rows: list[Row], scratch: Path) -> list[str]:
        shape = rows[0].shape
        if shape.program is Program.SIMULATION:
            manifest = f"--manifest-path={REPOSITORY}/tests/Cargo.toml"
            return ["cargo", "run", "--quiet", manifest, "--example", "large_job"]
        launcher = library.launcher(shape)
        if shape.program is Program.IMB:
            # IMB-P2P cannot say what it mapped, so the loader does.
            tracing = ["env", "LD_DEBUG=libs", f"LD_DEBUG_OUTPUT={scratch}/loader"]
            sizes = [word for row in rows for word in ("-msgsz", str(row.size))]
            iterations = "20000,100" if shape.ranks <= shape.cores else "100,10"
            options = ["-iter", iterations, "-pause", "0", *sizes]
            return [*launcher, *tracing, str(self.imb), *options, rows[0].kind]
        arguments = [library.argument(row) for row in rows if shape.program is Program.OURS]
        return [*launcher, str(library.benchmark), str(self.sample_seconds), *arguments]

    def _read(self, job: Job, shape: Shape, figures: list[Sample]) -> None:
        patience = shape.patience * self.patience + 10 * self.sample_seconds
        deadline = time.monotonic() + patience
        while (line := job.line(deadline)) is not None:
            if line.startswith("result "):
                words = line.split()
                figures.append(Sample(float(words[2]), tuple(map(float, words[4:]))))
            elif shape.program is Program.IMB and (result := IMB_RESULT.match(line)):
                figures.append(Sample(float(result[2]), ()))
            else:
                continue
            deadline = time.monotonic() + patience


def assert_identity(library: Library, shape: Shape, transcript: list[str], scratch: Path) -> None:
    """Ends the run unless the figures came from one whole job on this very library."""
    if shape.program is Program.IMB:
        trace = "".join(file.read_text() for file in scratch.glob("loader.*"))
        names = re.findall(r"calling init: (.+)", trace)
        whole = f"# #processes = {shape.ranks}"
    else:
        names = [line.removeprefix("mapped ") for line in transcript if line.startswith("mapped ")]
        whole = f"ranks {shape.ranks}"
    mapped = {Path(name).resolve() for name in names}
    wanted = {path.resolve() for path in library.must_map}
    strangers = {path for path in mapped - wanted if MPI_LIBRARY.match(path.name)}
    if strangers:
        raise SystemExit(f"{library.name}: the job mapped {min(strangers)}")
    if wanted - mapped:
        raise SystemExit(f"{library.name}: the job did not map {min(wanted - mapped)}")
    if library.must_say and sum(library.must_say in line for line in transcript) < shape.ranks:
        warnings = "\n".join(line for line in transcript if " warn " in line)
        raise SystemExit(f"{library.name}: not every rank said {library.must_say!r}\n{warnings}")
    if not any(line.split(" (")[0].strip() == whole for line in transcript):
        raise SystemExit(f"{library.name}: the job did not have {shape.ranks} ranks")
