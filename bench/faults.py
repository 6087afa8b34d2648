"""What a lost, new or slow worker costs while the demo's model generates text.

    python bench/faults.py [replicas] [single] [slow]

The daemons keep their default settings. `replicas` needs nftables, and root or user namespaces.
"""

import contextlib
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import talker
from rig import download_model, pin
from talker import NAME, GenerationError, Token, generate

from harness import Cluster, wait_until
from namespaces import Host, Network

Process = subprocess.Popen[str]

TOKENS = 64
FAULT_AT = 16
PATIENCE = 180
SLOWDOWN = 4
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def ids(tokens: list[Token]) -> list[int]:
    return [token.id for token in tokens]


def generate_through(process: Process, fault: Callable[[], object]) -> list[list[Token]]:
    """Starts `fault` part of the way through a text, and repeats the text until it has returned."""
    texts: list[list[Token]] = []
    with ThreadPoolExecutor() as pool:
        running = None
        while not (running and running.done()):
            texts.append([])
            for token in generate(process, TOKENS):
                texts[-1].append(token)
                if not running and len(texts[-1]) == FAULT_AT:
                    running = pool.submit(fault)
        running.result()
    return texts


def measure_replicas(folder: Path, models: str, path: str) -> None:
    with Network(folder) as network:
        hosts = [Host(network, f"host{i}", f"10.9.0.{i + 1}") for i in range(4)]
        for host in hosts:
            del host.env["MUSTER_SPEED"]
        hub = hosts[0]
        coordinator = hub.start_coordinator("--model-dir", models)
        token = hub.token("--role", "worker")
        flags = ["--join", token, "--model-dir", models, "--threads", 1]

        def await_holders(count: int) -> list[str]:
            def holders() -> list[str] | None:
                time.sleep(1)
                (model,) = hub.status()["models"]
                found = [share["worker_id"] for share in model["shares"] if share["live"]]
                settled = model["state"] == "ready" and not model["moves"]
                return found if settled and len(found) == count else None

            return wait_until(holders, f"{count} workers hold the model", PATIENCE)

        workers = []
        for host in hosts[:3]:
            workers.append(host.start("muster-worker", *flags))
            wait_until(lambda: coordinator.log.count("is serving") == len(workers), "it has joined")
        hub.muster("model", "load", path, "--name", NAME, "--replicas", 2)
        process = hub.spawn(*talker.COMMAND, path, env=ONE_THREAD, **talker.PIPES)
        expected = ids(list(generate(process, TOKENS)))

        def report(name: str, event: Callable[[], object], holders: int) -> None:
            texts = generate_through(process, lambda: (event(), await_holders(holders)))
            same = all(ids(text) == expected for text in texts)
            # A text's first token is its prefill.
            slowest = max(token.slowest_call for text in texts for token in text[1:])
            count = sum(map(len, texts))
            print(f"| {name} | {count} | {'yes' if same else 'NO'} | {1e3 * slowest:.0f} |")

        print("| Event | Tokens | Unchanged | Slowest call, ms |\n|---|---|---|---|")
        report("None", lambda: None, 3)
        report("SIGKILL", workers[2].kill, 2)
        report("It starts again", workers[2].start, 3)
        report("SIGSTOP", workers[1].freeze, 2)
        report("SIGCONT", workers[1].thaw, 3)
        report("A partition", hosts[2].partition, 2)
        report("It ends", hosts[2].rejoin, 3)
        report("A join", lambda: hosts[3].start("muster-worker", *flags), 4)
        drained = await_holders(4)[0]
        report("A drain", lambda: hub.muster("worker", "drain", drained), 3)


@contextlib.contextmanager
def talking(
    folder: Path, models: str, path: str, workers: int
) -> Iterator[tuple[Cluster, Process]]:
    with Cluster(folder, 0, models, worker_flags=["--threads", 1]) as cluster:
        del cluster.base_env["MUSTER_SPEED"]
        for _ in range(workers):
            cluster.add_worker()
        cluster.muster("model", "load", path, "--name", NAME)
        env = cluster.env | ONE_THREAD
        with subprocess.Popen([*talker.COMMAND, path], env=env, text=True, **talker.PIPES) as child:
            yield cluster, child


def measure_single(folder: Path, models: str, path: str) -> None:
    with talking(folder, models, path, 3) as (cluster, process):
        expected = ids(list(generate(process, TOKENS)))
        try:
            for count, _ in enumerate(generate(process, TOKENS)):
                if count == FAULT_AT:
                    cluster.workers[0].kill()
                    killed = time.monotonic()
        except GenerationError as error:
            print(f"With 1 replica, {time.monotonic() - killed:.2f} s after a kill: {error}")
        wait_until(lambda: cluster.status()["models"][0]["state"] == "degraded", "it is missed")
        cluster.await_model(NAME, "ready")
        seconds = time.monotonic() - killed
        same = ids(list(generate(process, TOKENS))) == expected
        print(f"It serves again after {seconds:.1f} s, with {'the same' if same else 'OTHER'} text")


def throttle(pid: int) -> None:
    """Lets a process run for a part of each millisecond."""
    while True:
        os.kill(pid, signal.SIGCONT)
        started = time.monotonic()
        time.sleep(1e-3 / SLOWDOWN)
        os.kill(pid, signal.SIGSTOP)
        time.sleep((SLOWDOWN - 1) * (time.monotonic() - started))


def tokens_a_second(process: Process) -> float:
    tokens = list(generate(process, TOKENS // 2))
    return (len(tokens) - 1) / (tokens[-1].time - tokens[0].time)


def measure_slow(folder: Path, models: str, path: str) -> None:
    """The worker that is slowed has a core of its own, and all else has another."""
    shared, own = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {shared})
    with (
        talking(folder / "without", models, path, 1) as (_, without),
        talking(folder / "with", models, path, 2) as (cluster, process),
    ):

        def report(name: str, rounds: int) -> None:
            turns = [(tokens_a_second(process), tokens_a_second(without)) for _ in range(rounds)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            first, second = cluster.status()["models"][0]["shares"]
            print(
                f"| {name} | {first['speed'] / second['speed']:.1f} | {second['expert_count']} "
                f"| {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |"
            )

        slow = cluster.workers[1]
        pin(slow.pid, own)
        print(
            "| The second worker | Times slower, as placement sees it | Its experts "
            "| Tokens a second | Without it | Ratio |\n|---|---|---|---|---|---|"
        )
        report("At full speed", 3)
        throttler = multiprocessing.Process(target=throttle, args=[slow.pid], daemon=True)
        throttler.start()
        try:
            pin(throttler.pid, own)
            report("Slowed, while experts move", 1)
            tokens_a_second(process)
            wait_until(lambda: not cluster.status()["models"][0]["moves"], "it settles", PATIENCE)
            report("After rebalancing", 5)
        finally:
            throttler.kill()
            throttler.join()


def main() -> None:
    measures = {"replicas": measure_replicas, "single": measure_single, "slow": measure_slow}
    if not measures.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    models, path = download_model()
    for name, measure in measures.items():
        if name in (sys.argv[1:] or measures):
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), models, path)
            print()


if __name__ == "__main__":
    os.environ.setdefault("MUSTER_SHARED_MEMORY", "0")  # as between machines
    main()
