"""The few bodies that everyday `kubectl create` and `kubectl auth` send as protobuf."""

import base64
import io
from collections import defaultdict

from tpuctl.sandbox.apiserver.kinds import Object
from tpuctl.sandbox.apiserver.status import StatusError

_MAGIC = b"k8s\0"
_METADATA_IS_ENOUGH = ("Namespace", "ServiceAccount", "SelfSubjectAccessReview", "SelfSubjectReview")
_LENGTH_DELIMITED = 2


def decode(body: bytes) -> Object:
    """Field numbers are those of Kubernetes' generated.proto files."""
    envelope = _Message(body.removeprefix(_MAGIC))
    header, content = envelope.child(1), envelope.child(2)
    metadata = content.child(1)
    obj: Object = {
        "apiVersion": header.text(1),
        "kind": header.text(2),
        "metadata": {"name": metadata.text(1), "labels": metadata.map(11), "annotations": metadata.map(12)},
    }
    if obj["kind"] == "ConfigMap":
        return obj | {"data": content.map(2) or None, "binaryData": content.map(3, binary=True) or None}
    if obj["kind"] == "Secret":
        return obj | {"data": content.map(2, binary=True), "type": content.text(3) or None}
    if obj["kind"] in _METADATA_IS_ENOUGH:
        return obj
    raise StatusError(415, f"the sandbox reads a {obj['kind']} only as JSON or YAML: use kubectl apply -f")


class _Message:
    def __init__(self, encoded: bytes) -> None:
        self._fields: defaultdict[int, list[bytes]] = defaultdict(list)
        stream = io.BytesIO(encoded)
        while tag := _varint(stream):
            value = _varint(stream)
            if tag & 7 == _LENGTH_DELIMITED:
                self._fields[tag >> 3].append(stream.read(value))

    def child(self, number: int) -> "_Message":
        return _Message(b"".join(self._fields[number]))

    def text(self, number: int, *, binary: bool = False) -> str:
        value = b"".join(self._fields[number])
        return (base64.b64encode(value) if binary else value).decode()

    def map(self, number: int, *, binary: bool = False) -> dict[str, str]:
        return {pair.text(1): pair.text(2, binary=binary) for pair in map(_Message, self._fields[number])}


def _varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return value
