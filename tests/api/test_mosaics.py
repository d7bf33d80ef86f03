"""Detecting a stitched mosaic, removing its tile pattern, and not amplifying what remains."""

import itertools
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
import tifffile
from mosaics import compute_pattern_ratio, make_tile_grid
from scipy.ndimage import gaussian_filter
from skimage import data
from synthetic import make_cells

import napari_lbclahe as lb
from napari_lbclahe._estimation import parameters, plane_selection, sampling
from napari_lbclahe._estimation.applicability import estimate_field_weight
from napari_lbclahe._estimation.illumination import estimate_illumination
from napari_lbclahe._estimation.mosaic_detection import detect_tile_period
from napari_lbclahe._estimation.plane_selection import sample_channels
from napari_lbclahe._estimation.sampling import sample_plane
from napari_lbclahe._image import phantoms
from napari_lbclahe._image.stack import build_stacks
from napari_lbclahe._processing.illumination import compute_gain_increments

SHAPE = 600, 640
ADVICE = "tiles before stitching"


@cache
def get_specimen():
    return make_cells(SHAPE, peak=1000) + np.uint16(400)


def make_mosaic(tile_counts=(7, 8), falloff=0.3, seed=0, offset=100, **grid_options):
    """Return the shaded image, the unshaded image and the grid."""
    grid = make_tile_grid(SHAPE, tile_counts, falloff, np.random.default_rng(seed), **grid_options)
    shaded = (get_specimen() * grid.shading + offset).astype(np.uint16)
    return shaded, get_specimen() + np.uint16(offset), grid


def measure_ratio(shaded, uniform, grid):
    settings = lb.predict(shaded)
    channel = settings.channels[0]
    field = channel.field and replace(channel.field, rows=(0, 0), columns=(0, 0))
    without_profiles = replace(settings, channels=[replace(channel, field=field)])
    result = lb.apply(shaded, settings, dtype="float32")
    expected = lb.apply(uniform, without_profiles, dtype="float32")
    return compute_pattern_ratio(result - expected, shaded, uniform, grid)


def make_empty_mosaic(stagger):
    """Return tiles without a specimen, whose middle rows are shifted by `stagger` pixels."""
    shading = make_tile_grid(SHAPE, (8, 8), 0.3, np.random.default_rng(4), 0, 0).shading
    shading[150:450] = np.roll(shading[150:450], round(stagger), axis=1)
    return np.random.default_rng(0).poisson(3000 * shading)


def make_staggered_mosaic():
    _, uniform, grid = make_mosaic(seed=2, offset=0)
    for array in grid:
        array[170:430] = np.roll(array[170:430], 20, axis=1)
    return (uniform * grid.shading).astype(np.uint16), uniform, grid


def compute_row_gains(image):
    """Return the gains of the row profile down the middle column."""
    field = replace(lb.predict(image).channels[0].field, smooth=((0, 0), (0, 0)), columns=(0, 0))
    return compute_gain_increments(field, 1.0, np.arange(SHAPE[0]), np.array([320]), SHAPE)


def measure_shear(seams):
    return -np.median([np.polyfit(*np.transpose(seam), 1)[0] for seam in seams])


def is_mosaic(image):
    planes = sample_channels(build_stacks(image, None, None))[0].planes
    return estimate_illumination(planes).mosaic is not None


def make_wells(radius, contrast=600.0):
    y, x = np.ogrid[:900, :1200]
    wells = np.hypot(y % 150 - 75, x % 150 - 75) < radius
    return np.random.default_rng(0).poisson(300 + contrast * wells)


def test_tile_pattern_is_weaker_than_in_linear_stretch():
    ratios = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        row_count = rng.integers(5, 14)
        tile_counts = row_count, row_count + seed % 2
        falloff, offset = rng.uniform(0.2, 0.5), rng.integers(400)
        mosaic = make_mosaic(tile_counts, falloff, seed, offset, one_sided=seed % 3 == 0)
        ratios.append(measure_ratio(*mosaic))
    assert max(ratios) < 1
    assert np.median(ratios) < 0.5


@pytest.mark.parametrize(("side", "tile_count"), [(3200, 20), (4200, 28)])
def test_large_mosaic_with_many_tiles_is_corrected(side, tile_count):
    grid = make_tile_grid((side, side), (tile_count,) * 2, 0.3, np.random.default_rng(side))
    specimen = np.pad(get_specimen(), [(0, side - length) for length in SHAPE], "reflect")
    assert measure_ratio((specimen * grid.shading).astype(np.uint16), specimen, grid) < 0.8


@pytest.mark.parametrize("has_pyramid", [False, True])
def test_plane_sampled_in_spans_is_corrected(monkeypatch, has_pyramid):
    monkeypatch.setattr(sampling, "HUGE_PIXELS", 500**2)
    monkeypatch.setattr(sampling, "SPAN_LENGTH", 16)
    shaded, uniform, grid = make_mosaic()
    assert measure_ratio(shaded, uniform, grid) < 0.8
    if has_pyramid:
        monkeypatch.setattr(plane_selection, "MAX_OVERVIEW_PIXELS", 500**2)
    levels = [shaded, shaded[::2, ::2]][: 1 + has_pyramid]
    lazy_levels = [da.from_array(level, 200) for level in levels]
    fields = [
        lb.predict(image if has_pyramid else image[0]).channels[0].field
        for image in (levels, lazy_levels)
    ]
    assert np.ptp(fields[0].rows) > 0.1 and fields[0].rows == fields[1].rows


@pytest.mark.parametrize("tile_count", [3, 4, 5, 6, 8])
@pytest.mark.parametrize("seed", range(3))
def test_steps_on_bright_specimen_are_removed(seed, tile_count):
    grid = make_tile_grid(
        SHAPE, (tile_count,) * 2, 0.4, np.random.default_rng(seed), one_sided=True
    )
    specimen = 3000 - get_specimen() // 2
    shaded = (specimen * grid.shading).astype(np.uint16)
    assert measure_ratio(shaded, specimen, grid) < 0.7
    np.testing.assert_array_equal(lb.apply(shaded, lb.predict(shaded)), lb.enhance(shaded))


@pytest.mark.parametrize("row", [200, 330, 410])
def test_straight_edge_of_specimen_is_not_corrected(row):
    shaded = make_mosaic()[0]
    layered = np.where(np.arange(SHAPE[0])[:, None] < row, shaded, shaded // 2)
    actual, expected = (compute_row_gains(image) for image in (layered, shaded))
    np.testing.assert_allclose(actual, expected, atol=0.25 * np.ptp(expected))


def test_shared_tile_pattern_applies_only_to_planes_that_show_it():
    shaded, uniform, _ = make_mosaic((5, 5), one_sided=True)
    field = lb.predict(shaded).channels[0].field
    weights = [estimate_field_weight(sample_plane(x).grid, SHAPE, field) for x in (shaded, uniform)]
    assert weights == [1, 0]


def test_overestimated_profiles_apply_in_full():
    shaded = make_mosaic()[0]
    field = lb.predict(shaded).channels[0].field
    rows, columns = (1.4 * np.array(profile) for profile in (field.rows, field.columns))
    overestimate = replace(field, rows=rows, columns=columns)
    assert estimate_field_weight(sample_plane(shaded).grid, SHAPE, overestimate) == 1


def test_field_recovers_sheared_shading():
    shaded, uniform, grid = make_mosaic(seed=4, jitter=0)
    field = lb.predict(np.random.default_rng(0).poisson(3000 * grid.shading)).channels[0].field
    expected = np.tan(np.radians(np.random.default_rng(4).uniform(-2, 2, 2)))
    shear = measure_shear(field.row_seams), measure_shear(field.column_seams)
    np.testing.assert_allclose(shear, expected * np.divide(SHAPE[::-1], SHAPE), atol=0.005)
    assert measure_ratio(shaded, uniform, grid) < 0.3


def test_staggered_pattern_is_reported_and_not_amplified():
    mosaic = make_staggered_mosaic()
    assert lb.predict(mosaic[0]).channels[0].has_tile_pattern
    assert measure_ratio(*mosaic) < 1


def test_stored_sheared_field_renders_chunks_like_whole_image():
    shaded = make_mosaic()[0]
    settings = lb.predict(shaded)
    field = settings.channels[0].field
    assert all(round(measure_shear(seams), 4) for seams in (field.row_seams, field.column_seams))
    chunked = lb.apply(da.from_array(shaded, chunks=250), lb.Settings.from_json(settings.to_json()))
    np.testing.assert_array_equal(chunked, lb.apply(shaded, settings))


def test_masked_mosaic_is_corrected():
    y, x = np.ogrid[: SHAPE[0], : SHAPE[1]]
    field = lb.predict(make_mosaic()[0], mask=np.hypot(y - 300, x - 320) < 330).channels[0].field
    assert np.ptp(field.rows) > 0.1


def test_pattern_of_one_gray_level_is_reported(corpus):
    image = lb.io.read(corpus / "awkward/shading/mosaic_faint_tiles.png")
    channel = lb.predict(image).channels[0]
    assert channel.has_tile_pattern and channel.clip_limit == 0


@pytest.mark.parametrize("command", ["predict", "enhance"])
def test_command_prints_advice_only_for_remaining_pattern(tmp_path, run_command, command):
    for name, stagger in ("regular", 0), ("staggered", 20):
        tifffile.imwrite(tmp_path / f"{name}.tif", make_empty_mosaic(stagger).astype(np.uint16))
    output = ["-o", tmp_path / "output"] if command == "enhance" else []
    result = run_command(command, *sorted(tmp_path.glob("*.tif")), *output)
    (line,) = (line for line in result.output.splitlines() if ADVICE in line)
    assert "staggered.tif" in line


@pytest.mark.parametrize("contrast", [600.0, -200.0])
@pytest.mark.parametrize("radius", [20, 55, 72])
def test_well_grid_is_not_mosaic(radius, contrast):
    assert not is_mosaic(make_wells(radius, contrast))


@pytest.mark.parametrize("pitch", [90, 110, 130, 200])
def test_nearly_touching_wells_are_not_mosaic(pitch):
    y, x = np.ogrid[:900, :1200]
    distances = np.hypot(y % pitch - pitch / 2, x % pitch - pitch / 2) / pitch
    for radius, contrast in itertools.product((0.43, 0.46, 0.49), (600, -200)):
        assert not is_mosaic(
            np.random.default_rng(1).poisson(300 + contrast * (distances < radius))
        )


@pytest.mark.parametrize("mode", ["wrap", "symmetric"])
@pytest.mark.parametrize("name", ["camera", "moon", "coins", "cell", "microaneurysms", "text"])
def test_montage_of_one_scene_is_not_mosaic(name, mode):
    scene = getattr(data, name)()[::2, ::2]
    for count in 3, 4, 6:  # With more copies, the scene's own gradient counts as tile shading.
        assert not is_mosaic(np.pad(scene, [(0, (count - 1) * n) for n in scene.shape], mode))


@pytest.mark.parametrize("tile_count", [3, 4, 5])
@pytest.mark.parametrize("one_sided", [False, True])
def test_empty_tiles_are_mosaic(tile_count, one_sided):
    rng = np.random.default_rng(tile_count)
    grid = make_tile_grid(SHAPE, (tile_count,) * 2, 0.4, rng, one_sided=one_sided)
    assert is_mosaic(rng.poisson(3000 * grid.shading))


@pytest.mark.parametrize("pitch", [55, 90, 150])
@pytest.mark.parametrize("name", ["bars", "faint bars", "lines", "wedge", "squares"])
def test_chart_is_not_mosaic(name, pitch):
    y, x = np.indices(SHAPE)
    for shear, blur, duty in itertools.product((0, 0.02), (0, 1), (0.15, 0.5, 0.85)):
        u, v = (x + shear * y) / pitch, (y - shear * x) / pitch
        chart = {
            "bars": 1.0 + (u % 1 < duty),
            "faint bars": 1 + 0.1 * (u % 1 < duty),
            "lines": 3.0 - 2 * (u % 1 * pitch < 1 + 3 * duty),
            "wedge": (1 + duty / 4) ** (u // 1),
            "squares": 1.0 + ((u % 1 < duty) & (v % 1 < duty)),
        }[name]
        assert not is_mosaic(np.random.default_rng(0).poisson(300 * gaussian_filter(chart, blur)))


def make_gel(seed):
    """Return evenly spaced lanes. For an odd `seed`, all have their bands at the same heights."""
    rng, y = np.random.default_rng(seed), np.arange(SHAPE[0])[:, None]
    pitch, centers = rng.integers(60, 200), rng.uniform(0, SHAPE[0], rng.integers(3, 12))
    density = np.zeros(SHAPE)
    for start in range(0, SHAPE[1], pitch):
        centers = centers if seed % 2 else rng.uniform(0, SHAPE[0], len(centers))
        bands = np.exp(-np.square((y - centers) / rng.uniform(4, 12, len(centers))))
        lane = 0.2 + bands @ rng.uniform(0.3, 1, len(centers))
        density[:, start : start + pitch * 4 // 5] = lane[:, None]
    density = gaussian_filter(density, rng.uniform(0, 4))
    return rng.poisson(500 * (0.3 + density if seed % 4 < 2 else np.exp(-density)))


def test_gels_are_rarely_mosaics():
    assert sum(is_mosaic(make_gel(seed)) for seed in range(100)) <= 2


def test_well_grid_is_not_flattened():
    assert lb.predict(make_wells(55)).flatten == 0


@pytest.mark.parametrize("photons", [30, 100, 400, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_regularly_spaced_cells_are_not_mosaic(seed, photons):
    cells = phantoms.make_cells(seed)
    vignettes = (phantoms.make_illumination(cells.shape, *depth) for depth in ((), (0.12,)))
    for illumination in 1, *vignettes:
        assert not is_mosaic(phantoms.simulate_exposure(cells * illumination, photons=photons))


@pytest.mark.parametrize("seed", range(4))
def test_shaded_cell_grid_gets_only_smooth_field(seed):
    illumination = phantoms.make_illumination(phantoms.SHAPE, 0.12)
    image = phantoms.simulate_exposure(phantoms.make_cells(seed) * illumination, 3000)
    field = lb.predict(image).channels[0].field
    assert field.ratio > 3 and not any(field.rows + field.columns)


def make_cornered_mosaic(interaction, noise=0.02, tile_noise=0):
    """Return a pattern with a part that is no sum of two profiles, on pixel and coarse noise."""
    y, x = np.ix_(*(np.cos(2 * np.pi * np.arange(length) / 80) for length in SHAPE))
    rng = np.random.default_rng(0)
    coarse = np.kron(rng.normal(0, tile_noise, (15, 16)), np.ones((40, 40)))
    return np.exp(5 + 0.1 * (y + x + interaction * y * x) + rng.normal(0, noise, SHAPE) + coarse)


def make_partial_montage(fraction):
    """Return a faint tile pattern on noise, of which `fraction` repeats at another period."""
    rng = np.random.default_rng(0)
    repeated = np.tile(rng.normal(size=(64, 128)), (2, 1))
    noise = fraction**0.5 * repeated + (1 - fraction) ** 0.5 * rng.normal(size=(128, 128))
    shading = make_tile_grid((128, 128), (6, 6), 0.021, rng).shading
    return np.kron(shading * (100 + 3 * noise), np.ones((4, 4)))


def has_period(falloff, shading_axes=(0, 1)):
    shading = make_tile_grid(SHAPE, (7, 8), falloff, np.random.default_rng(0), 0, 0).shading
    if shading_axes == (0,):
        shading = shading.mean(axis=1, keepdims=True) * (1 + 0.1 * np.cos(np.arange(640) / 12.73))
    period = detect_tile_period(sample_plane(get_specimen() * shading).grid.values, SHAPE)
    return period is not None and all(period.seams)


def make_stripes(step=0.2, noise=0.02, blur=0.0, row_amplitude=0.0):
    """Return 8 vertical stripes that meet in steps."""
    y, x = np.indices(SHAPE) / 80
    pattern = gaussian_filter(-step * (x % 1), blur)
    pattern += row_amplitude * np.abs(np.sin(np.pi * y))
    return np.exp(5 + pattern + np.random.default_rng(0).normal(0, noise, SHAPE))


def make_flat_top_tiles(curvature):
    """Return tiles with dark edges. `curvature` is the part of the falloff that is a parabola."""
    y, x = np.abs(np.indices(SHAPE) % 80 / 40 - 1)
    falloff = sum(curvature * axis**2 + (1 - curvature) * axis**8 for axis in (y, x))
    rng = np.random.default_rng(0)
    coarse = np.kron(rng.normal(0, 0.15, (15, 16)), np.ones((40, 40)))
    return np.exp(5 - 0.2 * falloff + rng.normal(0, 0.005, SHAPE) + coarse)


def has_single_axis(step):
    return detect_tile_period(sample_plane(make_stripes(step)).grid.values, SHAPE) is not None


def has_true_tile_counts(tile_side, aspect=1):
    lengths = round(12 * tile_side), round(12 * tile_side * aspect)
    indices = (np.linspace(0, n - 1, m).astype(int) for n, m in zip(SHAPE, lengths, strict=True))
    sample = sample_plane(make_mosaic((12, 12), jitter=0, max_shear=0)[0][np.ix_(*indices)])
    period = detect_tile_period(sample.grid.values, sample.shape)
    return period is not None and all(s and abs(s.tile_count - 12) < 0.2 for s in period.seams)


@pytest.mark.parametrize("shear", [-0.04, -0.021, 0, 0.007, 0.033])
def test_shear_is_recovered(shear):
    y, x = np.indices(SHAPE) / np.reshape(SHAPE, (2, 1, 1))
    shading = 10 + np.cos(20 * np.pi * (y + shear * x)) + np.cos(20 * np.pi * x)
    image = np.random.default_rng(0).poisson(300 * shading)
    seams = lb.predict(image).channels[0].field.row_seams
    assert measure_shear(seams) == pytest.approx(shear, abs=0.002)


ignore_score = patch.object(parameters, "MIN_MOSAIC_SCORE", 0)  # It would decide first.

# For each parameter: a decision, and two arguments between which the decision changes.
TRANSITIONS = {
    "MIN_SEAM_SCORE": (ignore_score(lambda falloff: has_period(falloff, (0,))), 0.0095, 0.012),
    "MIN_MOSAIC_SCORE": (has_period, 0.019, 0.023),
    "MIN_MOSAIC_EVIDENCE": (
        ignore_score(lambda falloff: is_mosaic(make_mosaic(falloff=falloff)[0])),
        0.0213,
        0.0245,
    ),
    "MIN_SINGLE_AXIS_SCORE": (has_single_axis, 0.004, 0.0048),
    "MIN_SEAM_SHARPNESS": (lambda noise: is_mosaic(make_stripes(noise=noise)), 0.123, 0.142),
    "MIN_TILE_SLOPE_FRACTION": (lambda part: is_mosaic(make_flat_top_tiles(part)), 0.14, 0.2),
    "MIN_TILE_AXIS_FRACTION": (
        lambda amplitude: is_mosaic(make_stripes(blur=6, row_amplitude=amplitude)),
        0.0137,
        0.0158,
    ),
    "MIN_TILE_SIDE": (has_true_tile_counts, 36, 46),
    "MAX_TILE_ASPECT": (lambda aspect: has_true_tile_counts(50, aspect), 1.6, 2.0),
    "MAX_REMAINING_TILE_POWER": (lambda term: is_mosaic(make_cornered_mosaic(term)), 0.385, 0.445),
    "MAX_REPEATING_TILE_FRACTION": (
        lambda noise: is_mosaic(make_cornered_mosaic(1, tile_noise=noise)),
        0.073,
        0.088,
    ),
    "MAX_MOSAIC_SELF_CORRELATION": (
        lambda part: is_mosaic(make_partial_montage(part)),
        0.385,
        0.455,
    ),
    "MIN_CERTAIN_MOSAIC_SCORE": (
        lambda noise: is_mosaic(make_cornered_mosaic(1, noise, 0.1)),
        0.25,
        0.32,
    ),
    "MIN_REPORTED_TILE_RESIDUAL": (
        lambda term: (
            lb.predict(make_cornered_mosaic(term, 0.06, 0.07)).channels[0].has_tile_pattern
        ),
        0.68,
        0.85,
    ),
}


@pytest.mark.parametrize("name", TRANSITIONS)
def test_decision_changes_at_parameter_value(monkeypatch, name):
    decide, low, high = TRANSITIONS[name]
    value, expected = getattr(parameters, name), (decide(low), decide(high))
    assert expected[0] != expected[1]
    for factor in 0.8, 1.25:
        monkeypatch.setattr(parameters, name, factor * value)
        assert decide(low) == decide(high)


def test_remaining_pattern_limits_clip_limit(monkeypatch):
    shaded = make_staggered_mosaic()[0]
    assert 1 + 255 * lb.predict(shaded).clip_limit == pytest.approx(1.55, rel=0.1)
    monkeypatch.setattr(parameters, "MAX_TILE_PATTERN_RATIO", 100)
    assert 1 + 255 * lb.predict(shaded).clip_limit > 2
