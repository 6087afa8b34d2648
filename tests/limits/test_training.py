"""The limits on training runs."""

import contextlib
import itertools
import os

import numpy as np
import pytest

import muster
from harness import wait_until
from limits.calls import encode, whole
from limits.caps import in_small_machine
from limits.page import GIB, MIB, case, tries
from processes import threads_of
from raw import F32, fails
from seats import Seat

NAMES = (f"run {number}" for number in itertools.count())


def create(admin, **settings):
    return admin("CreateRun", settings={"name": next(NAMES)} | settings).settings.name


def tensors(names, size=1):
    return [{"name": name, "dtype": F32, "shape": [size]} for name in names]


def join(admin, run, model):
    return next(admin.replies("JoinRun", run=run, name="a", client=1, tensors=model))


@pytest.fixture
def seats(cluster, stack):
    """Makes a run of one parameter, and so many trainers of it."""

    def seats(count, **settings):
        connection = stack.enter_context(muster.connect(credentials=cluster.credentials))
        weights = {"w": np.zeros(1, "f4")}
        run = connection.create_run(next(NAMES), weights, heartbeat_timeout=600, **settings)
        taken = (Seat(cluster, run.name, str(number)) for number in range(count))
        return run, *(stack.enter_context(contextlib.closing(seat)) for seat in taken)

    return seats


@tries("Runs in a cluster", "64")
def test_a_cluster_holds_only_so_many_runs(start, caller, limit):
    admin = caller(start(cap=4 * GIB))  # for their threads' stacks
    for _ in range(limit):
        create(admin)
    with fails("RESOURCE_EXHAUSTED", f"{limit} runs already"):
        create(admin)


@tries("Pushes in a step", "4,096")
def test_a_run_may_ask_for_only_so_many_pushes(admin, limit):
    create(admin, pushes_per_step=limit)
    with fails("INVALID_ARGUMENT", f"to {limit}"):
        create(admin, pushes_per_step=limit + 1)


@pytest.mark.slow
@tries("Pushes in a step", "4,096")
def test_the_most_pushes_make_one_step(seats, limit):
    run, seat = seats(1, pushes_per_step=limit, round_timeout=600)
    seat.pull()
    for _ in range(limit):
        seat.push([1])
    seat.pull()
    assert (seat.task.step, run.status()["total_samples"]) == (1, limit)


@tries("A model", "4", "8", "12")
def test_a_model_and_its_optimiser_must_fit(start, caller, tmp_path, limit):
    memory = 240 * MIB
    admin = caller(start(prefix=in_small_machine(tmp_path / "cgroup", memory)))
    optimizers = ["OPTIMIZER_FEDAVG", "OPTIMIZER_SGD", "OPTIMIZER_ADAMW"]
    for optimizer, cost in zip(optimizers, limit, strict=True):
        run = create(admin, optimizer=optimizer)
        with fails("RESOURCE_EXHAUSTED", "the coordinator's machine has 240 MiB"):
            join(admin, run, tensors("w", memory // cost + 1))
        assert join(admin, run, tensors("w", memory // cost)).seat


@tries("Tensors in a model", "16,384")
def test_a_model_has_only_so_many_tensors(admin, limit):
    run, model = create(admin), tensors(map(str, range(limit + 1)))
    with fails("INVALID_ARGUMENT", f"at most {limit} tensors"):
        join(admin, run, model)
    assert join(admin, run, model[:limit]).seat


@tries("Tensors in a model", "1 MiB")
def test_a_models_names_fit_one_request(admin, limit):
    run, model = create(admin), tensors(f"{number:500}" for number in range(limit // 500))
    while (
        len(request := encode("JoinRunRequest", run=run, name="a", client=1, tensors=model))
        > limit - 8
    ):
        del model[-8:]
    with fails("RESOURCE_EXHAUSTED", "at most 1.00 MiB"):
        next(admin.send("JoinRun", whole(request, limit + 1)))
    assert next(admin.send("JoinRun", whole(request, limit))).seat


@tries("A tensor's name", "512")
def test_a_tensors_name_is_bounded(admin, limit):
    run = create(admin)
    with fails("INVALID_ARGUMENT", f"1 to {limit} bytes"):
        join(admin, run, tensors(["x" * (limit + 1)]))
    assert join(admin, run, tensors(["x" * limit])).seat


def samples(count):
    return {"samples": count}


def metrics(count):
    return {"samples": 1, "metrics": [{"name": f"m{number}"} for number in range(count)]}


@pytest.mark.parametrize(
    ("report", "words"),
    [
        case("Samples in a push", "2^40", samples, r"1 to 2\^40"),
        case("Metrics in a push", "64", metrics, "more than 64 metrics"),
    ],
)
def test_what_a_push_or_an_evaluation_reports_is_bounded(seats, limit, report, words):
    _, seat = seats(1)
    seat.pull()
    with fails("INVALID_ARGUMENT", words):
        seat.call("ReportEvaluation", **report(limit + 1))
    with fails("INVALID_ARGUMENT", words):
        seat.push([1], **report(limit + 1))
    seat.call("ReportEvaluation", **report(limit))
    assert seat.push([1], **report(limit)).counted


@tries("Lines of `--config`", "256", "1,024")
def test_a_config_is_bounded(admin, limit):
    count, length = limit
    lines = [f"k{number}=".ljust(length, "x") for number in range(count)]
    create(admin, config=lines)
    with fails("INVALID_ARGUMENT", f"at most {count} lines"):
        create(admin, config=[*lines, "k=x"])
    with fails("INVALID_ARGUMENT", f"at most {length} bytes"):
        create(admin, config=[lines[0] + "x"])


@tries("Older versions of the weights still being pulled", "4")
def test_pulls_wait_while_too_many_older_ones_are_unread(cluster, seats, connect, limit):
    run, quick, *stuck = seats(1 + limit, asynchronous=True)
    deaf = connect(cluster.address, cluster.credentials)
    for seat in stuck:
        quick.pull()
        unread = deaf.open("Coordinator/Pull", encode("PullRequest", seat=seat.welcome.seat))
        deaf.wait(lambda unread=unread: unread.answered, "the pull has begun")
        quick.push([1])
    wait_until(lambda: run.status()["step"] == limit, "the last step is made")
    with pytest.raises(muster.DeadlineExceededError):
        quick.pull(timeout=0.3)
    deaf.cancel(unread)
    deaf.flush()
    quick.pull()
    assert quick.task.step == limit


@tries("Admins' calls on runs at once", "64")
def test_only_so_many_admins_calls_are_under_way(start, caller, limit):
    cluster = start()
    admin, pid = caller(cluster), cluster.coordinator.pid
    upload = admin("UploadWeights").upload
    (file,) = cluster.coordinator.state.rglob(upload)
    file.unlink()
    os.mkfifo(file)  # whose writers wait for a reader
    waiting = [admin.start("UploadWeights", upload=upload) for _ in range(limit)]

    try:
        wait_until(lambda: len(threads_of(pid, "muster-admin")) == limit, "each has a thread")
        with fails("RESOURCE_EXHAUSTED", f"{limit} changes to runs"):
            create(admin)
    finally:
        with open(file, "r+b", buffering=0):
            for finish in waiting:
                with contextlib.suppress(muster.MusterError):
                    finish()
    create(admin)
