"""Every row of docs/limits.md has a test, which tries the row's own figures."""

import importlib
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

from harness import ROOT
from limits.page import rows

# Rows that other folders try: the test, and for each figure the words in which it says the same.
ELSEWHERE = [
    (
        "A tensor from a communicator",
        "python/test_communicator.py::test_a_tensor_may_be_over_2_gib",
        {},
    ),
    (
        "Trainers in a run",
        "unit/coordinator/crew_test.c::a_full_run_refuses_and_then_forgets_one_that_has_gone",
        {"4,096": '"at most 4096"'},
    ),
    (
        "An argument or a result",
        "python/test_groups.py::test_large_arguments_and_results_arrive_whole",
        {},
    ),
    (
        "A message",
        "unit/messaging/tags_test.c::by_default_a_message_may_take_4_gib",
        {"4 GiB": "most = 4 * MU_GIB;"},
    ),
    (
        "Unmatched messages",
        "unit/messaging/tags_test.c::by_default_64_mib_and_a_window_wait_unmatched",
        {"64 MiB": "pool = 64 * MU_MIB;", "1 MiB": "window = MU_MIB;", "256": "overhead = 256;"},
    ),
    (
        "Unanswered or unsent on one stream",
        "unit/rpc/server_test.c::a_stream_is_read_only_as_fast_as_it_is_answered",
        {"64": "assert_int_equal(test.held_count, 64)"},
    ),
    (
        "Unanswered or unsent on one stream",
        "unit/rpc/server_test.c::large_replies_close_the_window_before_they_exist",
        {"64 MiB": "window = 64 * MU_MIB;"},
    ),
    (
        "Open calls of one identity",
        "unit/rpc/tab_test.c::a_caller_has_only_so_many_calls_and_others_have_their_own",
        {"20,000": "most = 20000;"},
    ),
    (
        "Workers being dialled back at once",
        "cluster/test_crowds.py::test_a_worker_that_is_turned_away_asks_again_on_the_same_connection",
        {"32": "most = [], 32"},
    ),
    (
        "A daemon that is told to stop",
        "cluster/test_stopping.py::test_a_handover_that_cannot_finish_is_given_up",
        {},
    ),
]


def marks_of(test):
    for mark in getattr(test, "pytestmark", []):
        yield mark
        if mark.name == "parametrize":
            yield from (each for case in mark.args[1] for each in getattr(case, "marks", []))


def claims_here():
    for file in Path(__file__).parent.glob("test_*.py"):
        module = importlib.import_module(f"limits.{file.stem}")
        for name, test in inspect.getmembers(module, inspect.isfunction):
            for row, *figures in (mark.args for mark in marks_of(test) if mark.name == "tries"):
                assert "limit" in inspect.signature(test).parameters, f"{name} ignores its limit"
                yield row, figures


def test_the_figures_on_the_page_are_those_that_are_tried():
    tried = defaultdict(set)
    for row, figures in [*claims_here(), *((row, words) for row, _, words in ELSEWHERE)]:
        tried[row].update(figures)
    assert dict(rows()) == dict(tried)
    assert len(rows()) == len(tried), "two rows have one name"


@pytest.mark.parametrize(("row", "place", "words"), ELSEWHERE, ids=[row[1] for row in ELSEWHERE])
def test_a_test_in_another_folder_is_there_and_has_the_figure(row, place, words):
    file, name = place.split("::")
    source = (ROOT / "tests" / file).read_text()
    body = re.search(rf"(?ms)^(?:def |TEST\(){name}\b.*?(?=^\S|\Z)", source)
    assert body, f"'{row}' has lost its test"
    assert [text for text in words.values() if text not in body[0]] == []
