"""The limits on groups and their resources."""

import os

import pytest

import muster
from harness import run
from limits.calls import encode
from limits.caps import capped
from limits.page import GIB, KIB, case, tries
from muster import _wire
from raw import fails

FREE = [{"name": "CPU", "amount": 0}]
ABSENT = [{"name": "absent", "amount": 1}]
TRUE = {"kind": "PROGRAM_KIND_COMMAND", "arguments": [b"true"]}


def reserve(admin, slots, resources):
    """The first news, which is the id or what is short."""
    return next(admin.replies("Reserve", slots=slots, resources=resources))


def add(admin, count, resources=FREE, program=TRUE, **others):
    """Makes a group. Gives its events, and how to ask more of it."""
    wanted = {"program": program, "resources": resources, **others}
    settings = encode("GroupRequest", settings=wanted)
    return admin.send("RunGroup", settings, encode("GroupRequest", add={"count": count}), more=True)


@tries("Slots of a group, a reservation or a worker", "1,024")
def test_slots_are_bounded(start, caller, limit):
    admin = caller(start(1, worker_flags=["--allow-run"]))
    assert next(add(admin, limit, ABSENT)[0]).shortfall
    assert f"from 1 to {limit}" in next(add(admin, limit + 1, ABSENT)[0]).roll.error_message
    with fails("INVALID_ARGUMENT", f"at most {limit} slots"):
        reserve(admin, limit + 1, FREE)
    assert reserve(admin, limit, FREE).id
    assert reserve(admin, 1, FREE).shortfall


def kinds(count):
    return [{"name": f"kind {number}", "amount": 1} for number in range(count)]


def named(length):
    return [{"name": "x" * length, "amount": 1}]


def precise(decimals):
    return [{"name": "absent", "amount": 10**-decimals}]


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        case("Kinds of resource", "16", kinds, "at most 16 kinds"),
        case("A kind's name", "63", named, "1 to 63 bytes"),
        case("An amount's precision", "4", precise, "from 0.0001"),
    ],
)
def test_a_slots_resources_are_bounded(admin, limit, resources, words):
    assert reserve(admin, 1, resources(limit)).shortfall
    with fails("INVALID_ARGUMENT", words):
        reserve(admin, 1, resources(limit + 1))


@tries("GPUs of a worker", "64")
def test_a_member_may_have_all_of_the_most_gpus(start, caller, limit):
    cluster = start()
    cluster.base_env.pop("CUDA_VISIBLE_DEVICES", None)
    flags = ["--join", cluster.token("worker"), "--listen", "127.0.0.1:0", "--allow-run"]
    result = run("muster-worker", *flags, "--resource", f"GPU={limit + 1}", env=cluster.base_env)
    assert f"GPUs, up to {limit}" in result.stderr
    cluster.add_worker("--allow-run", "--resource", f"GPU={limit}")
    events, _ = add(caller(cluster), 1, [{"name": "GPU", "amount": limit}])
    assert next(events).roll.members[0].gpu_ids == [str(id) for id in range(limit)]


@tries("A command with its variables", "512 KiB")
def test_the_longest_command_runs(admin, limit):
    def program(size):
        """Linux takes no word past 128 KiB."""
        words = [b"true", *[b"x" * (limit // 5)] * 4, b"x" * (limit // 10)]
        made = _wire.message("Program")(**TRUE | {"arguments": words})
        made.arguments[-1] += b"x" * (size - made.ByteSize())
        return made

    events, _ = add(admin, 1, program=program(limit))
    assert next(e.report.end for e in events if e.report.HasField("end")).exit_status == 0
    with fails("INVALID_ARGUMENT", "at most 512 KiB"):
        next(add(admin, 1, program=program(limit + 1))[0])


@pytest.fixture
def folder_of(tmp_path):
    def folder_of(size):
        (tmp_path / "shipped").mkdir(exist_ok=True)
        (tmp_path / "shipped/file").touch()
        os.truncate(tmp_path / "shipped/file", size)
        return tmp_path / "shipped"

    return folder_of


def ship(cluster, folder):
    command = "run", "--ship", "--", "stat", "--format=%s", "file"
    return cluster.muster(*command, cwd=folder, check=False, prefix=capped(3 * GIB))


@tries("A shipped folder", "512 MiB")
def test_a_folder_that_is_too_large_is_refused_unread(cluster, folder_of, limit):
    assert "more than 512 MiB" in ship(cluster, folder_of(limit + 1)).stderr
    with (
        pytest.raises(muster.ResourceExhaustedError, match="512 MiB"),
        muster.connect(credentials=cluster.credentials) as connection,
    ):
        muster.WorkerGroup(working_dir=folder_of(limit + 1), cluster=connection)


@pytest.mark.slow
@tries("A shipped folder", "512 MiB")
def test_the_largest_folder_is_shipped(cluster, folder_of, limit):
    size = limit - KIB  # names count too
    assert ship(cluster, folder_of(size)).stdout.split()[-1] == str(size)


@tries("Input on its way to one member", "2 MiB")
def test_a_member_that_reads_nothing_is_sent_only_so_much(admin, limit):
    deaf = {"kind": "PROGRAM_KIND_PYTHON", "interpreters": [b"sleep"], "arguments": [b"600"]}
    events, ask = add(admin, 1, program=deaf)
    keys, chunk = [next(events).roll.members[0].key], 256 * KIB
    for _ in range(limit // chunk):
        ask(encode("GroupRequest", input={"keys": keys, "data": bytes(chunk)}))
    ask(encode("GroupRequest", sort={}))
    assert not next(events).roll.members[0].ended
    ask(encode("GroupRequest", input={"keys": keys, "data": b"x"}))
    with fails("RESOURCE_EXHAUSTED", "at most 2.00 MiB ahead"):
        next(events)


def test_the_ranks_of_a_job_are_not_parted_by_naming_one_twice(start, caller):
    admin = caller(start(1, worker_flags=["--allow-run"]))
    events, ask = add(admin, 2, job=True)
    rolls = (event.roll for event in events if event.HasField("roll"))
    first, _ = next(rolls).members
    ask(encode("GroupRequest", remove={"keys": [first.key] * 2}))
    refused = next(rolls)
    assert "whose size is fixed" in refused.error_message
    assert len(refused.members) == 2
