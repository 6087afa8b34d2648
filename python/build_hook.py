"""Compiles the protos into the descriptor set from which the package makes its messages."""

from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileProtos(BuildHookInterface):
    def initialize(self, version, build_data):
        protos = Path(self.root, "proto")
        # In the source tree, so that an editable install finds it too.
        output = Path(self.root, "python/muster/_wire.binpb")
        status = protoc.main(
            [
                "protoc",
                f"--proto_path={protos / 'compat'}",
                f"--proto_path={protos}",
                f"--proto_path={files('grpc_tools') / '_proto'}",
                f"--descriptor_set_out={output}",
                "grpc/health/v1/health.proto",
                *sorted(str(path.relative_to(protos)) for path in protos.glob("muster/v1/*.proto")),
            ]
        )
        if status != 0:
            raise RuntimeError(f"protoc could not compile the files under {protos}")
