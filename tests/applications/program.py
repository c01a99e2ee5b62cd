"""A program that others wrote, and one run of it."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from contents import Contents

HERE = Path(__file__).resolve().parent
SECONDS = 300


class Failure(Exception):
    """A run failed, or its result is not the other library's."""


@dataclass(frozen=True)
class Program:
    name: str
    title: str
    command: list[str]
    read: Callable[[Path], Contents]
    same: str  # what the table says if all is well; it may name what `read` found
    mpiexec: list[str]  # the launcher of the library that it was built for
    environment: dict[str, str] = field(default_factory=dict)
    preparation: list[list[str]] = field(
        default_factory=list
    )  # serial commands that make its input
    tolerance: float = 0  # relative, for sums that the libraries add in different orders

    def run(self, launcher: list[str], directory: Path) -> Contents:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        failure = Failure(f"Fails: see {directory}/log")
        for command in (*self.preparation, [*launcher, *self.command]):
            with (directory / "log").open("a") as log:
                ended = subprocess.run(
                    ["timeout", str(SECONDS), *command],
                    cwd=directory,
                    env=os.environ | self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    check=False,
                )
            if ended.returncode != 0:
                raise failure
        if not (found := self.read(directory)):
            raise failure
        return found

    def differences(self, found: Contents, expected: Contents) -> list[str]:
        def agree(one: object, other: object) -> bool:
            if isinstance(one, float) and isinstance(other, float):
                return math.isclose(one, other, rel_tol=self.tolerance)
            return one == other

        return sorted(
            key for key in found | expected if not agree(found.get(key), expected.get(key))
        )


def debian_version(root: Path, package: str) -> str:
    """The makers' version of a package that is unpacked in `root`."""
    return re.split(r"\.git|[-+]", (root / f"{package}.version").read_text())[0]
