"""`lbclahe enhance` and `lbclahe predict` agree with the public functions."""

import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import _limits as limits
from napari_lbclahe.io import read_all


@pytest.fixture
def stack(sample_image):
    return np.stack([sample_image // (1 + z) for z in range(6)])


@pytest.mark.parametrize(
    ("options", "function", "kwargs"),
    [
        ("", "enhance", {}),
        ("--model natural --strength 2", "enhance", {"model": "natural", "strength": 2}),
        ("--window -10,2000", "enhance", {"window": (-10, 2000)}),
        ("--window full", "enhance", {"window": "full"}),
        ("--window bone", "enhance", {"window": "bone"}),
        ("--flatten 0.5 --hold-noise", "enhance", {"flatten": 0.5, "hold_noise": True}),
        ("--flatten 0 --no-hold-noise", "enhance", {"flatten": 0, "hold_noise": False}),
        ("--flatten auto --even-series", "enhance", {"even_series": True}),
        (
            "--clip-limit 0.01 --tiles 8 --flatten 1 --hold-noise --even-series",
            "clahe",
            {"flatten": 1, "hold_noise": True, "even_series": True},
        ),
        ("--even-series-axes z", "enhance", {"even_series": "Z"}),
        ("--content-type pet", "enhance", {"content_type": "pet"}),
        ("--content-type auto", "enhance", {}),
        ("--axes cyx", "enhance", {"axes": "CYX"}),
        ("--clip-limit 0.02 --tiles 3,5", "clahe", {"clip_limit": 0.02, "tiles": (3, 5)}),
        (
            "--volumetric --strength 2",
            "enhance",
            {"volumetric": True, "spacing": (8, 0.5, 0.5), "strength": 2},
        ),
        (
            "--clip-limit 0.02 --tiles 4 --volumetric --spacing 20,1,1",
            "clahe",
            {"clip_limit": 0.02, "tiles": 4, "volumetric": True, "spacing": (20, 1, 1)},
        ),
    ],
)
def test_command_options_match_api_keywords(
    directories, stack, run_command, options, function, kwargs
):
    input_dir, output_dir = directories
    lb.write(
        input_dir / "a.ome.tif", lb.Picture(stack, "ZYX", (8000, 0.5, 0.5), ("nm", "um", "um"))
    )
    run_command("enhance", input_dir, "-o", output_dir, *options.split())
    result = lb.read(output_dir / "a.ome.tif")
    assert_array_equal(result.data, getattr(lb, function)(stack, **kwargs))
    assert_array_equal(result.data, lb.apply(stack, result.settings))
    (entry,) = json.loads(run_command("predict", input_dir, "--json", *options.split()).stdout)
    assert lb.Settings.from_dict(entry["settings"]) == result.settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--clip-limit 2", "OpenCV"),
        ("--content-type mri", "content_type must be one of 'auto', 'general'"),
        ("--even-series-axes Y", "even_series must be"),
        ("--tiles many", "--tiles takes"),
        ("--tiles 2,3,4", "--volumetric"),
        ("--window 5,1", "low < high"),
        ("--window liver", "soft-tissue"),
        ("--flatten 50", "0 to 1"),
        ("--flatten yes", "--flatten takes"),
        ("--settings s.json --no-hold-noise", "--settings fixes everything"),
        ("--settings s.json --even-series", "--settings fixes everything"),
        ("--strength -1", "0 or more"),
        ("--clip-limit 0.1 --strength 2", "--clip-limit replaces"),
        ("--settings s.json --model paper", "--settings fixes everything"),
        ("--model nothing", "detail"),
        ("--mask nothing.tif", "nothing.tif"),
        ("nothing.tif", "nothing.tif"),
    ],
)
def test_invalid_option_fails_before_any_output(
    directories, sample_image, run_command, options, message
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    assert (
        message
        in run_command("enhance", input_dir, "-o", output_dir, *options.split(), status=1).stderr
    )
    assert not output_dir.exists()


def test_table_has_one_row_per_channel(directories, stack, run_command, read_table):
    input_dir, output_dir = directories
    lb.write(input_dir / "day 1" / "a.tif", lb.Picture(stack[:2], "CYX", channel_names=("n", "=m")))
    run_command("enhance", input_dir, "-o", output_dir)
    printed = run_command("predict", input_dir).stdout
    rows, settings = read_table(output_dir), lb.predict(stack[:2])
    assert [row["channel_name"] for row in rows] == ["n", "'=m"]
    for row, channel in zip(rows, settings.channels, strict=True):
        assert row["input"] == row["output"] == "day 1/a.tif"
        assert float(row["clip_limit"]) == channel.clip_limit
        assert (float(row["window_low"]), float(row["window_high"])) == tuple(channel.window)
        assert row["tiles"] == "{}x{}".format(*channel.tiles) and row["tiles"] in printed


def test_shared_prediction_is_saved_and_reused(directories, stack, run_command, tmp_path):
    input_dir, output_dir = directories
    for index, plane in enumerate(stack[:3]):
        lb.write(input_dir / f"{index}.tif", plane)
    shared, saved = lb.predict_together((plane, "YX") for plane in stack[:3]), tmp_path / "s.json"
    assert "--together" in run_command("predict", input_dir, "--save", saved, status=1).stderr
    run_command("predict", input_dir, "--together", "--save", saved)
    assert lb.load_settings(saved) == shared
    assert "exists" in run_command("predict", input_dir / "0.tif", "--save", saved, status=1).stderr
    variants = [["--together"], ["--settings", saved], ["--settings", output_dir / "0" / "2.tif"]]
    for variant_index, options in enumerate(variants):
        run_command("enhance", input_dir, "-o", output_dir / str(variant_index), *options)
        for index, plane in enumerate(stack[:3]):
            result = lb.read(output_dir / str(variant_index) / f"{index}.tif")
            assert_array_equal(result.data, lb.apply(plane, shared))


def test_mask_option_accepts_file_or_directory(directories, stack, run_command):
    input_dir, output_dir = directories
    foreground = np.zeros(stack.shape[1:], bool)
    foreground[20:100, 10:70] = True
    lb.write(input_dir / "a.tif", stack)
    lb.write(input_dir / "masks" / "a.png", foreground)
    expected = lb.enhance(stack, mask=foreground, strength=2)
    assert not np.array_equal(expected, lb.enhance(stack, strength=2))
    variants = [
        [input_dir / "masks" / "a.png"],
        [input_dir / "masks"],
        [input_dir / "masks", "--together"],
    ]
    for variant_index, options in enumerate(variants):
        run_command(
            "enhance",
            input_dir,
            "-o",
            output_dir / str(variant_index),
            "--strength",
            2,
            "--mask",
            *options,
        )
        assert_array_equal(lb.read(output_dir / str(variant_index) / "a.tif").data, expected)
        assert not (output_dir / str(variant_index) / "masks").exists()
    lb.write(input_dir / "b.tif", stack)
    result = run_command("predict", input_dir, "--mask", input_dir / "masks", status=1)
    assert "b.tif: the mask directory must contain one image named b" in result.stderr


def test_predict_rejects_mirrored_mask(tmp_path, stack, run_command):
    lb.write(tmp_path / "a.nii", lb.Picture(stack, "ZYX", affine=np.eye(4)))
    lb.write(tmp_path / "m.nii", lb.Picture(stack > 99, "ZYX", affine=np.diag([1, -1, 1, 1])))
    result = run_command("predict", tmp_path / "a.nii", "--mask", tmp_path / "m.nii", status=1)
    assert "another orientation" in result.stderr


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_enhance_writes_every_level_and_series_of_lazy_input(
    directories, sample_image, run_command, monkeypatch, read_table, name
):
    input_dir, output_dir = directories
    levels = [sample_image, sample_image[::2, ::2]]
    pyramid = lb.Picture(sample_image, "YX", smaller_levels=tuple(levels[1:]))
    lb.write(input_dir / name, [pyramid, lb.Picture(sample_image[:50] // 3, "YX")])
    monkeypatch.setattr(limits, "LAZY_THRESHOLD_BYTES", 0)
    run_command("enhance", input_dir, "-o", output_dir, "--strength", 2)
    first, second = read_all(output_dir / name, lazy=False)
    for level, expected in zip(first.levels, lb.enhance(levels, strength=2), strict=True):
        assert_array_equal(level, expected)
    assert_array_equal(second.data, lb.enhance(sample_image[:50] // 3, strength=2))
    assert [row["image"] for row in read_table(output_dir)] == ["0", "1"]


def test_model_file_is_used_and_its_change_is_detected(
    directories, sample_image, run_command, tmp_path
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    lb.load_model("paper").save(tmp_path / "m.npz")
    run_command("enhance", input_dir, "-o", output_dir, "--model", tmp_path / "m.npz")
    assert_array_equal(lb.read(output_dir / "a.tif").data, lb.enhance(sample_image, model="paper"))
    lb.load_model("natural").save(tmp_path / "m.npz")
    result = run_command(
        "enhance", input_dir, "-o", output_dir, "--model", tmp_path / "m.npz", status=1
    )
    assert "other settings" in result.stderr


def test_compression_option_sets_tiff_codec(directories, sample_image, run_command):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    run_command("enhance", input_dir, "-o", output_dir, "--compression", "lzw")
    with tifffile.TiffFile(output_dir / "a.tif") as tiff:
        assert tiff.pages[0].compression == tifffile.COMPRESSION.LZW


def test_together_names_incompatible_image(directories, sample_image, run_command):
    input_dir, output_dir = directories
    for name, image in (
        ("a.tif", sample_image),
        ("odd.tif", sample_image.astype("float32")),
        ("z.tif", sample_image),
    ):
        lb.write(input_dir / name, image)
    assert (
        "odd.tif: "
        in run_command("enhance", input_dir, "-o", output_dir, "--together", status=1).output
    )


def test_volume_without_slice_spacing_gets_same_tiles_as_api(directories, stack, run_command):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.ome.tif", lb.Picture(stack, "ZYX", (1, 0.1, 0.1), (None, "um", "um")))
    for options in ([], ["--tiles", 8], ["--tiles", 8, "--clip-limit", 0.01]):
        run_command("enhance", input_dir, "-o", output_dir, "--volumetric", "--overwrite", *options)
        function = lb.clahe if options else lb.enhance
        expected = function(lb.read(input_dir / "a.ome.tif"), volumetric=True).settings.tiles
        assert lb.read(output_dir / "a.ome.tif").settings.tiles == expected
        assert expected[0] == 1
