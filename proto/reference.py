"""Prints the RPC reference, from a descriptor set that has the protos' comments.

Usage: reference.py DESCRIPTOR_SET
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto
File = descriptor_pb2.FileDescriptorProto
PACKAGE = "muster.v1"
OPENING = """\
# RPC reference

Generated from [proto/](../proto/muster/v1) by `scripts/render`. Names are in `muster.v1`, and the
[cookbook](grpcurl.md) has a call for each unary method. A method marked *scoped* also takes a
client that is confined to one model, job or run, within [that scope](security.md#identities).
"""


def comments_of(file: File) -> dict[tuple[int, ...], str]:
    """By the path of what each is about, as one line of Markdown."""
    return {
        tuple(place.path): re.sub(r"[|<*]", r"\\\g<0>", " ".join(place.leading_comments.split()))
        for place in file.source_code_info.location
    }


def link(type_name: str) -> str:
    name = type_name.removeprefix(f".{PACKAGE}.")
    return f"[{name}](#{name.lower()})"


def table(*headings: str) -> list[str]:
    return ["", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]


class Reference:
    def __init__(self, files: list[File]) -> None:
        self.pool = descriptor_pool.DescriptorPool()
        for file in files:
            self.pool.Add(file)
        self.files = [file for file in files if file.package == PACKAGE]
        self.reached: set[str] = set()

    def callers(self, method: Any) -> str:
        option = self.pool.FindExtensionByName(f"{PACKAGE}.access")
        message_factory.GetMessageClass(option.message_type)  # an extension is read into its class
        options = message_factory.GetMessageClass(option.containing_type)
        access = options.FromString(method.options.SerializeToString()).Extensions[option]
        names = self.pool.FindEnumTypeByName(f"{PACKAGE}.Role").values_by_number
        roles = [names[role].name.removeprefix("ROLE_").lower() for role in access.roles]
        return ", ".join(roles + ["*scoped*"] * access.scoped)

    def reach(self, type_name: str) -> None:
        if type_name not in self.reached:
            self.reached.add(type_name)
            for field in self.pool.FindMessageTypeByName(type_name[1:]).fields:
                if field.message_type:
                    self.reach(f".{field.message_type.full_name}")
                elif field.enum_type:
                    self.reached.add(f".{field.enum_type.full_name}")

    def services(self, file: File) -> Iterator[str]:
        comments = comments_of(file)
        for i, service in enumerate(file.service):
            path = File.SERVICE_FIELD_NUMBER, i
            yield from [f"## {service.name}", "", comments[path]]
            yield from table("Method", "Takes", "Gives", "Callers", "")
            for j, method in enumerate(service.method):
                self.reach(method.input_type)
                self.reach(method.output_type)
                takes = "stream " * method.client_streaming + link(method.input_type)
                gives = "stream " * method.server_streaming + link(method.output_type)
                note = comments[(*path, service.METHOD_FIELD_NUMBER, j)]
                yield f"| `{method.name}` | {takes} | {gives} | {self.callers(method)} | {note} |"
            yield ""

    def types(self, file: File) -> Iterator[str]:
        comments = comments_of(file)
        for number, kinds in (
            (File.MESSAGE_TYPE_FIELD_NUMBER, file.message_type),
            (File.ENUM_TYPE_FIELD_NUMBER, file.enum_type),
        ):
            for i, kind in enumerate(kinds):
                if f".{PACKAGE}.{kind.name}" in self.reached:
                    yield f"### {kind.name}"
                    yield from ["", comments[number, i]] if comments[number, i] else []
                    yield from members(kind, comments, (number, i))
                    yield ""


def members(
    kind: Any, comments: dict[tuple[int, ...], str], path: tuple[int, int]
) -> Iterator[str]:
    if isinstance(kind, descriptor_pb2.EnumDescriptorProto):
        yield from table("Value", "")
        for i, value in enumerate(kind.value):
            yield f"| `{value.name}` | {comments[(*path, kind.VALUE_FIELD_NUMBER, i)]} |"
        return
    yield from table("Field", "Type", "") if kind.field else ["", "No fields."]
    for i, field in enumerate(kind.field):
        scalar = Field.Type.Name(field.type).removeprefix("TYPE_").lower()
        shown = link(field.type_name) if field.type_name else scalar
        note = comments[(*path, kind.FIELD_FIELD_NUMBER, i)]
        if field.label == Field.LABEL_REPEATED:
            shown = f"repeated {shown}"
        elif field.HasField("oneof_index"):
            choice = field.oneof_index
            # A oneof of one field stands for `optional`, which protobuf-c lacks.
            if sum(f.HasField("oneof_index") and f.oneof_index == choice for f in kind.field) == 1:
                shown = f"optional {shown}"
                note = note or comments[(*path, kind.ONEOF_DECL_FIELD_NUMBER, choice)]
            else:
                shown += f", in oneof `{kind.oneof_decl[choice].name}`"
        yield f"| `{field.name}` | {shown} | {note} |"


def main(path: Path) -> None:
    reference = Reference(list(descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file))
    lines = [line for file in reference.files for line in reference.services(file)]
    lines += ["## Messages", ""]
    lines += [line for file in reference.files for line in reference.types(file)]
    print(OPENING, *lines[:-1], sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
