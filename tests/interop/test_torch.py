"""Real torch.distributed on the muster backend. torch_rank.py is each rank, and checks the
collectives' results itself."""

import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import muster
from callers import login
from harness import BIN, ROOT, run
from namespaces import Host, Network
from proxy import ProxiedCluster

pytestmark = pytest.mark.heavy

RANK_PROGRAM = Path(__file__).with_name("torch_rank.py")
WORLD_SIZE = 3
PATIENCE = 150


def run_all(folder, launches):
    """Runs (command, environment) pairs at once. Returns their exit statuses and their output."""

    def stop(process):
        if process.poll() is None:
            process.terminate()  # so that torchrun stops its ranks
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "ranks.log").open("a+"))
        processes = []
        for command, env in launches:
            processes.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))
            stack.callback(stop, processes[-1])
        statuses = [process.wait(PATIENCE) for process in processes]
        log.seek(0)
        return statuses, log.read()


def torchrun(daemons, folder, scenario, *flags):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*launcher, "--local-addr=127.0.0.1", *flags, RANK_PROGRAM, scenario, folder]
    env = daemons.env | {"GLOO_SOCKET_IFNAME": "lo"}
    statuses, output = run_all(folder, [(command, env)])
    assert statuses == [0], output


def recorded(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def assert_weights_are_those_of_gloo(folder, reference):
    for rank in range(WORLD_SIZE):
        ours = np.load(folder / f"muster-{rank}.npz")
        gloo = np.load(reference / f"gloo-{rank}.npz")
        assert ours.files == gloo.files
        assert "body.1.running_mean" in ours.files
        for name in ours.files:
            np.testing.assert_allclose(ours[name], gloo[name], 1e-5, 1e-6, err_msg=name)


@pytest.fixture(scope="module")
def cluster(daemons):
    with muster.connect(daemons.address, credentials=daemons.credentials) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def under_torchrun(daemons, cluster, tmp_path_factory):
    """The folder of a run that has trained on both backends and checked every collective."""
    folder = tmp_path_factory.mktemp("torchrun")
    cluster.create_job("made-first", WORLD_SIZE)
    torchrun(daemons, folder, "everything", f"--nproc-per-node={WORLD_SIZE}")
    return folder


def jobs_of_torch(settings):
    return [job for job in settings if job["name"].startswith("torch-")]


def test_ddp_under_torchrun_ends_with_the_weights_of_gloo(under_torchrun):
    assert_weights_are_those_of_gloo(under_torchrun, under_torchrun)


def test_an_admin_s_groups_get_jobs_with_their_timeouts_that_end_with_them(under_torchrun, cluster):
    during = jobs_of_torch(recorded(under_torchrun, "jobs"))
    assert sorted((job["world_size"], job["timeout_seconds"]) for job in during) == [
        (2, 88),
        (3, 77),
    ]
    assert jobs_of_torch(job["settings"] for job in cluster.jobs()) == []


def test_torchrun_s_ranks_use_the_job_that_is_named_and_leave_it(under_torchrun, cluster):
    (job,) = (job for job in cluster.jobs() if job["settings"]["name"] == "made-first")
    assert job["calls"] > 0


def test_the_example_learns(under_torchrun):
    printed = recorded(under_torchrun, "example")
    first, *_, last = map(float, re.findall(r"loss (\S+) over 3 ranks", printed))
    assert last < first / 10


def test_torchrun_restarts_on_a_new_job_and_leaves_none(daemons, cluster, tmp_path):
    torchrun(daemons, tmp_path, "restart", "--nproc-per-node=2", "--max-restarts=1")
    (first,), (second,) = (jobs_of_torch(recorded(tmp_path, f"jobs-{n}")) for n in (0, 1))
    assert first["name"] != second["name"]
    assert jobs_of_torch(job["settings"] for job in cluster.jobs()) == []


# Runs a script, and has rank 1 killed in its 50th step, the first time.
SABOTEUR = """
import itertools, os, runpy, sys
from torch.optim.optimizer import register_optimizer_step_pre_hook

steps = itertools.count(1)
if (os.environ["RANK"], os.environ["MUSTER_RESTART_COUNT"]) == ("1", "0"):
    register_optimizer_step_pre_hook(lambda *_: os.kill(os.getpid(), 9 * (next(steps) == 50)))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_muster_run_trains_the_example_and_recovers_from_a_killed_rank(tmp_path):
    with Network(tmp_path) as network:  # since torch's store listens on every interface
        host = Host(network, "trainer", "10.9.0.1")
        flags = ["-n", 2, "--placement", "spread", "--max-restarts", 1]
        script = [sys.executable, "-c", SABOTEUR, ROOT / "examples/ddp.py", tmp_path / "ddp.pt"]
        command = ["dev", "--allow-run", "--", BIN / "muster", "run", *flags, "--", *script]
        result = run("muster", *command, env=host.env, prefix=host.prefix, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    assert re.search(r"rank 1 .* killed by SIGKILL; restart 1 of 1", result.stderr)
    assert result.stdout.count("going on from step 40") == 2
    steps, losses = zip(*re.findall(r"step +(\d+): loss (\S+) over 2", result.stdout), strict=True)
    assert steps == ("1", "20", "40", "60", "80", "100")
    assert sorted(losses, key=float, reverse=True) == list(losses)
    assert float(losses[-1]) < float(losses[0]) / 10


def test_sites_train_with_only_a_job_and_a_credential_and_name_one_that_dies(
    daemons, cluster, under_torchrun, tmp_path
):
    cluster.create_job("sites", WORLD_SIZE)
    cluster.create_job("brief", WORLD_SIZE, timeout=3)
    folder = login(daemons, tmp_path / "login", "client", "--job", "sites", "--rank", 2)
    credentials = [{"MUSTER_TOKEN": cluster.create_token(job="sites", rank=r)} for r in (0, 1)]
    credentials.append({"MUSTER_CREDENTIALS": str(folder), "MUSTER_ADDRESS": daemons.address})
    env = daemons.base_env | {"MUSTER_JOB": "sites", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, RANK_PROGRAM, "site_with_faults", tmp_path]
    statuses, output = run_all(
        tmp_path,
        [
            (command, env | own | {"BRIEF_TOKEN": cluster.create_token(job="brief")})
            for own in credentials
        ],
    )
    assert statuses == [0, -signal.SIGKILL, 0], output
    assert_weights_are_those_of_gloo(tmp_path, under_torchrun)
    assert {"sites", "brief"} <= {job["settings"]["name"] for job in cluster.jobs()}


def test_sites_that_reach_only_a_proxy_train_on_a_spread_job(under_torchrun, tmp_path):
    with ProxiedCluster(tmp_path, workers=2) as cluster:
        cluster.head.muster("job", "create", "far", "--world-size", WORLD_SIZE, "--spread")
        launches = []
        for rank, site in enumerate(cluster.add_sites(WORLD_SIZE)):
            site.muster("login", cluster.token("--job", "far", "--rank", rank))
            command = [*site.prefix, sys.executable, RANK_PROGRAM, "site", tmp_path]
            launches.append((command, site.env | {"MUSTER_JOB": "far"}))
        statuses, output = run_all(tmp_path, launches)
        assert statuses == [0] * WORLD_SIZE, output
        assert len(set(cluster.proxy.tunnels)) == 3  # the coordinator, and both workers
    assert_weights_are_those_of_gloo(tmp_path, under_torchrun)
