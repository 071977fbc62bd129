"""Nested JSON values and arrays as one safetensors file, under a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from surefoot.errors import RunFolderError

_REFERENCE = "$array"


def archive_bytes(content: dict[str, Any]) -> bytes:
    from safetensors.numpy import save  # only a run with files needs it

    arrays: dict[str, NDArray[Any]] = {}

    def without_arrays(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: without_arrays(part, f"{name}/{key}") for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [without_arrays(part, f"{name}/{at}") for at, part in enumerate(value)]
        if isinstance(value, np.ndarray | jax.Array):
            arrays[name] = np.asarray(value, order="C")
            return {_REFERENCE: name}
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(without_arrays(content, ""))
    # One entry, because safetensors writes several in no fixed order.
    return save(arrays, {"surefoot": f"{_digest(text, arrays)} {text}"})


def read_archive(path: Path) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            digest, _, text = (file.metadata() or {}).get("surefoot", "").partition(" ")
            arrays = file.get_tensors()
    except (SafetensorError, OSError, TypeError) as error:
        raise RunFolderError(f"{path} is not a whole safetensors file ({error}).") from error
    if digest != _digest(text, arrays):
        raise RunFolderError(f"{path} fails its checksum: it was edited or damaged.")
    return json.loads(text, object_hook=lambda node: arrays.get(node.get(_REFERENCE, ""), node))


def _digest(text: str, arrays: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
