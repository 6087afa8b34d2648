"""What goes wrong in a group."""

import contextlib
import pickle
from typing import Any

from muster._errors import AbortedError, FailedPreconditionError, InvalidArgumentError, MusterError


class MemberError(MusterError):
    """A function raised an exception on a member. Where that can be pickled, this is of its type
    too, so `except ValueError` catches it, and `cause` is the exception itself."""

    __module__ = "muster"

    rank: int
    hostname: str
    pid: int
    type_name: str
    traceback: str
    cause: BaseException | None

    def __str__(self) -> str:
        return f"rank {self.rank} (pid {self.pid} on {self.hostname}) failed:\n{self.traceback}"

    def __reduce__(self) -> tuple[Any, ...]:
        facts = (self.rank, self.hostname, self.pid, self.type_name, self.traceback, self.cause)
        return _combine, facts


class MemberDiedError(AbortedError):
    """A member's process has ended, or its worker has been lost. A call that it had may or may not
    have run. `exit_status` is as a shell gives it, or None if it is not known."""

    __module__ = "muster"

    rank: int
    hostname: str
    pid: int
    exit_status: int | None


class GroupStateError(FailedPreconditionError, RuntimeError):
    """The group is started and should not be, or the reverse."""


class WorkerIndexError(InvalidArgumentError, IndexError):
    """The group has no worker at that index."""


def _combine(
    rank: int, hostname: str, pid: int, type_name: str, text: str, cause: BaseException | None
) -> MemberError:
    error = MemberError()
    # Not a SystemExit or the like, which would end the caller. Some types refuse to be a base.
    if isinstance(cause, Exception):
        with contextlib.suppress(Exception):
            both: Any = type("MemberError", (MemberError, type(cause)), {"__module__": "muster"})
            made = both.__new__(both, *cause.args)
            made.args = cause.args
            vars(made).update(vars(cause))
            if isinstance(cause, OSError):
                made.errno, made.strerror = cause.errno, cause.strerror
                made.filename = cause.filename
            error = made
    vars(error).update(
        rank=rank, hostname=hostname, pid=pid, type_name=type_name, traceback=text, cause=cause
    )
    if isinstance(error, SyntaxError):
        error.msg = str(error)  # which a traceback shows in its place
    return error


def read_failure(body: Any, rank: int, hostname: str, pid: int) -> MemberError:
    type_name, text, pickled = pickle.loads(body)
    try:
        cause = pickle.loads(pickled)
    except Exception:
        cause = None
    return _combine(rank, hostname, pid, type_name, text.rstrip(), cause)
