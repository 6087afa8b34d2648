"""Finding what this process brings to a connection: a certificate and key, or a token."""

import base64
import codecs
import contextlib
import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from google.protobuf.message import DecodeError

from muster import _wire
from muster._errors import InvalidArgumentError, UnauthenticatedError

StrPath = str | os.PathLike[str]

COORDINATOR_PORT = 7100
_TOKEN_PREFIX = "mu1."
_SERVICE_ADMIN = "/var/lib/muster/admin"
_FILE_LIMIT = 1 << 20
_ADDRESS = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::(?P<port>[0-9]{1,5}))?", re.ASCII)
_PEM_BODY = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)")
# In DER, the tag and the length of the alternative name that holds an identity.
_IDENTITY_URI = re.compile(rb"\x86(?:\x82(..)|\x81?(.))(?=muster://)", re.DOTALL)
_SCOPED_URI = re.compile(r"muster://[^/]+/[^/]+/([a-z]+)/([^/]+)(?:/rank/([0-9]+))?")


@dataclass(frozen=True)
class Credentials:
    ca: bytes = field(repr=False)
    addresses: tuple[str, ...]  # the coordinator's, best first
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    folder: Path | None = None  # that the certificate came from


@dataclass(frozen=True)
class Scope:
    kind: str | None = None  # "model", "job" or "run"
    name: str | None = None
    rank: int | None = None


def parse_address(text: str, default_port: int) -> str:
    """HOST:PORT, from that, [IPV6]:PORT or a host alone."""
    text = text.strip()
    try:
        return f"[{ipaddress.IPv6Address(text)}]:{default_port}"
    except ValueError:
        match = _ADDRESS.fullmatch(text)
    if not match or not 0 < (port := int(match["port"] or default_port)) <= 65535:
        raise InvalidArgumentError(f"{text[:80]!r} is not an address such as HOST:PORT")
    return f"{match['host']}:{port}"


def _parse_addresses(text: str) -> tuple[str, ...]:
    parts = re.split(r"[,\n]", text)
    return tuple(parse_address(part, COORDINATOR_PORT) for part in parts if part.strip())


def _read_text(path: StrPath) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_FILE_LIMIT)
    except OSError as error:
        raise UnauthenticatedError(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves
    return data.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\r", "")


def _check_authorities(pem: str) -> None:
    """gRPC would only log bad PEM, and then fail every call without saying why."""
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)


def _unpack_token(text: str) -> Any:
    digits = text.removeprefix(_TOKEN_PREFIX)
    packed = base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    return _wire.message("Token").FromString(packed)


def from_token(source: StrPath) -> Credentials:
    """`source` is a token, as mail and shells leave it, or the path of a file that holds one."""
    text = os.fspath(source)
    if os.path.exists(text) or not isinstance(source, str):
        text = _read_text(text)
    text = re.sub(r"[\s\"'\ufeff]", "", text)
    if not text.startswith(_TOKEN_PREFIX):
        raise UnauthenticatedError(
            f"that is neither a token, which starts with '{_TOKEN_PREFIX}', nor a file with one"
        )
    try:
        token = _unpack_token(text)
        _wire.message("TokenClaims").FromString(token.claims)
        ca = "".join(map(ssl.DER_cert_to_PEM_cert, token.authorities))
        _check_authorities(ca)
        addresses = _parse_addresses(",".join(token.addresses))
    except (ValueError, DecodeError, ssl.SSLError):
        raise UnauthenticatedError(
            "the token is damaged or cut short; copy it again, whole"
        ) from None
    return Credentials(ca.encode(), addresses, token=text)


def _flush_folder(folder: Path) -> None:
    if hasattr(os, "O_DIRECTORY"):  # Windows cannot open one
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _finish_saving(folder: Path) -> None:
    """As common/trust/credentials.c does. A staged certificate shows that a login was cut short
    after it had staged every file, so it moves only once the others are in place on the disk."""
    if not os.path.exists(folder / "cert.pem.staged"):
        return
    try:
        _flush_folder(folder)
        for names in (("address", "ca.pem", "key.pem"), ("cert.pem",)):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # it has been moved already
                    os.replace(folder / f"{name}.staged", folder / name)
            _flush_folder(folder)
    except OSError as error:
        raise UnauthenticatedError(
            f"cannot finish the login that was cut short in {folder}: {error.strerror}"
        ) from None


def from_folder(source: StrPath) -> Credentials:
    folder = Path(source).expanduser()
    _finish_saving(folder)
    ca, certificate, key = (
        _read_text(folder / name).encode("ascii", "replace") + b"\n"
        for name in ("ca.pem", "cert.pem", "key.pem")
    )
    for name, pem in (("ca.pem", ca), ("cert.pem", certificate)):
        try:
            _check_authorities(pem.decode())
        except ssl.SSLError:
            raise UnauthenticatedError(f"{folder / name} holds no certificate in PEM") from None
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except ssl.SSLError:
        raise UnauthenticatedError(f"{folder}: key.pem is not the key of cert.pem") from None
    address_file = folder / "address"
    addresses = _parse_addresses(_read_text(address_file)) if address_file.exists() else ()
    return Credentials(ca, addresses, certificate, key, folder=folder)


def own_scope(credentials: Credentials) -> Scope:
    """What a credential is confined to, if anything. Only the server verifies that."""
    if credentials.token:
        claims = _unpack_token(credentials.token).claims
        scope = _wire.message("TokenClaims").FromString(claims).scope
        rank = scope.rank if scope.HasField("rank") else None
        return Scope(_wire.to_dict(scope)["kind"], scope.name, rank) if scope.kind else Scope()
    pem = _PEM_BODY.search(credentials.certificate or b"")
    der = base64.b64decode(pem[1]) if pem else b""
    if name := _IDENTITY_URI.search(der):
        uri = der[name.end() : name.end() + int.from_bytes(name[1] or name[2], "big")]
        if found := _SCOPED_URI.fullmatch(uri.decode(errors="replace")):
            return Scope(found[1], unquote(found[2]), int(found[3]) if found[3] else None)
    return Scope()


def read_variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _from_environment() -> Credentials:
    if token := read_variable("MUSTER_TOKEN"):
        return from_token(token)
    if folder := read_variable("MUSTER_CREDENTIALS"):
        return from_folder(folder)
    for variable, default, name in (
        ("XDG_CONFIG_HOME", "~/.config", "login"),
        ("XDG_STATE_HOME", "~/.local/state", "admin"),
    ):
        path = os.path.join(read_variable(variable) or os.path.expanduser(default), "muster", name)
        if os.path.exists(os.path.join(path, "cert.pem")):
            return from_folder(path)
    if os.path.exists(os.path.join(_SERVICE_ADMIN, "cert.pem")):
        return from_folder(_SERVICE_ADMIN)
    raise UnauthenticatedError(
        "no credentials were found: run `muster login TOKEN`, set MUSTER_TOKEN or "
        "MUSTER_CREDENTIALS, or run this program under `muster dev --`"
    )


def find(
    address: str | None = None, folder: StrPath | None = None, token: StrPath | None = None
) -> Credentials:
    """The arguments, then the variables, the last login, and a local coordinator's admin."""
    if token is not None:
        found = from_token(token)
    elif folder is not None:
        found = from_folder(folder)
    else:
        found = _from_environment()
    chosen = _parse_addresses(address or read_variable("MUSTER_ADDRESS"))
    return replace(found, addresses=chosen or found.addresses or (f"127.0.0.1:{COORDINATOR_PORT}",))
