"""The photometric interpretation of TIFF samples: conversion to intensity or RGB(A)."""

from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ..._image.array_adapters import is_lazy
from ..._image.colors import WHITE
from ..._image.picture import Picture, apply_orientation
from .._channels import add_channel_metadata
from .._limits import check_size

_RGB_PLUS_EXTRA_COLORS = ("#ff0000", "#00ff00", "#0000ff", WHITE)


def apply_photometric(path: Path, image: Picture, series: Any) -> Picture:
    """Convert the stored samples to intensity, or to RGB(A) on a last axis S."""
    page = series.keyframe
    photometric = page.photometric
    if image.data.dtype == bool:
        image = image.mapped(lambda level: level.astype(np.uint8) * np.uint8(255))
    elif photometric == PHOTOMETRIC.PALETTE and _is_indexed_color(series):
        palette = page.colormap.T
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return _apply_palette(image, palette)
    # ImageJ uses MINISWHITE for an inverting LUT, as on binary masks, so its values are kept.
    if photometric == PHOTOMETRIC.MINISWHITE and series.kind != "imagej":
        white = 255 if page.bitspersample == 1 else 2**page.bitspersample - 1
        max_value = image.data.dtype.type({"u": white, "i": -1}.get(image.data.dtype.kind, 1))
        image = image.mapped(lambda level: max_value - level)
    if "S" not in image.axes:
        is_imagej = series.kind == "imagej"
        return (
            _apply_imagej_calibration(image, series.parent.imagej_metadata) if is_imagej else image
        )
    sample_count = image.size("S")
    interleaved = image.arranged(image.axes.replace("S", "") + "S")
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG, 33003, 33005)
    if photometric == PHOTOMETRIC.SEPARATED and sample_count >= 4:
        return interleaved.mapped(_cmyk_to_rgb)
    if photometric == PHOTOMETRIC.YCBCR and not is_jpeg:
        return _ycbcr_to_rgb(interleaved, page)
    if photometric == PHOTOMETRIC.CIELAB:
        # Undo Pillow's orientation, which the caller applies. Only 6 and 8 are not self-inverse.
        orientation = page.tags.valueof("Orientation", 1)
        return apply_orientation(
            _convert_cielab(path, interleaved), {6: 8, 8: 6}.get(orientation, orientation)
        )
    if photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and sample_count <= 4:
        if sample_count == 4 and page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
            # The fourth sample is data, such as infrared, and not alpha.
            return add_channel_metadata(
                _relabel_samples_as_channels(image), colors=_RGB_PLUS_EXTRA_COLORS
            )
        # Scanning microscopes store their detectors as RGB planes.
        if series.kind != "lsm":
            return interleaved
    elif sample_count == 2 and any(page.extrasamples):  # Gray with alpha.
        return interleaved.mapped(lambda level: level[..., [0, 0, 0, 1]])
    return _relabel_samples_as_channels(image)


def _relabel_samples_as_channels(image: Picture) -> Picture:
    letter = next(letter for letter in "CQPR" if letter not in image.axes)
    return image.relabelled(image.axes.replace("S", letter))


def _apply_imagej_calibration(image: Picture, imagej_metadata: dict[str, Any]) -> Picture:
    """Apply ImageJ's linear value calibration, which is also how it stores signed integers."""
    offset, slope = imagej_metadata.get("c0", 0), imagej_metadata.get("c1", 1)
    if imagej_metadata.get("cf") != 0 or slope <= 0 or (offset, slope) == (0, 1):
        return image
    if (offset, slope) == (-(2**15), 1) and image.data.dtype == np.uint16:
        return image.mapped(lambda level: (level ^ np.uint16(2**15)).view(np.int16))
    return image.mapped(lambda level: level.astype(np.float32) * slope + offset)


def _is_indexed_color(series: Any) -> bool:
    """Return whether the palette holds the image's colors. A smooth one is only a display LUT."""
    palette = series.keyframe.colormap
    # Zeiss SmartSEM replaces some entries of its gray ramp with annotation colors.
    if palette is None or series.kind in ("ome", "lsm") or series.parent.is_sem:
        return False
    if series.kind == "imagej":
        return bool(series.parent.imagej_metadata.get("8bitcolor"))
    used = palette[:, : np.flatnonzero(palette.any(axis=0)).max(initial=1) + 1].astype(float)
    steps = np.diff(used)
    is_coarse = np.percentile(np.abs(steps).max(axis=0), 75) > used.max() / 20
    # A photograph's palette may be sorted into small steps, but these often reverse direction.
    reversals = (steps[:, 1:] * steps[:, :-1]).sum(axis=0) < 0
    return bool(is_coarse or reversals.sum() > reversals.size / 10)


def _apply_palette(image: Picture, palette: Any) -> Picture:
    def map_indices(level: Any) -> Any:
        if not is_lazy(level):
            return palette[level]
        chunks = (*level.chunks, (3,))
        return level.map_blocks(
            map_indices, new_axis=level.ndim, chunks=chunks, dtype=palette.dtype
        )

    if "S" in image.axes:  # Indices with alpha.
        interleaved = image.arranged(image.axes.replace("S", "") + "S")
        return interleaved.mapped(
            lambda samples: np.concatenate([map_indices(samples[..., 0]), samples[..., 1:]], -1)
        )
    data, *smaller_levels = map(map_indices, image.levels)
    return Picture(data, image.axes + "S", smaller_levels=tuple(smaller_levels))


def _cmyk_to_rgb(cmyk: Any) -> Any:
    max_value = np.float32(np.iinfo(cmyk.dtype).max)
    rgb = (max_value - cmyk[..., :3]) * (1 - cmyk[..., 3:4] / max_value)
    return rgb.round().astype(cmyk.dtype)


def _ycbcr_to_rgb(image: Picture, page: Any) -> Picture:
    if image.data.dtype != np.uint8 or image.size("S") != 3:
        raise ValueError(
            "YCbCr must have 3 uint8 samples; "
            f"got {image.size('S')} of {image.data.dtype}. Save it as RGB."
        )
    fractions = page.tags.valueof("ReferenceBlackWhite", (0, 1, 255, 1, *(128, 1, 255, 1) * 2))
    black, white = np.divide(fractions[::2], fractions[1::2]).reshape(3, 2).T
    gain = np.array([255, 127, 127]) / (white - black)
    to_rgb = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])  # By BT.601.
    return image.mapped(
        lambda level: ((level - black) * gain @ to_rgb).round().clip(0, 255).astype(np.uint8)
    )


def _convert_cielab(path: Path, image: Picture) -> Picture:
    from PIL import TiffImagePlugin

    if image.axes != "YXS" or image.smaller_levels:
        raise ValueError("CIELAB stacks and pyramids are not supported; save the image as RGB")
    check_size(image.data.shape, image.data.dtype)
    with TiffImagePlugin.TiffImageFile(path) as pil_image:
        return Picture(np.array(pil_image.convert("RGB")), "YXS")
