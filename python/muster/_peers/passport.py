"""A rank's standing among its peers: its certificate, its address, and who has been revoked."""

import contextlib
import ipaddress
import socket
import threading
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from muster._channel import Channel
from muster._credentials import Credentials, read_variable
from muster._errors import (
    InvalidArgumentError,
    MusterError,
    PermissionDeniedError,
    UnauthenticatedError,
)

_HOME_VARIABLE = "MUSTER_PEER_ADDRESS"
_RETRY_SECONDS = 0.5


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _interface_to(address: str) -> str | None:
    """Sends nothing."""
    with contextlib.suppress(OSError):
        place = urlsplit(f"//{address}")
        family, kind, _, _, remote = socket.getaddrinfo(
            place.hostname, place.port, 0, socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(remote)
            return str(probe.getsockname()[0])
    return None


class Identity(NamedTuple):
    id: str
    rank: int
    expires: float


class Passport:
    """`host` is where peers reach this machine, and `port` is 0 unless the user chose one. If
    `secluded`, the whole cluster is on loopback."""

    def __init__(self, channel: Channel, job: str, rank: int, circle: str, timeout: float) -> None:
        self._channel, self._timeout = channel, timeout
        self._place = {"job": job, "rank": rank, "circle": circle}
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.terms = channel.call(
            "Coordinator/CertifyPeer", timeout, public_key=public.decode(), job=job, rank=rank
        )
        self.credentials = Credentials(
            ca=self.terms.ca.encode(),
            certificate=self.terms.certificate.encode(),
            key=private,
            addresses=(),
        )
        self.revoked = frozenset(self.terms.revocations.ids)
        self._find_home()

    def _find_home(self) -> None:
        chosen = read_variable(_HOME_VARIABLE)
        try:
            place = urlsplit(f"//{chosen}")
            host, self.port = place.hostname, place.port or 0
        except ValueError:
            raise InvalidArgumentError(f"{_HOME_VARIABLE}: {chosen!r} is not HOST:PORT") from None
        self.secluded = False
        if not host or host in ("0.0.0.0", "::"):
            host = _interface_to(self._channel.address)
            if not host or _is_loopback(host):
                host = str(self.terms.host)
                self.secluded = _is_loopback(host)
        self.host = f"[{host}]" if ":" in host else host

    def find(self, rank: int) -> tuple[str, Identity]:
        """Its address, or "", and who is there."""
        found = self._channel.call(
            "Coordinator/FindPeer", self._timeout, place=self._place | {"rank": rank}
        )
        return found.address, Identity(found.id, rank, found.expires)

    def identify(self, certificate: bytes) -> Identity:
        """The holder of a certificate that TLS has verified."""
        loaded = x509.load_pem_x509_certificate(certificate)
        names = loaded.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uri = urlsplit(names.get_values_for_type(x509.UniformResourceIdentifier)[0])
        identity, *scope = uri.path.strip("/").split("/")
        if scope[:3] != ["job", self.terms.realm, "rank"]:
            raise PermissionDeniedError("peers must be of the same job, or both of none")
        if identity in self.revoked:
            raise UnauthenticatedError(f"the credential of client {identity} was revoked")
        return Identity(identity, int(scope[3]), loaded.not_valid_after_utc.timestamp())

    def attend(
        self, port: int, stop: threading.Event, heard: Callable[[MusterError | None], None]
    ) -> None:
        """Until `stop`, and the channel is closed: keeps this rank in the directory. `heard` runs
        at each list of revocations, and with the error if this rank's own credential is refused."""
        request = {"place": self._place, "address": f"{self.terms.name}@{self.host}:{port}"}
        while not stop.is_set():
            try:
                for news in self._channel.start(
                    "Coordinator/AttendPeers", request, None, "unary_stream"
                ):
                    self.revoked = frozenset(news.revocations.ids)
                    heard(None)
            except grpc.RpcError as failure:
                if failure.code() is grpc.StatusCode.UNAUTHENTICATED:
                    heard(self._channel.explain(failure, 0))
            except MusterError:
                return
            stop.wait(_RETRY_SECONDS)
