"""Every failure is a gRPC status code and a message that names the cause."""

import copy
import sys

from grpc import StatusCode


class MusterError(Exception):
    """A failure of the cluster, or of reaching it. Common codes have a subclass."""

    __module__ = "muster"

    code: StatusCode = StatusCode.UNKNOWN

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "muster"  # tracebacks show the name that a user can catch

    @property
    def message(self) -> str:
        return str(self)


class InvalidArgumentError(MusterError, ValueError):
    """The request is wrong, whatever the state of the cluster."""

    code = StatusCode.INVALID_ARGUMENT


class NotFoundError(MusterError):
    """There is no such model, checkpoint, expert, job or run."""

    code = StatusCode.NOT_FOUND


class AlreadyExistsError(MusterError):
    """Another job or run has that name, or another trainer that shard."""

    code = StatusCode.ALREADY_EXISTS


class AbortedError(MusterError):
    """A job's run is over: a rank has left, or two clients claim one."""

    code = StatusCode.ABORTED


class FailedPreconditionError(MusterError):
    """The cluster or the checkpoint is not in a state that allows this."""

    code = StatusCode.FAILED_PRECONDITION


class ResourceExhaustedError(MusterError):
    """A model does not fit, or a request is over a limit."""

    code = StatusCode.RESOURCE_EXHAUSTED


class UnauthenticatedError(MusterError):
    """The token or certificate is missing, wrong, expired, revoked or another cluster's."""

    code = StatusCode.UNAUTHENTICATED


class PermissionDeniedError(MusterError):
    """The identity's role or scope, or a machine's --model-dir, does not allow this."""

    code = StatusCode.PERMISSION_DENIED


class UnavailableError(MusterError, ConnectionError):
    """The peer cannot be reached, or no live worker holds an expert. A retry may succeed."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceededError(MusterError, TimeoutError):
    """No answer came in time."""

    code = StatusCode.DEADLINE_EXCEEDED


_CLASSES = {kind.code: kind for kind in MusterError.__subclasses__()}
_CLASSES[StatusCode.OUT_OF_RANGE] = InvalidArgumentError
_CODES = dict(enumerate(StatusCode))


def error_for(code: StatusCode | int, message: str) -> MusterError:
    if not isinstance(code, StatusCode):
        code = _CODES.get(code, StatusCode.UNKNOWN)
    error = _CLASSES.get(code, MusterError)(message)
    error.code = code
    return error


def anew(error: MusterError) -> MusterError:
    """A failure that is kept and raised many times needs a traceback of its own for each."""
    return copy.copy(error)


def current_error() -> BaseException | None:
    """The one that a `finally` is passing on, or that has ended a script."""
    return sys.exc_info()[1] or (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))


def describe_failure(error: BaseException | None) -> str:
    """What other ranks may learn of the exception that ends this one. Its text could hold a site's
    data."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return ""
    return f"it raised {type(error).__name__}"
