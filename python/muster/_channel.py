"""A verified TLS channel to one peer, whose failures are put in a user's terms."""

import math
import queue
from collections.abc import Iterator
from typing import Any

import grpc
from grpc import StatusCode

from muster import _wire
from muster._credentials import Credentials
from muster._errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    MusterError,
    UnauthenticatedError,
    error_for,
)

_MAX_MESSAGE_BYTES = 640 << 20
_KEEPALIVE_MS = 20_000
_HEAD_START = 0.25
_LONGEST_TIMEOUT = 30 * 86400.0  # fits ExecRequest.timeout_ms

_OPTIONS = (
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    # A new channel must not inherit another's dead connection.
    ("grpc.use_local_subchannel_pool", 1),
    # http_proxy would apply even to the machine next door.
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
)

_STRANGER = (
    "its certificate is not from the CA in this token or credential, which must be for another "
    "cluster"
)

# What gRPC's own message contains, and what that means.
_CAUSES = (
    ("certificate verify failed", StatusCode.UNAUTHENTICATED, _STRANGER),
    ("is not in peer certificate", StatusCode.UNAVAILABLE, "another member answers there"),
    ("hostname verification", StatusCode.UNAVAILABLE, "another member answers there"),
    ("connection refused", StatusCode.UNAVAILABLE, "connection refused"),
    ("dns resolution failed", StatusCode.UNAVAILABLE, "the name does not resolve"),
    ("errors resolving", StatusCode.UNAVAILABLE, "the name does not resolve"),
    ("wrong version number", StatusCode.UNAVAILABLE, "what answers there does not speak TLS"),
    ("socket closed", StatusCode.UNAVAILABLE, "the connection was closed"),
    ("connection reset", StatusCode.UNAVAILABLE, "the connection was reset"),
)


def check_timeout(timeout: float) -> float:
    if not isinstance(timeout, int | float) or math.isnan(timeout) or timeout <= 0:
        raise InvalidArgumentError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return min(timeout, _LONGEST_TIMEOUT)


class Channel:
    """Safe from any thread. `role` is "coordinator" or "worker": the peer is verified by the name
    that goes with it, wherever it is. With `worker_id`, only that worker will do."""

    def __init__(
        self,
        credentials: Credentials,
        address: str,
        role: str = "coordinator",
        worker_id: str | None = None,
    ) -> None:
        tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
        member = f"{worker_id}.{role}" if worker_id else role
        name = ("grpc.ssl_target_name_override", f"{member}.muster.internal")
        self.core = grpc.secure_channel(f"dns:///{address}", tls, (name, *_OPTIONS))
        self.address = address
        self.peer = f"worker {worker_id} at {address}" if worker_id else f"the {role} at {address}"
        token = credentials.token
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = credentials
        self._closed = False

    def beside(self, address: str | None = None, worker_id: str | None = None) -> "Channel":
        """A new connection by the same kind of route: to a worker, or else to the coordinator.
        `address` defaults to this channel's."""
        role = "worker" if worker_id else "coordinator"
        return Channel(self._credentials, address or self.address, role, worker_id)

    def close(self) -> None:
        self._closed = True
        self.core.close()

    def start(self, name: str, request: Any, timeout: float | None, kind: str) -> Any:
        """gRPC's own object for a call. `request` is a dict of fields, or for a stream an iterator
        of serialized messages."""
        method = _wire.Method(name)
        if isinstance(request, dict):
            request = method.request(**request).SerializeToString()
        try:
            stub = getattr(self.core, kind)(method.path, None, method.reply.FromString)
            begin = stub.future if kind == "unary_unary" else stub
            return begin(request, timeout=timeout, metadata=self.metadata)
        except ValueError:
            if self._closed:
                raise self.closed_error() from None
            raise

    def call(self, name: str, timeout: float, /, **fields: Any) -> Any:
        """Makes a unary call, such as call("Coordinator/GetModel", 10, name="m")."""
        call = self.start(name, fields, timeout, "unary_unary")
        try:
            return call.result()
        except grpc.RpcError as error:
            raise self.explain(error, timeout) from None
        finally:
            call.cancel()

    def replies(self, name: str, timeout: float, /, **fields: Any) -> Iterator[Any]:
        """Makes a call that has a stream of replies."""
        call = self.start(name, fields, timeout, "unary_stream")
        try:
            yield from call
        except grpc.RpcError as error:
            raise self.explain(error, timeout) from None
        finally:
            call.cancel()

    def closed_error(self) -> MusterError:
        return error_for(StatusCode.CANCELLED, f"the connection to {self.peer} has been closed")

    def late_error(self, waited: float) -> MusterError:
        return DeadlineExceededError(f"{self.peer} did not answer within {waited:g} s")

    def explain(self, failure: Any, waited: float) -> MusterError:
        code, details = failure.code(), failure.details() or ""
        if any(key == "muster-answered" for key, _ in failure.trailing_metadata() or ()):
            return error_for(code, details)
        if self._closed:
            return self.closed_error()
        if code is StatusCode.DEADLINE_EXCEEDED:
            return self.late_error(waited)
        if code not in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.UNKNOWN):
            return error_for(code, f"{self.peer}: {details}")
        text = details.lower().replace("_", " ")
        code, cause = next(
            ((meaning, cause) for symptom, meaning, cause in _CAUSES if symptom in text),
            (StatusCode.UNAVAILABLE, details),
        )
        return error_for(code, f"cannot reach {self.peer}: {cause}")


def dial(credentials: Credentials, timeout: float) -> Channel:
    """The first of the coordinator's addresses to answer. Each has a head start on the next."""
    untried = list(credentials.addresses)
    checks: dict[Any, Channel] = {}
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    failures: dict[str, MusterError] = {}
    try:
        while untried or len(failures) < len(set(credentials.addresses)):
            if untried:
                channel = Channel(credentials, untried.pop(0))
                check = channel.start("grpc.health.v1.Health/Check", {}, timeout, "unary_unary")
                checks[check] = channel
                check.add_done_callback(finished.put)
            try:
                check = finished.get(timeout=_HEAD_START if untried else None)
            except queue.Empty:
                continue
            if check.code() is StatusCode.OK:
                return checks.pop(check)
            failures[checks[check].address] = checks[check].explain(check, timeout)
    finally:
        for channel in checks.values():
            channel.close()
    # An address that got far enough to meet a stranger says more than the best one's silence.
    strangers = (error for error in failures.values() if isinstance(error, UnauthenticatedError))
    raise next(strangers, failures[credentials.addresses[0]])
