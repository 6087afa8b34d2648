"""What `cmake --install` leaves, used from outside the checkout."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from checkpoints import Checkpoint
from harness import ROOT, clean_environment
from machine import tool

DAEMONS = ["muster-coordinator", "muster-worker"]
EMBEDDER = """
#include <stdio.h>
#include <muster/coordinator.h>
#include <muster/client.h>

int main(void) {
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = "127.0.0.1:0";
    config.state_dir = "state";
    mu_coordinator *coordinator = NULL;
    mu_cluster *cluster = NULL;
    if (mu_coordinator_create(&config, &coordinator).code || mu_coordinator_start(coordinator).code)
        return 1;
    mu_connect_options options = {sizeof options, .credentials = mu_coordinator_admin(coordinator)};
    printf("%d\\n", mu_connect(&options, &cluster).code);
    mu_cluster_close(cluster);
    mu_coordinator_destroy(coordinator);
}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    install = ["cmake", "--install", ROOT / "build/release", "--prefix", prefix]
    subprocess.run(install, check=True, capture_output=True)
    return prefix


@pytest.fixture
def shell(prefix, tmp_path):
    (libraries,) = (path.parent for path in prefix.rglob("libmuster.so"))
    env = clean_environment(tmp_path / "home") | {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(libraries),
        "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
        "CMAKE_PREFIX_PATH": str(prefix),
    }

    def shell(script, *arguments):
        command = ["bash", "-ec", script, "bash", *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        shell.errors = result.stderr
        return result.stdout

    return shell


def test_a_program_builds_with_pkg_config_and_runs_the_main_job(shell, tmp_path):
    tiny = Checkpoint(tmp_path / "tiny")
    shutil.copy(ROOT / "examples/exec.c", tmp_path)
    output = shell("cc exec.c $(pkg-config --cflags --libs muster) && muster dev -- ./a.out tiny")
    expected = tiny.exec(0, np.ones((1, tiny.hidden)), [(0, 0), (0, 3)], [0.75, 0.25])
    np.testing.assert_allclose(np.array(output.split(), float), expected[0], atol=1e-4)


def test_a_program_links_both_libraries_with_cmake_or_pkg_config(shell, tmp_path):
    (tmp_path / "main.c").write_text(EMBEDDER)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(muster 0.1 REQUIRED)
        add_executable(user main.c)
        target_link_libraries(user muster::muster muster::muster-coordinator)
    """)
    assert shell("{ cmake -B out && cmake --build out; } >&2 && out/user") == "0\n"
    assert (
        shell("cc main.c $(pkg-config --cflags --libs muster muster-coordinator); ./a.out") == "0\n"
    )


@pytest.mark.parametrize(
    ("name", "folder"), [("muster", "client"), ("muster-coordinator", "coordinator")]
)
def test_a_library_exports_what_its_headers_declare_and_no_more(
    shell, prefix, tmp_path, name, folder
):
    headers = [path.name for path in (ROOT / folder / "include/muster").iterdir()]
    (tmp_path / "all.c").write_text("".join(f"#include <muster/{each}>\n" for each in headers))
    listed = shell(
        'gcc -std=c11 -pedantic -Werror -fsyntax-only -aux-info /dev/stdout -I "$1/include" all.c',
        prefix,
    )
    pattern = r"muster/(\w+\.h):\S+ \*/ extern [^(]*?(mu_\w+) \("
    declared = {function for header, function in re.findall(pattern, listed) if header in headers}
    symbols = shell(f'nm -D --defined-only "$LD_LIBRARY_PATH/lib{name}.so"')
    exported = {line.split()[-1].partition("@")[0] for line in symbols.splitlines()}
    assert len(declared) > 20
    assert exported == declared | {"MUSTER_0"}


@pytest.mark.parametrize("command", [*DAEMONS, "muster train create", "muster doctor"])
def test_the_man_pages_have_every_flag(shell, prefix, command):
    tool("man")
    page = shell('MANWIDTH=200 man --warnings -M "$1/share/man" "$2"', prefix, command.split()[0])
    assert shell.errors == ""
    assert f"{command} [OPTIONS]" in page
    flags = re.findall(r"^  (--\S+)", shell(f"{command} --help"), re.MULTILINE)
    assert flags
    assert set(flags) <= set(page.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("muster do", ["doctor"]),
        ("muster token re", ["revoke"]),
        ("muster model load granite --rep", ["--replicas"]),
        ("muster model load ", []),
        ("muster run -- --he", []),
        ("muster-worker --cache", ["--cache-dir", "--cache-size"]),
    ],
)
def test_bash_completes(shell, prefix, typed, offered):
    script = """
        . "$1/share/bash-completion/completions/$2"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _muster "$1" "${@: -1}"
        echo "${COMPREPLY[@]}"
    """
    assert shell(script, prefix, *typed.split(" ")).split() == offered


@pytest.mark.parametrize("program", DAEMONS)
def test_systemd_accepts_the_units_and_finds_them_hardened(shell, prefix, tmp_path, program):
    tool("systemd-analyze")
    unit = (prefix / f"lib/systemd/system/{program}.service").read_text()
    (tmp_path / "unit.service").write_text(unit.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    assert shell("systemd-analyze verify --man=no ./unit.service") + shell.errors == ""
    shell("systemd-analyze security --offline=yes --threshold=25 ./unit.service")
