"""What programs are written against, as lines. A release keeps every line of those before it."""

import importlib
import inspect
import json
import runpy
import subprocess

from google.protobuf import descriptor_pb2

from harness import BIN, ROOT
from machine import tool

FIELD = descriptor_pb2.FieldDescriptorProto
BUILD = BIN.parent
PROGRAMS = ["muster", "muster-coordinator", "muster-worker"]
MODULES = ["muster", "muster.flower", "muster.torch", "muster.transformers"]
# A program is given these, and never makes one.
HANDED_OUT = {f"muster.{name}" for name in ("Cluster", "Communicator", "Model", "Run", "Trainer")}
INCLUDES = [ROOT / part / "include" for part in ("common", "client", "coordinator")]


def descriptor_set():
    protos = sorted(
        path.relative_to(ROOT / "proto") for path in ROOT.glob("proto/muster/*/*.proto")
    )
    return subprocess.check_output(
        [tool("protoc"), "--descriptor_set_out=/dev/stdout", *protos], cwd=ROOT / "proto"
    )


def _types(scope, enums, messages):
    for enum in enums:
        yield from (f"{scope}.{enum.name}: {each.name} = {each.number}" for each in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name
        yield from _types(name, message.enum_type, message.nested_type)
        for field in message.field:
            kind = (
                f"{FIELD.Label.Name(field.label)} {field.type_name or FIELD.Type.Name(field.type)}"
            )
            oneof = field.HasField("oneof_index") and message.oneof_decl[field.oneof_index].name
            yield f"{name}: {kind} {field.name} = {field.number}" + (
                f" in {oneof}" if oneof else ""
            )


def wire(descriptors):
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        yield from _types(file.package, file.enum_type, file.message_type)
        for service in file.service:
            for call in service.method:
                request = "stream " * call.client_streaming + call.input_type
                reply = "stream " * call.server_streaming + call.output_type
                yield f"{file.package}.{service.name}/{call.name}({request}) returns ({reply})"


def _parts(node, kind):
    return [part for part in node.get("inner", []) if part["kind"] == kind]


def _constants(enum):
    value = -1
    for constant in _parts(enum, "EnumConstantDecl"):
        given = constant
        while "value" not in given and "inner" in given:
            given = given["inner"][0]
        value = int(given.get("value", value + 1))
        yield f"{constant['name']} = {value}"


def _members(struct):
    fields = _parts(struct, "FieldDecl")
    for place, field in enumerate(fields):
        yield f"{struct['name']}[{place}] {field['name']}: {field['type']['qualType']}"
    if fields and fields[0]["name"] != "size":
        yield f"{struct['name']} has {len(fields)} members, and cannot grow"


def headers(includes=INCLUDES):
    source = "".join(
        f'#include "{path}"\n' for folder in includes for path in sorted(folder.glob("muster/*.h"))
    )
    flags = ["-fsyntax-only", "-Xclang", "-ast-dump=json", *(f"-I{each}" for each in includes)]
    tree = subprocess.check_output([tool("clang"), *flags, "-xc", "-"], input=source, text=True)
    for node in json.loads(tree)["inner"]:
        ours = node.get("name", "").startswith("mu_")
        if node["kind"] == "EnumDecl":
            yield from (line for line in _constants(node) if line.startswith("MU_"))
        elif ours and node["kind"] == "RecordDecl":
            yield from _members(node)
        elif ours:
            yield f"{node['name']}: {node['type']['qualType']}"


def symbols():
    for library in ("libmuster.so.0", "libmuster-coordinator.so.0"):
        table = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "lib" / library])
        yield from (f"{library} {line.split()[-1]}" for line in table.decode().splitlines())


def _arguments(name, function):
    required = []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        yield f"{name} takes {'*' * variadic}{each.name}" + f" at {place}" * positional
        required += [each.name] * (each.default is each.empty and not variadic)
    yield f"{name} needs only ({', '.join(required)})"


def _attributes(name, value):
    yield name
    if inspect.isroutine(value):
        yield from _arguments(name, value)
    elif inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("muster.")]
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
        for member in {key for base in ours for key in vars(base) | inspect.get_annotations(base)}:
            if (member == "__init__" and name not in HANDED_OUT) or not member.startswith("_"):
                yield from _attributes(f"{name}.{member}", getattr(value, member, None))


def python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from _attributes(f"{module.__name__}.{name}", getattr(module, name))


def flags():
    read_commands = runpy.run_path(ROOT / "deploy/manual.py")["read_commands"]
    for program in PROGRAMS:
        for command in read_commands(BIN, [program]):
            yield from (" ".join([*command.words, name.split()[0]]) for name, _ in command.entries)


LISTS = {"headers": headers, "symbols": symbols, "python": python, "flags": flags}
