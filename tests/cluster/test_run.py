"""`muster run`: what a command gets, and how it ends."""

import json
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from callers import member_id
from harness import BIN, PATIENCE, ROOT, Cluster, assert_no_sanitizer_report, run, wait_until
from machine import lacking
from processes import FAMILY, await_gone, is_alive, parent_of, peak_megabytes

RUNNER = ["--allow-run", "--resource", "CPU=2"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    flags = [*RUNNER, "--resource", "GPU=2", "--pass-env", "PASSED"]
    with Cluster(tmp_path_factory.mktemp("cluster"), worker_flags=flags) as cluster:
        cluster.base_env |= {"PASSED": "on", "CLOUD_SECRET": "hunter2"}
        cluster.base_env.pop("CUDA_VISIBLE_DEVICES", None)
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


def shell(cluster, script, *flags, **options):
    return cluster.muster("run", *flags, "--", "sh", "-c", script, **options)


def by_rank(text):
    lines = {}
    for rank, line in re.findall(r"^\[(\d+)\] (.*)$", text, re.MULTILINE):
        lines.setdefault(int(rank), []).append(line)
    return [lines[rank] for rank in sorted(lines)]


def running(cluster, script, *flags):
    return cluster.running("run", *flags, "--", "sh", "-c", script)


def finish(owner):
    output, errors = owner.communicate(timeout=PATIENCE)
    assert_no_sanitizer_report(errors)
    return owner.returncode, output, errors


def read_families(owner, count):
    """For each rank: its shell, the two children, and its keeper."""
    lines = by_rank("".join(owner.stdout.readline() for _ in range(count)))
    families = [[int(pid) for pid in line.split()] for (line,) in lines]
    assert all(len(family) == 3 and all(map(is_alive, family)) for family in families)
    return [[*family, parent_of(family[0])] for family in families]


def everyone(families):
    return [pid for family in families for pid in family]


def test_each_rank_gets_torchruns_variables_and_its_own_gpu(cluster):
    result = cluster.muster("run", "-n", 3, "--resource", "GPU=1", "--", "env")
    ranks = [dict(line.split("=", 1) for line in lines) for lines in by_rank(result.stdout)]
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "CUDA_VISIBLE_DEVICES", "MUSTER_GPU_IDS")
    assert [[rank[name] for name in names] for rank in ranks] == [
        ["0", "0", "3", "0,1", "0"],
        ["1", "1", "3", "0,1", "1"],
        ["2", "0", "3", "0", "0"],
    ]
    ((address, port),) = {(rank["MASTER_ADDR"], int(rank["MASTER_PORT"])) for rank in ranks}
    assert address == "127.0.0.1"
    assert port > 1023
    assert len({rank["MUSTER_TOKEN"] for rank in ranks}) == 3


def test_a_rank_with_a_share_of_a_gpu_sees_only_that_one(cluster):
    flags = "-n3", "--resource", "GPU=0.5", "--resource", "CPU=0"
    result = shell(cluster, "echo $CUDA_VISIBLE_DEVICES", *flags)
    assert by_rank(result.stdout) == [["0"], ["0"], ["1"]]


def test_spread_puts_one_on_each_worker(cluster):
    result = shell(cluster, "echo $LOCAL_RANK", "-n2", "--placement", "spread")
    assert by_rank(result.stdout) == [["0"], ["0"]]


def test_a_member_has_none_of_its_workers_secrets_or_descriptors(cluster):
    script = 'echo "$PASSED/$CLOUD_SECRET/$A/$B/$CUDA_VISIBLE_DEVICES"; ls /proc/$$/fd; true'
    env = cluster.env | {"B": "from here", "CLOUD_SECRET": "nor the owner's"}
    result = shell(cluster, script, "--env", "A=x=y", "--env", "B", env=env)
    assert by_rank(result.stdout) == [["on//x=y/from here/", "0", "1", "2"]]
    assert b"mu1." not in Path(f"/proc/{cluster.workers[0].pid}/cmdline").read_bytes()


def test_arguments_reach_no_shell_and_the_run_is_logged_with_who_asked(cluster):
    words = ["a b", "$(echo no); `x` *", "", "--help", "é\nforged line"]
    program = "import json, sys; print(json.dumps(sys.argv[1:]))"
    result = cluster.muster("run", "--", sys.executable, "-c", program, *words)
    assert json.loads(by_rank(result.stdout)[0][0]) == words
    cluster.muster("run", "-n", 4, "--", "true", "marker\nforged line")
    admin = member_id(cluster.credentials)
    for daemon in (cluster.coordinator, *cluster.workers):
        assert re.search(rf"{admin} .*runs .*true .*marker.*forged line", daemon.log)


def test_lines_stay_whole_and_on_their_own_stream(cluster):
    script = 'seq -f "line %g of $RANK" 5000; echo oops >&2; printf "no end"'
    result = shell(cluster, script, "-n", 3)
    assert by_rank(result.stdout) == [
        [*(f"line {i} of {rank}" for i in range(1, 5001)), "no end"] for rank in range(3)
    ]
    assert by_rank(result.stderr) == [["oops"]] * 3


@pytest.mark.heavy
def test_a_flood_that_nobody_reads_holds_up_the_member_and_takes_no_memory(cluster):
    def written():
        return Path(f"/proc/{member}/io").read_text().splitlines()[1]

    def is_blocked():
        before = written()
        shell(cluster, "sleep 0.3")  # others are still served
        return written() == before

    with running(cluster, "echo $$; exec cat /dev/zero") as owner:
        member = int(owner.stdout.readline().split()[1])
        for _ in range(300):
            assert len(owner.stdout.buffer.read(1 << 20)) == 1 << 20
        wait_until(is_blocked, "the member cannot write")
        for process in (owner, cluster.coordinator, *cluster.workers):
            assert peak_megabytes(process.pid) < 100
    await_gone([member])


def test_the_ranks_share_a_job_that_ends_with_the_run(cluster):
    result = shell(cluster, f'"{BIN}/example-allreduce" $MUSTER_JOB $RANK', "-n", 3)
    assert by_rank(result.stdout) == [["3 3 1.5"]] * 3
    assert cluster.status()["jobs"] == []


def test_a_ranks_token_is_good_for_nothing_else(cluster):
    cluster.muster("job", "create", "other", "--world-size", 1)
    script = """"$0" run -- true; echo $?
        "$1" other 0 && echo joined
        "$1" $MUSTER_JOB $((1 - RANK)) && echo posed; true"""
    programs = BIN / "muster", BIN / "example-allreduce"
    result = cluster.muster("run", "-n", 2, "--", "sh", "-c", script, *programs)
    cluster.muster("job", "delete", "other")
    assert by_rank(result.stdout) == [["3"], ["3"]]
    assert result.stderr.count("confined to job") == 4


def test_only_an_admin_may_run(cluster, tmp_path):
    for role in ("client", "worker"):
        env = cluster.base_env | {"MUSTER_TOKEN": cluster.token(role)}
        result = cluster.muster("run", "--", "touch", tmp_path / "ran", env=env, check=False)
        assert (result.returncode, "admin" in result.stderr) == (3, True)
    assert not (tmp_path / "ran").exists()


def test_the_first_failure_ends_the_others_and_gives_the_exit_status(cluster):
    result = shell(cluster, '[ "$RANK" = 1 ] && exit 7; sleep 600', "-n", 3, check=False)
    assert result.returncode == 7
    assert re.search(r"rank 1 \(pid \d+ on \S+, worker \S+\) exited with status 7", result.stderr)


def test_a_program_that_is_not_there_is_named(cluster):
    result = cluster.muster("run", "--", "no-such-program", check=False)
    assert result.returncode == 127
    assert "cannot run no-such-program: No such file" in result.stderr


@pytest.mark.parametrize(("restarts", "status"), [(1, 137), (2, 0)])
def test_a_failed_group_starts_again_on_a_new_job(cluster, restarts, status):
    script = "echo $MUSTER_RESTART_COUNT $MUSTER_JOB; [ $MUSTER_RESTART_COUNT = 2 ] || kill -9 $$"
    result = shell(cluster, script, "--max-restarts", restarts, check=False)
    assert result.returncode == status
    counts, jobs = zip(*(line.split() for line in by_rank(result.stdout)[0]), strict=True)
    assert counts == tuple(map(str, range(restarts + 1)))
    assert len(set(jobs)) == restarts + 1
    assert f"was killed by SIGKILL; restart 1 of {restarts}" in result.stderr


def test_ctrl_c_reaches_every_rank_and_is_not_a_reason_to_restart(cluster):
    script = 'trap "echo saved; exit 1" INT; echo ready; while :; do sleep 0.05; done'
    with running(cluster, script, "-n", "2", "--max-restarts", "3") as owner:
        assert by_rank(owner.stdout.readline() + owner.stdout.readline()) == [["ready"]] * 2
        owner.send_signal(signal.SIGINT)
        status, output, _ = finish(owner)
    assert (status, by_rank(output)) == (130, [["saved"]] * 2)


def test_those_that_ignore_ctrl_c_are_killed_in_the_end(cluster):
    with running(cluster, f'trap "" INT; {FAMILY}; wait', "-n", "2", "--patience", "0.2") as owner:
        families = read_families(owner, 2)
        owner.send_signal(signal.SIGINT)
        assert finish(owner)[0] == 130
        assert not any(map(is_alive, everyone(families)))


def test_ctrl_c_ends_a_run_that_waits_for_room_or_whose_output_is_not_read(cluster):
    with running(cluster, "true", "-n", "100") as owner:
        assert "waiting" in owner.stderr.readline()
        owner.send_signal(signal.SIGINT)
        assert owner.wait(PATIENCE) == 130
    with running(cluster, 'trap "" INT; echo $$; exec yes', "--patience", "0.1") as owner:
        member = int(owner.stdout.readline().split()[1])
        owner.send_signal(signal.SIGINT)
        assert owner.wait(PATIENCE) == 130
    await_gone([member])


def test_nothing_outlives_a_member_that_exits(cluster):
    pids = by_rank(shell(cluster, FAMILY).stdout)[0][0].split()
    assert [is_alive(pid) for pid in pids] == [False] * 3


def test_nothing_outlives_a_killed_owner_and_its_slots_are_free_again(cluster):
    with running(cluster, f"{FAMILY}; wait", "-n", "4") as owner:
        families = read_families(owner, 4)
        (group,) = cluster.status()["groups"]
        assert [member["pid"] for member in group["members"]] == [f[0] for f in families]
        assert re.search(rf"{group['id']} .* 4 of 4 +sh -c", cluster.muster("status").stdout)
    await_gone(everyone(families))
    cluster.muster("run", "-n", 4, "--", "true")


@pytest.mark.parametrize("victim", ["worker", "coordinator"])
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_nothing_outlives_a_daemon(start, victim, end):
    cluster = start(2, worker_flags=RUNNER)
    with running(cluster, f"{FAMILY}; wait", "-n", "2", "--placement", "spread") as owner:
        families = read_families(owner, 2)
        getattr(cluster.workers[0] if victim == "worker" else cluster.coordinator, end)()
        status, _, errors = finish(owner)
    assert status == (1 if victim == "worker" else 4)
    assert (cluster.workers[0].id if victim == "worker" else "coordinator") in errors
    await_gone(everyone(families))


def test_a_frozen_worker_is_given_up_and_the_group_restarts_elsewhere(start):
    cluster = start(2, coordinator_flags=["--heartbeat-timeout", "2"], worker_flags=RUNNER)
    script = f"[ $MUSTER_RESTART_COUNT = 1 ] && exec echo again; {FAMILY}; wait"
    with running(cluster, script, "--max-restarts", "1") as owner:
        (family,) = read_families(owner, 1)
        (worker,) = (w for w in cluster.workers if w.pid == parent_of(family[-1]))
        worker.freeze()
        status, output, errors = finish(owner)
    assert (status, output) == (0, "[0] again\n")
    assert "fallen silent" in errors
    worker.thaw()
    await_gone(family)


def test_a_group_waits_for_a_willing_worker_and_shows_its_demand(start):
    cluster = start(1)
    result = cluster.muster("run", "--timeout", 0.2, "--", "true", check=False)
    assert result.returncode == 1
    assert "within 0.2 s" in result.stderr
    assert "1 worker was not started with --allow-run" in result.stderr

    cluster.add_worker(*RUNNER, "--resource", "licence=1")
    with running(cluster, "echo ran", "-n", "2", "--resource", "licence=1") as owner:
        (demand,) = wait_until(lambda: cluster.status()["demand"], "there is demand")
        assert (demand["awaited"], demand["lacking"]) == (2, 1)
        assert {r["name"]: r["amount"] for r in demand["resources"]} == {"CPU": 1, "licence": 1}
        assert "short of 1 licence" in cluster.muster("status").stdout
        assert all(node["free"] == node["total"] for node in cluster.status()["nodes"])
        cluster.add_worker(*RUNNER, "--resource", "licence=1")
        status, output, errors = finish(owner)
    assert (status, by_rank(output)) == (0, [["ran"]] * 2)
    assert "short of 1 licence" in errors
    assert cluster.status()["demand"] == []


def test_the_working_folder_is_shipped_as_a_copy_that_is_removed(cluster, tmp_path):
    folder = tmp_path / "my project"
    for name in ("sub dir/a.txt", ".git/config", "env/pyvenv.cfg", "data/big.bin", "run.sh"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    for name in ("ca.pem", "ca-key.pem", "key.pem"):
        (folder / "sub dir" / name).write_text("")
    large = os.urandom(5_000_000)
    (folder / "large").write_bytes(large)
    (folder / "link").symlink_to("sub dir/a.txt")
    (folder / "run.sh").write_text(
        '#!/bin/sh\npwd; find | sort; cat link; cmp large "$1"; rm large'
    )
    (folder / "run.sh").chmod(0o755)
    flags = "-n", 2, "--ship", "--exclude", "data/", "--env", "LC_ALL=C"
    result = cluster.muster("run", *flags, "--", "./run.sh", folder / "large", cwd=folder)
    listing = [
        ".",
        "./large",
        "./link",
        "./run.sh",
        "./sub dir",
        "./sub dir/a.txt",
        "./sub dir/ca.pem",
    ]
    assert [lines[1:] for lines in by_rank(result.stdout)] == [[*listing, "sub dir/a.txt"]] * 2
    assert not any(Path(lines[0]).exists() for lines in by_rank(result.stdout))
    assert (folder / "large").read_bytes() == large
    assert by_rank(cluster.muster("run", "--", "pwd", cwd=folder).stdout) == [[str(folder)]]


def test_a_folder_that_is_too_large_to_ship_names_the_file(cluster, tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(1 << 30)
    result = cluster.muster("run", "--ship", "--", "true", cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "weights.bin" in result.stderr


def test_a_member_that_runs_as_another_user_cannot_read_the_workers_key(start):
    if os.geteuid() != 0:
        lacking("root")
    cluster = start()
    with tempfile.TemporaryDirectory() as open_to_all:
        os.chmod(open_to_all, 0o755)
        state = Path(open_to_all, "worker")
        worker = cluster.add_worker(*RUNNER, "--run-as", "nobody", "--state-dir", state)
        script = f"id -un; ls {open_to_all}; touch mine; cat {state}/key.pem; kill {worker.pid}; :"
        result = shell(cluster, script, "--ship", cwd=ROOT / "examples")
        assert (state / "key.pem").exists()
        worker.stop()
    assert by_rank(result.stdout) == [["nobody", "worker"]]
    assert re.fullmatch(r"(?s)\[0\] cat: .* denied\n.*kill: .* not permitted\n.*", result.stderr)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-n", 0, "--", "true"], "num-workers"),
        (["--resource", "GPU=-1", "--", "true"], "GPU must not be negative"),
        (["--resource", "GPU", "--", "true"], "NAME=COUNT"),
        (["--placement", "anywhere", "--", "true"], "pack or spread"),
        (["--env", "NOT_SET_HERE", "--", "true"], "NOT_SET_HERE is not set"),
        (["--exclude", "x", "--", "true"], "needs --ship"),
        ([], "missing -- COMMAND"),
    ],
)
def test_a_mistake_is_named(cluster, arguments, words):
    result = cluster.muster("run", *arguments, check=False)
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--resource", "GPU=0.5"], "whole number of GPUs"),
        (["--run-as", "no such user"], "there is no user 'no such user'"),
    ],
)
def test_a_worker_refuses_to_start_with_a_bad_offer(cluster, tmp_path, flags, words):
    arguments = "--state-dir", tmp_path, "--join", cluster.token("worker"), "--allow-run"
    result = run(
        "muster-worker", *arguments, "--listen", "127.0.0.1:0", *flags, env=cluster.base_env
    )
    assert (result.returncode != 0, words in result.stderr) == (True, True), result.stderr
