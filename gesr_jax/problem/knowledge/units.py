"""Reads units, through pint, into dimensions."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.problem.knowledge.dimensions import Dimensions
from gesr_jax.problem.options import check_switch, suggestion

# pint's own short names differ: its G is a gauss, and its h an hour.
CONSTANTS = {
    **{"c": "speed_of_light", "G": "gravitational_constant", "g": "standard_gravity"},
    **{"h": "planck_constant", "hbar": "dirac_constant", "k_B": "boltzmann_constant"},
    **{"e": "elementary_charge", "epsilon_0": "vacuum_permittivity", "mu_0": "vacuum_permeability"},
    **{"N_A": "avogadro_constant", "R": "molar_gas_constant", "sigma": "stefan_boltzmann_constant"},
    **{"m_e": "electron_mass", "m_p": "proton_mass"},
}
LONGEST_UNIT = 200
_POWER_OF_A_NUMBER = re.compile(
    r"[0-9.⁰¹²³⁴-⁹][\s)]*(\*\*|\^)[\s(+-]*([0-9]{3}|[0-9.]+[\s)]*(\*\*|\^))"
)


@dataclasses.dataclass(frozen=True)
class Units:
    """The settings behind `units=`.

    Attributes:
        columns: The unit of every column and of the target, by name; "" for none.
        constants: Known constants that formulas may use: names such as ["c", "G", "k_B"], or a
            dict such as {"L": "0.25 m"}.
        fitted_constants_have_units: Whether a fitted constant may take whatever unit it needs.
    """

    columns: Mapping[Any, Any]
    _: dataclasses.KW_ONLY
    constants: Sequence[str] | Mapping[str, Any] = ()
    fitted_constants_have_units: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise TypeError(f"units must be a dict such as {{'x0': 'kg'}}, got {self.columns!r}.")
        given = [self.constants] if isinstance(self.constants, str) else self.constants
        values = given if isinstance(given, Mapping) else dict.fromkeys(given)
        for name, value in values.items():
            if value is None and name not in CONSTANTS:
                raise ValueError(
                    f"The constant {name!r} needs a value, as in {{{name!r}: '2.5 m'}}. "
                    f"Known by name are: {', '.join(CONSTANTS)}."
                )
        texts = {str(name): CONSTANTS[name] if v is None else str(v) for name, v in values.items()}
        object.__setattr__(self, "constants", texts)
        units = {str(name): "" if u is None else str(u) for name, u in self.columns.items()}
        object.__setattr__(self, "columns", units)
        check_switch("fitted_constants_have_units", self.fitted_constants_have_units)


def check_units(
    units: Any, names: Sequence[str], target: str
) -> tuple[Dimensions, dict[str, float]]:
    """Also the known constants' values in SI, which follow the columns."""
    units = units if isinstance(units, Units) else Units(units)
    given, constants = dict(units.columns), dict(units.constants)
    keys = [candidate for candidate in (target, "y", "target") if candidate not in names]
    key = next((candidate for candidate in keys if candidate in given), keys[0] if keys else target)
    for name in given.keys() - {*names, key}:
        advice = suggestion(name, [*names, key])
        raise ValueError(f"units names {name!r}, which is no column.{advice}")
    if missing := [column for column in (*names, key) if column not in given]:
        raise ValueError(f"units lacks {', '.join(map(repr, missing)):.300}. Give '' for no unit.")
    for name in constants.keys() & {*names, target}:
        raise ValueError(f"{name!r} is both a column and a constant. Rename one of them.")

    texts = [*((name, given[name]) for name in names), *constants.items(), (key, given[key])]
    read = [_quantity(name, text) for name, text in texts]
    bases = sorted({base for _, powers in read for base in powers})
    powers = np.array([[exponents.get(base, 0) for base in bases] for _, exponents in read], float)
    sizes = np.array([size for size, _ in read])
    known = dict(zip(constants, sizes[len(names) : -1].tolist(), strict=True))
    sizes[len(names) : -1] = 1
    dimensions = Dimensions(tuple(bases), powers, sizes, units.fitted_constants_have_units)
    if not dimensions.constants_have_units and (lacking := dimensions.lacking()):
        raise ValueError(
            f"No product of the columns has the unit of {key!r} ({given[key]}): {lacking}. Add "
            f"such a column or known constant, or set fitted_constants_have_units."
        )
    return dimensions, known


def _quantity(name: str, text: str) -> tuple[float, dict[str, float]]:
    """Its size in SI, and its power of each base dimension."""
    try:
        if len(text) > LONGEST_UNIT or _POWER_OF_A_NUMBER.search(text):
            raise ValueError("it is too long or too large")
        quantity = _registry().Quantity(text.strip() if text.strip() not in ("", "-") else "1")
        is_shifted = (0 * quantity).to_base_units().magnitude != 0
        size = float(quantity.to_base_units().magnitude)
    except Exception as error:  # pint's parser has many kinds
        is_shifted = "offset unit" in str(error).lower()
        if not is_shifted:
            raise ValueError(f"Cannot read the unit {text!r:.80} of {name!r}: {error}") from None
    if is_shifted:
        raise ValueError(
            f"The unit {text!r} of {name!r} has no true zero, so products of it mean nothing. "
            f"Convert the column to kelvin, or for a difference say delta_degC."
        )
    if not (math.isfinite(size) and size):
        raise ValueError(f"The unit {text!r} of {name!r} is 0 or not finite.")
    return size, {base.strip("[]"): power for base, power in quantity.dimensionality.items()}


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
