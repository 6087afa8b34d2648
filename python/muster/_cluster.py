"""A cluster, through its coordinator."""

import math
import os
import secrets
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Literal, TypeVar

from muster import _arrays, _credentials, _wire
from muster._channel import CONNECT_TIMEOUT, DEFAULT_TIMEOUT, Channel
from muster._checks import MAX_INDEX, check_index, check_name, check_seconds, check_timeout
from muster._communicator import Communicator
from muster._credentials import StrPath
from muster._errors import InvalidArgumentError, NotFoundError, UnavailableError
from muster._exec import Request
from muster._renewal import dial_and_renew
from muster._stream import Connection
from muster._training import layout
from muster._training import run as runs
from muster._training.compression import check_choice
from muster._training.profile import measure
from muster._training.run import Run
from muster._training.seat import Seat
from muster._training.trainer import Trainer
from muster._training.upload import upload

Array = TypeVar("Array")
Progress = Callable[[int, int], object]

LOAD_TIMEOUT = 6 * 3600.0
_PATIENCE = 600.0
_RETRY_SECONDS = 0.1
_HOST_NAME_LENGTH = 40


def remote_path(path: StrPath) -> str:
    """A path that exists here is sent absolute. Anything else is for the peer to resolve."""
    local = os.path.expanduser(path)
    return os.path.abspath(local) if os.path.exists(local) else os.fspath(path)


def _scope(rank: int | None, **names: str | None) -> dict[str, Any] | None:
    given = [(kind, name) for kind, name in names.items() if name is not None]
    if len(given) > 1:
        raise InvalidArgumentError(
            f"a token is confined to a {given[0][0]} or to a {given[1][0]}, not to both"
        )
    if rank is not None and (not given or given[0][0] == "model"):
        raise InvalidArgumentError("a rank needs a job or a run")
    if not given:
        return None
    kind, name = given[0]
    rank = None if rank is None else check_index(rank, "rank")
    return {"kind": f"SCOPE_KIND_{kind.upper()}", "name": check_name(name, kind), "rank": rank}


def _wish(
    path: str, name: str | None, replicas: int | None, quantize: int | None
) -> dict[str, Any]:
    if replicas is not None and check_index(replicas, "replicas") == 0:
        raise InvalidArgumentError("replicas must be at least 1")
    name = None if name is None else check_name(name, "model")
    bits = None if quantize is None else check_index(quantize, "quantize")
    return {"path": path, "name": name, "replicas": replicas, "quantize": bits}


def _trainer_name(name: str | None) -> str:
    if name is None:
        return f"{socket.gethostname()[:_HOST_NAME_LENGTH]}-{secrets.token_hex(3)}"
    return check_name(name, "trainer")


class Model:
    """A model whose experts are on a cluster. Get one from a `Cluster`. Safe from any thread.

    `info` describes it as it was then, in the form of an entry of `Cluster.status()["models"]`.
    """

    def __init__(self, connection: Connection, message: Any, timeout: float) -> None:
        self.name: str = message.name
        self.hidden_size: int = message.manifest.hidden_size
        self.sparse_layers: tuple[int, ...] = tuple(message.manifest.sparse_layers)
        self.experts_per_layer: int = message.manifest.experts_per_layer
        self.info: dict[str, Any] = _wire.to_dict(message)
        self._fingerprint: str = message.manifest.fingerprint
        self._connection = connection
        self._timeout = timeout

    def __repr__(self) -> str:
        return f"<muster.Model {self.name!r}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return self  # a handle: copies of whatever holds it share the experts

    def exec(
        self,
        layer: int,
        rows: Array,
        pairs: Any,
        weights: Any = None,
        *,
        ordered: bool = False,
        timeout: float | None = None,
    ) -> Array:
        """Runs rows through experts of `layer`.

        `rows` is a numpy array or a torch tensor of the shape (rows, hidden size): float32, float16
        or bfloat16, which may be given as uint16 bit patterns. `pairs` are (row, expert) pairs.

        Returns one row for each pair, in the same kind of array and dtype. With `weights`, one for
        each pair, returns the weighted sum for each input row. If `ordered`, that is added in the
        order of the pairs, so its bits depend on neither placement nor failover. No gradient flows
        through it.
        """
        timeout = self._timeout if timeout is None else check_timeout(timeout)
        request = Request(
            self.name, self._fingerprint, layer, _arrays.Rows(rows), pairs, weights, ordered
        )
        output: Array = request.read_output(self._connection.send(request, timeout).wait())
        return output


class Cluster:
    """A connection to a coordinator, from `connect`. Safe from any thread."""

    def __init__(self, channel: Channel, timeout: float, scope: _credentials.Scope) -> None:
        self.address: str = channel.address
        self._own_rank = scope.rank
        self._own_run = scope.name if scope.kind == "run" else None
        channel.patient = True
        self._connection = Connection(channel, "Coordinator")
        self._timeout = timeout

    def __repr__(self) -> str:
        return f"<muster.Cluster at {self.address}>"

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends this connection and its calls. Models stay loaded, and communicators and
        trainers open."""
        self._connection.close()

    def _call(self, method: str, /, timeout: float | None = None, **fields: Any) -> Any:
        timeout = max(timeout or 0, self._timeout)
        return self._connection.channel.call(f"Coordinator/{method}", timeout, **fields)

    def _follow(self, method: str, timeout: float, /, **fields: Any) -> Iterator[Any]:
        """The replies of a long call, which is made again if the coordinator restarts."""
        channel = self._connection.channel
        deadline = time.monotonic() + check_timeout(timeout)
        while True:
            channel.wake(min(self._timeout, deadline - time.monotonic()))
            try:
                yield from channel.replies(
                    f"Coordinator/{method}", deadline - time.monotonic(), **fields
                )
                return
            except UnavailableError:
                time.sleep(_RETRY_SECONDS)

    def _model(self, message: Any) -> Model:
        return Model(self._connection, message, self._timeout)

    def status(self) -> dict[str, Any]:
        """The "coordinator", its "workers", its "models" and its "jobs", as plain data."""
        return _wire.to_dict(self._call("Status"))

    def load_model(
        self,
        path: StrPath,
        name: str | None = None,
        replicas: int | None = None,
        progress: Progress | None = None,
        *,
        quantize: int | None = None,
        timeout: float = LOAD_TIMEOUT,
    ) -> Model:
        """Spreads a checkpoint's experts over the workers, unless they are there already.

        `path` is a folder or a GGUF file under the --model-dir of the coordinator or of a worker,
        or "org/name" in a Hugging Face cache there.

        `name` defaults to the checkpoint's own. `replicas` is how many workers hold each expert: by
        default one, or as it is for a model already loaded. `progress` is called with the bytes
        loaded and the total. `quantize` turns floats into 8 or 4 bits.
        """
        return self._load(remote_path(path), name, replicas, progress, timeout, quantize)

    def _load(
        self,
        path: str,
        name: str | None,
        replicas: int | None,
        progress: Progress | None,
        timeout: float = LOAD_TIMEOUT,
        quantize: int | None = None,
    ) -> Model:
        model = None
        for update in self._follow("LoadModel", timeout, **_wish(path, name, replicas, quantize)):
            if progress is not None:
                progress(update.loaded_bytes, update.total_bytes)
            if update.HasField("model"):
                model = self._model(update.model)
        if model is None:
            raise UnavailableError(
                f"the coordinator at {self.address} ended the load without a model"
            )
        return model

    def plan_model(
        self, path: StrPath, replicas: int | None = None, *, quantize: int | None = None
    ) -> dict[str, Any]:
        """The `info` that `load_model` would give its model. Loads nothing."""
        wish = _wish(remote_path(path), None, replicas, quantize)
        *_, last = self._follow("LoadModel", LOAD_TIMEOUT, dry_run=True, **wish)
        return _wire.to_dict(last.model)

    def drain_worker(self, worker_id: str, *, timeout: float = LOAD_TIMEOUT) -> None:
        """Moves a worker's experts to the others, and returns when it has none."""
        for _ in self._follow("DrainWorker", timeout, id=check_name(worker_id, "worker")):
            pass

    def model(self, name: str) -> Model:
        """A model that is loaded already."""
        return self._model(self._call("GetModel", name=check_name(name, "model")))

    def models(self) -> list[Model]:
        return [self._model(message) for message in self._call("ListModels").models]

    def unload_model(self, name: str) -> None:
        self._call("UnloadModel", name=check_name(name, "model"))

    def create_job(
        self,
        name: str,
        world_size: int,
        *,
        timeout: float | None = None,
        spread: bool = False,
        xgboost: str | None = None,
        plaintext: bool = False,
        expiry: float | None = None,
    ) -> dict[str, Any]:
        """Names a set of ranks that call collectives together, and returns its entry of `jobs`.

        A call waits `timeout` seconds for a missing rank: by default five minutes. With `spread`,
        large calls are reduced on the workers. `xgboost` is a HOST:PORT at which to serve XGBoost's
        protocol, which with `plaintext` has no TLS and admits anyone. With `expiry`, the job
        deletes itself once it has had no run for that many seconds.
        """
        idle = 0 if expiry is None else check_seconds(expiry, "expiry", MAX_INDEX)
        settings = {
            "name": check_name(name, "job"),
            "world_size": check_index(world_size, "world_size"),
            "timeout_seconds": 0 if timeout is None else math.ceil(check_timeout(timeout)),
            "spread": bool(spread),
            "xgboost": xgboost,
            "plaintext": bool(plaintext),
            "expiry_seconds": math.ceil(idle),
        }
        return _wire.to_dict(self._call("CreateJob", settings=settings))

    def jobs(self) -> list[dict[str, Any]]:
        """Each job's "settings", the call that is "waiting", and its counts, as plain data."""
        return [_wire.to_dict(job) for job in self._call("ListJobs").jobs]

    def delete_job(self, name: str) -> None:
        self._call("DeleteJob", name=check_name(name, "job"))

    def communicator(self, job: str, rank: int | None = None) -> Communicator:
        """Joins `job` on a connection of its own, without waiting for the other ranks. `rank`
        defaults to the one to which the credential is confined."""
        rank = self._own_rank if rank is None else check_index(rank, "rank")
        if rank is None:
            raise InvalidArgumentError("give a rank, as the credential is not confined to one")
        job = check_name(job, "job")
        return Communicator(self._connection.channel.beside(), job, rank, self._timeout)

    def create_run(
        self, name: str, weights: StrPath | Mapping[str, Any] | None = None, **settings: Any
    ) -> Run:
        """Makes a training run. `settings` are the flags of `muster train create`, such as
        optimizer="sgd" or total_steps=100.

        `weights` is a safetensors file on this machine, or maps names to arrays. With none, the run
        starts from the newest checkpoint in `checkpoint_dir`, or from its first trainer's weights.
        """
        message = runs.make_settings(name, settings)
        uploaded = "" if weights is None else upload(self._call, weights)
        self._call("CreateRun", timeout=runs.DISK_TIMEOUT, settings=message, upload=uploaded)
        return Run(self._call, name)

    def run(self, name: str | None = None) -> Run:
        """A run that exists. `name` defaults to the one to which the credential is confined, or
        else to the only one."""
        name = self._own_run if name is None else runs.check_name(name)
        names = [run.settings.name for run in self._call("ListRuns", name=name).runs]
        if not names:
            raise NotFoundError("there is no run: make one with `muster train create`")
        if len(names) > 1:
            raise InvalidArgumentError(f"name one of the runs: {', '.join(names)}")
        return Run(self._call, names[0])

    def runs(self) -> list[Run]:
        return [Run(self._call, run.settings.name) for run in self._call("ListRuns").runs]

    def trainer(
        self,
        run: str | None = None,
        weights: Mapping[str, Any] | None = None,
        *,
        buffers: Collection[str] = (),
        name: str | None = None,
        shard: int | None = None,
        compression: str | None = None,
        topk_ratio: float | None = None,
        error_feedback: bool = True,
        profile: Mapping[str, int] | None = None,
        patience: float = _PATIENCE,
    ) -> Trainer:
        """Joins `run`, by default the credential's or the only one, on a connection of its own.

        `weights` maps the names of this trainer's tensors to arrays. They must match the run's by
        name and shape, and start it if it has none. `buffers` names the floats among them that are
        averaged and never optimised. `compression` and `topk_ratio` default to the run's. `profile`
        overrides what is measured of this machine. A trainer that loses its connection tries to
        join again for `patience` seconds.
        """
        check_choice(compression, topk_ratio)
        name = _trainer_name(name)
        specs = layout.describe({} if weights is None else weights, buffers)
        wish = {
            "run": None if run is None else runs.check_name(run),
            "name": name,
            "profile": measure(profile or {}),
            "tensors": [spec.to_wire() for spec in specs],
            "shard": None if shard is None else check_index(shard, "shard"),
        }
        seat = Seat(
            self._connection.channel, wish, self._timeout, check_seconds(patience, "patience")
        )
        try:
            return Trainer(seat, name, weights, compression, topk_ratio, error_feedback)
        except BaseException:
            seat.close()
            raise

    def create_token(
        self,
        role: Literal["admin", "worker", "client"] = "client",
        *,
        model: str | None = None,
        job: str | None = None,
        run: str | None = None,
        rank: int | None = None,
        lifetime: float = 86400,
    ) -> str:
        """A token that lasts `lifetime` seconds. A client's may be confined to one `model`, or to
        one `job` or `run` and perhaps one `rank` of it, which in a run is a shard."""
        if role not in ("admin", "worker", "client"):
            raise InvalidArgumentError(f"role must be admin, worker or client, not {role!r}")
        if (lifetime := check_seconds(lifetime, "lifetime", 2**63)) == 2**63:
            raise InvalidArgumentError("lifetime must be under 2**63 seconds")
        reply = self._call(
            "CreateToken",
            role=f"ROLE_{role.upper()}",
            scope=_scope(rank, model=model, job=job, run=run),
            lifetime_seconds=math.ceil(lifetime),
        )
        return str(reply.token)


def connect(
    address: str | None = None,
    *,
    credentials: StrPath | None = None,
    token: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Cluster:
    """Connects to a coordinator, and verifies it.

    `credentials` is a folder with ca.pem, cert.pem and key.pem, and `token` is a token or a file
    that holds one. With neither, it uses MUSTER_TOKEN, MUSTER_CREDENTIALS, the last `muster login`,
    or the admin of this user's own coordinator. `address`, or else MUSTER_ADDRESS, replaces the
    addresses that come with those. `timeout` is how many seconds each later call may take.
    """
    timeout = check_timeout(timeout)
    found = _credentials.find(address, credentials, token)
    return Cluster(
        dial_and_renew(found, min(timeout, CONNECT_TIMEOUT)), timeout, _credentials.own_scope(found)
    )
