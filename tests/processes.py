"""What /proc says of processes that are not this one's children."""

import os
import re
from pathlib import Path

from harness import wait_until

# A shell that says its pid and those of two children, one an orphan in a session of its own.
FAMILY = 'sleep 600 & echo $$ $! $(setsid sh -c "sleep 600 >/dev/null & echo \\$!")'


def _read(path):
    """Nothing, if its process or thread has ended."""
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _status(pid):
    return _read(f"/proc/{pid}/status")


def is_alive(pid):
    return bool(re.search(r"State:\s*[^ZX\s]", _status(pid)))


def parent_of(pid):
    return int(re.search(r"PPid:\s*(\d+)", _status(pid))[1])


def _megabytes(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", _status(pid))[1]) * 1024 / 1e6


def peak_megabytes(pid):
    return _megabytes(pid, "VmHWM")


def resident_megabytes(pid):
    return _megabytes(pid, "VmRSS")


def private_megabytes(pid):
    """Resident, and not of any file: the kernel may take those pages away at any time."""
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", _status(pid)))) * 1024 / 1e6


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def threads_of(pid, *beginnings):
    """The folders in /proc of its threads whose names begin so."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [task for task in tasks if _read(task / "comm").startswith(beginnings)]


def cpu_seconds(pid):
    """In user mode and in the kernel, of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def await_gone(pids):
    assert pids
    wait_until(lambda: not any(map(is_alive, pids)), f"the processes {pids} have gone")
