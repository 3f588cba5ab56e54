"""Adds the skeletons of the benchmark tables to the hashes that training leaves out."""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node
from gesr_jax.training import skeletons
from gesr_jax.training.tasks import as_written

SUITES = Path(__file__).resolve().parent / "suites"


def formulas(row: dict[str, str]) -> Iterator[Node]:
    """Those of a table's row. Names that are no variables are constants."""
    names = (row.get("variables") or row.get("states") or "x y").split()
    for text in (row.get("formula") or row["derivatives"]).split(";"):
        if "digamma" in text:
            continue  # no operator spells it, so training cannot draw it
        text = text.replace("Abs", "abs").replace("cot(", "1/tan(")
        tree, constants = parse_named(text, names, None)
        yield tree.with_free_values(1.37 + 0.21 * n for n in range(len(constants)))


def hashes_of(row: dict[str, str]) -> set[str]:
    trees = list(formulas(row))
    # Training checks a formula in simplified form, where a sine may become a cosine.
    trees += [as_written(tree) for tree in trees if tree.columns()]
    return set().union(*map(skeletons.skeleton_hashes, trees))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="beside those in suites/")
    path = Path(skeletons.__file__).with_name(skeletons.HASH_FILE)
    hashes = set(path.read_text().split())
    for table in [*SUITES.glob("*.csv"), *parser.parse_args().tables]:
        with table.open() as file:
            hashes.update(*map(hashes_of, csv.DictReader(file)))
    path.write_text("".join(f"{digest}\n" for digest in sorted(hashes)))


if __name__ == "__main__":
    main()
