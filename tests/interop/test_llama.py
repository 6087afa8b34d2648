"""llama.cpp's own programs, built from the pinned source, with their experts on a cluster."""

import concurrent.futures
import contextlib
import json
import re
import socket
import subprocess
import urllib.error
import urllib.request
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import psutil
import pytest

from harness import BIN, PATIENCE, Cluster, free_port, wait_until
from llamas import ARCHITECTURES, LLAMA, Llama
from machine import lacking

PROMPT = "Experts are spread over all of the workers."
QUICK = ("--threads", "1", "--ctx-size", "2048")
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module", autouse=True)
def built():
    if not (LLAMA / "llama-server").exists():
        lacking("llama.cpp")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("my models")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, models):
    with Cluster(tmp_path_factory.mktemp("cluster"), 2, models) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def tiny(models):
    return Llama(seed=1).write(models / "tiny.gguf")


def results(folder):
    """The prompt makes a batch that goes as bf16, and a smaller one that goes as f32."""
    return [
        LLAMA / "llama-results",
        *QUICK,
        "-ub",
        "32",
        "-p",
        PROMPT,
        "-o",
        folder / "logits.gguf",
    ]


def read_logits(folder):
    tensors = {each.name: each.data for each in gguf.GGUFReader(folder / "logits.gguf").tensors}
    return np.array(tensors["logits"]).reshape(tensors["tokens"].size, -1)


def logits_alone(model, folder):
    subprocess.run(
        [*results(folder), "-m", model], check=True, capture_output=True, timeout=PATIENCE
    )
    return read_logits(folder)


def launch(cluster, model, folder, *flags, more=(), **options):
    return cluster.muster(
        "llama", model, *flags, "--", *results(folder), *more, errors="replace", **options
    )


def logits_on(cluster, model, folder, *flags):
    launch(cluster, model, folder, *flags)
    return read_logits(folder)


def refusal(cluster, model, folder, *flags, **options):
    result = launch(cluster, model, folder, *flags, check=False, **options)
    assert 0 < result.returncode < 128, result.stderr
    assert not (folder / "logits.gguf").exists()
    return result.stderr


def server_refusal(cluster, model, *more):
    server = [LLAMA / "llama-server", *QUICK, "--port", "0", *more]
    result = cluster.muster("llama", model, "--", *server, check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def error(got, exact):
    """The median token's, since now and then noise sends one to another expert."""
    return np.median(np.linalg.norm(got - exact, axis=1) / np.linalg.norm(exact, axis=1))


def strip(cluster, model, folder):
    cluster.muster("model", "strip", model, "--out", folder / "host copy.gguf")
    return folder / "host copy.gguf"


GRAPHS = {name: Llama(name) for name in ARCHITECTURES} | {
    "gpt-oss": Llama("gpt-oss", kinds=("MXFP4",) * 3),
    "granitemoe": Llama("granitemoe", inner=96, kinds=("Q8_0",) * 3),
    "llama4": Llama("llama4", layers=4),  # whose fourth layer is unlike the others
    "deepseek2 fused": Llama("deepseek2", fused=True),
    "one expert a token": Llama(used=1),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_logits_are_as_near_the_exact_ones_as_llama_cpps_own(cluster, models, tmp_path, name):
    model = GRAPHS[name].write(models / f"{name}.gguf")
    exact = logits_alone(replace(GRAPHS[name], exact=True).write(tmp_path / "exact.gguf"), tmp_path)
    theirs = error(logits_alone(model, tmp_path), exact)
    ours = error(logits_on(cluster, model, tmp_path), exact)
    print(f"{name}: {ours:.4f} on the cluster, {theirs:.4f} alone")
    assert ours < 1.25 * theirs < 0.05


def test_a_layer_is_one_round_trip(tmp_path, models, tiny):
    def calls():
        return alone.status()["workers"][0]["counters"]["calls"]

    with Cluster(tmp_path / "alone", 1, models) as alone:
        launch(alone, tiny, tmp_path)
        expected = 3 * Llama.layers  # to warm up, and for the prompt's two batches
        wait_until(lambda: calls() >= expected, "the worker has reported them")
        assert calls() == expected


def test_a_stripped_file_is_small_and_gives_the_same_logits(cluster, models, tmp_path):
    whole = Llama(seed=2, experts=32, dense_kind="Q8_0").write(
        models / "parts.gguf", split_max_tensors=9
    )
    host = strip(cluster, whole, tmp_path)
    parts = [gguf.GGUFReader(part) for part in sorted(models.glob("parts-*.gguf"))]
    kept = {t.name: t.data for part in parts for t in part.tensors if "_exps" not in t.name}
    copied = {t.name: t.data for t in gguf.GGUFReader(host).tensors}
    assert copied.keys() == kept.keys()
    assert all(np.array_equal(copied[name], kept[name]) for name in kept)
    assert host.stat().st_size < sum(data.nbytes for data in kept.values()) + 20_000

    from_host = logits_on(cluster, host, tmp_path)  # which has the cluster load it, by its name
    np.testing.assert_array_equal(logits_on(cluster, whole, tmp_path), from_host)
    assert error(from_host, logits_alone(whole, tmp_path)) < 0.05
    with pytest.raises(subprocess.CalledProcessError):
        logits_alone(host, tmp_path)


def test_strip_loses_nothing_and_names_what_is_wrong(cluster, tiny, tmp_path):
    def complaint(*arguments):
        return cluster.muster("model", *arguments, check=False, cwd=tmp_path).stderr

    assert cluster.muster("model", "strip", tiny, cwd=tmp_path).stdout.startswith(
        "tiny.host.gguf ("
    )
    (tmp_path / "cut.gguf").write_bytes(tiny.read_bytes()[:-1000])
    assert "exists already" in complaint("strip", tiny)
    assert "exists already" in complaint("strip", tiny, "--out", tiny)
    assert "truncated" in complaint("strip", "cut.gguf")
    assert "has been stripped of its experts" in complaint("strip", "tiny.host.gguf")
    assert "cannot write" in complaint("strip", tiny, "--out", "nowhere/host.gguf")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.gguf", "tiny.host.gguf"]


def test_a_client_confined_to_the_model_can_run_it(cluster, tiny, tmp_path):
    cluster.muster("model", "load", tiny, "--name", "tiny")
    token = cluster.token("client", "--model", "tiny")
    launch(cluster, tiny, tmp_path, "--token", token, env=cluster.base_env)
    assert np.isfinite(read_logits(tmp_path)).all()


def test_it_waits_for_a_worker_that_is_still_booting(tmp_path, models, tiny):
    with (
        Cluster(tmp_path / "empty", 0, models) as empty,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        assert "after 0.2 s, the model is not loaded: 0 of the 1" in refusal(
            empty, tiny, tmp_path, "--timeout", 0.2
        )
        launched = pool.submit(launch, empty, tiny, tmp_path)
        assert not concurrent.futures.wait([launched], 0.3).done
        empty.add_worker()
        assert "waiting" in launched.result().stderr


def test_a_gguf_that_differs_from_the_clusters_is_refused(cluster, tiny, tmp_path):
    cluster.muster("model", "load", tiny, "--name", "tiny")
    other = Llama(seed=3).write(tmp_path / "tiny.gguf")
    differs = "this GGUF differs from the cluster's 'tiny'"
    assert differs in refusal(cluster, other, tmp_path)
    assert differs in refusal(cluster, other, tmp_path, "--name", "tiny")
    assert differs in refusal(cluster, strip(cluster, other, tmp_path), tmp_path)
    assert "under a --model-dir" in refusal(cluster, other.rename(tmp_path / "new.gguf"), tmp_path)


def test_an_unreachable_cluster_is_refused(cluster, tiny, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "start a cluster" in refusal(cluster, tiny, tmp_path, "--address", address)


def test_another_ggml_is_refused(cluster, tiny, tmp_path):
    env = cluster.env | {"LD_PRELOAD": str(BIN / "libtest-other-ggml.so")}
    assert re.search(
        r"has ggml 0\.9\.4 .* scripts/build-llama", refusal(cluster, tiny, tmp_path, env=env)
    )


def test_a_graph_that_is_not_the_clusters_is_refused(cluster, models, tmp_path):
    class Either(Llama):
        """Llama-4 weighs an expert's input, and Mixtral its output."""

        def add_settings(self):
            for self.writer.arch in ("llama", "llama4"):
                super().add_settings()
            self.writer.add_architecture()

    model = Either("llama", seed=5).write(models / "either.gguf")
    complaint = server_refusal(cluster, model, "--override-kv", "general.architecture=str:llama")
    assert "cannot compute this model's experts as llama.cpp has them" in complaint


def test_an_adapter_of_the_experts_is_refused(cluster, tiny, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "adapter.gguf", "qwen3moe")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 1)
    for half, shape in (("a", (8, 4, 256)), ("b", (8, 256, 4))):
        writer.add_tensor(f"blk.1.ffn_up_exps.weight.lora_{half}", np.ones(shape, np.float32))
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
    ):
        write()
    writer.close()
    complaint = server_refusal(cluster, tiny, "--lora", tmp_path / "adapter.gguf")
    assert "merge the adapter into the model" in complaint


def test_llama_cpp_is_never_left_to_compute_on_the_stand_ins(cluster, tiny, tmp_path):
    assert "leave out --cpu-moe" in refusal(cluster, tiny, tmp_path, more=["--cpu-moe"])
    assert "leave out --hf_repo" in refusal(cluster, tiny, tmp_path, more=["--hf_repo"])
    assert "leave out -m" in refusal(cluster, tiny, tmp_path, more=["-m", tiny])
    for change, words in (
        ("LLAMA_ARG_OVERRIDE_TENSOR=exps=CPU", "has kept experts for itself"),
        (
            "LLAMA_ARG_OVERRIDE_TENSOR=blk.1.ffn_up_exps=CPU,exps=Muster",
            "has kept experts for itself",
        ),
        (f"LLAMA_ARG_MODEL={tiny}", "may differ from the cluster's"),
        ("GGML_BACKEND_PATH=", "unknown buffer type"),
    ):
        result = cluster.muster(
            "llama", tiny, "--", "env", change, *results(tmp_path), check=False, errors="replace"
        )
        assert words in result.stderr
        assert not (tmp_path / "logits.gguf").exists()


class Server:
    def __init__(self, cluster, model, *flags, more=()):
        self.log = cluster.folder / "server.log"
        command = [BIN / "muster", "llama", model, *flags, "--", LLAMA / "llama-server", *QUICK]
        self.port = free_port()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *more, "--port", str(self.port)], env=cluster.env, stdout=log, stderr=log
            )

    def close(self):
        self.process.kill()
        self.process.wait()

    def open(self, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", body and json.dumps(body).encode()
        )
        return HTTP.open(request, timeout=2 * PATIENCE)

    def is_healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError), self.open("/health"):
            return True
        return False

    def chat(self, words, on_first=lambda: None):
        """Of a reply that is streamed: its text, and the error that ended it, if any."""
        body = {
            "messages": [{"role": "user", "content": PROMPT}],
            "stream": True,
            "cache_prompt": False,
        }
        body |= {
            "temperature": 0,
            "max_tokens": words,
            "logit_bias": [[token, False] for token in range(259)],
        }
        text = ""
        try:
            with self.open("/v1/chat/completions", body) as reply:
                for event in (
                    json.loads(line[6:]) for line in reply if line.startswith(b"data: {")
                ):
                    if "error" in event:
                        return text, event["error"]["message"]
                    piece = event["choices"][0]["delta"].get("content") or ""
                    if piece and not text:
                        on_first()
                    text += piece
        except urllib.error.HTTPError as refused:
            with refused:
                return text, json.load(refused)["error"]["message"]
        return text, None


def test_the_server_outlasts_a_killed_worker_and_then_the_last(tmp_path, models):
    model = Llama(seed=4, experts=96).write(models / "served.gguf")
    with (
        Cluster(tmp_path, 2, models) as cluster,
        contextlib.closing(Server(cluster, model, "--replicas", "2")) as server,
    ):
        wait_until(server.is_healthy, "the server is up")
        whole, failure = server.chat(60)
        assert (len(whole.split()), failure) == (60, None)
        with server.open("/v1/models") as reply:
            assert json.load(reply)["data"][0]["id"] == "served"
        resident = {
            Path(each.path).name: each.rss
            for each in psutil.Process(server.process.pid).memory_maps()
        }
        assert not [name for name in resident if "gguf" in name or "stand-ins" in name]

        text, failure = server.chat(400, on_first=cluster.workers[0].kill)
        assert (len(text.split()), failure) == (400, None)
        assert text.split()[:5] == whole.split()[:5]

        text, failure = server.chat(1500, on_first=cluster.workers[1].kill)
        assert (len(text.split()) < 1500, failure) == (True, "Compute error.")
        assert re.search(r"muster: .*layer \d+", server.log.read_text(errors="replace"))
        assert server.is_healthy()

        cluster.workers[1].start()
        wait_until(
            lambda: server.chat(5) == ("".join(f" {w}" for w in whole.split()[:5]), None),
            "it serves again",
        )


def test_the_server_wakes_from_sleep_though_the_model_is_away(cluster, models):
    def is_asleep():
        with server.open("/props") as reply:
            return json.load(reply)["is_sleeping"]

    model = Llama(seed=6).write(models / "sleepy.gguf")
    with contextlib.closing(Server(cluster, model, more=["--sleep-idle-seconds", "1"])) as server:
        wait_until(server.is_healthy, "the server is up")
        before = server.chat(3)
        wait_until(is_asleep, "it sleeps")
        cluster.muster("model", "unload", "sleepy")
        assert server.chat(3) == ("", "Compute error.")
        cluster.muster("model", "load", model)
        assert server.chat(3) == before


def test_the_benchmark_has_the_experts_first_in_each_list_of_rules(cluster, tiny, tmp_path):
    (tmp_path / "llama-bench").symlink_to("/bin/echo")
    words = cluster.muster(
        "llama", tiny, "--", tmp_path / "llama-bench", "-ot", "a=CPU;b=CPU,c=CPU"
    ).stdout
    assert re.fullmatch(r"-ot (\S+=Muster);a=CPU;b=CPU -ot \1;c=CPU -m \S+ -lm none\n", words)
