"""A slow, direct implementation of CLAHE, against which the kernels are tested."""

import itertools

import numpy as np


def apply_window(image, window):
    """Map `image` to [0, 1]. With `window.shoulder`, values above 0.85 are compressed smoothly."""
    normalized = np.maximum(0, (image.astype(np.float64) - window.low) / (window.high - window.low))
    if not window.shoulder:
        return np.minimum(normalized, 1)
    excess = np.maximum(0, normalized - 0.85)
    return np.minimum(normalized, 0.85) + excess * 0.15 / (excess + 0.15)


def clip_histogram(fractions, limit):
    """Clip `fractions` at `limit`, and redistribute the excess so that they sum to 1."""
    low, high = 0.0, 1.0
    for _ in range(50):
        offset = (low + high) / 2
        low, high = (
            (offset, high) if np.minimum(fractions + offset, limit).sum() < 1 else (low, offset)
        )
    return np.minimum(fractions + offset, limit)


def apply_clahe(image, window, clip_limit, tiles, mask=None):
    """Enhance a grayscale plane or volume. Return floats in [0, 1]."""
    normalized, bin_count = apply_window(image, window), window.bins
    valid = np.isfinite(image) & (True if mask is None else mask)
    if window.padding is not None:
        valid &= image > window.padding
    tiles = np.minimum(tiles, image.shape)
    histograms, areas = np.zeros((*tiles, bin_count)), np.zeros(tiles)
    for tile in np.ndindex(*tiles):
        tile_slices = tuple(
            slice(i * length // tile_count, (i + 1) * length // tile_count)
            for i, length, tile_count in zip(tile, image.shape, tiles, strict=True)
        )
        index = np.minimum(
            (normalized[tile_slices][valid[tile_slices]] * bin_count + 1e-9).astype(int),
            bin_count - 1,
        )
        histograms[tile], areas[tile] = (
            np.bincount(index, minlength=bin_count),
            normalized[tile_slices].size,
        )

    luts = np.zeros((*tiles, bin_count + 1))
    for tile in np.ndindex(*tiles):
        neighborhood = (
            histograms[tuple(slice(max(i - 1, 0), i + 2) for i in tile)]
            .reshape(-1, bin_count)
            .sum(0)
        )
        neighborhood = (
            neighborhood / neighborhood.sum()
            if neighborhood.any()
            else np.full(bin_count, 1 / bin_count)
        )
        fractions = (
            histograms[tile] + (areas[tile] - histograms[tile].sum()) * neighborhood
        ) / areas[tile]
        luts[tile][1:] = np.cumsum(clip_histogram(fractions, (1 + 255 * clip_limit) / bin_count))

    positions = [
        np.clip((index + 0.5) * tile_count / length - 0.5, 0, tile_count - 1)
        for index, length, tile_count in zip(
            np.indices(image.shape), image.shape, tiles, strict=True
        )
    ]
    bin_index = np.minimum(np.nan_to_num(normalized * bin_count).astype(int), bin_count - 1)
    result = np.zeros(image.shape)
    for corner in itertools.product((0, 1), repeat=image.ndim):
        tile, weight = [], 1
        for position, side, tile_count in zip(positions, corner, tiles, strict=True):
            tile.append(np.minimum(position.astype(int) + side, tile_count - 1))
            weight = weight * (position % 1 if side else 1 - position % 1)
        start, end = luts[(*tile, bin_index)], luts[(*tile, bin_index + 1)]
        result += weight * (start + (end - start) * (normalized * bin_count - bin_index))
    return result if mask is None else np.where(mask, result, normalized)


def apply_color(rgb, enhanced, window):
    """Return RGB in [0, 1], given the `enhanced` intensity."""
    rgb = rgb.astype(np.float64)
    mean, target = rgb.mean(-1), window.colour_gain * enhanced
    floor = np.minimum(
        window.low if window.colour_floor is None else window.colour_floor, rgb.min(-1)
    )
    with np.errstate(all="ignore"):
        chroma_gain = np.minimum(target / (mean - floor), (1 - target) / (rgb.max(-1) - mean))
    chroma_gain[np.ptp(rgb, axis=-1) == 0] = 0
    return target[..., None] + chroma_gain[..., None] * (rgb - mean[..., None])
