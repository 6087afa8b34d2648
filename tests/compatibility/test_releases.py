"""This version keeps all that each release stored and offered. record_release.py made their
folders, whose keys are of clusters that never served anyone."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from safetensors.numpy import load_file

import harness
import interfaces
import muster
from machine import shifted_clock

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/facts.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def facts(release):
    return json.loads((release / "facts.json").read_text())


@pytest.fixture
def unpacked(release, facts, tmp_path, monkeypatch):
    """Programs run on the day of the release, when its certificates and tokens were good."""
    for name, value in shifted_clock(facts["time"] - time.time()).items():
        monkeypatch.setenv(name, value)
    subprocess.run(
        ["tar", "-xf", release / "state.tar.gz", "--no-same-owner"], cwd=tmp_path, check=True
    )
    return tmp_path


def assert_saves_the_same(cluster, name, release, facts):
    cluster.muster("train", "checkpoint", name)
    (run,) = cluster.status()["runs"]
    assert (run["step"], run["problem"]) == (facts["step"], "")
    for file in ("model.safetensors", "optimizer.safetensors"):
        old, new = (
            load_file(Path(each, file)) for each in (release / "checkpoint", run["last_checkpoint"])
        )
        assert {key: value.tobytes() for key, value in new.items()} == {
            key: value.tobytes() for key, value in old.items()
        }
    return run


def assert_is_whole(folder, release, facts):
    with harness.Cluster(folder, model_dir=folder / "models") as cluster:
        for kind in ("member", "token"):
            listed = cluster.json(kind, "list")
            assert lines_of(facts[kind]) <= lines_of(listed)
        cluster.muster("status", "--credentials", folder / "kept")
        cluster.muster("status", "--token", folder / "token")
        assert "revoked" in cluster.complaint("status", "--credentials", folder / "removed")

        (job,) = cluster.status()["jobs"]
        assert (job["settings"]["world_size"], job["settings"]["timeout_seconds"]) == (3, 77)
        run = assert_saves_the_same(cluster, "run", release, facts)
        assert (run["state"], run["settings"]["learning_rate"]) == ("paused", 0.25)

        # Its cache is then the only place that has the experts.
        shutil.rmtree(folder / "models/tiny")
        cluster.model_flags = []
        assert (
            cluster.await_state(cluster.add_worker(wait=False), "paused")["id"] == facts["worker"]
        )
        cluster.await_model("tiny", "ready")


def lines_of(value, path=""):
    """Each leaf with its path, so that a later version may add fields."""
    if not isinstance(value, dict | list):
        return {f"{path} = {value}"}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {line for key, part in parts for line in lines_of(part, f"{path}/{key}")}


def test_this_version_has_been_recorded():
    assert muster.__version__ in [folder.name for folder in RELEASES]


def test_its_state_folders_open_whole(unpacked, release, facts):
    assert_is_whole(unpacked, release, facts)


def test_its_backup_restores_whole(unpacked, release, facts):
    shutil.rmtree(unpacked / "coordinator")
    words = ["restore", unpacked / "backup", "--state-dir", unpacked / "coordinator"]
    restored = harness.run("muster", *words, env=harness.clean_environment(unpacked / "home"))
    assert restored.returncode == 0, restored.stderr
    assert_is_whole(unpacked, release, facts)


def test_a_new_run_goes_on_from_its_checkpoint(release, facts, tmp_path):
    shutil.copytree(release / "checkpoint", tmp_path / f"saved/step-{facts['step']:08}")
    with harness.Cluster(tmp_path) as cluster:
        cluster.muster("train", "create", "next", "--checkpoint-dir", tmp_path / "saved")
        assert_saves_the_same(cluster, "next", release, facts)


def test_its_messages_and_methods_are_kept(release):
    old = set(interfaces.wire((release / "protos.binpb").read_bytes()))
    assert sorted(old - set(interfaces.wire(interfaces.descriptor_set()))) == []


@pytest.mark.parametrize("kind", interfaces.LISTS)
def test_its_interface_is_kept(release, kind):
    old = set((release / f"{kind}.txt").read_text().splitlines())
    assert old
    assert sorted(old - set(interfaces.LISTS[kind]())) == []


def test_a_renumbered_field_is_noticed():
    descriptors = interfaces.descriptor_set()
    changed = descriptor_pb2.FileDescriptorSet.FromString(descriptors)
    changed.file[0].message_type[0].field[0].number += 100
    lost = set(interfaces.wire(descriptors)) - set(interfaces.wire(changed.SerializeToString()))
    assert len(lost) == 1


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("struct mu_a { int size, b; };", "struct mu_a { int size, b, c; };", False),
        ("struct mu_a { int size, b; };", "struct mu_a { int size, c, b; };", True),
        ("struct mu_a { int b; };", "struct mu_a { int b, c; };", True),
        ("enum { MU_A = 3, MU_B };", "enum { MU_A = 3, MU_C, MU_B };", True),
        ("void mu_f(int a);", "void mu_f(int b);", False),
        ("void mu_f(int a);", "void mu_f(long a);", True),
    ],
)
def test_a_change_to_a_header_is_noticed_if_it_breaks_programs(tmp_path, old, new, breaks):
    (tmp_path / "muster").mkdir()

    def lines(text):
        (tmp_path / "muster/a.h").write_text(text)
        return set(interfaces.headers([tmp_path]))

    assert bool(lines(old) - lines(new)) == breaks
