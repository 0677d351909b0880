"""Finds the files of grammars/."""

from pathlib import Path


def read_grammar(name: str) -> str:
    package = Path(__file__).parent
    root = package if (package / "grammars").is_dir() else package.parent  # a wheel, or a checkout
    return (root / "grammars" / f"{name}.lark").read_text(encoding="utf-8")
