"""Finding credentials, reaching a coordinator, and managing its models."""

import os
import pickle
import shutil
import socket
import textwrap

import grpc
import pytest

import muster


@pytest.fixture
def nothing_set(cluster, monkeypatch, tmp_path):
    for name in ("MUSTER_ADDRESS", "MUSTER_CREDENTIALS"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def credentials(cluster, tmp_path):
    """A copy of the admin's folder."""
    copy = shutil.copytree(os.environ["MUSTER_CREDENTIALS"], tmp_path / "my credentials")
    (copy / "address").write_text(cluster.address)
    return copy


@pytest.fixture
def refusing():
    """An address at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def silent():
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def is_admin(**arguments):
    with muster.connect(**arguments) as cluster:
        cluster.status()
        try:
            return bool(cluster.create_token("client"))
        except muster.PermissionDeniedError:
            return False


def test_each_source_of_credentials_wins_over_the_next(
    cluster, credentials, nothing_set, tmp_path, monkeypatch, refusing
):
    with pytest.raises(muster.UnauthenticatedError, match="muster login"):
        muster.connect()
    shutil.copytree(credentials, tmp_path / "state/muster/admin")
    assert is_admin()
    login = shutil.copytree(credentials, tmp_path / "config/muster/login")
    (login / "address").write_text(refusing)
    with pytest.raises(muster.UnavailableError, match=refusing):
        muster.connect()
    monkeypatch.setenv("MUSTER_CREDENTIALS", str(credentials))
    assert is_admin()
    monkeypatch.setenv("MUSTER_TOKEN", cluster.create_token("client"))
    assert not is_admin()
    assert is_admin(credentials=credentials)
    monkeypatch.setenv("MUSTER_ADDRESS", refusing)
    with pytest.raises(muster.UnavailableError, match=f"{refusing}: connection refused"):
        muster.connect()
    assert not is_admin(address=cluster.address)


def test_a_token_survives_mail_shells_and_editors(cluster, nothing_set, tmp_path):
    token = cluster.create_token("admin")
    wrapped = "\r\n  ".join(textwrap.wrap(token, 70))
    for text in (token, f' "{token}"\n', f"\ufeff{wrapped}"):
        assert is_admin(token=text)
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "my token").write_text(f"{wrapped}\r\n", encoding)
        assert is_admin(token=tmp_path / "my token")
        assert is_admin(token=str(tmp_path / "my token"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda token: "hunter2", "neither a token"),
        (lambda token: token[:-40], "damaged or cut short"),
        (lambda token: token[:4], "damaged or cut short"),
        (lambda token: token[:50] + "é" + token[50:], "damaged or cut short"),
    ],
)
def test_a_bad_token_names_the_cause_and_is_not_shown(spoil, cause, cluster):
    token = cluster.create_token("client")
    with pytest.raises(muster.UnauthenticatedError, match=cause) as caught:
        muster.connect(token=spoil(token))
    assert token[4:30] not in str(caught.value)


def test_another_clusters_token_is_refused(cluster, private_cluster, refusing):
    token = private_cluster.create_token("admin")
    with pytest.raises(muster.UnauthenticatedError, match="another cluster"):
        muster.connect(f"{refusing},{cluster.address}", token=token)


def test_a_worker_cannot_pass_for_the_coordinator(cluster):
    with pytest.raises(muster.UnavailableError, match="another member answers there"):
        muster.connect(cluster.status()["workers"][0]["address"])


def test_files_saved_on_windows_work(credentials, nothing_set):
    for file in credentials.iterdir():
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert is_admin(credentials=credentials)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("ca.pem", None, "cannot read .*ca.pem"),
        ("ca.pem", "", "ca.pem holds no certificate"),
        ("cert.pem", "nonsense", "cert.pem holds no certificate"),
        ("key.pem", "nonsense", "key.pem is not the key"),
        ("address", "host:99999", "not an address"),
    ],
)
def test_a_bad_file_is_named(file, content, cause, credentials):
    (credentials / file).unlink()
    if content is not None:
        (credentials / file).write_text(content)
    with pytest.raises(muster.MusterError, match=cause):
        muster.connect(credentials=credentials)


def test_addresses_that_lead_nowhere_are_passed_over(
    cluster, credentials, nothing_set, silent, refusing, monkeypatch
):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{refusing}")
    (credentials / "address").write_text(f"{silent}\n{refusing}\n\n{cluster.address}\n")
    with muster.connect(credentials=credentials) as found:
        assert found.address == cluster.address


def test_silence_is_an_error_by_the_deadline(cluster, silent):
    with pytest.raises(TimeoutError, match=f"{silent} did not answer within 0.3 s"):
        muster.connect(silent, timeout=0.3)


def test_a_model_is_loaded_listed_and_unloaded(cluster, checkpoint, monkeypatch):
    monkeypatch.chdir(checkpoint.path)
    progress = []
    model = cluster.load_model(".", "mine", 2, lambda *update: progress.append(update))
    assert (model.name, model.info["replicas"], model.info["state"]) == ("mine", 2, "ready")
    assert progress == sorted(progress)
    assert progress[-1] == (model.info["bytes"], model.info["bytes"])
    assert cluster.load_model(checkpoint.path, "mine").info["replicas"] == 2
    assert cluster.model("mine").hidden_size == model.hidden_size

    status = cluster.status()
    assert [worker["state"] for worker in status["workers"]] == ["active"] * 2
    assert [entry["name"] for entry in status["models"]] == ["mine"]
    assert [entry.name for entry in cluster.models()] == ["mine"]
    cluster.unload_model("mine")
    assert cluster.models() == []


def test_an_error_carries_the_servers_code_and_message(cluster):
    with pytest.raises(muster.NotFoundError) as caught:
        cluster.model("absent")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.code is grpc.StatusCode.NOT_FOUND
        assert "absent" in error.message


@pytest.fixture
def cut_short(credentials):
    """A folder whose login stopped before it moved its key and its certificate into place."""
    for name in ("key.pem", "cert.pem"):
        (credentials / name).rename(credentials / f"{name}.staged")
        (credentials / name).write_text("the last login's")
    return credentials


def test_a_login_that_was_cut_short_is_finished_and_each_stage_flushed(cut_short, monkeypatch):
    def note_staged(descriptor):
        assert os.path.samestat(os.fstat(descriptor), cut_short.stat())
        flushes.append(sorted(path.stem for path in cut_short.glob("*.staged")))

    flushes = []
    monkeypatch.setattr(os, "fsync", note_staged)
    assert is_admin(credentials=cut_short)
    assert flushes == [["cert.pem", "key.pem"], ["cert.pem"], []]


def test_a_login_that_cannot_be_finished_now_can_be_later(cut_short):
    (cut_short / "key.pem").unlink()
    (cut_short / "key.pem").mkdir()
    with pytest.raises(muster.UnauthenticatedError, match=r"cannot finish .* Is a directory"):
        muster.connect(credentials=cut_short)
    (cut_short / "key.pem").rmdir()
    assert is_admin(credentials=cut_short)
