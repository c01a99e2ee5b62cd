"""Uses mpi4py's messages, collectives, windows and files, and writes down what each rank got."""

import json
from importlib import import_module
from pathlib import Path

MPI, numpy = import_module("mpi4py.MPI"), import_module("numpy")
WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
LARGE = 300_000


def messages() -> object:
    note = WORLD.sendrecv({"from": RANK}, NEXT, source=PREVIOUS)
    sent, room = numpy.arange(2 * LARGE) * (RANK + 1), numpy.empty(LARGE, dtype=int)
    every_other, status = MPI.LONG.Create_vector(LARGE, 1, 2).Commit(), MPI.Status()
    request = WORLD.Isend([sent, 1, every_other], NEXT, tag=7)
    WORLD.Mprobe(MPI.ANY_SOURCE, 7).Recv(room, status)
    request.Wait()
    every_other.Free()
    return note, int(room.sum()), status.source, status.tag, status.Get_count(MPI.LONG)


def collectives() -> object:
    sums, columns = numpy.arange(LARGE) + RANK, numpy.empty(SIZE, dtype=int)
    WORLD.Allreduce(MPI.IN_PLACE, sums)
    WORLD.Ialltoall(numpy.arange(SIZE) + 10 * RANK, columns).Wait()
    half = WORLD.Split(RANK % 2, -RANK)
    members = half.allgather(RANK)
    half.Free()
    return int(sums.sum()), columns.tolist(), members, WORLD.scan([RANK]), WORLD.bcast(RANK, 1)


def errors() -> object:
    try:
        WORLD.send(None, SIZE)
    except MPI.Exception as error:
        return error.Get_error_class() == MPI.ERR_RANK
    return None


def window() -> object:
    part = numpy.zeros(LARGE, dtype=int)
    shared = MPI.Win.Create(part, part.itemsize, comm=WORLD)
    shared.Fence()
    shared.Put(numpy.full(LARGE, RANK + 1), NEXT)
    shared.Fence()
    shared.Accumulate(numpy.arange(4), 0)
    shared.Fence()
    shared.Free()
    return part[:5].tolist(), int(part.sum())


def file() -> object:
    blocks, room = MPI.File.Open(WORLD, "blocks", MPI.MODE_CREATE | MPI.MODE_RDWR), bytearray(1000)
    blocks.Write_at_all(RANK * len(room), bytes([RANK + 1]) * len(room))
    blocks.Sync()
    WORLD.Barrier()
    blocks.Sync()
    blocks.Read_at_all(NEXT * len(room), room)
    blocks.Close()
    return sum(room)


if __name__ == "__main__":
    parts = (messages, collectives, errors, window, file)
    results = WORLD.gather({part.__name__: part() for part in parts})
    if RANK == 0:
        Path("results.json").write_text(json.dumps(results, indent=1))
