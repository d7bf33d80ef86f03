"""Normalization and conversion of length and time units, and voxel sizes."""

from collections.abc import Sequence

VoxelSize = tuple[float, float, float]

MICROMETERS_PER_UNIT = {
    "Å": 1e-4,
    "pm": 1e-6,
    "nm": 1e-3,
    "µm": 1.0,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "in": 25_400.0,
}
SECONDS_PER_UNIT = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
MAX_PRINT_DPI = 2400  # Dots per inch, which is 10.6 µm.

# The first spelling of each unit is OME-Zarr's.
_SPELLINGS = {
    "Å": ("angstrom", "\\u00c5", "å"),
    "pm": ("picometer",),
    "nm": ("nanometer", "nanometre"),
    "µm": ("micrometer", "micrometre", "micron", "um", "\\u00b5m", "\N{GREEK SMALL LETTER MU}m"),
    "mm": ("millimeter", "millimetre"),
    "cm": ("centimeter", "centimetre"),
    "m": ("meter", "metre"),
    "in": ("inch", "inches"),
    "ns": ("nanosecond",),
    "µs": ("microsecond", "usec", "us"),
    "ms": ("millisecond", "msec"),
    "s": ("second", "sec"),
    "min": ("minute",),
    "h": ("hour", "hr"),
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in (symbol, *words)}


def normalize_unit(unit: object) -> str | None:
    """Return a unit's symbol, such as "µm" for "micron". Pixels give None; unknown units stay."""
    text = str(unit or "").strip()
    word = text.lower()
    if word in ("", "pixel", "pixels", "px", "unknown"):
        return None
    return _SYMBOLS.get(word) or _SYMBOLS.get(word.removesuffix("s"), text)


def get_long_name(unit: str) -> str:
    """Return the OME-Zarr name of a unit symbol."""
    return _SPELLINGS.get(unit, (unit,))[0]


def convert_unit(value: float, unit: str | None, target_unit: str | None) -> float:
    """Convert `value` to `target_unit`. Unknown or incompatible units leave it unchanged."""
    for table in (MICROMETERS_PER_UNIT, SECONDS_PER_UNIT):
        if unit in table and target_unit in table and unit != target_unit:
            return value * table[unit] / table[target_unit]
    return value


def convert_dpi_to_spacing(y: float, x: float) -> dict[str, tuple[float, str]]:
    """Return the Y and X spacing; empty if the resolution is plausible for a screen or printer."""
    if round(min(y, x)) <= MAX_PRINT_DPI:
        return {}
    return {
        "Y": (MICROMETERS_PER_UNIT["in"] / y, "µm"),
        "X": (MICROMETERS_PER_UNIT["in"] / x, "µm"),
    }


def compute_voxel_size(steps: Sequence[float], units: Sequence[str | None]) -> VoxelSize:
    """Return the (z, y, x) spacing in the unit of X, from `steps` and `units` in that order.

    Many files and layers calibrate only the plane, and their Z step of 1 is a placeholder. If only
    one of Z and X has a unit, Z therefore gets the spacing of X.
    """
    z, y, x = (
        abs(convert_unit(float(step), unit, units[2]))
        for step, unit in zip(steps, units, strict=True)
    )
    return z if (units[0] is None) == (units[2] is None) else x, y, x
