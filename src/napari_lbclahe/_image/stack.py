"""Validation of input images and masks, and their conversion to one `ImageStack` per level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .array_adapters import (
    ArrayLike,
    as_array,
    as_dask,
    get_named_axes,
    get_tensor_spacing,
    infer_tensor_axes,
    is_lazy,
    is_masked,
    is_tensor,
)
from .axes import Layout, get_layout
from .calibration import SensorCorrection
from .dtypes import check_dtype
from .multiscale import check_pyramid, compute_nearest_indices, is_image_list
from .picture import Picture

type ImageLike = Picture | ArrayLike | Sequence[ArrayLike]

# A pyramid's tile LUTs and overview come from the level nearest to this pixel count.
REFERENCE_LEVEL_PIXELS = 2**21


@dataclass(frozen=True)
class ImageStack:
    """One image or pyramid level in canonical axis order. Its arrays are all numpy or all dask.

    Attributes
    ----------
    data
        Of shape (channel, *series, *spatial), plus a samples axis for RGB(A).
    mask
        Non-zero at valid pixels. It has no samples axis, and length 1 on broadcast axes.
    input_mask
        The mask of a masked array, in the image's own axis order, to attach to the result.
    picture
        The file metadata, if the input was a `Picture`.
    spacing
        The spacing along each image axis, if the input was a tensor with an affine.
    plane_gains
        Each channel's per-plane normalization (`even_series`), cached because estimating it reads
        every plane.
    opaque_alpha
        For RGBA that changes dtype: the alpha value of full opacity.
    corrections
        Each channel's correction by reference images, which `get_pixels` applies; or empty.
    applicability
        For each channel, None or the factors of `restrict_settings` for each plane or volume, of
        shape (*series, 5); or empty.
    only_channel
        ``data[0]`` if the image has no channel axis, without a dask task to add it and one to
        remove it for each chunk.
    """

    data: Any
    mask: Any
    layout: Layout
    input_mask: Any = None
    picture: Picture | None = None
    spacing: tuple[float, ...] | None = None
    plane_gains: dict[int, Any] = field(default_factory=dict)
    opaque_alpha: float = 1.0
    corrections: tuple[SensorCorrection | None, ...] = ()
    applicability: tuple[Any, ...] = ()
    only_channel: Any = None

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.data)

    @property
    def block_bytes(self) -> int:
        """The size of one plane, or of one volume if the layout is volumetric."""
        shape = self.data.shape[1 + len(self.layout.series_axes) :]
        return math.prod(shape) * self.data.dtype.itemsize

    def get_pixels(self, index: tuple[int, ...]) -> Any:
        """Return ``data[index]``, corrected by any references. `index` starts with the channel."""
        correction = self.corrections and self.corrections[index[0]]
        pixels = self.data[index] if self.only_channel is None else self.only_channel[index[1:]]
        return correction.apply(pixels) if correction else pixels

    def get_spatial_spacing(self, spacing: Sequence[float] | None) -> tuple[float, ...]:
        """Return the pixel size along each spatial axis, from `spacing` or else from the image."""
        if spacing is None and self.picture is not None:
            spacing = self.picture.voxel_size[-len(self.layout.spatial_axes) :]
            return tuple(size or 1.0 for size in spacing)
        return self.layout.get_spatial_spacing(self.spacing if spacing is None else spacing)

    def broadcast_mask(self) -> Any:
        """Return the mask broadcast to the shape of `data` without samples, or None."""
        shape = self.data.shape[: self.data.ndim - len(self.layout.sample_axes)]
        return None if self.mask is None else np.broadcast_to(self.mask, shape)


def build_stacks(
    image: ImageLike, axes: str | None = None, mask: Any = None, volumetric: bool = False
) -> list[ImageStack]:
    """Validate any input of the public functions, and return a stack for each pyramid level."""
    levels = get_levels(image)
    if axes is None:
        largest = get_largest_level(image)
        axes = infer_tensor_axes(largest) if is_tensor(largest) else get_declared_axes(image)
    stacks = build_level_stacks(levels, axes, mask, volumetric)
    if is_tensor(image):
        return [replace(stacks[0], spacing=get_tensor_spacing(image))]
    if isinstance(image, Picture):
        return [replace(stack, picture=image) for stack in stacks]
    return stacks


def get_declared_axes(image: ImageLike) -> str | None:
    """Return the axes that the metadata of `image` declares, or None."""
    return image.axes if isinstance(image, Picture) else get_named_axes(image)


def get_largest_level(image: Any) -> Any:
    return image[0] if is_image_list(image) else image


def get_shape(image: Any) -> tuple[int, ...]:
    """Return the shape of the largest level."""
    return get_levels(get_largest_level(image))[0].shape


def get_levels(image: Any) -> list[Any]:
    """Return the validated levels, largest first, as numpy or dask arrays. Most images have one."""
    if isinstance(image, list | tuple) and any(isinstance(item, Picture) for item in image):
        raise ValueError("image is a list of pictures. For separate images use enhance_each.")
    raw_levels = (
        image.levels if isinstance(image, Picture) else image if is_image_list(image) else [image]
    )
    levels = [as_array(level) for level in raw_levels]
    for level in levels:
        check_dtype(level.dtype)
        if level.ndim < 2:
            raise ValueError(f"image must have 2 or more axes; got shape {level.shape}.")
        if not math.prod(level.shape) > 0:
            raise ValueError(f"image is empty, or of unknown size; got shape {level.shape}.")
    if not isinstance(image, Picture):  # Levels that a file declares are trusted.
        check_pyramid(levels)
    return levels


def build_level_stacks(
    levels: list[Any], axes: str | None, mask: Any, volumetric: bool
) -> list[ImageStack]:
    """Return a stack for each level. `mask` is a pyramid too, or matches the largest level."""
    base_layout = get_layout(levels[0].shape, axes, volumetric)
    if isinstance(mask, Picture):
        mask = (
            mask.arranged(base_layout.axes) if set(mask.axes) <= set(base_layout.axes) else mask
        ).data
    masks = list(mask) if len(levels) > 1 and is_image_list(mask) else [mask]
    masks = [None if item is None else as_array(item) for item in masks]
    any_lazy = any(map(is_lazy, levels + masks))
    if len(masks) not in (1, len(levels)):
        raise ValueError(f"The pyramid has {len(levels)} levels, but its mask has {len(masks)}.")
    stacks = []
    for index, level in enumerate(levels):
        layout = get_layout(level.shape, base_layout.axes, volumetric) if index else base_layout
        if layout.channel_count != base_layout.channel_count:
            raise ValueError(
                f"All pyramid levels must have the same channels: level {index} has "
                f"{layout.channel_count}; expected {base_layout.channel_count}."
            )
        if index < len(masks):
            valid = None if mask is None else _align_mask(masks[index], layout)
        else:
            valid = (
                None
                if mask is None
                else _downscale_mask(_align_mask(masks[0], base_layout), layout)
            )
        stacks.append(_build_stack(level, valid, layout, any_lazy))
    return stacks


def _build_stack(level: Any, valid: Any, layout: Layout, any_lazy: bool) -> ImageStack:
    input_mask = None
    if is_masked(level):
        if not is_lazy(level):
            input_mask, level = np.asarray(np.ma.getmaskarray(level)), np.asarray(level.data)
        else:
            import dask.array as da

            input_mask, level = da.ma.getmaskarray(level), da.ma.getdata(level)
        unmasked = _align_mask(~input_mask, layout)
        valid = unmasked if valid is None else np.logical_and(valid, unmasked)
    if any_lazy:
        level, valid = as_dask(level), None if valid is None else as_dask(valid)
    if valid is not None:
        valid = layout.to_canonical_order(valid)
        valid = valid[..., 0] if layout.sample_axes else valid
    only_channel = None if layout.channel_axes else layout.sort_axes(level)
    data = layout.to_canonical_order(level)
    return ImageStack(data, valid, layout, input_mask, only_channel=only_channel)


def _align_mask(mask: Any, layout: Layout) -> Any:
    """Return `mask` with all of the image's axes, of length 1 for samples and broadcast axes."""
    if mask.dtype.kind not in "buif":
        raise TypeError(f"mask must contain booleans or numbers; got dtype {mask.dtype.name}.")
    mask = np.ma.filled(mask, 0) if np.ma.isMaskedArray(mask) else mask
    all_axes = list(range(len(layout.axes)))
    non_sample_axes = [axis for axis in all_axes if axis not in layout.sample_axes]
    plane_axes = layout.spatial_axes[-2:]
    candidate_axes = (
        all_axes,
        non_sample_axes,
        sorted(plane_axes),
        [axis for axis in non_sample_axes if layout.axes[axis] in "ZYX"],
        [axis for axis in non_sample_axes if axis not in layout.channel_axes],
        non_sample_axes[-mask.ndim :],
    )
    for axes in candidate_axes:
        if len(axes) == mask.ndim and set(plane_axes) <= set(axes):
            lengths = zip(axes, mask.shape, strict=True)
            if all(
                length == layout.shape[axis] or (length == 1 and axis not in plane_axes)
                for axis, length in lengths
            ):
                mask = mask[tuple(slice(None) if axis in axes else None for axis in all_axes)]
                if any(mask.shape[axis] > 1 for axis in layout.sample_axes):
                    return mask.all(axis=layout.sample_axes, keepdims=True)
                return mask
    raise ValueError(
        f"A mask of shape {mask.shape} does not fit an image of shape {layout.shape} "
        f"({layout.axes}). Give it the shape of the image, of one volume or of one plane."
    )


def _downscale_mask(mask: Any, layout: Layout) -> Any:
    """Resize a result of `_align_mask` to a smaller pyramid level, by nearest neighbor."""
    for axis, length in enumerate(layout.shape):
        if mask.shape[axis] not in (1, length):
            mask = mask[
                (slice(None),) * axis + (compute_nearest_indices(length, mask.shape[axis]),)
            ]
    return mask


def select_reference_level(stacks: list[ImageStack]) -> ImageStack:
    """Return the level whose pixel count is nearest to `REFERENCE_LEVEL_PIXELS`, by ratio."""
    return min(
        stacks,
        key=lambda stack: abs(
            math.log(math.prod(stack.layout.spatial_shape) / REFERENCE_LEVEL_PIXELS)
        ),
    )


def get_plane_gains(stacks: list[ImageStack], channel: int, level: ImageStack) -> Any:
    """Return the reference level's cached gain and offset for each plane of `level`."""
    gains = select_reference_level(stacks).plane_gains[channel]
    for axis, length in enumerate((level.layout.series_shape + level.layout.spatial_shape)[:-2]):
        gains = gains.take(compute_nearest_indices(length, gains.shape[axis]), axis)
    return gains
