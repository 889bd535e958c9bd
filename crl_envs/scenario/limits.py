"""How large a configuration may be, as a file and once its aliases and references are expanded."""

from collections.abc import Mapping
from typing import Any

from crl_envs.errors import ScenarioError

MAX_TEXT = 32 << 20
MAX_DEPTH = 32
MAX_VALUES = 2_000_000
TOO_LONG = f"more than the limit of {MAX_TEXT >> 20} MiB of text"
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY = f"more than the limit of {MAX_VALUES:,} values"

_Size = tuple[int, int, int]
"""Values, characters and levels."""


def check_size(data: Any) -> None:
    """Refuse data that is too large with every repeat written out. A repeated part is measured only once."""
    known: dict[int, tuple[Any, _Size]] = {}

    def measure(part: Any, depth: int) -> _Size:
        if id(part) in known:
            return known[id(part)][1]
        if depth > MAX_DEPTH:
            raise ScenarioError(TOO_DEEP)
        values, characters, levels = len(part), 0, 0
        for item in (*part, *part.values()) if isinstance(part, Mapping) else part:
            if isinstance(item, str):
                characters += len(item)
            elif not isinstance(item, int | float) and isinstance(item, list | tuple | Mapping) and item:
                inner = measure(item, depth + 1)
                values, characters, levels = values + inner[0], characters + inner[1], max(levels, inner[2])
        if values > MAX_VALUES or characters > MAX_TEXT or levels > MAX_DEPTH:
            raise ScenarioError(TOO_MANY if values > MAX_VALUES else TOO_LONG if characters > MAX_TEXT else TOO_DEEP)
        known[id(part)] = part, (values, characters, levels + 1)  # Holding the part keeps its id from being reused.
        return known[id(part)][1]

    measure([data], 0)
