"""Frozen: what only models of formats 1 and 2 need. Their predictions depend on every value here.

They take a grid of 256 x 256 pixels, the probe features, which estimate an earlier objective at a
few settings, the summary features, and features of the fitted illumination field.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._estimation.illumination import IlluminationEstimate
from .._estimation.model_input import ModelInput
from .._estimation.sampling import SamplingConfig
from .._estimation.sampling_grid import PATCH
from .._estimation.surface_fit import find_shortest_interval
from .._image.dtypes import Array
from .._processing.tiles import TileGrid, compute_clipped_luts
from .._settings.clip_limits import slope_to_clip_limit
from .._settings.content_types import ContentPolicy
from .._utils.jit import jit_kernel
from .bands import (
    BLOCK,
    OVERVIEW_SIDE,
    BandEnergies,
    Plane,
    compute_overview,
    compute_texture_fraction,
    compute_valid_fractions,
    fill_gaps,
    measure_bands,
    resample_nearest,
)
from .forest import Forest

TERM_NAMES = ("detail", "overview", "noise", "glare", "change")

SLOPES = (1.4, 2, 3, 4.5)
NTS = (2, 4, 8)
PROBE_NAMES: tuple[str, ...] = tuple(
    f"probe_{term}_slope_{slope}_nt_{nt}" for term in TERM_NAMES for slope in SLOPES for nt in NTS
)
_MAX_BINS = 64
_MAX_NT = NTS[-1]
_TILE_INDICES = np.arange(OVERVIEW_SIDE) * _MAX_NT // OVERVIEW_SIDE
_BIN_OFFSETS = (_TILE_INDICES[:, None] * _MAX_NT + _TILE_INDICES) * _MAX_BINS
_OVERVIEW_CENTERS = np.arange(BLOCK / 2, OVERVIEW_SIDE, BLOCK) / OVERVIEW_SIDE


@dataclass(frozen=True)
class Weights:
    """The score's constants. Energies are mean squares, in levels of 0-255."""

    noise_in_structure: float  # The structure that is put down to each unit of measured noise.
    mottle_margin: float  # Haze and JPEG blocks look like faint structure, even in quiet blocks.
    strongest_mottle: float
    drawn: (
        float  # Up to this texture fraction a picture is a drawing, and from `acquired` it is not.
    )
    acquired: float
    half_visible: float
    half_glaring: float
    invisible: float
    overview: float
    lifted_noise: float
    lifted_mottle: float
    distortion: float
    glare: float
    halo: float


_PROBE_WEIGHTS = Weights(
    noise_in_structure=3 * 0.055,
    mottle_margin=1.5,
    strongest_mottle=2.5**2,
    drawn=0.18,
    acquired=0.32,
    half_visible=12.0**2,
    half_glaring=35.0**2,
    invisible=3.0**2,
    overview=0.35,
    lifted_noise=0.15,
    lifted_mottle=0.2,
    distortion=0.015,
    glare=0.7,
    halo=0.7,
)


class DetailScore:
    """Scores versions of one picture.

    `pixels` is the picture at native resolution, or a mosaic of patches of side `patch`. `frame`
    is all of it at any resolution. Both are NaN where left out.
    """

    def __init__(
        self, weights: Weights, pixels: Plane, frame: Plane, patch: int | None = None
    ) -> None:
        self._weights = weights
        filled, filled_frame = fill_gaps(pixels), fill_gaps(frame)
        self.native = measure_bands(filled, patch)
        self.overview = measure_bands(compute_overview(filled_frame))
        shares = compute_valid_fractions(pixels)
        whole = filled_frame is frame
        overview_shares = (
            np.ones_like(self.overview.noise)
            if whole
            else compute_valid_fractions(compute_overview(frame))
        )
        # A phantom hides nothing, and CLAHE could only shade its flat areas and swap their order.
        acquired = min(
            max(
                (compute_texture_fraction(filled) - weights.drawn)
                / (weights.acquired - weights.drawn),
                0,
            ),
            1,
        )

        self.area = _normalize_weights(shares)
        trusted = acquired * self.area * _compute_signal_fractions(weights, self.native, shares)
        self._doubted = self.area - trusted
        # Where little of the frame holds anything, that little is what the picture is about.
        occupied = trusted @ _compute_visibility(self.native.structure.ravel(), 2.0**2)
        self._detail = trusted / (0.5 + occupied)
        overview_trust = _compute_signal_fractions(weights, self.overview, overview_shares)
        self._overview = (
            weights.overview * acquired * _normalize_weights(overview_shares) * overview_trust
        )
        self._energy = (self.native.structure + self.native.noise).ravel() + weights.invisible

    def terms(
        self, structure: Plane, noise: Plane, wide: Plane, change: Plane, nt: float | Plane
    ) -> NDArray[np.float32]:
        """The `TERM_NAMES` of the score, from a version's energies with blocks on the last axis.

        `wide` is the structure of its overview, `change` its squared difference from the
        original.
        """
        weights = self._weights
        seen, noisy = (
            _compute_visibility(each, weights.half_visible) for each in (structure, noise)
        )
        lifted = (weights.lifted_noise * noisy + weights.lifted_mottle * seen) @ self._doubted
        energy = structure + noise
        distortion = np.log((energy + weights.invisible) / self._energy) ** 2 @ self.area
        # Strong contrast suits a few edges, but is harsh when it fills the frame.
        glare = weights.glare * (_compute_visibility(energy, weights.half_glaring) @ self.area) ** 2
        # The smaller the tiles, the more a change of level shows as a halo.
        halo = weights.halo * (1 + 0.03 * nt**2) * (change @ self.area) / 255**2
        shown = (
            seen @ self._detail,
            _compute_visibility(wide, weights.half_visible) @ self._overview,
        )
        return np.array([*shown, -lifted - weights.distortion * distortion, -glare, -halo])


def _compute_visibility(energy: Plane, half: float) -> Plane:
    return energy / (energy + half)


def _normalize_weights(shares: Plane) -> Plane:
    return shares.ravel() / (shares.sum() or 1)


def _compute_signal_fractions(weights: Weights, bands: BandEnergies, shares: Plane) -> Plane:
    """The share of each block's structure that neither noise nor mottle explains."""
    counted = np.sort(bands.structure[shares >= shares.max() / 2])
    mottle = min(float(counted[len(counted) // 4]), weights.strongest_mottle)
    explained = weights.noise_in_structure * bands.noise + (weights.mottle_margin * mottle + 0.05)
    return np.maximum(1 - explained / (bands.structure + 1e-9), 0).ravel()


def compute_probe_features(view: ModelInput) -> NDArray[np.float32]:
    """Each term's forecast gain over the window alone, in the order of `PROBE_NAMES`."""
    score = DetailScore(_PROBE_WEIGHTS, view.patches, view.thumbnail, PATCH)
    native, overview = score.native, score.overview
    maps = _compute_coarse_luts(compute_coarse_histograms(view))
    down = (view.patch_rows[::BLOCK] + BLOCK / 2) / view.shape[0]
    across = (view.patch_columns[::BLOCK] + BLOCK / 2) / view.shape[1]
    stretch, change = _predict_lut_effects(native, down, across, maps, view.bins)
    overview_stretch, _ = _predict_lut_effects(
        overview, _OVERVIEW_CENTERS, _OVERVIEW_CENTERS, maps, view.bins
    )
    terms = score.terms(
        native.structure.ravel() * stretch,
        native.noise.ravel() * stretch,
        overview.structure.ravel() * overview_stretch,
        change,
        np.array(NTS, np.float32),
    )
    return (terms[:, 1:] - terms[:, :1]).ravel()


def compute_coarse_histograms(view: ModelInput) -> NDArray[np.intp]:
    """Histograms of 8 x 8 tiles of the thumbnail."""
    bins = min(view.bins, _MAX_BINS)
    levels = (fill_gaps(resample_nearest(view.thumbnail, OVERVIEW_SIDE)) * (bins / 255.01)).astype(
        np.intp
    )
    counts = np.bincount((levels + _BIN_OFFSETS).ravel(), minlength=_MAX_NT**2 * _MAX_BINS)
    return counts.reshape(_MAX_NT, _MAX_NT, _MAX_BINS)[..., :bins]


def _compute_coarse_luts(counts: NDArray[np.intp]) -> Plane:
    """Maps of shape (slope, tile, knot), with the tiles of all `NTS` one after the other."""
    grids = [counts]
    while len(grids) < len(NTS):
        pairs = grids[0][::2] + grids[0][1::2]
        grids.insert(0, pairs[:, ::2] + pairs[:, 1::2])
    # They go through as one column of tiles, because a call costs more than its arithmetic.
    stacked = np.concatenate([grid.reshape(-1, 1, counts.shape[-1]) for grid in grids])
    column = TileGrid(stacked.shape[:2], stacked.shape[:2])
    return np.array(
        [
            compute_clipped_luts(stacked, column, slope_to_clip_limit(slope))[:, 0]
            for slope in SLOPES
        ]
    )


def _predict_lut_effects(
    bands: BandEnergies,
    down: NDArray[np.float64],
    across: NDArray[np.float64],
    maps: Plane,
    bins: int,
) -> Plane:
    """Squared slope and squared change, each by (slope, NT, block); the window alone first."""
    effects = np.zeros((2, 1 + len(SLOPES), len(NTS), bands.noise.size), np.float32)
    effects[0, 0] = 1
    # Coarse data leaves bins empty, and a slope within one bin would say nothing.
    _compute_block_effects(bands.smooth, down, across, maps, 255 / bins, effects)
    return effects


@jit_kernel
def _compute_block_effects(
    smooth: Plane,
    down: NDArray[np.float64],
    across: NDArray[np.float64],
    maps: Plane,
    least_reach: float,
    out: Plane,
) -> None:
    bins = maps.shape[2] - 1
    half = BLOCK // 2
    for block in range(len(down) * len(across)):
        row, column = block // len(across), block % len(across)
        pixels = smooth[row * half : (row + 1) * half, column * half : (column + 1) * half]
        total = squares = 0.0
        for y in range(pixels.shape[0]):
            for x in range(pixels.shape[1]):
                total += pixels[y, x]
                squares += pixels[y, x] * pixels[y, x]
        mean = total / pixels.size
        # Two levels, either side of the mean, stand for the block's pixels.
        reach = max(1.2 * max(squares / pixels.size - mean * mean, 0.0) ** 0.5, least_reach)
        low, high = max(mean - reach, 0.0) / 255, min(mean + reach, 254.999) / 255
        low_bin, high_bin = int(low * bins), int(high * bins)
        low_part, high_part = low * bins - low_bin, high * bins - high_bin

        first_tile = 0
        for grid, nt in enumerate(NTS):
            at_y = min(max(down[row] * nt - 0.5, 0.0), nt - 1.001)
            at_x = min(max(across[column] * nt - 0.5, 0.0), nt - 1.001)
            tile = first_tile + int(at_y) * nt + int(at_x)
            part_y, part_x = at_y - int(at_y), at_x - int(at_x)
            first_tile += nt * nt
            for limit in range(maps.shape[0]):
                new_low = new_high = 0.0
                for corner in range(4):
                    below, right = corner // 2, corner % 2
                    weight = (part_y if below else 1 - part_y) * (part_x if right else 1 - part_x)
                    near = tile + below * nt + right
                    start, end = maps[limit, near, low_bin], maps[limit, near, low_bin + 1]
                    new_low += weight * (start + low_part * (end - start))
                    start, end = maps[limit, near, high_bin], maps[limit, near, high_bin + 1]
                    new_high += weight * (start + high_part * (end - start))
                change = ((new_low - low) ** 2 + (new_high - high) ** 2) / 2
                out[0, limit + 1, grid, block] = ((new_high - new_low) / (high - low)) ** 2
                out[1, limit + 1, grid, block] = change * 255**2


GRID_SIDE = 256
_FLATTEN_RAMP = 0.5, 0.65  # Forest outputs at which flat-field correction starts and is complete.
# A field with a log ratio in or above this range is an object, not illumination.
_IMPLAUSIBLE_LOG_RATIO_RAMP = 1.9, 2.3
_VISIBLE_NOISE_SIGMA = 6 / 255  # As a fraction of the window.
_LEVEL_PERCENTILES = (2, 10, 30, 50, 70, 90, 98)
_BAND_PERCENTILES = (10, 50, 90)
SUMMARY_NAMES: tuple[str, ...] = (
    *(f"level_p{percent}" for percent in _LEVEL_PERCENTILES),
    "shading",
    "shading_of_dark",
    "shading_of_bright",
    *(
        f"{band}_p{percent}"
        for band in ("structure", "noise", "structure_to_noise")
        for percent in _BAND_PERCENTILES
    ),
    "log_pixels",
    "elongation",
    "bins",
    "valid_share",
)
ILLUMINATION_FEATURE_NAMES = (
    "log_ratio",
    "share_of_range",
    *(
        f"{layer}_{name}"
        for name in ("narrowing", "wide_narrowing", "width", "wide_width", "roughness")
        for layer in ("dark", "bright")
    ),
    "texture",
    "texture_spread",
    "texture_follows",
    "ratio_to_roughness",
    "unlike_a_bowl",
    "doming",
    "darkness",
    "covered",
)


def adapt_sampling(config: SamplingConfig) -> SamplingConfig:
    return config._replace(grid_side=GRID_SIDE, annotation_vote=(5, 0.5), noise_lag=1)


def compute_summary_features(model_input: ModelInput) -> NDArray[np.float64]:
    """Return the `SUMMARY_NAMES` statistics of levels, shading, structure and noise."""
    bands, valid_fractions = (
        measure_bands(fill_gaps(model_input.patches), PATCH),
        compute_valid_fractions(model_input.patches),
    )
    histograms = compute_coarse_histograms(model_input)
    bin_count = histograms.shape[-1]
    tile_cdfs = histograms.reshape(-1, bin_count).cumsum(axis=1) / histograms[0, 0].sum()
    mean_cdf = tile_cdfs.sum(axis=0) * (100 / len(tile_cdfs))
    levels = np.interp(_LEVEL_PERCENTILES, mean_cdf, np.arange(1, bin_count + 1) / bin_count)
    # The variation between tiles in the mean of all pixels, of the darkest fifth and of the
    # brightest fifth.
    tile_levels = np.array(
        [tile_cdfs, np.minimum(tile_cdfs * 5, 1), np.maximum(tile_cdfs * 5 - 4, 0)]
    ).sum(axis=2)
    shading = tile_levels.std(axis=1) / bin_count

    is_valid = valid_fractions >= valid_fractions.max() / 2
    structure, noise = np.log(np.array([bands.structure[is_valid], bands.noise[is_valid]]) + 0.05)
    sorted_energies = np.sort([structure, noise, structure - noise])
    ranks = [len(noise) * percent // 100 for percent in _BAND_PERCENTILES]

    height, width = model_input.shape
    geometry = math.log2(height * width), abs(math.log2(height / width)), model_input.bins
    return np.concatenate(
        [
            levels,
            shading,
            sorted_energies[:, ranks].ravel(),
            geometry,
            [valid_fractions.sum() / valid_fractions.size],
        ]
    )


def compute_illumination_features(estimate: IlluminationEstimate) -> Array:
    """The feature values, in the order of `ILLUMINATION_FEATURE_NAMES`."""
    surface, valid = estimate.initial_fit, estimate.valid_blocks
    layers, fitted = estimate.layers[:, valid], surface.values[valid]
    fitted = fitted - fitted.mean()
    log_ratio = 3.3 * fitted.std() + 1e-6
    # Rows: the dark and the bright layer before correction, then both after it.
    sorted_layers = np.sort(np.concatenate([layers, layers - fitted]))
    narrow, wide = (
        np.log(find_shortest_interval(sorted_layers, fraction)[1] + 2e-3)
        for fraction in (0.3, 0.75)
    )
    texture = np.log(layers[1] - layers[0] + 1e-3)
    quadratic_terms = _get_quadratic_terms(valid.shape)[:, valid.ravel()]
    coefficients = np.linalg.solve(
        quadratic_terms @ quadratic_terms.T + 1e-6 * np.eye(6), quadratic_terms @ fitted
    )
    roughness = np.log(surface.scales)
    return np.array(
        [
            log_ratio,
            log_ratio * np.exp(layers.mean()),
            *(narrow[:2] - narrow[2:]),
            *(wide[:2] - wide[2:]),
            *(narrow[2:] - roughness),
            *(wide[2:] - roughness),
            *roughness,
            texture.mean(),
            texture.std(),
            np.clip(texture @ fitted / (fitted @ fitted + 1e-9), -4, 4),
            np.log(log_ratio) - roughness.min(),
            (fitted - coefficients @ quadratic_terms).std() / log_ratio,
            (coefficients[3] + coefficients[4]) / log_ratio,
            sorted_layers[1, -1 - len(fitted) // 20] - sorted_layers[0, len(fitted) // 20],
            valid.mean(),
        ]
    )


@lru_cache(maxsize=8)
def _get_quadratic_terms(shape: tuple[int, ...]) -> Array:
    """Return (1, y, x, y * y, x * x, y * x) at each block, with shape (6, block count)."""
    y, x = (
        coordinates.ravel()
        for coordinates in np.meshgrid(
            *(np.linspace(-1, 1, length) for length in shape), indexing="ij"
        )
    )
    return np.array([np.ones_like(y), y, x, y * y, x * x, y * x])


def compute_hold_weight(
    min_gain: float,
    surface: NDArray[np.float64],
    held_surface: NDArray[np.float64],
    noise: Sequence[float],
) -> float:
    """Return the weight in [0, 1] of `held_surface`, the scores with `hold_noise` enabled."""
    # Limiting noise amplification costs time and fine detail, so faint noise requires a much
    # larger score advantage.
    faintness = max(_VISIBLE_NOISE_SIGMA / max(math.hypot(*noise) / math.sqrt(2), 1e-9), 1)
    margin = max(min_gain, 0.01 * abs(surface.max())) * faintness**4
    advantage = (held_surface.max() - surface.max()) / (margin + 1e-12)
    # The weight rises gradually, so that the clip limit is continuous.
    return min(max((advantage - 0.7) / 2, 0.0), 1.0)


def compute_flatten_fraction(forest: Forest, estimate: IlluminationEstimate) -> float:
    if estimate.valid_blocks.sum() < 64:
        return 0.0
    features = compute_illumination_features(estimate)
    plausibility = np.interp(features[0], _IMPLAUSIBLE_LOG_RATIO_RAMP, (1, 0))
    score = forest.predict(features[None])[0, 0]
    return round(float(np.interp(score, _FLATTEN_RAMP, (0, 1)) * plausibility), 3)


def get_content_policy(content_type: str) -> ContentPolicy:
    """Return the policy of these models, which treated only CT as quantitative."""
    if content_type == "graphic":
        return ContentPolicy(flatten=False, hold_noise=False)
    if content_type == "ct":
        return ContentPolicy(clahe=False, flatten=False)
    return ContentPolicy(flatten=content_type not in ("radiograph", "ultrasound"))
