"""Flicker-free transitions between successive viewport predictions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Plane = NDArray[np.uint8]

MAX_INVISIBLE_DIFFERENCE = 2.0  # Root mean square, in 8-bit gray levels.
MAX_FRAME_COUNT = 6


@dataclass(frozen=True)
class Crossfade[Prediction]:
    """The `current` prediction, and the `target` that is being blended in, if any.

    A new prediction that barely changes the image is ignored, so a small pan or camera noise has
    no effect. Any other is blended in over a few frames. Images are blended rather than settings,
    because tile counts and processing steps are discrete.
    """

    current: Prediction
    target: Prediction | None = None
    frame_index: int = 0
    frame_count: int = 0

    @property
    def latest(self) -> Prediction:
        return self.current if self.target is None else self.target

    def render_next_frame(
        self,
        predict: Callable[[], Prediction],
        render_thumbnails: Callable[[Prediction], list[Plane]],
        render_planes: Callable[[Prediction], list[Plane]],
    ) -> tuple[Crossfade[Prediction], list[Plane], bool]:
        """Return the next state, its planes, and whether they are final for this viewport."""
        target, frame_count = self.target, self.frame_count
        if target is None:
            target = predict()
            thumbnails = render_thumbnails(self.current), render_thumbnails(target)
            difference = max(map(_compute_rms_difference, *thumbnails, strict=True))
            if difference <= MAX_INVISIBLE_DIFFERENCE:
                return self, render_planes(self.current), True
            frame_count = min(math.ceil(difference / MAX_INVISIBLE_DIFFERENCE), MAX_FRAME_COUNT)
        frame_index = self.frame_index + 1
        if frame_index == frame_count:
            return Crossfade(target), render_planes(target), False
        pairs = zip(render_planes(self.current), render_planes(target), strict=True)
        planes = [_blend_planes(old, new, frame_index / frame_count) for old, new in pairs]
        return Crossfade(self.current, target, frame_index, frame_count), planes, False


def _compute_rms_difference(old: Plane, new: Plane) -> float:
    return float(np.sqrt(np.mean((old.astype(np.float32) - new) ** 2)))


def _blend_planes(old: Plane, new: Plane, fraction: float) -> Plane:
    """Interpolate from `old` to `new` by `fraction`, in 8-bit fixed point."""
    weight = round(256 * fraction)
    total = np.multiply(old, 256 - weight, dtype=np.uint16)
    total += np.multiply(new, weight, dtype=np.uint16)
    total += 128
    total >>= 8
    return total.astype(np.uint8)
