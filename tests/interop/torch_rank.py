"""One rank of test_torch.py: torch_rank.py SCENARIO FOLDER. It checks what it can itself, and
leaves the rest in the folder."""

import contextlib
import io
import json
import os
import runpy
import signal
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import muster.torch

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(sys.argv[2])


class Model(nn.Module):
    """Has buffers, a sparse gradient, several buckets, and a layer that only rank 1 uses."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 16, sparse=True)
        self.body = nn.Sequential(
            nn.Linear(16, 600), nn.BatchNorm1d(600), nn.Tanh(), nn.Linear(600, 600), nn.Tanh()
        )
        self.rare = nn.Linear(600, 600)
        self.head = nn.Linear(600, 1)

    def forward(self, words):
        hidden = self.body(self.words(words))
        return self.head(self.rare(hidden) if dist.get_rank() == 1 else hidden)


def train(name):
    torch.manual_seed(dist.get_rank())  # so the ranks agree only if rank 0's weights reach them
    model = DistributedDataParallel(Model(), find_unused_parameters=True, bucket_cap_mb=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(torch.randint(20, (32,))), torch.randn(32, 1)).backward()
        optimizer.step()
    state = {key: value.numpy() for key, value in model.module.state_dict().items()}
    np.savez(FOLDER / f"{name}-{dist.get_rank()}.npz", **state)


def record(name, value):
    (FOLDER / f"{name}.json").write_text(json.dumps(value))


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def of_rank(rank, dtype=torch.float32):
    return (torch.arange(6).reshape(2, 3) + 10 * rank).to(dtype)


def each(dtype=torch.float32):
    return [of_rank(rank, dtype) for rank in range(dist.get_world_size())]


def check_reductions(rank, size):
    for op, dtype, expected in (
        (dist.ReduceOp.SUM, torch.bfloat16, sum(each(torch.bfloat16))),
        (dist.ReduceOp.SUM, torch.complex64, sum(each(torch.complex64))),
        (dist.ReduceOp.AVG, torch.float16, of_rank(1, torch.float16)),
        (dist.ReduceOp.MIN, torch.bool, of_rank(0, torch.bool)),
        (dist.ReduceOp.MAX, torch.int8, of_rank(size - 1, torch.int8)),
        (dist.ReduceOp.PRODUCT, torch.float64, torch.stack(each(torch.float64)).prod(0)),
        (dist.ReduceOp.BXOR, torch.long, of_rank(0).long() ^ of_rank(1).long() ^ of_rank(2).long()),
    ):
        tensor = of_rank(rank, dtype).T
        dist.all_reduce(tensor, op)
        same(tensor, expected.T)

    scalar, empty = torch.tensor(float(rank), requires_grad=True), torch.empty(0, 2)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in (scalar, empty)]
    same(works[0].get_future().wait()[0].item(), 3.0)
    assert works[1].wait()
    assert works[1].is_completed()

    tensors = [of_rank(rank), of_rank(rank)[0]]
    dist.all_reduce_coalesced(tensors)
    same(tensors, [sum(each()), sum(each())[0]])

    tensor = of_rank(rank)
    dist.reduce(tensor, 1)
    same(tensor, sum(each()) if rank == 1 else of_rank(rank))

    with torch.inference_mode():
        output = torch.empty(2, 3)
        dist.reduce_scatter(output, [share * rank for share in each()])
    same(output, of_rank(rank) * 3)
    output = torch.empty(2, 3)
    dist.reduce_scatter_tensor(output, torch.cat(each()) + rank, dist.ReduceOp.MAX)
    same(output, of_rank(rank) + 2)


def check_a_callback_may_wait_for_a_collective(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    first = dist.all_reduce(of_rank(rank), async_op=True).get_future()
    same(first.then(again).wait(), 3 * sum(each()))


def check_moves(rank, size):
    for dtype in (torch.int32, torch.bfloat16, torch.float8_e4m3fn):
        tensor = of_rank(rank, dtype).T
        dist.broadcast(tensor, 2)
        same(tensor.float(), of_rank(2, dtype).T.float())

    outputs = [torch.empty(2, 3) for _ in range(size)]
    dist.all_gather(outputs, of_rank(rank))
    same(outputs, each())
    outputs = [torch.empty(other) for other in range(size)]
    dist.all_gather(outputs, torch.ones(rank))
    same(outputs, [torch.ones(other) for other in range(size)])
    output = torch.empty(2 * size, 3)
    dist.all_gather_into_tensor(output, of_rank(rank))
    same(output, torch.cat(each()))
    lists = [[torch.empty(2, 3), torch.empty(3)] for _ in range(size)]
    dist.all_gather_coalesced(lists, [of_rank(rank), of_rank(rank)[1]])
    same(lists, [[tensor, tensor[1]] for tensor in each()])

    outputs = [torch.empty(2, 3) for _ in range(size)] if rank == 2 else None
    dist.gather(of_rank(rank), outputs, 2)
    same(outputs, each() if rank == 2 else None)
    output = torch.empty(2, 3)
    dist.scatter(output, each() if rank == 1 else None, 1)
    same(output, of_rank(rank))
    dist.barrier()


def check_objects(rank, size):
    everyone = [{"rank": "r" * other} for other in range(size)]
    objects = [None] * size
    dist.all_gather_object(objects, everyone[rank])
    assert objects == everyone
    objects = [everyone[rank]]
    dist.broadcast_object_list(objects, 1)
    assert objects == [everyone[1]]
    objects = [None] * size if rank == 0 else None
    dist.gather_object(everyone[rank], objects)
    assert rank or objects == everyone
    objects = [None]
    dist.scatter_object_list(objects, everyone if rank == 0 else None)
    assert objects == [everyone[rank]]


def check_the_communicator_on_tensors(rank):
    communicator = dist.group.WORLD._communicator
    mine = of_rank(rank, torch.bfloat16)
    same(communicator.allreduce(mine), sum(each(torch.bfloat16)))
    same(communicator.allgather(mine.T), torch.stack(each(torch.bfloat16)).mT)
    same(communicator.allgatherv(mine), torch.cat(each(torch.bfloat16)))
    assert communicator.broadcast(mine, 1, out=mine) is mine
    same(mine, of_rank(1, torch.bfloat16))


def check_sends_and_receives(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for dtype in (torch.float32, torch.bfloat16, torch.complex64):
        got = torch.zeros_like(of_rank(rank, dtype).T)
        sending = dist.isend(of_rank(rank, dtype).T, after, tag=-1)
        dist.irecv(got, before, tag=-1).wait()
        sending.wait()
        same(got, of_rank(before, dtype).T)

    large, got = torch.full((500_000,), float(rank)), torch.empty(500_000)
    ring = [dist.P2POp(dist.isend, large, after), dist.P2POp(dist.irecv, got, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(got, torch.full_like(got, before))

    # A second group on the same job keeps its messages apart.
    group, number = dist.new_group(), torch.zeros(1)
    dist.send(torch.ones(1), after, group)
    dist.send_object_list([{"from": rank}], after)
    dist.recv_object_list(objects := [None], before)
    assert (dist.recv(number, group=group), number.item()) == (before, 1)
    assert objects == [{"from": before}]


def check_refusals(size):
    with pytest.raises(NotImplementedError, match="does not support all_to_all"):
        dist.all_to_all_single(torch.ones(size), torch.ones(size))
    with pytest.raises(ValueError, match=r"output must be 3 of torch\.float32, not 2 of"):
        dist.all_gather_into_tensor(torch.ones(2), torch.ones(1))


def check_a_group_of_all_is_independent(rank):
    group = dist.new_group()
    tensors = {None: of_rank(rank), group: of_rank(rank).long()}
    order = list(tensors) if rank else list(tensors)[::-1]
    for work in [dist.all_reduce(tensors[which], group=which, async_op=True) for which in order]:
        work.wait()
    same(list(tensors.values()), [sum(each()), sum(each()).long()])


def check_a_rank_that_raises_is_named_even_to_a_late_one(rank, store):
    """Rank 2 makes its call only when the others have gone."""
    dist.init_process_group("muster")
    if rank == 2:
        store.wait(["gone/0", "gone/1"])
    if rank == 1:
        with contextlib.suppress(KeyError):
            try:
                raise KeyError("a patient's name")
            finally:
                dist.destroy_process_group()
    else:
        with pytest.raises(dist.DistBackendError, match=r"rank 1 has left.* raised KeyError$"):
            dist.barrier()
        dist.destroy_process_group()
    store.set(f"gone/{rank}", "")


def check_a_client_needs_a_job_made_first(rank):
    with muster.connect() as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUSTER_TOKEN", cluster.create_token("client"))
        with pytest.raises(dist.DistBackendError, match="only an admin needs no job made first"):
            dist.init_process_group("muster")
        patch.setenv("MUSTER_JOB", "made-first")
        dist.init_process_group("muster", device_id=torch.device("cpu", 0))
        tensor = of_rank(rank)
        dist.all_reduce(tensor)
        same(tensor, sum(each()))
        dist.destroy_process_group()


def list_jobs():
    with muster.connect() as cluster:
        return [job["settings"] for job in cluster.jobs()]


def everything():
    """Under torchrun, as an admin."""
    dist.init_process_group("gloo")
    train("gloo")
    dist.destroy_process_group()

    dist.init_process_group("muster", timeout=timedelta(seconds=77))
    rank, size = dist.get_rank(), dist.get_world_size()
    assert dist.get_backend() == "muster"
    train("muster")
    check_reductions(rank, size)
    check_a_callback_may_wait_for_a_collective(rank)
    check_moves(rank, size)
    check_objects(rank, size)
    check_the_communicator_on_tensors(rank)
    check_sends_and_receives(rank, size)
    check_refusals(size)
    check_a_group_of_all_is_independent(rank)
    pair = dist.new_group([0, 2], timeout=timedelta(seconds=88))
    if rank != 1:
        tensor = of_rank(rank)
        dist.all_reduce(tensor, group=pair)
        same(tensor, of_rank(0) + of_rank(2))
    if rank == 0:
        record("jobs", list_jobs())
    dist.barrier()
    dist.destroy_process_group()

    check_a_rank_that_raises_is_named_even_to_a_late_one(rank, dist.FileStore(f"{FOLDER}/store"))
    check_a_client_needs_a_job_made_first(rank)

    del sys.argv[1:]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(ROOT / "examples/ddp.py", run_name="__main__")
    if rank == 0:
        record("example", printed.getvalue())


def restart():
    """Under torchrun. Rank 1 is killed once, and no rank destroys its group."""
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    dist.init_process_group("muster")
    if dist.get_rank() == 1:
        record(f"jobs-{attempt}", list_jobs())
        if attempt == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    total = torch.ones(1)
    dist.all_reduce(total)
    same(total.item(), 2.0)


def site():
    """With only MUSTER_JOB, and a credential for one rank of it."""
    dist.init_process_group("muster")
    train("muster")
    dist.destroy_process_group()


def site_with_faults():
    """As `site`, and then rank 1 dies. The job "brief" has a short timeout."""
    with pytest.raises(ValueError, match="has 3 ranks, but the world size is 2"):
        dist.init_process_group("muster", world_size=2)
    site()

    dist.init_process_group("muster", f"muster://{os.environ.pop('MUSTER_JOB')}")
    rank = dist.get_rank()
    check_a_group_of_all_is_independent(rank)
    with pytest.raises(dist.DistBackendError, match=r"ranks \[\d\] needs a job of its own"):
        dist.new_group([rank], use_local_synchronization=True)
    with pytest.raises(RuntimeError, match="share no store"):
        dist.new_group(backend="gloo")
    dist.destroy_process_group()

    os.environ.update(MUSTER_JOB="brief", MUSTER_TOKEN=os.environ["BRIEF_TOKEN"])
    os.environ["MUSTER_RANK"] = str(rank)
    dist.init_process_group("muster")
    model = DistributedDataParallel(nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="rank 1 did not arrive"):
        loss.backward()
    with pytest.raises(dist.DistBackendError, match="rank 1 did not arrive") as raised:
        dist.barrier()
    assert isinstance(raised.value.__cause__, muster.DeadlineExceededError)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    globals()[sys.argv[1]]()
