"""One site's part in a federated XGBoost training, on rows that never leave the site.

    python examples/xgboost_site.py rows.csv --server HOST:9091 --world-size 3 --rank 0 \\
        --credentials rank-0

Each row has a label, 0 or 1, and then the features. Every site ends with the same model.
Needs xgboost==3.2.0, and nothing of Muster's but the files from `muster login TOKEN --out DIR`.
"""

import argparse
from pathlib import Path

import numpy as np
import xgboost


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=Path, help="this site's CSV file, without a header")
    parser.add_argument("--server", required=True, metavar="HOST:PORT")
    parser.add_argument("--world-size", required=True, type=int)
    parser.add_argument("--rank", required=True, type=int)
    parser.add_argument("--credentials", type=Path, metavar="DIR", help="leave out for plaintext")
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("model.json"))
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    table = np.loadtxt(options.rows, delimiter=",", ndmin=2)
    settings = {
        "dmlc_communicator": "federated",
        "federated_server_address": options.server,
        "federated_world_size": options.world_size,
        "federated_rank": options.rank,
    }
    if options.credentials:
        settings |= {
            "federated_server_cert_path": str(options.credentials / "ca.pem"),
            "federated_client_cert_path": str(options.credentials / "cert.pem"),
            "federated_client_key_path": str(options.credentials / "key.pem"),
        }
    with xgboost.collective.CommunicatorContext(**settings):
        # Making the matrix is a collective call too.
        data = xgboost.DMatrix(table[:, 1:], label=table[:, 0])
        parameters = {"objective": "binary:logistic", "tree_method": "hist"}
        model = xgboost.train(parameters, data, options.trees, evals=[(data, "everyone")])
    model.save_model(options.out)


if __name__ == "__main__":
    main()
