"""Broadcasts a pickled object and a buffer from every rank, through mpi4py."""
import array
import os

from mpi4py import MPI

comm = MPI.COMM_WORLD
for root in range(comm.size):
    model = {"root": root, "weights": [root + i / 7 for i in range(50_000)]}
    assert comm.bcast(model if comm.rank == root else None, root) == model

    numbers = array.array("q", range(root, root + 300_000))
    received = numbers[:] if comm.rank == root else array.array("q", bytes(8 * len(numbers)))
    comm.Bcast(received, root)
    assert received == numbers

os.write(1, f"rank {comm.rank} expects {3 * comm.size}\n".encode())
