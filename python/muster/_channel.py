"""A verified TLS channel to one peer, whose failures are put in a user's terms."""

import itertools
import os
import queue
import re
import time
from collections.abc import Iterator
from typing import Any

import grpc
from grpc import StatusCode

from muster import _proxy, _wire
from muster._credentials import Credentials
from muster._errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    MusterError,
    UnauthenticatedError,
    UnavailableError,
    error_for,
)

DEFAULT_TIMEOUT = 60.0
CONNECT_TIMEOUT = 10.0

_MAX_MESSAGE_BYTES = 640 << 20
_KEEPALIVE_MS = 20_000
_HEAD_START = 0.25
_HEALTH_CHECK = "grpc.health.v1.Health/Check"
_WAKING_TRIES = 3
_WAKING_INTERVAL = 0.1

KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)
_OPTIONS = (
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    # A new channel must not inherit another's dead connection.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    *KEEPALIVE_OPTIONS,
)

_STRANGER = (
    "its certificate is not from the CA in this token or credential, which must be for another "
    "cluster"
)

# What gRPC's own message contains, what that means, and what it means through a proxy.
_CAUSES = (
    ("certificate verify failed", _STRANGER, f"{_STRANGER}, unless the proxy intercepts TLS"),
    ("is not in peer certificate", "another member answers there", None),
    ("hostname verification", "another member answers there", None),
    ("connection refused", "connection refused", "the proxy refused the connection"),
    ("network is unreachable", "there is no route", "there is no route to the proxy"),
    ("no route to host", "there is no route", "there is no route to the proxy"),
    ("dns resolution failed", "the name does not resolve", "the proxy's name does not resolve"),
    ("errors resolving", "the name does not resolve", "the proxy's name does not resolve"),
    ("wrong version number", "what answers there does not speak TLS", None),
    ("socket closed", "the connection was closed", None),
    ("connection reset", "the connection was reset", None),
)

_HTTP_STATUSES = {
    "401": "it wants a valid user name and password",
    "403": "it forbids that host or port",
    "407": "it wants a valid user name and password",
}


def _cause_of(details: str, proxied: bool) -> str:
    if refusal := re.search(r"HTTP proxy returned response code (\d+)", details):
        meaning = _HTTP_STATUSES.get(refusal[1], "it could not connect")
        return f"the proxy answered {refusal[1]}: {meaning}"
    text = details.lower().replace("_", " ")
    for symptom, cause, proxied_cause in _CAUSES:
        if symptom in text:
            return proxied_cause if proxied and proxied_cause else cause
    return details


class Channel:
    """Safe from any thread. `role` is "coordinator", "worker" or "peer": the other end is verified
    by the name that goes with it, wherever it is. With `worker_id`, only that one will do."""

    def __init__(
        self,
        credentials: Credentials,
        address: str,
        role: str = "coordinator",
        worker_id: str | None = None,
        proxy: _proxy.Proxy | None = None,
    ) -> None:
        tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
        member = f"{worker_id}.{role}" if worker_id else role
        options = [("grpc.ssl_target_name_override", f"{member}.muster.internal"), *_OPTIONS]
        self.address = address
        self.peer = f"worker {worker_id} at {address}" if worker_id else f"the {role} at {address}"
        if proxy:
            # What gRPC itself makes of grpc.http_proxy. Given that, it would first read no_proxy
            # its own way, which varies by release, and would refuse an "@" in a password.
            options.append(("grpc.http_connect_server", address))
            if proxy.header:
                options.append(("grpc.http_connect_headers", proxy.header))
            self.peer += f" through the proxy {proxy.address} ({proxy.variable})"
        self.core = grpc.secure_channel(
            f"dns:///{proxy.address if proxy else address}", tls, options
        )
        token = credentials.token
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = credentials
        self._proxy = proxy
        self.patient = False  # `wake` waits for a peer that is away
        self._process = os.getpid()
        self._used = False
        self._closed = False

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened it, and to which it belongs."""
        return os.getpid() != self._process

    def check_process(self) -> None:
        if self.is_inherited:
            raise FailedPreconditionError(
                "a connection does not survive fork(): start processes with the 'spawn' method, "
                "and connect in each"
            )

    def beside(self, address: str | None = None, worker_id: str | None = None) -> "Channel":
        """A new connection to a worker, or else to the coordinator, through this one's proxy if it
        has one and `address` is not exempt. `address` defaults to this channel's."""
        self.check_process()
        role = "worker" if worker_id else "coordinator"
        proxy = None if self._proxy and address and _proxy.exempts(address) else self._proxy
        return Channel(self._credentials, address or self.address, role, worker_id, proxy)

    def close(self) -> None:
        if not self.is_inherited:  # gRPC would wait for threads that only the parent has
            self._closed = True
            self.core.close()

    def start(self, name: str, request: Any, timeout: float | None, kind: str) -> Any:
        """gRPC's own object for a call. `request` is a dict of fields, or for a stream an iterator
        of serialized messages."""
        method = _wire.Method(name)
        if isinstance(request, dict):
            request = method.request(**request).SerializeToString()
        self._used = True
        try:
            stub = getattr(self.core, kind)(method.path, None, method.reply.FromString)
            begin = stub.future if kind == "unary_unary" else stub
            return begin(request, timeout=timeout, metadata=self.metadata)
        except ValueError:
            if self._closed:
                raise self.closed_error() from None
            raise

    def wake(self, timeout: float, *, patient: bool = True) -> float:
        """Makes sure that a channel that has lain idle has a live connection, and returns what is
        left of `timeout`. A cut is often noticed only by the next call, which then cannot tell
        whether it was served; this spends a health check on finding out, so that no other call
        need be repeated."""
        return self.reach(timeout, patient=patient) if self._used else timeout

    def reach(self, timeout: float, *, patient: bool = True) -> float:
        """The same for any channel, even one that has never been used."""
        deadline = time.monotonic() + timeout
        for tries in itertools.count(1):
            check = self.start(_HEALTH_CHECK, {}, deadline - time.monotonic(), "unary_unary")
            try:
                self.result(check, timeout)
                break
            except UnavailableError:
                if tries < _WAKING_TRIES:
                    continue
                late = time.monotonic() + 2 * _WAKING_INTERVAL >= deadline
                if late or not (patient and self.patient):
                    raise
                time.sleep(_WAKING_INTERVAL)
        return deadline - time.monotonic()

    def result(self, call: Any, timeout: float) -> Any:
        """Waits for the reply to a unary call, from `start`."""
        try:
            return call.result()
        except grpc.RpcError as error:
            raise self.explain(error, timeout) from None
        finally:
            call.cancel()

    def call(self, name: str, timeout: float, /, **fields: Any) -> Any:
        """Makes a unary call, such as call("Coordinator/GetModel", 10, name="m")."""
        return self.result(self.start(name, fields, self.wake(timeout), "unary_unary"), timeout)

    def replies(self, name: str, timeout: float, /, **fields: Any) -> Iterator[Any]:
        """Makes a call that has a stream of replies."""
        call = self.start(name, fields, self.wake(timeout), "unary_stream")
        try:
            yield from call
        except grpc.RpcError as error:
            raise self.explain(error, timeout) from None
        finally:
            call.cancel()

    def closed_error(self) -> MusterError:
        return error_for(StatusCode.CANCELLED, f"the connection to {self.peer} has been closed")

    def ended_error(self) -> MusterError:
        return UnavailableError(f"{self.peer} ended the stream")

    def bad_reply_error(self, problem: object) -> MusterError:
        return error_for(StatusCode.INTERNAL, f"{self.peer} sent a bad reply: {problem}")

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
        cause = _cause_of(details, self._proxy is not None)
        error = UnauthenticatedError if cause.startswith(_STRANGER) else UnavailableError
        return error(f"cannot reach {self.peer}: {cause}")


def _sum_up(routes: list[tuple[str, bool]], failures: dict[int, MusterError]) -> MusterError:
    """The best failure through the proxy and the best without it, unless an attempt got far enough
    to meet a stranger."""
    best: dict[bool, MusterError] = {}
    for index, (_, proxied) in enumerate(routes):
        if isinstance(failures[index], UnauthenticatedError):
            return failures[index]
        best.setdefault(proxied, failures[index])
    if True not in best:
        return best[False]
    return error_for(
        best[True].code, f"{best[True].message}; without the proxy, {best[False].message}"
    )


def dial(credentials: Credentials, timeout: float, role: str = "coordinator") -> Channel:
    """The first route to answer: each address through the environment's proxy, if any, and then
    without. Each has a head start on the next."""
    routes = [
        (address, proxied)
        for address in credentials.addresses
        for proxied in (True, False)
        if not proxied or (_proxy.is_named() and not _proxy.exempts(address))
    ]
    untried = list(enumerate(routes))
    checks: dict[Any, tuple[int, Channel]] = {}
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    failures: dict[int, MusterError] = {}
    try:
        while len(failures) < len(routes):
            if untried:
                index, (address, proxied) = untried.pop(0)
                try:
                    proxy = _proxy.read() if proxied else None
                except UnavailableError as error:
                    failures[index] = error
                    continue
                channel = Channel(credentials, address, role, proxy=proxy)
                check = channel.start(_HEALTH_CHECK, {}, timeout, "unary_unary")
                checks[check] = index, channel
                check.add_done_callback(finished.put)
            try:
                check = finished.get(timeout=_HEAD_START if untried else None)
            except queue.Empty:
                continue
            if check.code() is StatusCode.OK:
                return checks.pop(check)[1]
            index, channel = checks[check]
            failures[index] = channel.explain(check, timeout)
    finally:
        for _, channel in checks.values():
            channel.close()
    raise _sum_up(routes, failures)
