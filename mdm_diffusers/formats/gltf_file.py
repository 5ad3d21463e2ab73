"""A glTF file as its JSON and its binary data. This module does not import torch, so a command can fail early.

The JSON stays as plain dictionaries. Libraries that map it to classes drop the fields they do not know, and take
seconds over the thousands of accessors in a character with many clips.
"""

import base64
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

GENERATOR = "mdm-diffusers"
MAX_BYTES, MAX_JSON_BYTES = 2**30, 2**26
VERTICES, INDICES = 34962, 34963
_COMPONENTS = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
# Not from `mimetypes`, whose answers depend on the system.
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".ktx2": "ktx2", ".avif": "avif"}
_SHAPES = {"SCALAR": (), "VEC3": (3,), "VEC4": (4,), "MAT4": (4, 4)}


@contextmanager
def expecting_gltf() -> Iterator[None]:
    """Report JSON that is not laid out as glTF's is."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, struct.error) as error:
        raise ValueError(f"its glTF structure is damaged ({type(error).__name__}: {error}). Export it again") from None


@dataclass(eq=False)
class Gltf:
    """A document, the contents of its first buffer, and the folder that its links may lead into."""

    json: dict[str, Any]
    binary: bytearray = field(default_factory=bytearray)
    folder: Path = Path()
    _linked: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    @expecting_gltf()
    def read(cls, path: Path) -> "Gltf":
        """Read a `.glb` or a `.gltf`. Raises `ValueError` with the cause if it is damaged."""
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 1 GiB. Export it with fewer clips or smaller textures")
        data = path.read_bytes()
        text, binary = _chunks(data) if data.startswith(b"glTF") else (data, b"")
        if len(text) > MAX_JSON_BYTES:
            raise ValueError("it holds more than 64 MiB of JSON. Export it as a .glb, with fewer clips")
        try:
            document = cls(json.loads(text), bytearray(binary), path.parent)
        except ValueError:
            raise ValueError("it is not a whole glTF file. Export it again as glTF 2.0") from None
        if not str(document.json["asset"]["version"]).startswith("2."):
            raise ValueError("it is not glTF 2.0. Export it again in that version")
        for buffer in document.json.get("buffers", [])[:1]:
            if "uri" in buffer:
                document.binary = bytearray(document._follow(buffer.pop("uri")))
            if len(document.binary) < buffer["byteLength"]:
                raise ValueError("its binary data is cut off. Export it again")
        return document

    def copy(self) -> "Gltf":
        """A copy in which lists can grow, and nodes and links can change."""
        contents = {key: value.copy() if isinstance(value, list) else value for key, value in self.json.items()}
        with expecting_gltf():
            for key in contents.keys() & {"nodes", "buffers", "images"}:
                contents[key] = [dict(item) for item in contents[key]]
        return Gltf(contents, self.binary.copy(), self.folder, self._linked)

    def write(self, path: Path) -> None:
        """Write one self-contained `.glb`."""
        with expecting_gltf():
            for item in self.json.get("buffers", []) + self.json.get("images", []):
                if not item.get("uri", "data:").startswith("data:"):
                    image = _IMAGE_TYPES.get(Path(item["uri"]).suffix.lower())
                    kind = f"image/{image}" if image else item.get("mimeType", "application/octet-stream")
                    item["uri"] = f"data:{kind};base64,{base64.b64encode(self._follow(item['uri'])).decode()}"
        text = json.dumps(self.json, separators=(",", ":"), check_circular=False).encode()
        text, binary = text + b" " * (-len(text) % 4), self.binary + bytes(-len(self.binary) % 4)
        header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(binary), len(text), b"JSON")
        path.write_bytes(b"".join([header, text, struct.pack("<I4s", len(binary), b"BIN\0"), binary]))

    def add(self, kind: str, **item: Any) -> int:
        """Append to one of the document's lists, and return the new index."""
        self.json.setdefault(kind, []).append(item)
        return len(self.json[kind]) - 1

    def add_bytes(self, data: bytes) -> int:
        """Append to the binary data, and return the offset."""
        self.binary += bytes(-len(self.binary) % 4) + data
        self.json.setdefault("buffers", [{}])[0]["byteLength"] = len(self.binary)
        return len(self.binary) - len(data)

    def add_array(self, array: np.ndarray, target: int | None = None) -> int:
        """Append an array to the binary data, and return its accessor's index."""
        array = array.astype("<f4") if array.dtype.kind == "f" else array
        view = {"buffer": 0, "byteOffset": self.add_bytes(array.tobytes()), "byteLength": array.nbytes}
        return self.add(
            "accessors",
            bufferView=self.add("bufferViews", **view, **({"target": target} if target else {})),
            componentType=next(code for code, dtype in _COMPONENTS.items() if array.dtype == dtype),
            count=len(array),
            type=next(name for name, shape in _SHAPES.items() if array.shape[1:] == shape),
            min=array.min(axis=0).ravel().tolist(),
            max=array.max(axis=0).ravel().tolist(),
        )

    def array(self, index: int) -> np.ndarray:
        """An accessor's values as float32."""
        accessor = self.json["accessors"][index]
        dtype, shape = np.dtype(_COMPONENTS[accessor["componentType"]]), _SHAPES[accessor["type"]]
        count, width = accessor["count"], int(np.prod(shape))
        if not 0 < count * width <= MAX_BYTES // 64:
            raise ValueError(f"accessor {index} claims {count} values. Export it again, or in shorter clips")
        stored = "bufferView" in accessor
        values = self._rows(accessor, dtype, count, width) if stored else np.zeros((count, width), dtype)
        if sparse := accessor.get("sparse"):
            rows = self._rows(sparse["indices"], _COMPONENTS[sparse["indices"]["componentType"]], sparse["count"], 1)
            values[rows[:, 0]] = self._rows(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and dtype.kind != "f":
            values = np.maximum(values / np.iinfo(dtype).max, -1)
        if not np.isfinite(values).all():
            raise ValueError(f"accessor {index} holds a value that is not finite. Repair the clip and export it again")
        return values.astype(np.float32).reshape(count, *shape)

    def _rows(self, source: dict[str, Any], dtype: np.dtype | str, count: int, width: int) -> np.ndarray:
        view, size = self.json["bufferViews"][source["bufferView"]], np.dtype(dtype).itemsize
        if any("meshopt" in name for name in view.get("extensions", ())):
            raise ValueError("its clips are compressed with meshopt. Export it again without compression")
        buffer = self._follow(self.json["buffers"][view["buffer"]]["uri"]) if view["buffer"] else self.binary
        start, offset = view.get("byteOffset", 0), source.get("byteOffset", 0)
        data, stride = buffer[start : start + view["byteLength"]], view.get("byteStride", size * width)
        if min(start, offset, stride - size * width) < 0 or offset + (count - 1) * stride + size * width > len(data):
            raise ValueError("an accessor reaches beyond its data, so the file may be cut off. Export it again")
        return np.ndarray((count, width), dtype, data, offset, (stride, size)).copy()

    def _follow(self, uri: str) -> bytes:
        """The data in a link, or in the file that it names inside the document's folder."""
        if uri in self._linked:
            return self._linked[uri]
        if uri.startswith("data:"):
            return self._linked.setdefault(uri, base64.b64decode(uri.partition(",")[2]))
        name, cure = unquote(uri), "Export it as one .glb, or put that file beside it"
        # Checked as text first: on Windows, merely resolving a network path contacts its host.
        outside = ":" in name or PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts
        if outside or not (path := (self.folder / name).resolve()).is_relative_to(self.folder.resolve()):
            raise ValueError(f"it links to {uri[:200]!r}, which is outside its folder. {cure}")
        if not path.is_file():
            raise ValueError(f"it links to {uri[:200]!r}, which is missing. {cure}")
        if path.stat().st_size + sum(map(len, self._linked.values())) > MAX_BYTES:
            raise ValueError("its linked files are larger than 1 GiB. Export it with fewer clips or smaller textures")
        return self._linked.setdefault(uri, path.read_bytes())


def _chunks(data: bytes) -> tuple[bytes, bytes]:
    """The JSON and the binary chunk of a GLB."""
    if len(data) < 20 or len(data) < struct.unpack_from("<I", data, 8)[0]:
        raise ValueError("it is cut off. Copy or export it again")
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    size = struct.unpack_from("<I", data, end)[0] if data[end + 4 : end + 8] == b"BIN\0" else 0
    return data[20:end], data[end + 8 : end + 8 + size]
