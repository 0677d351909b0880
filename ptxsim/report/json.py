"""JSON as every command writes it."""

import json
import math
from typing import Any


def json_text(value: Any) -> str:
    return json.dumps(_strict(value), indent=2)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become strings."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
