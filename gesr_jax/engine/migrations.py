"""Brings the state in an earlier checkpoint up to the present version."""

from typing import Any


def migrated(state: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 is version 2 without symmetry detection and enumeration.

    Version 2 kept those two together in the islands' state. Its records for restarts are not read.
    """
    if version > 2:
        return state
    both = state["evolution"].get("scout", {"steps": 0, "is_back": False, "surrogates": []})
    reduction = state["evolution"].get("planner", {}).get("frame")
    ended = ["symmetry detection"] * bool(reduction)
    if both["steps"] and both["is_back"]:
        ended = ["symmetry detection", "enumeration"]
    memories = {
        "symmetry detection": {"processes": [both["surrogates"], []]},
        "enumeration": {"steps": 0},
    }
    sources = {"memories": memories, "ended": dict.fromkeys(ended), "reduction": reduction}
    evolution = state["evolution"] | {"is_shortening": bool(state["evolution"].get("only_plan"))}
    return state | {"sources": sources, "evolution": evolution, "nearly_exact": None}
