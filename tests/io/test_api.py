"""`read` and `write`: round trips, atomic writes, validation, and real files."""

import shutil
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import find_images, read_all
from napari_lbclahe.io._tiff import write as tiff_write

# Axes, shape, type, and the size of a pixel along X in micrometers (0 if not stated).
CORPUS_FILES = {
    "OS-1-detail.ome.tif": ("YXS", (1101, 1101, 3), "uint8", 0.2271),
    "cmyk.jpg": ("YXS", (532, 510, 3), "uint8", 0),
    "cr_monochrome1_j2k.dcm": ("YX", (1760, 1760), "uint16", 0),
    "ct_signed_rescale.dcm": ("YX", (512, 512), "int16", 800.8),
    "exif_rotated.jpg": ("YXS", (201, 243, 3), "uint8", 0),
    "mr_anisotropic.nii.gz": ("ZYX", (11, 320, 320), "uint8", 500),
    "mr_anisotropic_int16.nrrd": ("ZYX", (23, 256, 256), "int16", 781.25),
    "r1_DAPI_downsampled.tiff": ("YX", (917, 624), "float32", 0),
    "rgb16.tiff": ("YXS", (151, 157, 3), "uint16", 0),
    "rgb16_hdr_room.png": ("YXS", (449, 676, 3), "uint16", 0),
    "rgba.png": ("YXS", (500, 500, 4), "uint8", 0),
    "scanr_cherry.tif": ("YX", (1024, 1344), "uint16", 0),
    "xy_12bit__saturated_plant.tif": ("YX", (512, 512), "uint16", 2.486),
    "xyc_16bit__cell_dna_mts_actin.tif": ("CYX", (3, 350, 350), "uint16", 0.1325),
    "xyc_8bit__membranes_nuclei.tif": ("CYX", (2, 354, 475), "uint8", 0),
    "xyt_calibrated_16bit__golgi_bfa_sum_projection.tif": (
        "TYX",
        (30, 137, 147),
        "float32",
        0.3514,
    ),
    "xyz_8bit__nucleus.tif": ("ZYX", (7, 207, 207), "uint8", 0),
    "xyz_nuclear_envelope_drosophila.tif": ("ZYX", (14, 224, 305), "uint8", 0.2416),
    "xyzc_16bit__dna_conf_wf.tif": ("ZCYX", (45, 2, 130, 133), "uint16", 0.5119),
}

FILE_NAMES = ["a.tif", "a.ome.tif", "a.zarr", "a.png", "a.nii", "a.nii.gz", "a.nrrd"]
STEPS = {"T": (1.5, "s"), "Z": (2.0, "µm"), "Y": (0.25, "µm"), "X": (0.125, "µm")}


@st.composite
def generate_images(draw, dtypes, extra_axes="TZC"):
    extra = draw(st.lists(st.sampled_from(extra_axes), unique=True))
    axes = "".join(draw(st.permutations([*extra, "Y", "X"])))
    shape = [draw(st.integers(1, 5 if axis in "YX" else 3)) for axis in axes]
    dtype = draw(st.sampled_from(dtypes))
    if dtype == "uint8" and "C" not in axes and draw(st.booleans()):
        axes, shape = axes + "S", [*shape, draw(st.sampled_from([3, 4]))]
    data = np.random.default_rng(0).integers(0, 120, shape).astype(dtype)
    names = ("<α & β>", "=b", "c")[: shape[axes.index("C")]] if "C" in axes else ()  # noqa: RUF001
    image = lb.Picture(data, axes, channel_names=names)
    image = image.calibrated({a: STEPS[a] for a in draw(st.sampled_from(["", "YX", "TZYX"]))})
    return image.mapped(lambda a: da.from_array(a, 2)) if draw(st.booleans()) else image


def check_round_trip(name, image, **options):
    with tempfile.TemporaryDirectory() as directory:
        lb.write(Path(directory, name), image, **options)
        result = lb.read(Path(directory, name))
        assert [path.name for path in Path(directory).iterdir()] == [name]
    assert (result.axes, result.units) == (image.axes, image.units)
    assert result.channel_names == image.channel_names
    assert result.data.dtype.name == image.data.dtype.name
    assert_allclose(result.spacing, image.spacing, rtol=1e-6)
    assert_array_equal(result.data, image.data)


@pytest.mark.parametrize("name", CORPUS_FILES)
def test_read_corpus_file_axes_dtype_and_pixel_size(corpus, name):
    image = lb.read(corpus / "files" / name)
    size = image.step("X", "µm") if image.unit("X") else 0
    assert (image.axes, image.data.shape, image.data.dtype) == CORPUS_FILES[name][:3]
    assert size == pytest.approx(CORPUS_FILES[name][3], rel=1e-3)


def test_read_corpus_file_values(corpus):
    ct = lb.read(corpus / "files" / "ct_signed_rescale.dcm").data
    assert ct[0, 0] == -3024 and abs(np.median(ct[20:60, 230:280]) + 1000) < 30  # Padding, and air.
    leg = lb.read(corpus / "files" / "cr_monochrome1_j2k.dcm").data
    assert leg[1480:1520, 880:920].mean() > leg[1480:1520, 540:580].mean() + 400  # Bone is bright.
    flower = lb.read(corpus / "files" / "cmyk.jpg").data
    red, green, blue = flower[320:380, 420:460].mean(axis=(0, 1))
    assert min(red, green) > blue + 80  # Its center is yellow.


def test_enhance_command_matches_function_and_keeps_metadata(corpus, tmp_path, run_command):
    run_command("enhance", corpus / "files", "-o", tmp_path)
    results = {path.name.partition(".")[0]: path for path in find_images(tmp_path)}
    assert len(results) == len(CORPUS_FILES)
    for name in CORPUS_FILES:
        source_image, enhanced = (
            lb.read(corpus / "files" / name),
            lb.read(results[name.partition(".")[0]]),
        )
        assert_array_equal(enhanced.data, lb.enhance(source_image).data, strict=True)
        assert (enhanced.axes, enhanced.units) == (source_image.axes, source_image.units)
        assert_allclose(enhanced.spacing, source_image.spacing, rtol=1e-6)
        if source_image.affine is not None:
            assert_allclose(enhanced.affine, source_image.affine, atol=1e-4)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr", "a.nii.gz", "a.nrrd"])
@given(image=generate_images(["uint8", "uint16", ">u2", "int16", "float32", "int64"]))
def test_write_round_trips(name, image):
    check_round_trip(name, image)


@settings(max_examples=300)
@given(
    name=st.sampled_from(["a.tif", "a.ome.tif"]),
    image=generate_images(["uint8", ">u2", "float16", "float32", "int64"]),
    tiled=st.booleans(),
)
def test_write_zlib_round_trips_in_strips_or_tiles(name, image, tiled):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiff_write, "_STRIP_BYTES", 8)
        patch.setattr(tiff_write, "_MAX_UNTILED_PIXELS", 0 if tiled else 100)
        check_round_trip(name, image, compression="zlib")


@given(image=generate_images(["uint8", "uint16"], "T"))
def test_write_png_round_trips(image):
    check_round_trip("a.png", image)


@pytest.mark.parametrize("shape", [(2000, 2), (700, 1), (90, 40, 1)])
def test_write_png_supports_narrow_noise(shape):
    data = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    check_round_trip("a.png", lb.Picture(data, "TYX"[-len(shape) :]))


def test_write_apng_keeps_alpha(make_noise):
    check_round_trip("a.png", lb.Picture(make_noise(2, 5, 6, 4, dtype="uint8"), "TYXS"))


@given(image=generate_images(["uint16"], "CHP"))
def test_write_tiff_supports_nonstandard_axes(image):
    check_round_trip("a.tif", image)


def test_write_tiff_stores_calibration_in_native_fields(tmp_path, make_noise):
    image = lb.Picture(make_noise(2, 3, 8, 9), "CZYX", channel_names=("a", "b")).calibrated(STEPS)
    lb.write(tmp_path / "a.tif", image)
    lb.write(tmp_path / "a.ome.tif", image)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.series[0].axes == "ZCYX"
        assert tiff.pages[0].resolution == (8, 4)
        assert (tiff.imagej_metadata["spacing"], tiff.imagej_metadata["unit"]) == (2, "micron")
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [2, 0.25, 0.125]
    assert [channel["Name"] for channel in pixels["Channel"]] == ["a", "b"]


@pytest.mark.parametrize("name", FILE_NAMES)
def test_write_embeds_settings(tmp_path, sample_image, name):
    settings, source = lb.predict(sample_image), lb.Picture(sample_image, "YX").calibrated(STEPS)
    lb.write(tmp_path / name, lb.apply(sample_image, settings), like=source, settings=settings)
    result = lb.read(tmp_path / name)
    assert (result.settings, result.spacing) == (settings, (0.25, 0.125))


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_write_computes_lazy_pyramid_once(tmp_path, make_noise, name):
    data, calls = make_noise(2, 700, 1100), []
    shared = da.from_delayed(dask.delayed(lambda: calls.append(1) or np.uint16(0))(), (), "u2")
    full = da.from_array(data, (1, 300, (333, 767))) + shared
    image = lb.Picture(full, "CYX", smaller_levels=(full[:, ::2, ::2],))
    lb.write(tmp_path / name, [image, lb.Picture(data[0], "YX", name="second")])
    assert len(calls) == 1
    first, second = read_all(tmp_path / name)
    assert_array_equal(first.data, data)
    assert_array_equal(first.smaller_levels[0], data[:, ::2, ::2])
    assert second.name == "second"


@pytest.mark.parametrize("name", FILE_NAMES)
def test_write_replaces_file_only_on_successful_overwrite(tmp_path, make_noise, name):
    old, new = make_noise(2, 8, 9)
    lb.write(tmp_path / name, old)
    with pytest.raises(FileExistsError, match="overwrite"):
        lb.write(tmp_path / name, new)
    failing_array = da.from_array(new, 4).map_blocks(lambda block: 1 / 0, meta=new)
    with pytest.raises(ZeroDivisionError):
        lb.write(tmp_path / name, failing_array, overwrite=True)
    assert_array_equal(lb.read(tmp_path / name).data, old)
    lb.write(tmp_path / name, new, overwrite=True)
    assert_array_equal(lb.read(tmp_path / name).data, new)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.zarr", "a.nii", "a.nrrd"])
@pytest.mark.parametrize("character", ["\0", "\x01", "\x1b", "\uffff", "\n", "<", "&", '"', "🔬"])
def test_write_supports_special_characters_in_names(tmp_path, make_noise, name, character):
    names = ("DAPI", f"GFP{character}")
    image = lb.Picture(make_noise(2, 8, 9), "CYX", channel_names=names, name=f"well{character}")
    lb.write(tmp_path / name, image)
    result = lb.read(tmp_path / name)
    assert (result.axes, result.name) == ("CYX", image.name)
    assert [channel_name[:3] for channel_name in result.channel_names] == ["DAP", "GFP"]


def test_write_does_not_replace_plain_directory(tmp_path, make_noise):
    (tmp_path / "a.zarr").mkdir()
    with pytest.raises(FileExistsError, match="is a directory"):
        lb.write(tmp_path / "a.zarr", make_noise(8, 8), overwrite=True)


def test_write_rejects_output_larger_than_disk(tmp_path):
    rows = shutil.disk_usage(tmp_path).total // 10**6 + 1
    with pytest.raises(OSError, match="GiB free"):
        lb.write(tmp_path / "a.tif", da.zeros((rows, 10**6), dtype="u1", chunks=-1))


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("a.jpg", np.zeros((8, 8), "u1"), "must end in"),
        ("a.png", np.zeros((8, 8), "f4"), "use TIFF"),
        ("a.png", np.zeros((9, 7, 8, 8), "u1"), "use TIFF"),
        ("a.png", np.zeros((2, 8, 8), "u1"), "use TIFF"),
        ("a.dcm", np.zeros((8, 8), "u1"), "read from DICOM"),
        ("a.tif", np.zeros((8, 8), complex), "real numbers"),
        ("a.tif", [np.zeros((8, 8, 8)), np.zeros((5, 5, 5))], "use OME-Zarr"),
        ("a.tif", np.zeros(8), "2 or more axes"),
    ],
)
def test_write_rejects_unsupported_image(tmp_path, name, image, message):
    with pytest.raises(ValueError, match=message):
        lb.write(tmp_path / name, image)
    assert not list(tmp_path.iterdir())


def test_write_does_not_copy_settings_from_like(tmp_path, sample_image):
    enhanced = lb.Picture(sample_image, "YX", settings=lb.predict(sample_image))
    lb.write(tmp_path / "a.tif", sample_image // 2, like=enhanced)
    assert lb.read(tmp_path / "a.tif").settings is None


def test_write_reports_full_disk(tmp_path, make_noise):
    resource = pytest.importorskip("resource")
    data, original_limits = make_noise(2048, 4096), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (data.nbytes // 2, original_limits[1]))
    try:
        with pytest.raises(OSError, match=r"not enough disk space|too large"):
            lb.write(tmp_path / "a.tif", data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", FILE_NAMES)
def test_write_keeps_value_metadata_only_for_unchanged_values(tmp_path, sample_image, name):
    attributes = {"modality": "CT", "window": (-160, 240), "padding": (0, 3), "is_labels": True}
    source = lb.Picture(sample_image, "YX", channel_colours=("#00ff80",), **attributes)
    cases = {
        "copy": {},
        "enhanced": {"settings": lb.predict(sample_image)},
        "like": {"like": source},
    }
    for case, options in cases.items():
        lb.write(tmp_path / case / name, sample_image if case == "like" else source, **options)
        result = lb.read(tmp_path / case / name)
        actual = {field: getattr(result, field) for field in attributes if getattr(result, field)}
        assert (actual, result.channel_colours) == (
            attributes if case == "copy" else {},
            ("#00ff80",),
        )
