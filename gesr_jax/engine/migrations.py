"""Brings the state in an earlier checkpoint up to the present version."""

from typing import Any


def migrated(state: dict[str, Any], version: int) -> dict[str, Any]:
    for migration in (_from_version_1, _from_version_2)[version - 1 :]:
        state = migration(state)
    return state


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It had no symmetry detection, so every island was configured on the table's columns."""
    if (drawn := state["evolution"].get("plans_drawn")) is None:  # the paper's strategy
        return state
    scheduler = {"drawn": {"plain": drawn}, "turn": drawn, "frame": None}
    return state | {"evolution": state["evolution"] | {"planner": scheduler}}


def _from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """It kept symmetry detection and enumeration together, in the islands' state."""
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
    return state | {"sources": sources}
