"""torch's collectives, sends and receives, made of a communicator's."""

# Of the overloads that torch declares for a method, these take the one that torch itself calls.
# mypy: disable-error-code="override, assignment"

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from muster._communicator import Communicator
from muster._peers.items import EXACT
from muster.torch._work import Receipt, Work, torch_errors

_OPERATIONS = (
    (dist.ReduceOp.SUM, "sum"),
    (dist.ReduceOp.AVG, "average"),
    (dist.ReduceOp.MIN, "min"),
    (dist.ReduceOp.MAX, "max"),
    (dist.ReduceOp.PRODUCT, "product"),
    (dist.ReduceOp.BAND, "and"),
    (dist.ReduceOp.BOR, "or"),
    (dist.ReduceOp.BXOR, "xor"),
)


def _operation(options: Any) -> str:
    """`options` is torch's for a reduction, a ReduceOp, or None."""
    op = getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)
    for known, name in _OPERATIONS:
        if op == known:
            return name
    raise NotImplementedError(f"the muster backend does not support {getattr(op, 'op', op)}")


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _only(tensors: Any) -> Any:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"the muster backend takes one tensor a process, not {len(tensors)}")
    return tensors[0]


def _flat(tensor: Tensor) -> Tensor:
    """Its values in a row on the CPU, in its own memory if they lie so already."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return tensor.as_strided((tensor.numel(),), (1,))


def _numbers(tensor: Tensor, operation: str) -> Tensor:
    """Flat, to be reduced."""
    if not tensor.is_complex():
        return _flat(tensor)
    if operation not in ("sum", "average"):
        raise ValueError(f"complex numbers have no {operation} in the muster backend")
    return torch.view_as_real(_flat(tensor)).view(-1)


def _cargo(tensor: Tensor) -> Tensor:
    """Flat, only to be moved, so a type that the wire lacks goes as bytes."""
    foreign = tensor.is_complex() or (tensor.is_floating_point() and tensor.element_size() == 1)
    return _flat(tensor).view(torch.uint8) if foreign else _flat(tensor)


def _fill(tensor: Tensor, flat: Tensor) -> None:
    if tensor.numel() and not (tensor.is_cpu and tensor.data_ptr() == flat.data_ptr()):
        with torch.inference_mode():  # which is each thread's own, and allows any tensor
            tensor.data.copy_(flat.view(tensor.dtype).view(tensor.shape))


def _fill_each(tensors: Sequence[Tensor], joined: Tensor) -> None:
    counts = [tensor.nbytes // joined.element_size() for tensor in tensors]
    for tensor, flat in zip(tensors, joined.view(-1).split_with_sizes(counts), strict=True):
        _fill(tensor, flat)


def _check_fit(tensor: Tensor, like: Tensor, count: int, what: str) -> None:
    if tensor.dtype != like.dtype or tensor.numel() != count:
        raise ValueError(
            f"{what} must be {count} of {like.dtype}, not {tensor.numel()} of {tensor.dtype}"
        )


def _together(works: Sequence[Work], tensors: Sequence[Tensor]) -> Work:
    return Work(tensors, [work.outcome for work in works], lambda *_: None)


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(
            f"the muster backend does not support {name}: use batch_isend_irecv"
        )

    return refuse


class ProcessGroup(dist.ProcessGroup):
    """torch's C++ calls these methods by name. `leave` is told whether the end is an abort."""

    def __init__(self, communicator: Communicator, leave: Callable[[bool], None]) -> None:
        super().__init__(communicator.rank, communicator.world_size)
        self._communicator = communicator
        self._leave = leave
        self._name = self._description = ""

    def __repr__(self) -> str:
        return f"<muster's process group on {self._communicator!r}>"

    def getBackendName(self) -> str:
        return "muster"

    # torch keeps these in a group's backends, of which one made in Python has none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    # What torch asks of a backend when it is given a device_id, or a batch of sends.
    supports_splitting = supports_coalescing = False

    def _get_backend(self, device: torch.device) -> Any:
        return self

    def shutdown(self) -> None:
        self._leave(False)

    def abort(self) -> None:
        self._leave(True)

    def _check_list(self, tensors: Sequence[Tensor], own: Tensor, what: str, even: bool) -> None:
        """That it has a tensor for each rank, and this rank's, or each if `even`, is like `own`."""
        if len(tensors) != self.size():
            raise ValueError(f"{what} must have {self.size()} tensors, not {len(tensors)}")
        for rank, tensor in enumerate(tensors):
            count = own.numel() if even or rank == self.rank() else tensor.numel()
            _check_fit(tensor, own, count, f"tensor {rank} of {what}")

    def _check_root(self, options: Any) -> bool:
        """Whether this rank is the root, in a call whose root the server never hears of."""
        if not 0 <= _root(options) < self.size():
            raise ValueError(f"rank {_root(options)} is outside a group of {self.size()}")
        return _root(options) == self.rank()

    @torch_errors()
    def barrier(self, opts: Any = None) -> Work:
        return Work([], [self._communicator.barrier_async()], lambda _: None)

    @torch_errors()
    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        tensor = _only(tensors)
        flat = _cargo(tensor)
        call = self._communicator.broadcast_async(flat, _root(opts), flat)
        return Work([tensor], [call], functools.partial(_fill, tensor))

    @torch_errors()
    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensor, operation = _only(tensors), _operation(opts)
        if tensor.is_sparse:
            return self._sum_sparse(tensor, operation)
        flat = _numbers(tensor, operation)
        call = self._communicator.allreduce_async(flat, operation, flat)
        return Work([tensor], [call], functools.partial(_fill, tensor))

    def _sum_sparse(self, tensor: Tensor, operation: str) -> Work:
        if operation != "sum":
            raise ValueError(f"sparse tensors can be summed, and have no {operation}")
        own = tensor.detach().coalesce()

        def finish(indices: Tensor, values: Tensor) -> None:
            total = torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=True)
            with torch.no_grad():
                tensor.copy_(total.coalesce())

        gather = self._communicator.allgatherv_async
        return Work([tensor], [gather(own.indices().T), gather(own.values())], finish)

    @torch_errors()
    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Any = None) -> Work:
        return _together([self.allreduce(tensor, opts) for tensor in tensors], tensors)

    @torch_errors()
    def reduce(self, tensors: Any, opts: Any) -> Work:
        tensor, operation = _only(tensors), _operation(opts.reduceOp)
        if self._check_root(opts):
            return self.allreduce(tensor, opts)
        call = self._communicator.allreduce_async(_numbers(tensor, operation), operation)
        return Work([tensor], [call], lambda _: None)

    @torch_errors()
    def allgather(self, output_lists: Any, inputs: Any, opts: Any = None) -> Work:
        tensor = _only(inputs)
        outputs = output_lists if isinstance(output_lists[0], Tensor) else _only(output_lists)
        self._check_list(outputs, tensor, "the output list", even=False)
        even = all(output.numel() == tensor.numel() for output in outputs)
        gather = self._communicator.allgather_async if even else self._communicator.allgatherv_async
        return Work(outputs, [gather(_cargo(tensor))], functools.partial(_fill_each, outputs))

    @torch_errors()
    def allgather_coalesced(self, output_lists: Any, inputs: Any, opts: Any = None) -> Work:
        """`output_lists` has a list for each rank."""
        works = [
            self.allgather(outputs, tensor)
            for tensor, *outputs in zip(inputs, *output_lists, strict=True)
        ]
        return _together(works, [output for outputs in output_lists for output in outputs])

    @torch_errors()
    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        _check_fit(output, tensor, self.size() * tensor.numel(), "the output")
        flat = _cargo(tensor)
        rows = _cargo(output).view(self.size(), len(flat))
        call = self._communicator.allgather_async(flat, rows)
        return Work([output], [call], lambda _: _fill(output, rows.view(-1)))

    @torch_errors()
    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return _together([self.all_gather_single(*pair) for pair in pairs], outputs)

    @torch_errors()
    def gather(self, output_lists: Any, inputs: Any, opts: Any = None) -> Work:
        if not self._check_root(opts):
            return self._give(_only(inputs))
        self._check_list(_only(output_lists), _only(inputs), "the gather list", even=True)
        return self.allgather(output_lists, inputs)

    @torch_errors()
    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        if not self._check_root(opts):
            return self._give(tensor)
        return self.all_gather_single(output, tensor)

    def _give(self, tensor: Tensor) -> Work:
        return Work([], [self._communicator.allgather_async(_cargo(tensor))], lambda _: None)

    @torch_errors()
    def scatter(self, outputs: Any, input_lists: Any, opts: Any = None) -> Work:
        output = _only(outputs)
        if self._check_root(opts):
            self._check_list(_only(input_lists), output, "the scatter list", even=True)
            rows = torch.stack([_cargo(tensor) for tensor in _only(input_lists)])
        else:
            rows = _cargo(output).repeat(self.size(), 1)
        call = self._communicator.broadcast_async(rows, _root(opts), rows)
        return Work([output], [call], lambda _: _fill(output, rows[self.rank()]))

    @torch_errors()
    def reduce_scatter(self, outputs: Any, input_lists: Any, opts: Any = None) -> Work:
        output, inputs, operation = _only(outputs), _only(input_lists), _operation(opts)
        self._check_list(inputs, output, "the input list", even=False)
        shares = [_numbers(tensor, operation) for tensor in inputs]
        flat = torch.cat(shares)
        own = flat.split_with_sizes([len(share) for share in shares])[self.rank()]
        call = self._communicator.allreduce_async(flat, operation, flat)
        return Work([output], [call], lambda _: _fill(output, own))

    @torch_errors()
    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        _check_fit(tensor, output, self.size() * output.numel(), "the input")
        operation = _operation(opts)
        flat = _numbers(tensor, operation)
        rows = flat.view(self.size(), len(flat) // self.size())
        call: Future[Tensor] = self._communicator.allreduce_async(rows, operation)
        return Work([output], [call], lambda total: _fill(output, total[self.rank()]))

    @torch_errors()
    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return _together([self.reduce_scatter_single(*pair, opts) for pair in pairs], outputs)

    @torch_errors()
    def send(self, tensors: Any, destination: int, tag: int = 0) -> Work:
        call = self._communicator.send_async(_cargo(_only(tensors)), destination, tag & EXACT)
        return Work([], [call], lambda _: None)

    @torch_errors()
    def recv(self, tensors: Any, source: int | None, tag: int = 0) -> Work:
        tensor = _only(tensors)
        flat = _cargo(tensor)
        call = self._communicator.recv_async(flat, source, tag & EXACT)
        return Receipt(tensor, call, lambda _: _fill(tensor, flat))

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    recvAnysource = recv_anysource

    # As older versions of torch name them.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    alltoall = alltoall_base = all_to_all_single = _unsupported("all_to_all")
