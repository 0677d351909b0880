"""The report as JSON."""

import json
import math
from dataclasses import asdict
from typing import Any

from ptxsim.results import Report


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become strings."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def run_json(report: Report) -> str:
    return json.dumps(strict(asdict(report)), indent=2)
