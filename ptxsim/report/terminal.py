"""What all the reports in text share."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from ptxsim.results import Finding


def plain_console(stderr: bool = False) -> Console:
    """Names and source lines are the user's text, so nothing in them is markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], align: Callable[[str, int], str] = str.ljust) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(align, row, widths)).rstrip() for row in rows]


def print_rows(console: Console, rows: Sequence[tuple[str, str]], indent: str = "  ") -> None:
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        console.print(Text.assemble(indent, (label.ljust(width), "cyan"), "  ", text))


def finding_text(finding: Finding) -> Text:
    times = f" ({finding.count:,} times)" if finding.count > 1 else ""
    headline, newline, story = finding.message.partition("\n")
    return Text.assemble("\n", (f"{finding.kind}: ", "bold red"), (headline, "bold"), times, newline, story)
