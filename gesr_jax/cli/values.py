"""Reads the values of options."""

import argparse
import re
from typing import Any


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def assignments(arguments: list[str]) -> list[tuple[str, str, str]]:
    """Each NAME=VALUE in three parts. The comma of a=1,5 stays, so that the value is refused."""
    parts = (part for text in arguments for part in re.split(r",(?![0-9][^,=]*(?:,|$))", text))
    return [part.strip().partition("=") for part in parts if part.strip()]


def pairs(arguments: list[str]) -> list[tuple[str, str]]:
    pairs = assignments(arguments)
    for name, sign, _ in pairs:
        if not sign:
            raise ValueError(f"Expected NAME=VALUE, got {name!r}.")
    return [(name.strip(), text) for name, _, text in pairs]


def constant_options(options: argparse.Namespace) -> dict[str, Any]:
    """What --start, --bounds and --fixed say, as arguments of `fit` or `fit_ode`."""
    start = {name: number(text) for name, text in pairs(options.start)} if options.start else None
    bounds = {name: interval(text) for name, text in pairs(options.bounds or [])}
    fixed = {name: number(text) for name, text in pairs(options.fixed or [])}
    return {"start": start, "bounds": bounds, "fixed": fixed}


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number.") from None


def interval(text: str) -> tuple[float | None, float | None]:
    low, sign, high = text.partition(":")
    if not sign:
        raise ValueError(f"Expected bounds as LOW:HIGH, got {text!r}.")
    return number(low) if low else None, number(high) if high else None
