"""Hosts made of Linux namespaces, on a switch that leads nowhere else."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from harness import BIN, PATIENCE, Daemon, clean_environment, run, wait_until
from machine import lacking, tool

# `ip` is often outside an ordinary user's path.
TOOLS = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


class Namespace:
    """Lives as long as a process that waits for this one to close a pipe."""

    def __init__(self, unshare, entering):
        self.holder = subprocess.Popen(
            [*unshare, "--net", "--mount", "--uts", "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"ready\n"
        target = f"--target={self.holder.pid}"
        self.prefix = ["nsenter", target, *entering, "--net", "--mount", "--uts"]

    def close(self):
        self.holder.communicate()

    def shell(self, script, *arguments):
        command = [*self.prefix, "sh", "-ec", script, "sh", *map(str, arguments)]
        subprocess.run(command, env=TOOLS, timeout=PATIENCE, check=True)


def find_privilege():
    """The flags with which unshare makes namespaces here, and those with which nsenter enters."""
    as_user = ["--user", "--map-root-user"], ["--user", "--preserve-credentials"]
    probe = "ip link add name br0 type bridge && ip link add name v0 type veth peer name v1"
    for making, entering in (as_user, ([], [])):
        command = ["unshare", *making, "--net", "--mount", "--uts", "sh", "-c", probe]
        if subprocess.run(command, env=TOOLS, capture_output=True, check=False).returncode == 0:
            return making, entering
    return lacking("iproute2, and root or user namespaces")


def with_mounts(script, folder):
    """A prefix that runs `script` first, in a mount namespace of its own, with `folder` as $0."""
    unshare = ["unshare", *find_privilege()[0], "--mount"]
    return [*unshare, "sh", "-ec", f'{script}; exec "$@"', folder]


def in_cgroup(folder, membership, limits):
    """A prefix whose command reads `membership` as its /proc/self/cgroup, and `limits`, by their
    paths, as /sys/fs/cgroup. Nothing enforces them."""
    for name, text in {"self": membership, **limits}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    script = 'mount --bind "$0" /sys/fs/cgroup; mount --bind "$0/self" /proc/$$/cgroup'
    return with_mounts(script, folder)


class Network(contextlib.ExitStack):
    """Its hosts and their daemons end with it. Only `as_root` can they run containers."""

    def __init__(self, folder, as_root=False):
        super().__init__()
        self.folder = folder
        making, self.entering = ([], []) if as_root else find_privilege()
        self.switch = Namespace(["unshare", *making], self.entering)
        self.callback(self.switch.close)
        self.switch.shell("ip link add name br0 up type bridge")


class Host(Namespace):
    """A machine with a name, a home, and `address` on eth0. If `useless` is given, an interface
    that is listed earlier has that address, and leads nowhere."""

    def __init__(self, network, name, address, useless=None):
        super().__init__([*network.switch.prefix, "unshare"], network.entering)
        network.callback(self.close)
        self.network = network
        self.home = network.folder / name
        inherited = clean_environment(self.home).items()
        self.env = {key: value for key, value in inherited if not key.lower().endswith("_proxy")}
        self.shell(
            'echo "$1" > /proc/sys/kernel/hostname || hostname "$1"; ip link set lo up', name
        )
        if useless:
            self.shell(
                """ip link add name docker0 up type veth peer name nowhere
                ip link set nowhere up
                ip address add "$1/24" dev docker0""",
                useless,
            )
        network.switch.shell(
            """ip link add name "to-$1" type veth peer name eth0 netns "$2"
            ip link set "to-$1" master br0 up""",
            name,
            self.holder.pid,
        )
        self.set_address(address)

    def set_address(self, address):
        self.address = address
        self.shell(
            'ip address flush dev eth0; ip address add "$1/24" dev eth0; ip link set eth0 up',
            address,
        )

    def partition(self):
        """Drops every packet that comes or goes, but on loopback."""
        chains = "".join(
            f'chain {hook} {{ type filter hook {hook} priority 0; {side} "eth0" drop; }};'
            for hook, side in (("input", "iifname"), ("output", "oifname"))
        )
        self.shell('"$@"', tool("nft"), f"table inet partition {{ {chains} }}")

    def rejoin(self):
        self.shell("nft delete table inet partition")

    def run(self, program, *arguments, **variables):
        return run(program, *arguments, env=self.env | variables, prefix=self.prefix)

    def muster(self, *arguments, **variables):
        result = self.run("muster", *arguments, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def status(self, *flags):
        return json.loads(self.muster("status", "--json", *flags))

    def token(self, *flags):
        return self.muster("token", "create", *flags).strip()

    def spawn(self, *command, env=None, **options):
        """Any program, which is killed when the network ends."""
        words = [*self.prefix, *map(str, command)]
        process = subprocess.Popen(words, env=self.env | (env or {}), text=True, **options)
        self.network.enter_context(process)
        self.network.callback(process.kill)
        return process

    def await_listener(self, port):
        sockets = Path(f"/proc/{self.holder.pid}/net/tcp")
        listening = f":{port:04X} 00000000:0000 0A "
        wait_until(lambda: listening in sockets.read_text(), f"port {port} is open")

    def know_names(self, lines):
        """Gives this host an /etc/hosts of its own."""
        (self.home / "hosts").write_text(lines)
        self.shell('mount --bind "$1" /etc/hosts', self.home / "hosts")

    def start(self, program, *arguments, **variables):
        daemon = HostDaemon(self, program, arguments, variables)
        self.network.callback(daemon.stop)
        return daemon

    def start_coordinator(self, *arguments, **variables):
        """Its first start, which is over once it has printed the join command."""
        coordinator = self.start("muster-coordinator", *arguments, **variables)
        coordinator.says("muster-worker --join")
        return coordinator


class HostDaemon(Daemon):
    """Has only the arguments that it is given: not even --state-dir."""

    def __init__(self, host, program, arguments, variables):
        self.bare_command = [*host.prefix, BIN / program]
        state = host.home / ".local/state/muster" / program.removeprefix("muster-")
        super().__init__(program, state, arguments, host.env | variables)

    def start(self):
        self.command = self.bare_command
        self.log_path = self.state.parents[3] / f"{self.state.name}.log"
        super().start()
