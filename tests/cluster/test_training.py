"""The training protocol, call by call: what counts, what is refused, and who may do it."""

import contextlib
import itertools
import random
import struct

import numpy as np
import pytest

import muster
from callers import call, login, member_id
from harness import wait_until
from raw import fails
from seats import PART_VALUES, Seat

NAMES = (f"run {number}" for number in itertools.count())
PLAIN_SGD = {"optimizer": "sgd", "momentum": 0, "learning_rate": 1}


class Scene:
    """One run, whose weights start at zero and go down by each step's mean push."""

    def __init__(self, stack, cluster, values=4, **settings):
        self.stack, self.cluster, self.name = stack, cluster, next(NAMES)
        admin = muster.connect(cluster.address, credentials=cluster.credentials)
        weights = {"w": np.zeros(values, "f4")} if values else None
        self.run = stack.enter_context(admin).create_run(
            self.name, weights=weights, **PLAIN_SGD | settings
        )

    def seat(self, name, **options):
        seat = Seat(self.cluster, self.name, name, **options)
        return self.stack.enter_context(contextlib.closing(seat))

    def seats(self, count):
        seats = [self.seat(name) for name in "abcdefgh"[:count]]
        for seat in seats:
            seat.pull()
        return seats

    def trainer(self, name):
        return next(each for each in self.run.status()["trainers"] if each["name"] == name)

    def await_trainer(self, name, state):
        wait_until(lambda: self.trainer(name)["state"] == state, f"{name} is {state}")


@pytest.fixture
def scene(stack, cluster):
    return lambda cluster=cluster, **settings: Scene(stack, cluster, **settings)


def test_pushes_are_weighted_by_samples_and_status_tells_of_them(scene):
    here = scene(min_workers=2)
    a, b = here.seats(2)
    a.push([4, 0, 0, 4], samples=1, loss=8, seconds=0.5, metrics=[{"name": "hits", "value": 1}])
    assert here.run.status()["awaited"] == "a push from 'b'"
    b.push([0, 4, 0, 4], samples=3, loss=4, metrics=[{"name": "hits", "value": 0}])
    assert list(a.pull()) == [-1, -3, 0, -4]
    status = here.run.status()
    assert (status["step"], status["total_samples"], status["average_loss"]) == (1, 4, 5)
    assert status["last_step"]["metrics"] == [{"name": "hits", "value": 0.25}]
    wait_until(lambda: here.trainer("a")["bytes_sent"] == 32, "both pulls are counted")
    expected = {
        "shard": 0,
        "pushes": 1,
        "last_loss": 8,
        "samples_per_second": 2,
        "bytes_received": 16,
    }
    assert expected.items() <= here.trainer("a").items()
    assert here.name in [run["settings"]["name"] for run in here.cluster.status()["runs"]]


def sparse(indices, values):
    return struct.pack(f"<{len(indices)}I{len(values)}f", *indices, *values)


def test_an_unsound_push_is_refused_by_name_and_changes_nothing(scene):
    here = scene()
    (a,) = here.seats(1)
    flaws = [
        ([1, np.nan, 1, 1], {}, "'w'.*NaN"),
        ([1, 1, -np.inf, 1], {}, "'w'.*infinit"),
        ([1, 1, 1, 1e30], {}, "'w'.*large"),
        ([1, 1, 1, 1], {"samples": 0}, "0 samples"),
        ([1, 1, 1], {}, "12"),
        ([1, 1, 1, 1], {"delta": True}, "a delta to a run on gradients"),
        ([1, 1, 1, 1], {"base_step": 5}, "based on step 5"),
        ([1, 1, 1, 1], {"compression": 99}, "compression"),
        (sparse([1, 4], [1, 1]), {"compression": "COMPRESSION_TOPK"}, "index"),
    ]
    for values, header, words in flaws:
        with fails("INVALID_ARGUMENT", f"trainer 'a': .*{words}"):
            a.push(values, **header)
    with fails("ABORTED", "trainer 'a': .*not based on the run's weights"):
        a.push([1, 1, 1, 1], lineage=2)
    assert not a.pull().any()
    assert (here.run.status()["step"], here.trainer("a")["refusals"]) == (0, len(flaws) + 1)
    a.push(sparse([1, 3], [1, 2]), compression="COMPRESSION_TOPK")
    assert list(a.pull()) == [0, -1, 0, -2]


def test_a_push_counts_only_whole_and_only_once(scene):
    here = scene(values=2 * PART_VALUES + 1)
    (a,) = here.seats(1)
    ones = np.ones(2 * PART_VALUES + 1)
    with fails("INVALID_ARGUMENT", "NaN"):
        a.push([*ones[1:], np.nan])
    with fails("INVALID_ARGUMENT", "part 2 after 1"):
        a.push(ones, parts=[0, 2])
    assert not a.push(ones, id=77, parts=[0, 1]).counted
    assert a.push(ones, id=77).counted
    again = here.seat("a")
    again.task = a.task
    assert again.push(ones, id=77, parts=[0]).repeated
    assert (again.pull() == -1).all()
    assert here.run.status()["step"] == 1


@pytest.mark.parametrize(
    ("client", "code", "cause"),
    [
        (1, "UNAVAILABLE", "'a' has joined on another connection"),
        (2, "FAILED_PRECONDITION", "another trainer has joined as 'a'"),
    ],
)
def test_a_later_join_is_final_only_if_it_is_another_process(scene, client, code, cause):
    here = scene()
    first = here.seat("a", client=1)
    here.seat("a", client=client)
    with fails(code, cause):
        next(first.stream)


def test_the_bits_depend_on_neither_arrival_nor_where_pushes_waited(scene):
    pushes = np.random.default_rng(0).standard_normal((4, PART_VALUES + 9)) * [
        [1],
        [1e3],
        [1],
        [1e-3],
    ]
    results = []
    for order, memory in ([0, 1, 2, 3], 0), ([3, 1, 0, 2], 0), ([2, 3, 1, 0], 3 << 19):
        seats = scene(values=pushes.shape[1], min_workers=4, push_memory=memory).seats(4)
        for shard in order:
            seats[shard].push(pushes[shard], samples=shard + 1)
        results.append(seats[0].pull())
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], -np.average(pushes, 0, [1, 2, 3, 4]), atol=1e-3)


def test_a_pull_that_is_not_read_is_a_snapshot_and_stops_nothing(scene):
    values = 32 * PART_VALUES
    here = scene(values=values, asynchronous=True, max_staleness=9)
    slow, fast = here.seat("slow"), here.seat("fast")
    rest = slow.begin_pull()
    fast.pull()
    fast.push(np.ones(values))
    assert (fast.pull() == -1).all()
    assert not rest().any()


def test_staleness_is_bounded(scene):
    slow, fast = scene(asynchronous=True, max_staleness=2).seats(2)
    for _ in range(2):
        fast.push([1, 0, 0, 0])
        fast.pull()
    slow.push([0, 1, 0, 0])
    with fails("ABORTED", "trainer 'a': its push is stale: it is based on step 0"):
        slow.push([0, 0, 1, 0])
    assert list(slow.pull()) == [-2, -1, 0, 0]


def test_a_trainer_that_is_always_late_is_measured_all_the_same(scene):
    fast, slow = scene(min_workers=2, asynchronous=True, max_staleness=1).seats(2)
    for _ in range(2):
        fast.push([1, 1, 1, 1], samples=32, seconds=1)
        fast.pull()
    assert fast.task.accumulation == 1
    with fails("ABORTED", "stale"):
        slow.push([1, 1, 1, 1], samples=32, seconds=4)
    fast.pull()
    assert fast.task.accumulation == 5


def test_a_quorum_goes_on_and_less_says_what_it_awaits(scene):
    here = scene(min_workers=3, quorum=2, round_timeout=0.3)
    a, b, c = here.seats(3)
    a.push([2, 0, 0, 0])
    b.push([0, 2, 0, 0])
    assert list(a.pull()) == [-1, -1, 0, 0]
    b.close(), c.close()
    here.await_trainer("b", "disconnected")
    here.await_trainer("c", "disconnected")
    a.push([2, 0, 0, 0])
    assert a.call("TrainerHeartbeat").awaited == "1 more trainer for a quorum of 2"
    late = here.seat("late")
    assert (late.welcome.shard, here.trainer("late")["state"]) == (1, "pending")
    late.pull()
    late.push([0, 0, 2, 0])
    assert list(a.pull()) == [-2, -1, -1, 0]


@pytest.mark.parametrize("allow_rejoin", [True, False])
def test_a_silent_trainer_is_dead_and_rejoins_only_if_allowed(scene, allow_rejoin):
    here = scene(heartbeat_timeout=0.3, allow_rejoin=allow_rejoin)
    a = here.seat("a")
    with fails("UNAVAILABLE", "'a' was silent for 0.3 s"):
        next(a.stream)
    assert here.trainer("a")["state"] == "dead"
    with fails("UNAVAILABLE", "join again"):
        a.pull()
    if allow_rejoin:
        assert here.seat("a").welcome.id == a.welcome.id
    else:
        with fails("FAILED_PRECONDITION", "allows no rejoining"):
            here.seat("a")


def test_a_trainer_that_pauses_is_not_waited_for(scene):
    here = scene(min_workers=2, quorum=1)
    a, b = here.seats(2)
    a.push([1, 0, 0, 0])
    b.call("TrainerHeartbeat", paused=True)
    assert list(a.pull()) == [-1, 0, 0, 0]
    assert here.trainer("b")["state"] == "paused"


def test_a_run_fails_without_its_trainers_and_tells_those_who_came(scene):
    here = scene(min_workers=2, start_timeout=1)
    with fails("FAILED_PRECONDITION", "in vain for 1 more of the 2 trainers"):
        here.seat("a").pull()
    with fails("FAILED_PRECONDITION", "in vain"):
        here.seat("b")
    assert here.run.start()["state"] == "waiting"
    assert not here.seat("b").pull().any()


def test_pause_holds_steps_and_the_end_hands_out_the_last_weights(scene):
    here = scene(total_steps=1)
    (a,) = here.seats(1)
    here.run.pause()
    a.push([1, 2, 3, 4])
    with fails("DEADLINE_EXCEEDED", "did not answer"):
        a.pull(timeout=0.2)
    assert here.run.status()["step"] == 0
    here.run.resume()
    assert list(a.pull()) == [-1, -2, -3, -4]
    assert a.task.finished
    assert here.run.status()["last_checkpoint"].endswith("step-00000001")
    with fails("ABORTED", "last step"):
        a.push([1, 2, 3, 4])
    here.run.delete()
    with fails("NOT_FOUND", "was deleted"):
        next(a.stream)


def spec(*shape, name="w", **others):
    return [{"name": name, "dtype": "DATA_TYPE_F32", "shape": shape, **others}]


def test_the_first_sound_weights_start_a_run_and_other_models_are_turned_away(scene):
    here = scene(values=0)
    broken, good, other = (
        here.seat(name, tensors=spec(size)) for name, size in zip("abc", (2, 2, 3), strict=True)
    )
    broken.pull()
    assert broken.task.send_weights
    with fails("INVALID_ARGUMENT", "trainer 'a'.*NaN"):
        broken.push([np.nan, 0], initial=True)
    good.pull()
    good.push([5, 6], initial=True)
    assert list(broken.pull()) == [5, 6]
    with fails("INVALID_ARGUMENT", r"trainer 'c'.*'w'.*shape \[3\], and the run's has \[2\]"):
        next(other.stream)
    for tensors, words in (spec(2, name="v"), "no tensor 'v'"), (spec(2, buffer=True), "--buffer"):
        with fails("INVALID_ARGUMENT", words):
            here.seat("d", tensors=tensors)
    with fails("RESOURCE_EXHAUSTED", "coordinator's machine has"):
        scene(values=0).seat("a", tensors=spec(1 << 40))


def test_config_is_typed_and_changes_by_round_and_evaluations_are_weighted(scene):
    config = ["lr=0.5", "2:lr=1e-2", "epochs=3", "fast=true", 'tag="7"', "url=a=b:c"]
    here = scene(min_workers=2, config=config, evaluate_every=1)
    a, b = here.seats(2)

    def read(entries):
        return {entry.key: getattr(entry, entry.WhichOneof("value")) for entry in entries}

    first = {"lr": 0.5, "epochs": 3, "fast": True, "tag": "7", "url": "a=b:c", "server_round": 1}
    assert (read(a.task.config), a.task.evaluate) == (first, False)
    a.push([0] * 4), b.push([0] * 4), a.pull()
    assert read(a.task.config) == first | {"lr": 0.01, "server_round": 2}
    assert (read(a.task.evaluation_config), a.task.evaluate) == (first, True)
    for seat, samples, loss in (a, 1, 8), (a, 1, 8), (b, 3, 4):
        seat.call("ReportEvaluation", step=1, samples=samples, loss=loss)
    expected = {"step": 1, "reports": 2, "samples": 4, "loss": 5, "metrics": []}
    assert here.run.status()["last_evaluation"] == expected
    assert "evaluated on 4 samples: loss 5" in here.cluster.coordinator.log


def test_a_credential_reaches_only_its_run_its_shard_and_its_own_seat(scene, cluster, tmp_path):
    mine, other = scene(), scene()
    site = login(cluster, tmp_path, "client", "--run", mine.name, "--rank", "5")
    for name in other.name, "no such run":
        with fails("PERMISSION_DENIED", "confined to run"):
            Seat(cluster, name, "a", site)
    with fails("PERMISSION_DENIED", "rank 5"):
        mine.seat("a", source=site, shard=0)
    admins, own = mine.seat("a"), mine.seat("a", source=site)
    assert (admins.welcome.shard, own.welcome.shard) == (0, 5)
    with fails("UNAVAILABLE", "not in a run"):
        call(cluster, cluster.coordinator, site, "TrainerHeartbeat", seat=admins.welcome.seat)
    for name in "", mine.name:
        (seen,) = call(cluster, cluster.coordinator, site, "ListRuns", name=name).runs
        assert (seen.settings.name, list(seen.trainers)) == (mine.name, [])
    cluster.muster("member", "remove", member_id(site))
    with fails("UNAUTHENTICATED", "revoked"):
        next(own.stream)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"beta2": 1}, "beta2 must be from 0 to 0.999999, and is 1"),
        ({"topk_ratio": 2}, "topk_ratio must be"),
        ({"lr_min": 2}, "lr_min may not be above"),
        ({"pushes_per_step": 2, "quorum": 3}, "quorum may not be above"),
        ({"config": ["no value"]}, "'no value' is not KEY=VALUE"),
    ],
)
def test_settings_that_make_no_sense_are_refused(scene, settings, words):
    with fails("INVALID_ARGUMENT", words):
        scene(**settings)


def train(here, until, luck):
    """Three trainers, which come back in any order, and whose pushes depend on the weights."""
    shards = luck.sample(range(3), 3)
    seats = [here.seat(f"t{shard}", former_shard=shard) for shard in shards]
    while True:
        weights, *_ = [seat.pull() for seat in seats]
        if seats[0].task.step == until:
            return weights
        for seat in luck.sample(seats, 3):
            noise = np.random.default_rng([seat.task.step, seat.task.shard]).standard_normal(1000)
            seat.push(weights + noise, samples=1 + seat.task.shard)


def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(scene, start):
    cluster = start()
    settings = {"optimizer": "adamw", "learning_rate": 0.1, "total_steps": 12, "warmup_steps": 3}
    settings |= {"clip_norm": 5, "min_workers": 3, "checkpoint_every": 4, "values": 1000}
    unbroken, broken, paused = (scene(cluster, **settings) for _ in range(3))
    expected = train(unbroken, 12, random.Random(1))
    paused.run.pause()
    train(broken, 6, random.Random(2))
    wait_until(lambda: broken.run.status()["last_checkpoint"].endswith("4"), "step 4 is saved")
    cluster.coordinator.kill()
    cluster.restart_coordinator()
    runs = {
        run["settings"]["name"]: (run["state"], run["step"]) for run in cluster.status()["runs"]
    }
    assert runs == {
        unbroken.name: ("finished", 12),
        broken.name: ("waiting", 4),
        paused.name: ("paused", 0),
    }
    assert train(broken, 12, random.Random(3)).tobytes() == expected.tobytes()
