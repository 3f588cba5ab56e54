"""Reads the values of options."""

import re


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
