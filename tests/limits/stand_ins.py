"""Servers that a daemon or a client takes for the real thing."""

import contextlib
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from callers import call, certify, hello_from, nobody
from harness import PATIENCE


class StandIn(contextlib.ExitStack, grpc.GenericRpcHandler):
    """Answers every call with its method's entry in `replies`, or with an empty message, and notes
    the deadline."""

    def __init__(self, cluster, uri, *names):
        super().__init__()
        self.replies = {}
        self._calls = queue.SimpleQueue()
        pair = certify(cluster, uri, *names)
        server = grpc.server(ThreadPoolExecutor(2), [self])
        tls = grpc.ssl_server_credentials([(pair["key"], pair["certificate"])])
        self.address = f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', tls)}"
        server.start()
        self.callback(lambda: server.stop(None).wait())

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def answer(_, context):
            self._calls.put((method, time.monotonic(), context.time_remaining()))
            return self.replies.get(method, b"")

        return grpc.unary_unary_rpc_method_handler(answer)

    def assert_given(self, method, seconds, since):
        """The next call of `method`, which was made after `since`, had that long."""
        while (heard := self._calls.get(timeout=PATIENCE))[0] != method:
            continue
        _, when, left = heard
        assert seconds - (when - since) - 0.01 <= left <= 1.02 * seconds  # gRPC rounds it up


def coordinator_stand_in(cluster):
    return StandIn(cluster, "muster://coordinator/coordinator", "coordinator.muster.internal")


def worker_stand_in(cluster, ids):
    """One server for all of these, which are active until they miss their heartbeats."""
    names = [f"{id}.worker.muster.internal" for id in ids]
    server = StandIn(cluster, "muster://worker/any", *names)
    hello = hello_from(server.address)
    hello["hardware"]["speed"] = 1 << 30
    for id in ids:
        member = nobody(cluster, **certify(cluster, f"muster://worker/{id}"))
        place = cluster, cluster.coordinator, member
        call(*place, "Hello", **hello)
        call(*place, "Heartbeat")
    return server
