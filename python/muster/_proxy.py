"""The HTTP CONNECT proxy that the environment names, by the rules in docs/networks.md.

common/rpc/proxy.c is its twin, and tests/unit/rpc/proxy_cases.json holds both to them.
"""

import base64
import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from muster._credentials import parse_address, read_variable
from muster._errors import InvalidArgumentError, UnavailableError

_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_EXEMPTION_VARIABLES = ("no_grpc_proxy", "no_proxy")
_THIS_MACHINE = "localhost, 127.0.0.0/8, ::1, 0.0.0.0, ::"
_HTTP_PORT = 80

# The login ends at the last "@", so that a password needs no escaping.
_URL = re.compile(r"(?:(?P<scheme>[^:]*)://)?(?:(?P<login>.*)@)?(?P<place>[^/]*).*", re.DOTALL)


@dataclass(frozen=True)
class Proxy:
    variable: str  # the one that named it
    address: str
    header: str | None = field(repr=False)


def _choose_variable(choices: tuple[str, ...]) -> str | None:
    """The first that has a value. As in gRPC, an empty one in lower case ends the search."""
    for lower in choices:
        for variable in (lower, lower.upper()):
            if read_variable(variable):
                return variable
        if lower in os.environ:
            break
    return None


def is_named() -> bool:
    return _choose_variable(_PROXY_VARIABLES) is not None


def _parse_ip(text: str) -> tuple[int, int]:
    """The address and the width of its kind, or zeros. IPv4 is mapped into IPv6."""
    try:
        ip = ipaddress.ip_address(text)
    except ValueError:
        return 0, 0
    return int(ip) | (0xFFFF << 32 if ip.version == 4 else 0), ip.max_prefixlen


def _is_in_range(host: str, network: str, prefix: str | None = None) -> bool:
    """With no `prefix` length, the range is the one address."""
    (ip, is_ip), (base, width) = _parse_ip(host), _parse_ip(network)
    if not (is_ip and width and (prefix is None or prefix.isdecimal())):
        return False
    free_bits = width - int(prefix or width)
    return free_bits >= 0 and (ip ^ base) >> free_bits == 0


def _is_in_domain(host: str, domain: str) -> bool:
    host, domain = (name.lower().removesuffix(".") for name in (host, domain))
    return bool(domain) and f".{host}".endswith(f".{domain}")


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _entry_covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    if "/" in entry:
        return _is_in_range(host, *entry.split("/", 1))
    try:
        listed, listed_port = _split(parse_address(re.sub(r"^\*?\.", "", entry), port))
    except InvalidArgumentError:
        return False
    covers = _is_in_range if _parse_ip(host)[1] else _is_in_domain
    return listed_port == port and covers(host, listed)


def exempts(address: str) -> bool:
    """Whether HOST:PORT is this machine, or is listed in no_proxy."""
    variable = _choose_variable(_EXEMPTION_VARIABLES)
    entries = f"{_THIS_MACHINE},{os.environ[variable] if variable else ''}"
    host, port = _split(address)
    return any(_entry_covers(entry, host, port) for entry in entries.replace(",", " ").split())


def _header(login: str) -> str:
    pair = unquote_to_bytes(os.fsencode(login if ":" in login else f"{login}:"))
    return f"Proxy-Authorization:Basic {base64.b64encode(pair).decode()}"


def read() -> Proxy | None:
    """An error quotes nothing of the variable's value, any part of which may be a password."""
    variable = _choose_variable(_PROXY_VARIABLES)
    if variable is None:
        return None
    url = _URL.fullmatch(read_variable(variable))
    assert url  # every part is optional
    if url["scheme"] is not None and url["scheme"].lower() != "http":
        cause = "only an http:// proxy is supported"
    else:
        try:
            address = parse_address(url["place"], _HTTP_PORT)
            return Proxy(variable, address, _header(url["login"]) if url["login"] else None)
        except InvalidArgumentError:
            cause = "it is not of the form http://[USER:PASSWORD@]HOST:PORT"
    raise UnavailableError(f"cannot use the proxy in {variable}: {cause}")
