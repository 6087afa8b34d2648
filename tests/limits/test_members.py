"""The limits on tokens, members and workers."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

import muster
from callers import call, certify, claims_of, new_key, public_pem, unpack
from harness import BIN, clean_environment, run
from limits.calls import encode
from limits.caps import capped
from limits.page import GIB, tries
from namespaces import Host, Network
from raw import fails


@tries("A token", "7,000")
def test_the_longest_token_works(start, caller, limit):
    names = [f"{number:02}{'x' * 58}.invalid" for number in range(61)]
    cluster = start(0, *(flag for name in names for flag in ("--san", name)))
    admin, tokens = caller(cluster), []

    def make_ever_longer():
        for length in range(1, 129):
            scope = {"kind": "SCOPE_KIND_MODEL", "name": "x" * length}
            tokens.append(admin("CreateToken", role="ROLE_CLIENT", scope=scope).token)

    with fails("RESOURCE_EXHAUSTED", f"at most {limit} bytes"):
        make_ever_longer()
    assert limit - 8 <= len(tokens[-1]) <= limit
    assert call(cluster, cluster.coordinator, tokens[-1], "ListModels").models == []


@tries("The coordinator's interfaces in a token", "16")
def test_a_token_names_only_the_first_interfaces(tmp_path, limit):
    addresses = [f"10.7.{number}.1" for number in range(limit + 1)]
    with Network(tmp_path) as network:
        host = Host(network, "host", addresses[0])
        host.shell('for each; do ip address add "$each/24" dev eth0; done', *addresses[1:])
        host.start_coordinator()
        token = unpack(host.token("--role", "client"))
    assert token.addresses == [f"{each}:7100" for each in [*addresses[:limit], "127.0.0.1"]]


@tries("CA certificates in a token", "8")
def test_a_token_holds_only_so_many_authorities(start, tmp_path, limit):
    cluster, own = start(1), tmp_path / "own"
    cluster.workers[0].stop()  # now that one has joined, a start makes no token
    pair = certify(cluster, "muster://coordinator/main", "coordinator.muster.internal")
    own.mkdir()
    (own / "cert.pem").write_bytes(pair["certificate"])
    (own / "key.pem").write_bytes(pair["key"])
    cluster.coordinator.arguments += ["--tls-dir", own]

    def token_with(count):
        cluster.coordinator.stop()
        (own / "ca.pem").write_text((cluster.credentials / "ca.pem").read_text() * count)
        cluster.restart_coordinator()
        return cluster.muster("token", "create", "--role", "client", check=False)

    assert len(unpack(token_with(limit).stdout.strip()).authorities) == limit
    assert f"at most {limit} CA certificates" in token_with(limit + 1).stderr


@tries("A token's lifetime", "3,650 days")
def test_a_tokens_lifetime_is_bounded(admin, limit):
    assert admin("CreateToken", role="ROLE_CLIENT", lifetime_seconds=limit).token
    with fails("INVALID_ARGUMENT", "at most 3650 days"):
        admin("CreateToken", role="ROLE_CLIENT", lifetime_seconds=limit + 1)


@tries("Members enrolled with one token", "10,000")
def test_a_token_enrols_only_so_many_members(start, caller, limit):
    cluster = start()
    token = cluster.token("client")
    member = {"role": "ROLE_CLIENT", "token_id": claims_of(token).id}
    earlier = ((f"c-{n}", encode("Member", id=f"c-{n}", **member)) for n in range(limit - 1))
    cluster.coordinator.stop()
    with contextlib.closing(sqlite3.connect(cluster.coordinator.state / "muster.db")) as database:
        database.executemany("INSERT INTO members VALUES (?, ?)", earlier)
        database.commit()
    cluster.restart_coordinator()
    holder, key = caller(cluster, None, token), public_pem(new_key())
    # All at once, as none may slip in while another's record is on its way to the disk.
    outcomes = []
    for finish in [holder.start("Enroll", public_key=key) for _ in range(20)]:
        try:
            outcomes.append(finish().member.id)
        except muster.ResourceExhaustedError as error:
            outcomes.append(error.message)
    assert sum(f"at most {limit} members" not in outcome for outcome in outcomes) == 1


@tries("Threads of a worker", "1,024")
def test_a_worker_starts_only_so_many_threads(start, limit):
    cluster = start(cap=20 * GIB)  # for their stacks
    worker = cluster.add_worker("--threads", limit)
    assert len(list(Path(f"/proc/{worker.pid}/task").iterdir())) >= limit
    result = run("muster-worker", "--threads", limit + 1, env=cluster.base_env)
    assert (result.returncode, f"to {limit}" in result.stderr) == (2, True), result.stderr


def dev(tmp_path, workers):
    command = "dev", "--workers", workers, "--", BIN / "muster", "status", "--json"
    return run("muster", *command, env=clean_environment(tmp_path), prefix=capped(), cwd=tmp_path)


@tries("Workers of `muster dev`", "64")
def test_muster_dev_refuses_too_many_workers(tmp_path, limit):
    assert f"to {limit}" in dev(tmp_path, limit + 1).stderr


@pytest.mark.slow
@tries("Workers of `muster dev`", "64")
def test_muster_dev_starts_the_most_workers(tmp_path, limit):
    result = dev(tmp_path, limit)
    assert result.returncode == 0, result.stderr
    workers = json.loads(result.stdout)["workers"]
    assert [worker["state"] for worker in workers] == ["active"] * limit
