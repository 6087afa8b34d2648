"""WorkerGroup and PlacementGroup, on real workers."""

import gc
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

import muster
from harness import BIN, PATIENCE, Cluster, wait_until
from muster._groups import mailbox, member
from processes import FAMILY, await_gone, is_alive, parent_of, peak_megabytes

# A member cannot import a test's module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

RUNNER = ["--allow-run", "--resource", "CPU=4", "--resource", "GPU=2"]


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), worker_flags=RUNNER) as daemons:
        daemons.base_env["CUDA_VISIBLE_DEVICES"] = "10,9"
        daemons.add_worker()
        daemons.add_worker()
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("MUSTER_TOKEN", raising=False)
            for name, value in daemons.variables.items():
                patch.setenv(name, value)
            yield daemons


pytestmark = pytest.mark.usefixtures("daemons")


@pytest.fixture(scope="module")
def pair(daemons):
    """For tests that leave it as it was. It reserves nothing."""
    with muster.WorkerGroup(2, {}, placement="spread") as group:
        yield group


def pids(group):
    return [worker.metadata.pid for worker in group.workers]


def start_family():
    """Returns the pids of this member and of two children that it leaves running."""
    said = subprocess.Popen(FAMILY, shell=True, stdout=subprocess.PIPE).stdout.readline()
    return [os.getpid(), os.getppid(), *map(int, said.split()[1:])]


class Tally:
    def __init__(self, *entries, label=""):
        self.entries, self.label = list(entries), label

    def add(self, entry):
        self.entries.append(entry)
        return self.label, self.entries


def test_results_come_in_the_order_of_the_members(pair):
    assert pair.execute(lambda a, b=0: a + b, 1, b=2) == [3, 3]
    assert pair.execute(os.getpid) == pids(pair)
    assert [future.result() for future in pair.execute_async(os.getpid)] == pids(pair)
    assert pair.execute_single(1, os.getpid) == pids(pair)[1]
    assert pair.execute_single_async(0, os.getpid).result() == pids(pair)[0]


def test_by_default_it_is_one_member_with_one_cpu_and_no_gpu():
    with muster.WorkerGroup(env={"NAME": "a b"}) as group:
        assert (len(group), group.get_resources_per_worker()) == (1, {"CPU": 1})
        (env,) = group.execute(lambda: dict(os.environ))
    assert (env["CUDA_VISIBLE_DEVICES"], env["NAME"]) == ("", "a b")
    assert not {"MUSTER_TOKEN", "MUSTER_CREDENTIALS"} & env.keys()


def test_metadata_says_where_each_is_and_sorting_goes_by_node_and_gpu(daemons):
    def places():
        metadata = [worker.metadata for worker in group.workers]
        return [(m.node_id, *m.resource_ids["GPU"]) for m in metadata]

    first, second = (worker.id for worker in daemons.workers)
    with muster.WorkerGroup(4, {"GPU": 1}, placement="spread") as group:
        assert places() == [(first, "10"), (second, "10"), (first, "9"), (second, "9")]
        metadata = group.workers[0].metadata
        assert (metadata.node_ip, metadata.hostname) == ("127.0.0.1", socket.gethostname())
        assert parent_of(parent_of(metadata.pid)) == daemons.workers[0].pid
        group.sort_workers_by_node_id_and_gpu_id()
        assert places() == [(first, "9"), (first, "10"), (second, "9"), (second, "10")]
        group.sort_workers_by_node_id_and_gpu_id(second)
        assert places() == [(second, "9"), (second, "10"), (first, "9"), (first, "10")]
        assert group.execute(os.getpid) == pids(group)
        assert group.execute(os.getenv, "CUDA_VISIBLE_DEVICES") == ["9", "10", "9", "10"]


def test_an_actor_keeps_its_state_and_calls_run_once_and_in_order():
    options = {"actor_cls": Tally, "actor_cls_args": ["a"], "actor_cls_kwargs": {"label": "t"}}
    with muster.WorkerGroup(2, **options) as group:
        for i in range(200):
            group.execute_async("add", i)
        group.workers[1].actor.add.remote("only here")
        before = ["a", *range(200)]
        assert group.execute("add", "z") == [
            ("t", [*before, "z"]),
            ("t", [*before, "only here", "z"]),
        ]
        with pytest.raises(AttributeError, match="absent"):
            group.execute("absent")


def test_threads_each_get_their_own_results(pair):
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: pair.execute(bytes, n * 4999), range(100))
        assert list(results) == [[bytes(n * 4999)] * 2 for n in range(100)]


def test_survivors_keep_their_order_and_newcomers_go_last():
    with muster.WorkerGroup(4) as group:
        a, b, c, d = pids(group)
        group.remove_workers([2, 0])
        assert pids(group) == [b, d]
        assert not any(map(is_alive, (a, c)))
        group.add_workers(1)
        assert (len(group), pids(group)[:2]) == (3, [b, d])
        assert group.execute(os.getpid) == pids(group)


def test_an_add_that_does_not_fit_changes_nothing(caplog):
    with muster.WorkerGroup(1, {"GPU": 2}, timeout=0.2) as group:
        with pytest.raises(muster.ResourceExhaustedError, match="short of 2 GPU"):
            group.add_workers(2)
        assert "waiting for room" in caplog.text
        group.add_workers(1)
        assert group.execute(int) == [0, 0]


def test_a_placement_group_holds_its_slots_between_groups(daemons):
    with muster.PlacementGroup(2, {"GPU": 2}) as reserved:
        (shown,) = daemons.status()["reservations"]
        assert (shown["id"], shown["slots"]) == (reserved.id, 2)
        for _ in range(2):
            with pytest.raises(muster.ResourceExhaustedError, match="short of 1 GPU"):
                muster.PlacementGroup(1, {"GPU": 1}, timeout=0.05)
            with muster.WorkerGroup(2, placement_group=reserved) as group:
                assert group.execute(os.getenv, "CUDA_VISIBLE_DEVICES") == ["10,9"] * 2
                with pytest.raises(muster.ResourceExhaustedError, match="0 of the reservation"):
                    group.add_workers(1)
        with pytest.raises(muster.InvalidArgumentError, match="CPU"):
            muster.WorkerGroup(1, {"CPU": 1}, placement_group=reserved)
    muster.PlacementGroup(4, {"GPU": 1}).release()
    with pytest.raises(muster.MusterError, match="reservation"):
        muster.WorkerGroup(placement_group=reserved)


def test_an_exception_has_its_type_traceback_rank_host_and_pid(pair):
    def look_up():
        return {}["the key"]

    with pytest.raises(KeyError) as raised:
        pair.execute_single(1, look_up)
    error = raised.value
    assert isinstance(error, muster.MemberError)
    assert (error.rank, error.hostname, error.pid) == (1, socket.gethostname(), pids(pair)[1])
    assert (error.type_name, error.cause.args) == ("KeyError", ("the key",))
    assert re.match(rf"(?s)rank 1 \(pid {error.pid} .*in look_up\n +return \{{\}}", str(error))
    assert pair.execute(int) == [0, 0]


def test_a_syntax_error_is_shown_with_its_rank(pair):
    with pytest.raises(SyntaxError) as raised:
        pair.execute_single(1, compile, "1 +", "typo.py", "exec")
    assert re.search(r"(?s)rank 1 .*typo\.py", traceback.format_exception(raised.value)[-1])


def test_what_cannot_be_pickled_is_an_error_and_the_member_goes_on(pair):
    def fail():
        raise RuntimeError(threading.Lock())

    with pytest.raises(TypeError, match="pickle"):
        pair.execute(id, threading.Lock())
    with pytest.raises(muster.MemberError, match="cannot pickle"):
        pair.execute(threading.Lock)
    with pytest.raises(muster.MemberError, match="RuntimeError: <unlocked"):
        pair.execute(fail)
    with pytest.raises(muster.MemberError, match="SystemExit"):
        pair.execute(sys.exit, 3)
    assert pair.execute(os.getpid) == pids(pair)


def test_the_first_failure_is_raised_while_the_others_sit_in_a_barrier(daemons):
    def meet():
        job, rank = os.environ["MUSTER_JOB"], int(os.environ["RANK"])
        if rank == 2:
            raise ZeroDivisionError
        muster.connect().communicator(job, rank).barrier()

    with muster.WorkerGroup(3, job=True) as group:
        futures = group.execute_async(meet)
        wait_until(
            lambda: (daemons.status()["jobs"][0]["waiting"] or {}).get("awaited") == [2], "two wait"
        )
        with pytest.raises(ZeroDivisionError, match="rank 2"):
            muster.gather(futures)
        assert not futures[0].done()
        with pytest.raises(muster.FailedPreconditionError, match="size is fixed"):
            group.add_workers(1)
        group.shutdown(0)
    assert isinstance(futures[0].exception(), muster.MusterError)


def test_a_crash_fails_that_member_s_calls_and_it_can_be_replaced():
    with muster.WorkerGroup(2) as group:
        crash = group.execute_single_async(0, signal.raise_signal, signal.SIGKILL)
        queued = group.execute_single_async(0, int)
        for future in (crash, queued):
            with pytest.raises(muster.MemberDiedError, match=r"rank 0 .* killed by SIGKILL"):
                future.result()
        assert (crash.exception().pid, crash.exception().exit_status) == (pids(group)[0], 137)
        with pytest.raises(muster.MemberDiedError):
            group.execute(int)
        assert group.execute_single(1, int) == 0
        group.remove_workers([0])
        group.add_workers(1)
        assert group.execute(int) == [0, 0]


def test_a_constructor_that_fails_leaves_no_group(daemons):
    with pytest.raises(ValueError, match="invalid literal"):
        muster.WorkerGroup(2, actor_cls=int, actor_cls_args=["x"])
    wait_until(
        lambda: all(n["free"] == n["total"] for n in daemons.status()["nodes"]), "all is free"
    )


def test_a_shutdown_lets_calls_finish_and_leaves_no_process_and_start_works_again():
    with muster.WorkerGroup(2) as group:
        with pytest.raises(RuntimeError, match="started already"):
            group.start()
        families = group.execute(start_family)
        slow = group.execute_async(lambda: time.sleep(0.2) or "done")
        group.shutdown(PATIENCE)
        assert muster.gather(slow) == ["done"] * 2
        assert [is_alive(pid) for family in families for pid in family] == [False] * 8
        assert len(group) == 0
        with pytest.raises(RuntimeError, match="shut down"):
            group.execute(int)
        group.shutdown()
        group.start()
        assert group.execute(int) == [0, 0]


@pytest.mark.parametrize("patience", [0.1, 0, -1])
def test_a_member_that_outlasts_the_patience_is_killed(patience):
    group = muster.WorkerGroup()
    (family,) = group.execute(start_family)
    (stuck,) = group.execute_async(time.sleep, 600)
    group.shutdown(patience_s=patience)
    assert not any(map(is_alive, family))
    assert "SIGKILL" in str(stuck.exception())


def test_a_shutdown_ends_an_add_that_waits_in_another_thread(daemons):
    with muster.WorkerGroup(2, {"GPU": 2}, timeout=600) as group, ThreadPoolExecutor() as threads:
        adding = threads.submit(group.add_workers, 1)
        wait_until(lambda: daemons.status()["demand"], "it waits")
        members = pids(group)
        group.shutdown(0)
        assert "shut down" in str(adding.exception(PATIENCE))
    await_gone(members)


def test_a_callback_may_use_the_group(pair):
    results = queue.SimpleQueue()
    future = pair.execute_single_async(0, time.sleep, 0.1)
    future.add_done_callback(lambda _: results.put(pair.execute(int)))
    assert results.get(timeout=PATIENCE) == [0, 0]


def test_a_group_that_is_forgotten_ends():
    (family,) = muster.WorkerGroup().execute(start_family)
    gc.collect()
    await_gone(family)


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "pass"])
def test_members_end_with_their_owner(end):
    program = f"import os, muster; g = muster.WorkerGroup(); print(*g.execute(os.getpid)); {end}"
    command = [sys.executable, "-u", "-c", program]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False)
    assert result.stderr == b""
    await_gone([int(result.stdout)])


def test_a_killed_worker_fails_its_members_alone(tmp_path):
    with (
        Cluster(tmp_path, 2, worker_flags=["--allow-run"]) as daemons,
        muster.connect(daemons.address, credentials=daemons.credentials) as cluster,
        muster.WorkerGroup(2, placement="spread", cluster=cluster) as group,
    ):
        family = group.execute_single(0, start_family)
        stuck = group.execute_single_async(0, time.sleep, 600)
        (worker,) = (w for w in daemons.workers if w.id == group.workers[0].metadata.node_id)
        worker.kill()
        with pytest.raises(muster.MemberDiedError, match=f"{worker.id}. was lost"):
            stuck.result()
        await_gone(family)
        assert group.execute_single(1, int) == 0
        daemons.coordinator.kill()
        with pytest.raises(muster.UnavailableError, match="coordinator"):
            group.execute_single(1, int)


def test_large_arguments_and_results_arrive_whole(pair):
    array = np.random.default_rng(0).integers(0, 255, 20_000_000, np.uint8)
    for result in pair.execute(np.add, array, 1):
        assert np.array_equal(result, array + 1)


@pytest.mark.heavy
def test_a_busy_member_holds_up_no_other_and_the_daemons_hold_little_of_what_waits(daemons):
    with muster.WorkerGroup(2) as group:
        group.execute_single_async(0, time.sleep, 600)
        busy, idle = group.execute_async(len, bytes(200_000_000))
        assert (idle.result(), busy.done()) == (200_000_000, False)
        assert len(group.execute_single(1, bytes, 200_000_000)) == 200_000_000
        group.shutdown(0)
    assert all(peak_megabytes(d.pid) < 100 for d in (daemons.coordinator, *daemons.workers))


def test_members_share_each_chunk_and_one_that_lags_costs_one_pass_over_them():
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    def sent():
        return [(keys, len(data)) for keys, data in mailbox.take_chunks(boxes)]

    keys = list(range(100))
    boxes = Counted(mailbox.Mailbox(SimpleNamespace(key=key)) for key in keys)
    frames = memoryview(bytes(mailbox.WINDOW + 1))
    for box in boxes:
        box.letters.append((frames, True))
    assert sent() == [(keys, mailbox.CHUNK)] * (mailbox.WINDOW // mailbox.CHUNK)
    for box in boxes[1:]:
        box.untaken = 0
    boxes.passes = 0
    assert (sent(), boxes.passes) == ([], 1)
    boxes[0].unanswered = 1  # none waits for one that is busy
    assert sent() == [(keys[1:], 1)]
    boxes[0].untaken = 0
    assert sent() == [([0], 1)]


def test_what_members_print_is_printed_here_before_their_results(pair, capsys):
    pair.execute_single(1, lambda: print("é\nb") or print("c", file=sys.stderr))
    assert capsys.readouterr() == ("[1] é\n[1] b\n", "[1] c\n")


def test_a_member_imports_from_a_shipped_folder(tmp_path):
    (tmp_path / "my_module.py").write_text("VALUE = 5")
    for name in ("left.out", "ca.pem", "key.pem"):
        (tmp_path / name).write_text("")
    with muster.WorkerGroup(working_dir=tmp_path, excludes=["*.out", "ca.pem"]) as group:
        (tmp_path / "my_module.py").unlink()
        assert group.execute(os.listdir) == [["my_module.py"]]
        assert group.execute(lambda: __import__("my_module").VALUE) == [5]


@pytest.mark.heavy  # a sanitized library cannot be loaded into Python
def test_it_runs_c_functions_and_commands(pair, capsys):
    library = BIN / "libtest-functions.so"
    assert pair.execute(muster.c_function(library, "reverse"), b"ab\0c") == [b"c\0ba"] * 2
    with pytest.raises(RuntimeError, match="refuse failed with code 5: not today"):
        pair.execute(muster.c_function(library, "refuse"))
    pair.execute_single(0, muster.command(["echo", "$HOME;"]))
    assert capsys.readouterr().out == "[0] $HOME;\n"
    with pytest.raises(subprocess.CalledProcessError):
        pair.execute(muster.command(["false"]))


def test_another_version_of_python_is_refused(monkeypatch):
    ours = member.python_version()
    monkeypatch.setattr(member, "python_version", lambda: "cpython 3.99")
    with pytest.raises(muster.FailedPreconditionError, match=rf"runs cpython 3\.99 .* is {ours}"):
        muster.WorkerGroup()


def test_a_client_may_not_make_a_group(daemons):
    with muster.connect(token=daemons.token("client")) as cluster:
        for make in (muster.WorkerGroup, muster.PlacementGroup):
            with pytest.raises(muster.PermissionDeniedError, match="admin"):
                make(cluster=cluster)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_workers": 0}, "at least 1"),
        ({"num_workers": 1.5}, "at least 1"),
        ({"resources_per_worker": {"CPU": -1}}, "CPU must not be negative"),
        ({"resources_per_worker": {"GPU": 1.5}}, "whole number"),
        ({"actor_cls_args": [1]}, "need an actor_cls"),
        ({"actor_cls_kwargs": {"a": 1}}, "need an actor_cls"),
        ({"placement": "anywhere"}, "'pack' or 'spread'"),
        ({"env": {"A": 1}}, "names to strings"),
        ({"env": {"A": "a\0b"}}, "zero byte"),
        ({"working_dir": "/no such folder"}, "cannot ship /no such folder"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        muster.WorkerGroup(**options)


@pytest.mark.parametrize("index", [2, -1, "0"])
def test_an_index_out_of_range_changes_nothing(pair, index):
    with pytest.raises(IndexError, match="out of range for 2 workers"):
        pair.execute_single(index, int)
    with pytest.raises(IndexError, match="out of range for 2 workers"):
        pair.remove_workers([0, index])
    assert pair.execute(int) == [0, 0]
