"""Values in JSON's own types."""

import json
import math
from typing import Any

import numpy as np


def plain(value: Any, lossless: bool = False) -> Any:
    """Return a value as lists and dicts, with a complex number as `[real, imaginary]`.

    What is not finite becomes null; or if `lossless`, "inf", "-inf" or "nan".
    """
    if isinstance(value, np.ndarray | np.generic | complex):
        array = np.asarray(value)
        array = np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array
        finite = array.dtype.kind != "f" or np.isfinite(array).all()
        return array.tolist() if finite else plain(array.tolist(), lossless)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: plain(item, lossless) for name, item in value.items()}
    if isinstance(value, tuple | list | range):
        return [plain(item, lossless) for item in value]
    if hasattr(value, "toarray"):
        return plain(value.toarray(), lossless)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if lossless else None
    return value


def one_key_a_line(values: dict[str, Any]) -> str:
    """Return a JSON object that a person can scan."""
    lines = (f" {json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in values.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
