"""Matching masks and reference images to their images, by name and by orientation."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from .._image.picture import Picture
from .._image.units import convert_unit
from . import find_images
from ._registry import split_name

MASK_NAME_SUFFIXES = ("_mask", "_masks", "_label", "_labels", "_reference", "_ref")


def strip_format_suffix(name: Path) -> Path:
    """Return the path without its format's suffix.

    >>> strip_format_suffix(Path("day 1/a.ome.tif")).as_posix()
    'day 1/a'
    """
    return name.parent / split_name(name.name)[0]


def match_by_name(
    names: Iterable[Path], directory: Path, files: Iterable[Path] | None = None
) -> list[list[Path]]:
    """Return the candidate files for each image name. Callers expect exactly one.

    `day1/a.tif` is matched by `day1/a`, or else by `a`, in any format and with or without one of
    `MASK_NAME_SUFFIXES`. `files` are below `directory`, and default to all of its images.
    """
    by_stem = defaultdict(list)
    for file in find_images(directory) if files is None else files:
        by_stem[strip_format_suffix(file.relative_to(directory))].append(file)
    stems = [strip_format_suffix(name) for name in names]
    all_stems = set(stems)

    def find_candidates(stem: Path, base_name: Path) -> list[Path]:
        # A file that is named after another image belongs to that image.
        if base_name != stem and base_name in all_stems:
            return []
        suffixed_names = (Path(f"{base_name}{suffix}") for suffix in MASK_NAME_SUFFIXES)
        candidates = [
            base_name,
            *(candidate for candidate in suffixed_names if candidate not in all_stems),
        ]
        return [file for candidate in candidates for file in by_stem.get(candidate, ())]

    return [find_candidates(stem, stem) or find_candidates(stem, Path(stem.name)) for stem in stems]


def reorient_mask(mask: Picture, image: Picture) -> Picture:
    """Return `mask` in the voxel order of `image`, if they differ by flips or axis order."""
    if mask.affine is None or image.affine is None or _has_same_orientation(mask, image):
        return mask
    scale = convert_unit(1.0, image.unit("X"), mask.unit("X"))
    to_mask = np.linalg.pinv(mask.affine) @ np.diag([scale, scale, scale, 1]) @ image.affine
    # Each of the image's X, Y and Z is parallel or antiparallel to one axis of the mask.
    mask_axes = np.abs(to_mask[:3, :3]).argmax(axis=0)
    is_flipped = to_mask[mask_axes, range(3)] < 0
    sizes = np.array([image.size(axis) for axis in "XYZ"])
    corners = np.array(list(product(*((0, size - 1) for size in sizes))))
    mask_corners = (corners @ to_mask[:3, :3].T + to_mask[:3, 3])[:, mask_axes]
    letters = "".join("XYZ"[axis] for axis in mask_axes)
    # A mask with a placeholder affine does not overlay the image, and must not be flipped.
    if (
        len(set(letters)) < 3
        or [mask.size(letter) for letter in letters] != list(sizes)
        or np.abs(mask_corners - np.where(is_flipped, sizes - 1 - corners, corners)).max() > 0.5
    ):
        raise ValueError(
            "the mask has another orientation than the image and is on another grid; "
            "resample it to the grid of the image"
        )
    other_axes = "".join(axis for axis in mask.axes if axis not in "XYZ")
    data = replace(mask, smaller_levels=()).arranged(other_axes + letters[::-1]).data
    flip_slices = (slice(None, None, -1 if flip else 1) for flip in is_flipped[::-1])
    reoriented = Picture(data[(..., *flip_slices)], other_axes + "ZYX")
    return reoriented if "Z" in image.axes else reoriented.arranged(other_axes + "YX")


def _has_same_orientation(mask: Picture, image: Picture) -> bool:
    mask_basis, image_basis = (item.affine[:3, :3] for item in (mask, image))
    cosines = (
        (mask_basis * image_basis).sum(axis=0)
        / np.linalg.norm(mask_basis, axis=0)
        / np.linalg.norm(image_basis, axis=0)
    )
    return bool((cosines[: 3 if mask.size("Z") > 1 else 2] > 0.99).all())
