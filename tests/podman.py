"""Podman with a store, a network and a base image of the tests' own. It needs root."""

import contextlib
import os
import ssl
import subprocess

from harness import ROOT, wait_until
from machine import lacking, tool
from namespaces import TOOLS

STORE = ROOT / "build/containers"
BASE = "localhost/base"
SETTINGS = f"""
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
pull_policy = "never"
tmp_dir = "{STORE}/tmp"
[network]
network_backend = "netavark"
network_config_dir = "{STORE}/networks"
"""


class Podman(contextlib.ExitStack):
    """Builds reach the machine's package sources. Containers that serve are in a network namespace
    that leads nowhere, and end with this."""

    def __init__(self, folder):
        super().__init__()
        if os.geteuid() != 0:
            lacking("root")
        (folder / "containers.conf").write_text(SETTINGS)
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver="overlay"\ngraphroot="{STORE}/graph"\nrunroot="{folder}/run"\n'
        )
        self.env = TOOLS | {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "DOCKER_HOST": f"unix://{folder}/socket",
        }
        isolating = ["unshare", "--net", "sh", "-c", "ip link set lo up; echo ready; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": self.env}
        holder = self.enter_context(subprocess.Popen(isolating, **pipes))
        assert holder.stdout.readline() == b"ready\n"
        self.inside = ["nsenter", f"--target={holder.pid}", "--net"]
        serve = [tool("podman"), "system", "service", "--time=0", self.env["DOCKER_HOST"]]
        log = self.enter_context((folder / "service.log").open("w"))
        service = self.enter_context(
            subprocess.Popen([*self.inside, *serve], env=self.env, stderr=log)
        )
        self.callback(service.terminate)
        self.callback(self.clear)
        wait_until((folder / "socket").exists, "Podman serves")
        if BASE not in self("images"):
            self.make_base()

    def call(self, *words, isolated=True, check=True, env=None, **options):
        result = subprocess.run(
            [*(self.inside if isolated else []), *map(str, words)],
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            **options,
        )
        assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        return result.stdout

    def __call__(self, *arguments, **options):
        return self.call("podman", *arguments, **options)

    def clear(self):
        self("rm", "--all", "--force", "--time=0")
        self("volume", "prune", "--force")
        self("network", "prune", "--force")

    def make_base(self):
        """As debian:bookworm-slim is made. Its pip trusts what this machine trusts."""
        archive = STORE / "base.tar"
        self.call(
            tool("mmdebstrap"),
            "--variant=minbase",
            "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr",  # or that would take all of Perl
            *(f"--dpkgopt=path-exclude=/usr/share/{x}/*" for x in ("doc", "info", "locale", "man")),
            '--aptopt=Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";',
            f"--customize-hook=upload {ssl.get_default_verify_paths().cafile} /etc/pip.pem",
            '--customize-hook=printf "[global]\\ncert = /etc/pip.pem\\n" > "$1/etc/pip.conf"',
            "bookworm",
            archive,
            isolated=False,
        )
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self("import", f"--change=ENV PATH={path}", archive, BASE)
        archive.unlink()

    def build(self, tag, *flags):
        usual = ["--network=host", "--format=docker", "--layers", f"--build-arg=BASE={BASE}"]
        self("build", *usual, "--tag", tag, *flags, isolated=False)
        return tag
