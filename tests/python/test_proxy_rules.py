"""tests/unit/rpc/proxy_test.c runs the same cases."""

import json
import os

import pytest

import muster
from harness import ROOT
from muster import _proxy

CASES = json.loads((ROOT / "tests/unit/rpc/proxy_cases.json").read_bytes())


@pytest.fixture
def case(request, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in request.param["env"].items():
        monkeypatch.setenv(name, value)
    return request.param


@pytest.mark.parametrize("case", CASES["proxies"], indirect=True)
def test_the_proxy_is_read_as_the_cases_say(case):
    if "error" in case:
        with pytest.raises(muster.UnavailableError) as caught:
            _proxy.read()
        assert caught.value.message == f"cannot use the proxy in https_proxy: {case['error']}"
    elif "variable" in case:
        header = f"Proxy-Authorization:Basic {case['basic']}" if "basic" in case else None
        assert _proxy.is_named()
        assert _proxy.read() == _proxy.Proxy(case["variable"], case["address"], header)
    else:
        assert not _proxy.is_named()
        assert _proxy.read() is None


@pytest.mark.parametrize("case", CASES["exemptions"], indirect=True)
def test_hosts_are_exempt_as_the_cases_say(case):
    assert list(filter(_proxy.exempts, case["exempt"] + case["proxied"])) == case["exempt"]
