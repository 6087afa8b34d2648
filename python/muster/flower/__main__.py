"""python -m muster.flower module:attribute"""

import argparse
import functools
import importlib
import os
import sys
from pathlib import Path
from typing import Any

from muster._errors import (
    MusterError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)
from muster._training.compression import METHODS
from muster.flower._runner import run

_EXIT_STATUSES = {UnauthenticatedError: 3, PermissionDeniedError: 3, UnavailableError: 4}
_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m muster.flower",
        description="Trains with a Flower NumPyClient until the run is finished. It finds the "
        "coordinator as muster.connect() does, such as by MUSTER_TOKEN.",
    )
    parser.add_argument(
        "client",
        metavar="MODULE:ATTRIBUTE",
        help="a client, its class, or a function that makes one; MODULE may be a .py file",
    )
    parser.add_argument("--run", help="by default the credential's, or the only one")
    parser.add_argument("--name", help="this trainer's; by default HOST-xxxxxx")
    parser.add_argument("--shard", type=int, help="by default one that is free")
    parser.add_argument("--compression", choices=METHODS, help="by default the run's")
    flags = ("run", "name", "shard", "compression")
    parser.set_defaults(
        **{flag: os.environ.get(f"MUSTER_{flag.upper()}") or None for flag in flags}
    )
    return parser


def _find(parser: argparse.ArgumentParser, target: str) -> Any:
    name, _, attribute = target.rpartition(":")
    if not name or not attribute:
        parser.error(f"{target!r} is not MODULE:ATTRIBUTE, such as client:FlowerClient")
    if name.endswith(".py"):
        sys.path.insert(0, str(Path(name).parent))
        name = Path(name).stem
    sys.argv = [name]  # the module may parse arguments as it is imported
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # one that the user's module imports
        parser.error(f"there is no module {name!r}")
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        parser.error(f"module {name!r} has no attribute {attribute!r}")


def main() -> int:
    parser = _parser()
    options = vars(parser.parse_args())
    client = _find(parser, options.pop("client"))
    try:
        run(client, **options)
    except MusterError as error:
        print(f"muster.flower: {error.message}", file=sys.stderr)
        return _EXIT_STATUSES.get(type(error), 1)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
