"""Identities for tests, honest and otherwise, and raw calls made with them."""

import base64
import datetime
import queue
import time
from dataclasses import replace
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import muster
from harness import PATIENCE, wait_until
from muster import _credentials, _wire
from muster._channel import Channel

PEM = serialization.Encoding.PEM


def login(cluster, folder, role, *flags):
    """Makes a new member, and returns the folder of its credentials."""
    cluster.muster("login", cluster.token(role, *flags), "--out", folder)
    return Path(folder)


def credentials_of(source):
    """`source` is a folder, a token, or credentials already."""
    if isinstance(source, Path):
        return _credentials.from_folder(source)
    return _credentials.from_token(source) if isinstance(source, str) else source


def nobody(cluster, **brings):
    """Credentials that trust `cluster` and prove nothing, or only what `brings` says."""
    trusting = replace(credentials_of(cluster.credentials), certificate=None, key=None)
    return replace(trusting, **brings)


def channel_to(cluster, daemon, source):
    role = "coordinator" if daemon is cluster.coordinator else "worker"
    return Channel(credentials_of(source), daemon.address, role)


def call(cluster, daemon, source, method, timeout=PATIENCE, /, **fields):
    """One unary call, on a connection of its own."""
    channel = channel_to(cluster, daemon, source)
    try:
        return channel.call(f"{service_of(cluster, daemon)}/{method}", timeout, **fields)
    finally:
        channel.close()


def refusal(cluster, daemon, source, method, /, **fields):
    """The error that a call ends with, or None."""
    try:
        call(cluster, daemon, source, method, **fields)
    except muster.MusterError as error:
        return error
    return None


def service_of(cluster, daemon):
    return "Coordinator" if daemon is cluster.coordinator else "Worker"


def hello_from(address):
    """The least that a worker can say in its Hello."""
    hardware = {"cores": 1, "memory_bytes": 1 << 30}
    return {"model_types": ["mixtral"], "hardware": hardware, "address": address}


class ExecStream:
    """An ExecStream that stays open between requests."""

    def __init__(self, cluster, daemon, source):
        self.channel = channel_to(cluster, daemon, source)
        self.requests = queue.SimpleQueue()
        method = f"{service_of(cluster, daemon)}/ExecStream"
        requests = iter(self.requests.get, None)
        self.call = self.channel.start(method, requests, PATIENCE, "stream_stream")

    def exec(self, **fields):
        self.requests.put(_wire.message("ExecRequest")(**fields).SerializeToString())
        return next(self.call)

    def close(self):
        self.requests.put(None)
        self.channel.close()


def unpack(token):
    return _wire.message("Token").FromString(base64.urlsafe_b64decode(token[4:] + "=="))


def claims_of(token):
    return _wire.message("TokenClaims").FromString(unpack(token).claims)


def expired_token(cluster, role):
    token = cluster.token(role, "--ttl", "1s")
    wait_until(lambda: time.time() >= claims_of(token).expires + 0.1, "the token expires")
    return token


def revoked_token(cluster, role):
    """Every worker has heard of it."""
    token = cluster.token(role)
    cluster.muster("token", "revoke", claims_of(token).id)

    def is_refused():
        errors = (refusal(cluster, worker, token, "Ping") for worker in cluster.workers)
        return all(isinstance(error, muster.UnauthenticatedError) for error in errors)

    wait_until(is_refused, "the workers refuse the token")
    return token


def altered(token, **fields):
    """`token` with some of its fields replaced."""
    message = unpack(token)
    for name in fields:
        message.ClearField(name)
    message.MergeFrom(type(message)(**fields))
    return "mu1." + base64.urlsafe_b64encode(message.SerializeToString()).decode().rstrip("=")


def alternative_names(pem):
    certificate = x509.load_pem_x509_certificate(pem)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def member_id(folder):
    names = alternative_names((folder / "cert.pem").read_bytes())
    return next(name for name in names if name.startswith("muster://")).split("/")[3]


def public_pem(key):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(PEM, form).decode()


def private_pem(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def certify(cluster, uri, *hosts, days=(-1, 1), authority=None):
    """A certificate and its key, signed with the key in the folder `authority`, by default the
    coordinator's state folder. It is valid between two `days` from now."""
    state = authority or cluster.coordinator.state
    ca = x509.load_pem_x509_certificate((state / "ca.pem").read_bytes())
    ca_key = serialization.load_pem_private_key((state / "ca-key.pem").read_bytes(), None)
    key = new_key()
    now = datetime.datetime.now(datetime.timezone.utc)
    start, end = (now + datetime.timedelta(day) for day in days)
    names = [x509.UniformResourceIdentifier(uri), *map(x509.DNSName, hosts)]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string("CN=test"))
        .issuer_name(ca.subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(end)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return {"certificate": certificate.public_bytes(PEM), "key": private_pem(key)}
