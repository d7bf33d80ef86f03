"""Correction of a viewport crop by the matching pixels of its layer's references."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._image.calibration import SensorCorrection
from ..._image.picture import Picture
from ..._image.stack import build_stacks
from ..._model.references import attach_references, resolve_references
from ..._settings.options import EnhancementOptions
from .._layers.viewport import CropRegion
from .references import load_references


@dataclass(frozen=True, eq=False)
class CropCorrector:
    """Crops the gain and the offset of the whole frame.

    Cropped references would be normalized to the crop's mean, so values would change with each pan.
    """

    image: Picture
    options: EnhancementOptions
    _corrections: dict[tuple[int, int], SensorCorrection] = field(default_factory=dict)

    @property
    def key(self) -> Any:
        """Equal for correctors that are interchangeable."""
        shapes = [level.shape for level in self.image.levels]
        return self.options.flat_field, self.options.dark_frame, self.image.axes, shapes

    def correct_crop(self, pixels: Any, region: CropRegion, channel_index: int) -> Any:
        """Return the corrected `pixels` of `region`, in their dtype, on which a window depends."""
        if self.options.flat_field is None and self.options.dark_frame is None:
            return pixels
        correction = self._get_correction(region.level, channel_index)

        def crop_plane(plane: Any) -> Any:
            arranged = Picture(plane, "YXS"[: plane.ndim]).arranged(self.image.axes).data
            level = np.broadcast_to(arranged, self.image.levels[region.level].shape)
            return region.read_plane([level] * (region.level + 1))

        cropped = SensorCorrection(crop_plane(correction.gain), crop_plane(correction.offset))
        corrected = cropped.apply(pixels)
        if pixels.dtype.kind not in "iu":
            return corrected
        limits = np.iinfo(pixels.dtype)
        return corrected.round().clip(limits.min, limits.max).astype(pixels.dtype)

    def _get_correction(self, level: int, channel_index: int) -> SensorCorrection:
        if (level, channel_index) not in self._corrections:
            stacks = build_stacks(self.image, None, None, False)
            pair = resolve_references(load_references(self.options), stacks[0])[channel_index]
            (correction,) = attach_references([stacks[0], stacks[level]], [pair])[1].corrections
            assert correction is not None
            self._corrections[level, channel_index] = correction
        return self._corrections[level, channel_index]
