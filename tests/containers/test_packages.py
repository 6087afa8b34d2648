"""The .deb with the wheel, and a build from a git URL, on machines that have no checkout."""

import shutil
import subprocess
import sys

import pytest

from checkpoints import Checkpoint
from harness import ROOT, wait_until
from podman import BASE

MAIN_JOB = "muster model load tiny >&2 && /venv/bin/python /work/client.py exec tiny"


@pytest.fixture
def context(tmp_path):
    """What a machine gets in /work."""
    Checkpoint(tmp_path / "tiny")
    for name in ("tests/containers/client.py", "tests/checkpoints.py", "examples/exec.c"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def test_the_package_and_the_wheel_run_the_main_job_under_systemd(podman, stage, context):
    wheel = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", context, ROOT]
    subprocess.run(wheel, check=True)
    (context / "Dockerfile").write_text(f"""
        FROM {BASE}
        RUN apt-get update && apt-get install -y --no-install-recommends \\
            systemd python3-venv curl gcc libc6-dev pkg-config
        COPY --from={stage("build")} /out /work
        COPY . /work
        RUN apt-get install -y --no-install-recommends /work/muster_*.deb && \\
            python3 -m venv /venv && /venv/bin/pip install /work/*.whl
    """)
    image = podman.build("localhost/packaged", context)
    flags = ["--detach", "--privileged", "--systemd=always", "--network=none"]
    machine = podman("run", *flags, image, "/lib/systemd/systemd").strip()

    def shell(script, **options):
        return podman("exec", "--workdir=/work", machine, "sh", "-ec", script, **options)

    def await_ready(port):
        probe = f"curl -s 127.0.0.1:{port}/readyz"
        wait_until(lambda: shell(probe, check=False) == "ok\n", f"port {port} is ready")

    wait_until(
        lambda: (
            shell("systemctl is-system-running", check=False).strip() in ("running", "degraded")
        ),
        "it has booted",
    )
    shell("cp -r tiny /srv/muster/models/ && systemctl enable --now muster-coordinator")
    await_ready(7180)
    shell("""
        echo "MUSTER_JOIN=$(muster token create --role worker)" >> /etc/muster/worker.env
        echo MUSTER_ALLOW_RUN=true >> /etc/muster/worker.env
        systemctl enable --now muster-worker
    """)
    await_ready(7181)
    assert shell(f"cd /; {MAIN_JOB}") == "right\n"
    output = shell("cc exec.c $(pkg-config --cflags --libs muster); cd /; /work/a.out tiny")
    assert len(output.split()) == 32
    peek = "muster run -- sh -c 'id -un; cat /var/lib/muster/coordinator/ca-key.pem; true' 2>&1"
    assert "muster-worker" in shell(peek)
    assert "PRIVATE KEY" not in shell(peek)
    assert "mu1." not in shell("journalctl")

    # An upgrade restarts both, and keeps their settings and their state.
    pids = "systemctl show --value --property=MainPID muster-coordinator muster-worker"
    before = set(shell(pids).split())
    shell("dpkg --install muster_*.deb")
    assert not before & set(shell(pids).split())
    await_ready(7181)
    assert shell(f"cd /; {MAIN_JOB}") == "right\n"

    shell("""
        muster backup /root/backup
        systemctl stop muster-coordinator
        rm -r /var/lib/muster/coordinator
        if muster restore /root/backup; then exit 1; fi
        runuser -u muster -- muster restore - < /root/backup
        systemctl start muster-coordinator
    """)
    await_ready(7180)
    assert shell("/venv/bin/python client.py exec tiny") == "right\n"
    shell("dpkg --purge muster; test -s /var/lib/muster/coordinator/ca-key.pem")
    assert "muster-" not in shell("cat /proc/[0-9]*/comm", check=False)


def test_a_build_from_a_git_url_runs_the_main_job(podman, context):
    subprocess.run(["git", "clone", "--quiet", "--bare", ROOT, context / "muster.git"], check=True)
    (context / "Dockerfile").write_text(f"""
        FROM {BASE}
        RUN apt-get update && apt-get install -y --no-install-recommends git python3-venv
        COPY . /work
        RUN git clone file:///work/muster.git /src && /src/scripts/build && \\
            cmake --install /src/build/release && rm -r /src
        RUN python3 -m venv /venv && /venv/bin/pip install git+file:///work/muster.git
    """)
    image = podman.build("localhost/built", context)
    job = ["muster", "dev", "--", "sh", "-c", MAIN_JOB]
    assert podman("run", "--rm", "--network=none", "--workdir=/work", image, *job) == "right\n"
