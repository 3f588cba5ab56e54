"""Splits the formula tables in two, so that no skeleton is in both halves of any of them."""

import csv
import functools
from pathlib import Path

SUITES = Path(__file__).resolve().parent / "suites"
TABLES = ("feynman", "srsd", "classic", "sciences", "hard")
TUNED_WHOLE = "composites/"
# The split is stored, so that it stays as it is when the algebra behind a skeleton changes.
LISTING = SUITES / "tuning.txt"


def half_of(label: str) -> str:
    """For SUITE/NAME. Only the misses of the tuning half may be looked into."""
    return "tuning" if label in _tuning() or label.startswith(TUNED_WHOLE) else "held-out"


@functools.cache
def _tuning() -> frozenset[str]:
    return frozenset(LISTING.read_text().split())


def main() -> None:
    from skeletons import hashes_of

    families: list[tuple[set[str], list[str]]] = []
    for table in TABLES:
        with (SUITES / f"{table}.csv").open() as file:
            for row in csv.DictReader(file):
                hashes, names = hashes_of(row), [f"{row['suite']}/{row['name']}"]
                for kin in [family for family in families if family[0] & hashes]:
                    families.remove(kin)
                    hashes, names = hashes | kin[0], names + kin[1]
                families.append((hashes, names))
    chosen = (names for hashes, names in families if int(min(hashes, default="1"), 16) % 2 == 0)
    LISTING.write_text(
        "".join(f"{label}\n" for label in sorted(n for names in chosen for n in names))
    )


if __name__ == "__main__":
    main()
