"""The runs of `paper.py` and the figures that the GESR paper published, as plain data."""

from typing import Any, NamedTuple

WHOLE = ("feynman", "strogatz", "classic", "srsd", "sciences", "composites", "blackbox")
SAMPLED = ("feynman:15", "classic:15", "strogatz:5", "srsd:20")
NOISY, NOISE_LEVELS = ("feynman:10",), (0, 0.02, 0.05, 0.1)
EDITED, BRIEF_EDITORS = ("feynman:8", "classic:9"), "runs/brief"
POWERS: tuple[dict[str, bool], ...] = ({}, {"powers": True})
# Tables 1, 2 and 8 of Li et al.: R2, nodes and seconds; and the normalised edit distance.
PUBLISHED = {
    "nguyen": (0.9999, 13.6, 81),
    "keijzer": (0.9998, 14.7, 127),
    "korns": (0.9964, 15.5, 120),
    "constant": (0.9997, 24.7, 106),
    "livermore": (0.9962, 31.5, 138),
    "vladislavleva": (0.9992, 20.2, 117),
    "r": (0.9991, 14.6, 128),
    "jin": (0.9984, 17.1, 81),
    "neat": (0.9987, 14.1, 181),
    "others": (0.9944, 23.9, 148),
    "feynman": (0.9946, 17.2, 118),
    "strogatz": (0.9876, 21.7, 96),
    "blackbox": (0.9364, 23.7, 83),
}
PUBLISHED_DISTANCES = {"srsd-easy": 0.496, "srsd-medium": 0.545, "srsd-hard": 0.602}


class Job(NamedTuple):
    suites: tuple[str, ...]
    method: str = "gesr"
    options: dict[str, Any] = {}  # noqa: RUF012 - a job is never changed
    limit: float = 10
    noise: float = 0
    noise_kind: str = "deviation"

    @property
    def settings(self) -> dict[str, Any]:
        """As `run.py` records them."""
        return {name: value for name, value in self._asdict().items() if name != "suites"} | {
            "seed": 0
        }


def _edited(**options: Any) -> Job:
    return Job(EDITED, options={"max_evaluations": 40_000, "guidance": "mutation"} | options)


OURS = Job(WHOLE)
ONE_PERCENT = Job(("feynman:4",), noise=0.01)
PEERS = {
    "Operon": [Job((*SAMPLED, "blackbox"), "operon", powers) for powers in POWERS],
    "PySR": [Job((*SAMPLED, "blackbox:8"), "pysr", powers) for powers in POWERS],
}
NOISE = {  # each method's variants, each with a job for each level
    name: [
        [Job(NOISY, method, options, 3, level, "span") for level in NOISE_LEVELS]
        for options in variants
    ]
    for name, method, variants in (
        ("gesr-jax", "gesr", ({},)),
        ("Operon", "operon", POWERS),
        ("PySR", "pysr", POWERS),
    )
}
EDITORS = {
    "Unguided": _edited(guidance="none"),
    "Untrained": _edited(editors="untrained"),
    "16,000 examples": _edited(editors=BRIEF_EDITORS),
    "4.4M examples": _edited(),
    "4.4M examples, greedy": _edited(guidance={"mutation": 0.75, "crossover": 0, "greedy": True}),
}


def longer(missed: list[str]) -> Job:
    return Job(tuple(f"feynman:{name}" for name in missed), limit=100)
