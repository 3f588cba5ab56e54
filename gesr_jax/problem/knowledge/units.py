"""Reads units, through pint, into dimensions."""

import dataclasses
import functools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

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
_WHOLE_NUMBER = re.compile(r"(?<![\w.])(?<![0-9.][eE][-+])[0-9][0-9_]*+(?!\.|[eE][-+]?[0-9])")
# pint would read "1,5 m" as 15 m and "1 500 m" as 500 m, and drop what follows a #.
_THOUSANDS_COMMA = re.compile(r"(?<=[0-9])(?<!\b0),(?=[0-9]{3}\b)")
_MISREAD = re.compile(r"[,#;=]|(?<![\w^*.-])[0-9.]+\s+(?!1\s*/\s*[^\d\s])[0-9]")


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


class _Reading(NamedTuple):
    size: float  # in SI
    powers: dict[str, float]  # of each base dimension
    text: str  # what pint made of it, in words


def as_units(given: Any) -> Units:
    return given if isinstance(given, Units) else Units(given)


def for_target(units: Any, target: str, others: Collection[str]) -> Any:
    """Without the entries of the `others`. That of "y" stays if the target has none of its own."""
    if units is None:
        return None
    units = as_units(units)
    unused = {*others} - {target} - (set() if target in units.columns else {"y", "target"})
    columns = {name: unit for name, unit in units.columns.items() if name not in unused}
    return dataclasses.replace(units, columns=columns)


def check_units(
    units: Units, names: Sequence[str], target: str
) -> tuple[Dimensions, dict[str, float]]:
    """Also the known constants' values in SI, which follow the columns."""
    given, constants = units.columns, cast(dict[str, str], units.constants)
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
    bases = sorted({base for unit in read for base in unit.powers})
    powers = np.array([[unit.powers.get(base, 0) for base in bases] for unit in read], float)
    sizes = np.array([unit.size for unit in read])
    known = dict(zip(constants, sizes[len(names) : -1].tolist(), strict=True))
    sizes[len(names) : -1] = 1
    named = zip([*names, *constants, target], read, strict=True)
    readings = {name: unit.text for name, unit in named if unit.text}
    dimensions = Dimensions(
        tuple(bases), powers, sizes, units.fitted_constants_have_units, readings
    )
    if not dimensions.constants_have_units and (lacking := dimensions.lacking()):
        raise dimensions.error(
            f"No product of the columns has the unit of {key!r} ({given[key]}): {lacking}. Add "
            f"such a column or known constant, or set fitted_constants_have_units."
        )
    return dimensions, known


def _quantity(name: str, text: str) -> _Reading:
    from pint.util import string_preprocessor

    try:
        if len(text) > LONGEST_UNIT:
            raise OverflowError
        if _MISREAD.search(_THOUSANDS_COMMA.sub("", text)):
            raise ValueError("write one unit, and its number as in '1500.5 m'.")
        is_none = text.strip() in ("", "-")
        # Python would work out 9**9**9 to its last digit, where floats overflow at once.
        in_floats = _WHOLE_NUMBER.sub(r"\g<0>.0", string_preprocessor(text.strip()))
        quantity = _registry().Quantity("1" if is_none else in_floats)
        is_shifted = (0 * quantity).to_base_units().magnitude != 0
        size = float(quantity.to_base_units().magnitude)
    except Exception as error:  # pint's parser has many kinds
        is_shifted = "offset unit" in str(error).lower()
        if not is_shifted:
            cause = "it is too long or too large." if isinstance(error, OverflowError) else error
            cause = str(cause) or "it is malformed."
            raise ValueError(f"Cannot read the unit {text!r:.80} of {name!r}: {cause}") from None
    if is_shifted:
        raise ValueError(
            f"The unit {text!r} of {name!r} has no true zero, so products of it mean nothing. "
            f"Convert the column, as to kelvin, or for a difference say delta_degC."
        )
    powers = {base.strip("[]"): power for base, power in quantity.dimensionality.items()}
    if not (size and all(map(math.isfinite, [size, *powers.values()]))):
        raise ValueError(f"The unit {text!r} of {name!r} is 0 or not finite.")
    in_words = f"{quantity.magnitude:.10g} {quantity.units:C}".removeprefix("1 ")
    in_si = f"{size:.6g} {quantity.to_base_units().units:~C}".removeprefix("1 ")
    meaning = in_si if powers else f"the number {size:.6g}"
    return _Reading(size, powers, "" if is_none else f"{in_words} ({meaning})")


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
