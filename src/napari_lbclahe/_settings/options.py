"""The caller's options, which are the input to prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._utils.validation import check_boolean, check_fraction
from .clip_limits import scale_clip_limit
from .content_types import check_content_type
from .schema import Window, check_even_series

type WindowOption = str | Window | Sequence[float]
type PerChannelWindowOption = WindowOption | Sequence[WindowOption]
type Flatten = Literal["auto"] | float
type HoldNoise = Literal["auto"] | bool


@dataclass(frozen=True, kw_only=True)
class EnhancementOptions:
    """The keywords of `enhance`, with its defaults. All code below the public API passes this.

    `model` is a bundled model's name, a path or a `Model`.
    """

    model: Any = "detail"
    strength: float = 1.0
    window: PerChannelWindowOption | None = None
    flatten: Flatten = "auto"
    hold_noise: HoldNoise = "auto"
    even_series: bool | str = False
    flat_field: Any = None
    dark_frame: Any = None
    content_type: str = "auto"
    volumetric: bool = False
    spacing: Sequence[float] | None = None
    axes: str | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        for name, check in ("flatten", check_fraction), ("hold_noise", check_boolean):
            value = getattr(self, name)
            if name == "flatten" and isinstance(value, bool):
                value = float(value)
            if not (isinstance(value, str) and value == "auto"):
                object.__setattr__(self, name, check(f"{name}, if not 'auto',", value))
        check_even_series(self.even_series)
        scale_clip_limit(0, self.strength)  # Validates `strength`.
        check_content_type(self.content_type)


WINDOW_ONLY = EnhancementOptions(window="auto", flatten=0.0, hold_noise=False)
