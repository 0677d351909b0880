"""The events of a watched location, as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from ptxsim.report.terminal import table

_CACHES_NAMED = 3
_HEADINGS = ["cycle", "block", "thread", "line", "event", "where", "afterwards"]


def watch_table(events: Sequence[Mapping[str, Any]]) -> list[str]:
    if not events:
        return ["nothing touched it"]
    heading, *rows = table([_HEADINGS, *map(_row, events)])
    repeats = [
        f"  ({event['count']:,} times, until {event['last_cycle']})" * (event["count"] > 1)
        for event in events
    ]
    return [heading, *(row + repeat for row, repeat in zip(rows, repeats, strict=True))]


def _row(event: Mapping[str, Any]) -> list[str]:
    who = [
        ",".join(map(str, event[key])).removesuffix(",0").removesuffix(",0") for key in ("block", "thread")
    ]
    return [
        str(event["cycle"]),
        *who,
        str(event["line"]),
        event["event"],
        event["cache"],
        _holdings(event["holds"]),
    ]


def _holdings(holds: Mapping[str, Any]) -> str:
    """Such as "L2 = 42; L1 = 7 in SM 0, 3". Caches that agree are counted, if they are many."""
    alike: dict[tuple[str, str], list[str]] = {}
    for cache, value in holds.items():
        level, _, owner = cache.partition(" of ")
        alike.setdefault((level, str(value)), []).append(owner)
    parts = []
    for (level, value), owners in sorted(alike.items(), key=lambda item: item[0][0], reverse=True):
        kind, numbers = owners[0].partition(" ")[0], [owner.partition(" ")[2] for owner in owners]
        place = f"{kind} {', '.join(numbers)}" if len(owners) <= _CACHES_NAMED else f"{len(owners)} {kind}s"
        parts.append(f"{level} = {value}" + f" in {place}" * bool(kind))
    return "; ".join(parts)
