"""One worker, without the coordinator in between."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from muster import _arrays, _credentials, _wire
from muster._channel import DEFAULT_TIMEOUT, dial
from muster._checks import check_index, check_timeout
from muster._cluster import LOAD_TIMEOUT, remote_path
from muster._credentials import StrPath
from muster._errors import FailedPreconditionError, InvalidArgumentError
from muster._exec import Request
from muster._stream import Connection, Pending

WORKER_PORT = 7101


def _read_assignments(assignments: Mapping[int, Iterable[int]]) -> list[dict[str, Any]]:
    try:
        return [
            {
                # A map that has been through JSON has strings for keys.
                "layer": check_index(int(layer) if str(layer).isdecimal() else layer, "layer"),
                "experts": [check_index(expert, "expert") for expert in experts],
            }
            for layer, experts in assignments.items()
        ]
    except (AttributeError, TypeError):
        raise InvalidArgumentError(
            "assignments must map each layer to its experts, as in {0: [1, 2]}"
        ) from None


class WorkerClient:
    """Loads experts on one worker and runs them. Safe from any thread.

    `token` is an admin's or a client's; None finds credentials as `connect` does. The worker
    refuses a `model_type` that it cannot compute. `timeout` is how many seconds a call may take.
    `name` is what `stats` calls the worker: by default, its id.

    `info` is what the worker said of itself on connecting.
    """

    def __init__(
        self,
        host: str,
        port: int = WORKER_PORT,
        token: StrPath | None = None,
        model_type: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        name: str | None = None,
    ) -> None:
        self._timeout = check_timeout(timeout)
        self._model_type = model_type
        bracketed = f"[{host}]" if ":" in host and not host.startswith("[") else host
        address = _credentials.parse_address(f"{bracketed}:{port}", WORKER_PORT)
        credentials = replace(_credentials.find(token=token), addresses=(address,))
        channel = dial(credentials, self._timeout, "worker")
        self._connection = Connection(channel, "Worker")
        try:
            hello = channel.call(
                "Worker/Hello",
                self._timeout,
                protocol={"oldest": _wire.OLDEST_PROTOCOL, "newest": _wire.NEWEST_PROTOCOL},
                model_type=model_type,
                name=name,
            )
        except BaseException:
            self.close()
            raise
        said = _wire.to_dict(hello)
        self.info: dict[str, Any] = said.pop("worker") | said
        self.name: str = name or hello.worker.id
        held = [model for model in hello.models if model.manifest.model_type == model_type]
        # With no name, the worker uses its only model.
        self._model = (held[0].name, held[0].manifest.fingerprint) if len(held) == 1 else ("", "")
        self._lock = threading.Lock()
        self._in_flight: deque[tuple[Request, Pending]] = deque()
        self._totals: dict[str, float] = dict.fromkeys(
            ("calls", "rows", "pairs", "wall_seconds", "bytes_sent", "bytes_received"), 0
        )

    def __repr__(self) -> str:
        return f"<muster.WorkerClient {self.name!r}>"

    def __enter__(self) -> "WorkerClient":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends this connection and its calls. The worker keeps its experts."""
        self._connection.close()

    def ping(self, n: int = 1) -> list[float]:
        """The milliseconds that each of `n` round trips took."""
        channel, times = self._connection.channel, []
        channel.wake(self._timeout)
        for _ in range(check_index(n, "n")):
            start = time.perf_counter()
            ping = channel.start("Worker/Ping", {}, self._timeout, "unary_unary")
            channel.result(ping, self._timeout)
            times.append((time.perf_counter() - start) * 1000)
        return times

    def load(
        self,
        assignments: Mapping[int, Iterable[int]],
        *,
        path: StrPath | None = None,
        model: str | None = None,
        timeout: float = LOAD_TIMEOUT,
    ) -> dict[str, Any]:
        """Adds experts, a map of layer to experts, to those that the worker holds. Needs an admin.

        They come from `path`, or else from the only checkpoint of `model_type` under the worker's
        --model-dir, and are held under the name `model`, or else the checkpoint's own. Later
        `exec_async` calls go to that model.

        Returns all that the worker holds of it ("name", "manifest", "expert_count", "bytes"), and
        the "seconds" taken.
        """
        reply = self._connection.channel.call(
            "Worker/Load",
            check_timeout(timeout),
            model=model,
            path=None if path is None else remote_path(path),
            model_type=self._model_type,
            assignments=_read_assignments(assignments),
        )
        self._model = (reply.model.name, reply.model.manifest.fingerprint)
        return _wire.to_dict(reply.model) | {"seconds": reply.seconds}

    def exec_async(
        self,
        layer: int,
        rows: Any,
        pairs: Any,
        dtype: Any = None,
        *,
        weights: Any = None,
        model: str | None = None,
    ) -> None:
        """Starts what `Model.exec` does. Several may be in flight; `rows` is copied.

        `dtype` ("f32", "f16", "bf16", or a dtype of numpy or torch) is the width at which rows
        travel both ways. It defaults to that of `rows`, in which the result comes either way.
        `model` chooses among several that the worker holds.
        """
        name, fingerprint = self._model if model is None else (model, "")
        request = Request(name, fingerprint, layer, _arrays.Rows(rows, dtype), pairs, weights)
        with self._lock:
            self._in_flight.append((request, self._connection.send(request, self._timeout)))

    def exec_wait(self) -> tuple[Any, dict[str, Any]]:
        """The output of the oldest `exec_async`, and a header that describes it; or its error."""
        with self._lock:
            if not self._in_flight:
                raise FailedPreconditionError("no call is in flight: exec_async comes first")
            request, pending = self._in_flight.popleft()
        reply = pending.wait()
        output = request.read_output(reply)
        rows = request.rows.array
        count, width = request.output_shape
        wall_seconds = pending.settled_at - pending.sent_at
        with self._lock:
            self._totals["calls"] += 1
            self._totals["rows"] += len(rows)
            self._totals["pairs"] += request.pair_count
            self._totals["wall_seconds"] += wall_seconds
            self._totals["bytes_sent"] += rows.nbytes
            self._totals["bytes_received"] += count * width * rows.itemsize
        return output, {
            "layer": request.layer,
            "dtype": request.rows.dtype.name,
            "shape": (count, width),
            "queue_seconds": reply.queue_ns / 1e9,
            "compute_seconds": reply.compute_ns / 1e9,
            "wall_seconds": wall_seconds,
        }

    def stats(self) -> dict[str, Any]:
        """The worker's "name", and totals over the calls that `exec_wait` has returned: "calls",
        "rows", "pairs", "wall_seconds", and tensors' "bytes_sent" and "bytes_received"."""
        with self._lock:
            return {"name": self.name, **self._totals}
