"""A program with the real NVIDIA FLARE. Its arguments name a function below, and an address."""

import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from nvflare.app_opt.xgboost.histogram_based_v2.defs import Constant
from nvflare.app_opt.xgboost.histogram_based_v2.grpc_client import GrpcClient
from nvflare.app_opt.xgboost.histogram_based_v2.mock.mock_client_runner import MockClientRunner
from nvflare.app_opt.xgboost.histogram_based_v2.proto import federated_pb2


def three_ranks(address):
    """Prints what each rank received, over the one connection of one client."""
    client = GrpcClient(address)
    client.start()

    def calls(rank):
        name = "abc"[rank].encode()
        values = np.array([1.0, 10.0]) * (rank + 1)
        kind = federated_pb2.DOUBLE, federated_pb2.SUM
        return [
            client.send_allgather(0, rank, name * 2).receive_buffer.decode(),
            client.send_allgatherv(1, rank, name * rank).receive_buffer.decode(),
            list(
                np.frombuffer(
                    client.send_allreduce(2, rank, values.tobytes(), *kind).receive_buffer
                )
            ),
            client.send_broadcast(3, rank, name if rank == 2 else b"", 2).receive_buffer.decode(),
        ]

    with ThreadPoolExecutor(3) as threads:
        print(json.dumps(list(threads.map(calls, range(3)))))
    client.stop()


def mock_runner(address):
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    MockClientRunner().run(
        {
            Constant.RUNNER_CTX_SERVER_ADDR: address,
            Constant.RUNNER_CTX_RANK: 0,
            Constant.RUNNER_CTX_NUM_ROUNDS: 1,
        }
    )


if __name__ == "__main__":
    {"three_ranks": three_ranks, "mock_runner": mock_runner}[sys.argv[1]](sys.argv[2])
