"""Groups from C. The cases are in c_group.c."""

from harness import BIN, run


def test_a_c_program_runs_functions_and_commands(start):
    cluster = start(2, worker_flags=["--allow-run", "--resource", "CPU=2"])
    result = run("test-c-group", BIN / "libtest-functions.so", env=cluster.env)
    assert result.returncode == 0, result.stdout + result.stderr
