"""Renewing a login's certificate once it is halfway through its life."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from muster._channel import Channel, dial
from muster._credentials import Credentials
from muster._errors import MusterError

_BACKDATING = 86400  # by which a certificate starts before it was issued


def _is_due(certificate: x509.Certificate) -> bool:
    issued = certificate.not_valid_before_utc.timestamp() + _BACKDATING
    return time.time() >= (issued + certificate.not_valid_after_utc.timestamp()) // 2


def _save(folder: Path, pem: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=".cert.pem.", dir=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(pem)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, folder / "cert.pem")
    except OSError:
        os.unlink(draft)
        raise


def _renew(channel: Channel, credentials: Credentials, timeout: float) -> bytes | None:
    folder = credentials.folder
    if not folder or not credentials.certificate:
        return None
    # In another user's folder it would leave a file that they cannot read.
    if hasattr(os, "geteuid") and folder.stat().st_uid != os.geteuid():
        return None
    certificate = x509.load_pem_x509_certificate(credentials.certificate)
    if not _is_due(certificate):
        return None
    key = certificate.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    fresh: bytes = channel.call("Coordinator/Renew", timeout, public_key=key).certificate.encode()
    _save(folder, fresh)
    return fresh


def dial_and_renew(credentials: Credentials, timeout: float) -> Channel:
    channel = dial(credentials, timeout)
    try:
        fresh = _renew(channel, credentials, timeout)
    except (MusterError, OSError, ValueError):
        # The old one serves meanwhile, as it must for an operator's own certificates.
        return channel
    if not fresh:
        return channel
    channel.close()
    return dial(replace(credentials, certificate=fresh), timeout)
