"""The calls that carry links: listening for them, dialling them, and the threads of both."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc

from muster import _wire
from muster._channel import KEEPALIVE_OPTIONS, Channel
from muster._errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    MusterError,
    UnavailableError,
)
from muster._peers import items
from muster._peers.link import Link
from muster._peers.passport import Identity, Passport
from muster._peers.transfers import Desk

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5
_TALK = _wire.Method("Peer/Talk").path
_SERVER_OPTIONS = (
    *KEEPALIVE_OPTIONS,
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", items.MAX_PARCEL_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.compression_enabled_algorithms_bitset", 1),
)


def spawn(run: Callable[..., object], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=run, args=arguments, name="muster-peers", daemon=True)
    thread.start()
    return thread


class _Daemons(ThreadPoolExecutor):
    """A pool's own threads are joined before anything can close the calls that they serve."""

    def submit(self, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        spawn(lambda: future.set_result(run(*arguments, **keywords)))
        return future


def _read_opener(parcel: bytes | None, kind: int) -> items.Item:
    if parcel is None:
        raise UnavailableError("it hung up")
    found = list(items.unpack(parcel))
    if [item.kind for item in found] != [kind]:
        raise InvalidArgumentError("a rank is reached by its number, and speaks in turn")
    if found[0].detail != items.PROTOCOL and kind != items.GREETING:
        raise FailedPreconditionError(
            f"one end speaks version {found[0].detail} of the peers' protocol, "
            f"and the other {items.PROTOCOL}"
        )
    return found[0]


def _connect(link: Link, peer: Identity, opener: items.Item) -> None:
    link.peer_id, link.expires, link.max_message_bytes = peer.id, peer.expires, opener.size
    link.stirred.notify_all()


class Wires:
    """`link_to` gives the link to a rank, under the lock. `retire` ends one that has lost its
    call."""

    def __init__(
        self,
        desk: Desk,
        passport: Passport,
        link_to: Callable[[int], Link],
        retire: Callable[[Link, MusterError], None],
    ) -> None:
        self._desk, self._passport, self._link_to, self._retire = desk, passport, link_to, retire
        self._channels: set[Channel] = set()
        talk: Any = grpc.stream_stream_rpc_method_handler(self._serve)
        service, method = _TALK[1:].split("/")
        handlers = [grpc.method_handlers_generic_handler(service, {method: talk})]
        most = 2 * passport.terms.world_size + 8
        self._server = grpc.server(_Daemons(), handlers, None, _SERVER_OPTIONS, most)
        own = passport.credentials
        tls = grpc.ssl_server_credentials([(own.key or b"", own.certificate or b"")], own.ca, True)
        place = f"{passport.host if passport.secluded else '[::]'}:{passport.port}"
        try:
            self.port = self._server.add_secure_port(place, tls)
        except RuntimeError:
            raise FailedPreconditionError(
                f"cannot listen for peers on {place}: is it in use?"
            ) from None
        self._server.start()

    def close(self) -> None:
        """Every link must be gone."""
        for channel in self._channels.copy():
            channel.close()
        self._server.stop(None).wait()

    def _parcels(self, link: Link, dialled: bool) -> Iterator[bytes]:
        while True:
            with self._desk.locked():
                if link.gone or (dialled and link.has_parted):
                    return
                if not (parcel := link.compose()) and not self._desk.due:
                    link.stirred.wait()
            if parcel:
                yield parcel

    def _listen(self, link: Link, parcels: Iterator[bytes]) -> None:
        cause = "it has died, or has stopped answering"
        try:
            for parcel in parcels:
                with self._desk.locked():
                    if link.gone:
                        return
                    link.hear(parcel)
        except MusterError as error:
            cause = error.message
        except grpc.RpcError:
            pass
        with self._desk.locked():
            self._retire(link, UnavailableError(f"lost rank {link.rank}: {cause}"))

    def _welcome(self, parcels: Iterator[bytes], peer: Identity) -> Link:
        """If two ranks have both said hello, the lower one's stands."""
        hello = _read_opener(next(parcels, None), items.PAIR)
        own, rank = self._passport.terms.rank, peer.rank
        if rank == own:
            raise InvalidArgumentError("only another rank can pair with this one")
        with self._desk.locked():
            link = self._link_to(rank)
            if link.peer_id or link.gone or (link.committed and own < rank):
                raise AlreadyExistsError(f"it has another endpoint for rank {rank}")
            _connect(link, peer, hello)
        return link

    def _serve(self, parcels: Iterator[bytes], context: Any) -> Iterator[bytes]:
        try:
            peer = self._passport.identify(context.auth_context()["x509_pem_cert"][0])
            yield items.opener(items.GREETING)
            link = self._welcome(parcels, peer)
        except MusterError as error:
            context.set_trailing_metadata((("muster-answered", "1"),))
            context.abort(error.code, error.message)
        except grpc.RpcError:
            return
        spawn(self._listen, link, parcels)
        yield items.opener(items.WELCOME)
        yield from self._parcels(link, dialled=False)

    def dial(self, link: Link) -> None:
        """Until the link has had its call, by this end's dialling or the other's. What is at a
        rank's address may be from an earlier run, so no failure is final."""
        pause = _FIRST_PAUSE
        while not (link.peer_id or link.gone):
            try:
                address, identity = self._passport.find(link.rank)
                if not address:
                    raise UnavailableError("it has made no send or recv")
                link.trouble = f"nothing answers at {address.partition('@')[2]}"
                self._call(link, address, identity)
            except MusterError as error:
                link.trouble = error.message
                time.sleep(pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _call(self, link: Link, address: str, identity: Identity) -> None:
        name, _, place = address.partition("@")
        channel = Channel(self._passport.credentials, place, "peer", name)
        channel.peer = f"it at {place}"
        turns = threading.Semaphore(0)
        welcomed = False

        def speak() -> Iterator[bytes]:
            turns.acquire()
            if link.committed:
                yield items.opener(items.PAIR)
            turns.acquire()
            if welcomed:
                yield from self._parcels(link, dialled=True)

        self._channels.add(channel)
        try:
            with contextlib.suppress(ValueError):  # the channel has been closed
                talk: Any = channel.core.stream_stream(_TALK)
                parcels = talk(speak())
                welcomed = self._shake_hands(link, identity, parcels, turns)
                turns.release()
                if welcomed:
                    self._listen(link, parcels)
        except grpc.RpcError as failure:
            raise channel.explain(failure, 0) from None
        except RuntimeError as error:  # no thread starts while the interpreter exits
            with self._desk.locked():
                self._retire(link, UnavailableError(f"cannot reach rank {link.rank}: {error}"))
        finally:
            link.committed = False
            turns.release(2)
            self._channels.discard(channel)
            channel.close()

    def _shake_hands(
        self, link: Link, identity: Identity, parcels: Iterator[bytes], turns: threading.Semaphore
    ) -> bool:
        _read_opener(next(parcels, None), items.GREETING)
        with self._desk.locked():
            if link.peer_id or link.gone:
                return False
            link.committed = True
        turns.release()
        welcome = _read_opener(next(parcels, None), items.WELCOME)
        with self._desk.locked():
            if link.peer_id or link.gone:
                return False
            _connect(link, identity, welcome)
        return True
