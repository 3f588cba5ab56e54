"""The runs behind docs/comparison.md, as plain data."""

from typing import Any, NamedTuple

WHOLE = ("feynman", "strogatz", "classic", "srsd", "sciences", "composites", "blackbox")
SAMPLED = ("feynman:15", "classic:15", "strogatz:5", "srsd:20")
NOISY, NOISE_LEVELS = ("feynman:10",), (0, 0.02, 0.05, 0.1)
EDITED, BRIEF_EDITORS = ("feynman:8", "classic:9"), "runs/brief"
POWERS: tuple[dict[str, bool], ...] = ({}, {"powers": True})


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
    "1.64M examples": _edited(),
    "1.64M examples, greedy": _edited(guidance={"mutation": 0.75, "crossover": 0, "greedy": True}),
}


def longer(missed: list[str]) -> Job:
    return Job(tuple(f"feynman:{name}" for name in missed), limit=100)
