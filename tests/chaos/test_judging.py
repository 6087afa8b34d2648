"""The chaos test's own rules: that its schedule is harsh enough, and that its checks can fail."""

import collections
import itertools
import subprocess
import sys

import numpy as np
import pytest

from chaos import terms
from chaos.gauge import SPARE_DESCRIPTORS, Gauge
from chaos.referee import Referee
from chaos.schedule import STEADY, plan_acts


def faults_of(seed, seconds):
    return list(itertools.chain(*plan_acts(seed, seconds)))


def test_a_seed_decides_the_schedule():
    assert plan_acts(1, 60) == plan_acts(1, 60) != plan_acts(2, 60)


@pytest.mark.parametrize("seed", range(3))
def test_half_an_hour_has_500_kills_of_workers_and_50_of_the_coordinator(seed):
    killed = [fault.target for fault in faults_of(seed, 1800) if fault.kind == "kill"]
    kills = collections.Counter(target.split()[0] for target in killed)
    assert kills["worker"] >= 500
    assert kills["coordinator"] >= 50
    assert not set(killed) & set(STEADY)


@pytest.mark.parametrize("seed", range(3))
def test_a_minute_has_every_kind_of_fault(seed):
    found = {(fault.kind, fault.target.split()[0]) for fault in faults_of(seed, 60)}
    daemons = itertools.product(("kill", "freeze", "restart"), ("worker", "coordinator"))
    assert found >= {*daemons, ("kill", "c"), ("kill", "python"), ("partition", "head")}


def test_the_reference_for_training_is_what_sgd_makes_of_the_gradients():
    weights = momentum = np.zeros(terms.PARAMETERS)
    for step in range(5):
        np.testing.assert_array_equal(terms.weights_at(step), weights)
        mean = np.mean([terms.gradient_at(step, shard) for shard in range(terms.SITES)], 0)
        momentum = terms.MOMENTUM * momentum + mean
        weights = weights - (mean + terms.MOMENTUM * momentum)


def judge(folder, text, freezes=()):
    (folder / "journal").write_text(text)
    referee = Referee(folder / "journal", freezes)
    referee.read_on()
    return referee


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("training answer 1 1 15 step 3 is wrong", "answer may not be DATA_LOSS"),
        ("experts exec 1 2 13 it broke", "exec may not be INTERNAL"),
        ("experts exec 1 2 16 it was revoked", "exec may not be UNAUTHENTICATED"),
        ("experts exec 1 31 0", "27.0 s after its deadline"),
    ],
)
def test_the_referee_refuses_what_the_docs_do_not_promise(tmp_path, line, complaint):
    with pytest.raises(AssertionError, match=complaint):
        judge(tmp_path, f"{line}\n")


def test_a_call_is_not_late_for_the_time_that_its_caller_was_frozen(tmp_path):
    assert judge(tmp_path, "experts exec 1 31 0\n", [(2, 28)]).lateness == {"exec": 1}


def test_a_failure_ends_a_streak_and_half_a_line_waits_for_the_rest(tmp_path):
    right = "experts answer 1 1 0\n"
    referee = judge(tmp_path, f"{right}experts exec 1 2 14 gone\n{right}experts ans")
    assert (referee.answers["experts"], referee.streaks["experts"]) == (2, 1)


@pytest.mark.parametrize(
    "leak", [f"[os.dup(0) for _ in range({SPARE_DESCRIPTORS + 1})]", "b'x' * 40_000_000"]
)
def test_the_gauge_sees_a_leak(leak):
    script = f"import os; input('ready\\n'); kept = {leak}; input('done\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as leaker:
        gauge = Gauge(leaker.pid)
        leaker.stdout.readline()
        gauge.read()
        gauge.set_limit()
        assert gauge.is_within_limit()
        print(file=leaker.stdin, flush=True)
        leaker.stdout.readline()
        gauge.read()
        leaker.kill()
    assert not gauge.is_within_limit()
