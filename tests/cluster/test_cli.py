"""The command line's contract: help, exit statuses, output, and variables."""

import json
import re

import pytest

from callers import claims_of, login
from checkpoints import Checkpoint
from harness import Cluster, run

COMMANDS = {
    "dev": [],
    "xgboost": [],
    "run": [],
    "llama": [],
    "status": [],
    "job": ["create", "list", "delete"],
    "train": [
        *("create", "status", "list", "start", "pause", "resume", "finish"),
        *("checkpoint", "load", "delete"),
    ],
    "model": ["load", "list", "unload", "inspect", "strip"],
    "token": ["create", "list", "revoke"],
    "login": [],
    "doctor": [],
    "backup": [],
    "restore": [],
    "worker": ["pause", "drain", "resume", "remove"],
    "member": ["list", "remove"],
    "bench": ["kernels", "exec"],
}
LEAVES = [
    "muster-coordinator",
    "muster-worker",
    *(f"muster {name}" for name, below in COMMANDS.items() if not below),
    *(f"muster {name} {leaf}" for name, below in COMMANDS.items() for leaf in below),
]
DAEMONS = ["muster-coordinator", "muster-worker"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    Checkpoint(models / "tiny")
    Checkpoint(models / "second", seed=1)
    with Cluster(tmp_path_factory.mktemp("cluster"), 1, models) as cluster:
        cluster.muster("model", "load", "tiny")
        yield cluster


def assert_fails(result, status, cause):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert cause in result.stderr


def test_help_lists_every_command(env):
    def listed(*words):
        return re.findall(r"^  (\w+) ", run("muster", *words, "--help", env=env).stdout, re.M)

    assert {name: listed(name) for name in listed()} == COMMANDS


@pytest.mark.parametrize("command", LEAVES)
def test_help_explains_a_command_and_does_nothing_else(env, tmp_path, command):
    result = run(*command.split(), "--help", env=env)
    assert (result.returncode, result.stderr) == (0, "")
    usage, summary, options, *_ = result.stdout.split("\n\n")
    assert usage.startswith(f"Usage: {command} ")
    assert summary.endswith(".")
    assert re.search(r"^  --\w", options, re.M)
    assert max(map(len, result.stdout.splitlines())) <= 100
    assert not list((tmp_path / "home").iterdir())


def test_all_programs_have_one_version(env):
    (version,) = {run(name, "--version", env=env).stdout for name in ["muster", *DAEMONS]}
    assert re.fullmatch(r"muster \d+\.\d+\.\d+\n", version)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("muster", "Usage: muster COMMAND"),
        ("muster model", "Usage: muster model COMMAND"),
        ("muster stats", "unknown command 'stats'"),
        ("muster status --jsno", "unknown option --jsno"),
        ("muster status now", "unexpected argument 'now'"),
        ("muster status --address", "--address needs HOST:PORT"),
        ("muster login", "missing TOKEN"),
        ("muster model load", "missing PATH"),
        ("muster model load tiny --replicas 0", "--replicas"),
        ("muster token create", "missing --role"),
        ("muster token create --role root", "'root' is not a role"),
        ("muster token create --role coordinator", "admin, worker or client"),
        ("muster token create --role admin --model m", "only a client"),
        ("muster token create --role client --rank 1", "--rank needs --job"),
        ("muster token create --role client --ttl soon", "--ttl"),
        ("muster dev --workers many", "--workers"),
        ("muster dev --log-level loud -- true", "--log-level"),
        ("muster dev python", "unexpected argument 'python'"),
        ("muster-worker --memory lots", "--memory"),
        ("muster-worker --threads 0", "--threads"),
        ("muster-coordinator --log-level loud", "--log-level"),
    ],
)
def test_a_mistake_in_usage_exits_with_2(env, command, cause):
    listen = {"MUSTER_LISTEN": "127.0.0.1:0"}
    assert_fails(run(*command.split(), env=env | listen), 2, cause)


@pytest.mark.parametrize(
    "command", ["model load", "model unload", "token revoke", "member remove", "worker pause"]
)
def test_a_failure_exits_with_1(cluster, command):
    assert_fails(cluster.muster(*command.split(), "nothing", check=False), 1, "nothing")


def test_a_refusal_exits_with_3(cluster):
    token = cluster.token("client")
    result = cluster.muster("model", "unload", "tiny", "--token", token, check=False)
    assert_fails(result, 3, "needs the role admin")


def test_an_unreachable_coordinator_exits_with_4(cluster, closed_address):
    for words in (["status"], ["login", cluster.token("client")], ["bench", "exec"]):
        result = cluster.muster(*words, "--address", closed_address, check=False)
        assert_fails(result, 4, f"{closed_address}: connection refused")


@pytest.mark.parametrize("words", ["status", "--help", "status --help"])
def test_output_that_cannot_be_written_is_a_failure(cluster, words):
    to_full_disk = ["sh", "-c", '"$@" > /dev/full', "sh"]
    result = cluster.muster(*words.split(), prefix=to_full_disk, check=False)
    assert_fails(result, 1, "cannot write the output")


def test_standard_output_holds_the_result_alone(cluster):
    result = cluster.muster("token", "create", "--role", "client")
    assert re.fullmatch(r"mu1\.[\w-]+\n", result.stdout)
    assert result.stderr == ""
    loaded = json.loads(cluster.muster("model", "load", "second", "--json").stdout)
    assert (loaded["name"], loaded["state"]) == ("second", "ready")
    assert cluster.muster("model", "unload", "second").stdout == ""


def test_a_coordinator_prints_the_join_command_and_logs_the_rest(env):
    # Ends it once the first line has come.
    script = 'coproc { exec "$@"; }; read -r line <&"$COPROC"; echo "$line"; kill $COPROC_PID; wait'
    prefix = ["bash", "-c", script, "bash"]
    result = run("muster-coordinator", "--listen", "127.0.0.1:0", env=env, prefix=prefix)
    assert re.fullmatch(r"muster-worker --join mu1\.[\w-]+ --model-dir DIR\n", result.stdout)
    assert "listening at 127.0.0.1:" in result.stderr
    assert "mu1." not in result.stderr


def test_status_in_json_has_the_promised_keys(cluster):
    status = cluster.status()
    of_groups = {"groups", "reservations", "demand", "nodes"}
    assert status.keys() == {"coordinator", "workers", "models", "jobs", "runs", *of_groups}
    (worker,) = status["workers"]
    assert (worker["state"], worker["pid"]) == ("active", cluster.workers[0].pid)
    assert re.fullmatch(r"w-[0-9a-f]+", worker["id"])
    assert re.fullmatch(r"127\.0\.0\.1:\d+", worker["address"])
    assert [(model["name"], model["state"]) for model in status["models"]] == [("tiny", "ready")]
    assert status["jobs"] == status["runs"] == []


def test_status_for_people_shows_workers_and_models(cluster):
    worker = cluster.workers[0]
    text = cluster.muster("status").stdout
    assert re.search(rf"^{worker.id} +active +{worker.address} ", text, re.M)
    assert re.search(r"^tiny +ready +mixtral f32 +2 x 4 ", text, re.M)


def test_token_list_shows_ids_and_never_secrets(cluster):
    token = cluster.token("client", "--job", "train", "--rank", "0")
    name = claims_of(token).id
    assert re.search(rf"^{name} +client .* job 'train' rank 0$", list_tokens(cluster), re.M)
    cluster.muster("token", "revoke", name)
    assert re.search(rf"^{name} +client +revoked", list_tokens(cluster), re.M)
    assert "mu1." not in list_tokens(cluster) + list_tokens(cluster, "--json")


def list_tokens(cluster, *flags):
    return cluster.muster("token", "list", *flags).stdout


def test_a_variable_stands_for_its_flag_and_the_flag_wins(cluster, closed_address):
    def role(*flags):
        env = cluster.env | {"MUSTER_ROLE": "worker"}
        return claims_of(cluster.muster("token", "create", *flags, env=env).stdout.strip()).role

    assert role() == role("--role", "worker") != role("--role=client")
    env = cluster.env | {"MUSTER_ADDRESS": closed_address, "MUSTER_JSON": "1"}
    assert cluster.muster("status", env=env, check=False).returncode == 4
    assert json.loads(cluster.muster("status", "--address", cluster.address, env=env).stdout)
    result = cluster.muster("status", env=cluster.env | {"MUSTER_JSON": "maybe"}, check=False)
    assert_fails(result, 2, "MUSTER_JSON")


def test_credentials_are_chosen_in_the_documented_order(cluster, tmp_path):
    def is_admin(*flags, **variables):
        env = cluster.base_env | {"XDG_CONFIG_HOME": str(tmp_path)} | variables
        status = cluster.muster("member", "list", *flags, env=env, check=False).returncode
        return {0: True, 3: False}[status]

    admin, token = str(cluster.credentials), cluster.token("client")
    assert is_admin()
    login(cluster, tmp_path / "muster/login", "client")
    assert not is_admin()
    assert is_admin(MUSTER_CREDENTIALS=admin)
    assert not is_admin(MUSTER_CREDENTIALS=admin, MUSTER_TOKEN=token)
    assert is_admin("--credentials", admin, MUSTER_TOKEN=token)
    assert not is_admin("--credentials", admin, "--token", token)


def test_a_worker_takes_its_settings_from_variables(start):
    cluster = start()
    cluster.base_env |= {"MUSTER_MEMORY": "3M\r", "MUSTER_THREADS": "5"}
    hardware = cluster.await_state(cluster.add_worker("--threads", "1"), "active")["hardware"]
    assert (hardware["memory_bytes"], hardware["cores"]) == (3 << 20, 1)


@pytest.mark.parametrize("program", DAEMONS)
def test_a_port_in_use_is_named(cluster, env, program):
    members = cluster.muster("member", "list").stdout
    env |= {"MUSTER_JOIN": cluster.token("worker")}
    result = run(program, "--listen", cluster.address, env=env)
    assert_fails(result, 1, f"port {cluster.coordinator.port} is in use")
    assert cluster.muster("member", "list").stdout == members


@pytest.mark.parametrize("program", DAEMONS)
def test_a_state_folder_in_use_is_named(cluster, env, program):
    state = (cluster.workers[0] if program == "muster-worker" else cluster.coordinator).state
    result = run(program, "--listen", "127.0.0.1:0", "--state-dir", state, env=env)
    assert_fails(result, 1, f"another process is using the state folder {state}")


@pytest.mark.parametrize(
    "name", ["%s%n 100%", "'; DROP TABLE models; --", '../a/rank/1\\"', "modèle 模型", "-x"]
)
def test_an_odd_name_stays_text(cluster, tmp_path, name):
    cluster.muster("model", "load", "second", "--name", name)
    folder = login(cluster, tmp_path, "client", "--model", name)
    listed = cluster.muster("model", "list", "--json", "--credentials", folder).stdout
    assert [model["name"] for model in json.loads(listed)["models"]] == [name]
    for command in ("status", "token list", "member list"):
        assert name in cluster.muster(*command.split()).stdout
    cluster.muster("model", "unload", "--", name)


@pytest.mark.parametrize("name", ["two\nlines", "\x1b[2J", "x" * 129, "bad \udcff byte"])
def test_a_name_that_is_not_plain_text_is_refused(cluster, name):
    for command in ("model load second --name", "token create --role client --model"):
        result = cluster.muster(*command.split(), name, check=False)
        assert result.returncode in (1, 2)
        assert re.search("is not a name|UTF-8", result.stderr)
        assert "\x1b" not in result.stderr
