"""What each level of cache does for each class of access. The preset has the table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

LOAD_ROUTES: Final = [
    "load",
    "readonly_load",
    "streaming_load",
    "no_allocate_load",
    "global_load",
    "strong_load",
]
STORE_ROUTES: Final = ["store", "streaming_store"]


class Policy:
    """What one cache does. `below` is the policy of the next, if that differs."""

    def __init__(
        self, may_hit: bool, allocates: bool, drops: bool, streams: bool = False, below: Policy | None = None
    ) -> None:
        self.may_hit = may_hit
        self.allocates = allocates
        self.drops = drops  # the copy that was there
        self.streams = streams  # the line is the next to be evicted
        self.below = below
        self.streams_in_l2: bool = streams if below is None else below.streams_in_l2

    def above(self, below: Policy) -> Policy:
        return Policy(self.may_hit, self.allocates, self.drops, self.streams, below)


POLICIES: Final = {
    "keep": Policy(may_hit=True, allocates=True, drops=False),
    "stream": Policy(may_hit=True, allocates=True, drops=False, streams=True),
    "no_allocate": Policy(may_hit=True, allocates=False, drops=False),
    "hit_evict": Policy(may_hit=True, allocates=False, drops=True),
    "evict": Policy(may_hit=False, allocates=False, drops=True),
    "refresh": Policy(may_hit=False, allocates=True, drops=True),
    "bypass": Policy(may_hit=False, allocates=False, drops=False),
}


def policy_choices(key: str) -> list[str]:
    """L2 has the only current value, so it always hits; an SM must see its own stores."""
    if key.startswith("l2."):
        return ["keep", "stream"]
    return ["keep", "evict"] if key.endswith("store") else list(POLICIES)


def routes(settings: Mapping[str, Any]) -> dict[str, Policy]:
    """For each class of access, the policy of the SM's cache, above its group's, above that of L2."""
    table: dict[str, Policy] = {}
    for route in LOAD_ROUTES + STORE_ROUTES:
        own, l2 = POLICIES[settings[f"l1.{route}"]], POLICIES[settings[f"l2.{route}"]]
        group = POLICIES[settings[f"group.{route}"] if route in LOAD_ROUTES else "evict"]
        table[route] = own.above(group.above(l2))
    return table
