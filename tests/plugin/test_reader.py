"""The reader creates layers with the file's axes, scale and orientation."""

import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import napari_lbclahe as lb
from napari_lbclahe.io import _limits as limits
from napari_lbclahe.io import find_images
from napari_lbclahe.plugin._reader import get_reader
from napari_lbclahe.plugin.masks import layer_mask


def open_layers(path):
    path = [str(item) for item in path] if isinstance(path, list) else str(path)
    return [Layer.create(*item) for item in get_reader(path)(path)]


def test_reader_creates_layer_per_channel(tmp_path, make_noise):
    data = make_noise(5, 2, 20, 30)
    spacing, units = (2, 1, 0.5, 0.25), ("um", None, "um", "um")
    lb.write(tmp_path / "<b>.TIF", lb.Picture(data, "ZCYX", spacing, units, ("DAPI", "GFP")))
    layers = open_layers(tmp_path / "<b>.TIF")
    assert [layer.name for layer in layers] == ["<b> DAPI", "<b> GFP"]
    for channel, layer in enumerate(layers):
        assert_array_equal(layer.data, data[:, channel])
        assert (tuple(layer.scale), layer.axis_labels) == ((2, 0.5, 0.25), ("Z", "Y", "X"))
        assert set(map(str, layer.units)) == {"micrometer"}
        assert layer.metadata["axes"] == "ZYX"


@pytest.mark.parametrize("samples", [(), (3,)])
def test_reader_opens_lazy_pyramid(tmp_path, make_noise, monkeypatch, samples):
    monkeypatch.setattr(limits, "LAZY_THRESHOLD_BYTES", 0)
    data = make_noise(64, 80, *samples, dtype="uint8")
    lb.write(tmp_path / "a.zarr", [data, data[::2, ::2]])
    (layer,) = open_layers(tmp_path / "a.zarr")
    assert layer.multiscale and layer.rgb == bool(samples)
    assert not isinstance(layer.data[0], np.ndarray)
    assert_array_equal(layer.data[0], data)


def test_reader_opens_dicom_directory_or_file_list(tmp_path, make_noise, save_dicom):
    data = make_noise(3, 20, 30)
    for z, plane in enumerate(data):
        save_dicom(tmp_path / f"IM{5 - z}", plane, z=2 * z)
    for path in (tmp_path, sorted(tmp_path.iterdir())):
        (layer,) = open_layers(path)
        assert_array_equal(layer.data, data)
        assert tuple(layer.scale) == (2, 0.5, 0.25)


def test_reader_stacks_tiff_files(tmp_path, make_noise):
    data = make_noise(3, 20, 30)
    for z, plane in enumerate(data):
        lb.write(tmp_path / f"{z}.tif", plane)
    (layer,) = open_layers(find_images(tmp_path))
    assert_array_equal(layer.data, data)


def test_reader_declines_other_files(tmp_path, make_noise):
    lb.write(tmp_path / "a.png", make_noise(8, 8))
    for path in (tmp_path, tmp_path / "a.png", tmp_path / "missing.tif"):
        assert get_reader(str(path)) is None


@pytest.mark.parametrize("seed", range(12))
def test_reader_aligns_segmentation_with_series(tmp_path, make_noise, save_dicom, seed):
    nibabel = pytest.importorskip("nibabel")
    rng = np.random.default_rng(seed)
    directions = [[[1, 0, 0], [0, 1, 0]], [[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]]][
        seed % 3
    ]
    row, column = Rotation.from_rotvec(rng.normal(0, 0.1, 3) * (seed > 5)).apply(directions)
    volume = make_noise(6, 20, 30)
    for z, plane in enumerate(volume):
        position = [10, -20, 30] + 2 * z * np.cross(row, column)
        attributes = {
            "ImagePositionPatient": position.round(6).tolist(),
            "ImageOrientationPatient": np.round([*row, *column], 8).tolist(),
        }
        save_dicom(tmp_path / "series" / f"{z}.dcm", plane, **attributes)
    inside = np.zeros(volume.shape, np.uint8)
    inside[1:3, 2:9, 4:20] = 1
    segmentation = nibabel.Nifti1Image(inside.T, lb.read(tmp_path / "series").affine).slicer[
        2:, 1:, :5
    ]
    reoriented = segmentation.as_reoriented(
        np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    )
    nibabel.save(reoriented, tmp_path / "liver_seg.nii.gz")

    viewer = ViewerModel()
    image, labels = (
        viewer.add_layer(*open_layers(tmp_path / name)) for name in ("series", "liver_seg.nii.gz")
    )
    assert (type(image), type(labels)) == (Image, Labels)
    order = ["ZYX".index(letter) for letter in image.metadata["axes"]]
    assert_array_equal(image.data, volume.transpose(order))
    assert_array_equal(layer_mask(labels, image), inside.transpose(order))
    for pixel in np.argwhere(inside.transpose(order))[::17]:
        assert labels.data[*np.rint(labels.world_to_data(image.data_to_world(pixel))).astype(int)]


def test_reader_orients_volume_radiologically(tmp_path, make_noise):
    affine = np.diag([1.0, 2, 3, 1])  # The indices run to the right, the front and the head.
    affine[:3, 3] = 10, 20, 30
    lb.write(tmp_path / "a.nii", lb.Picture(make_noise(4, 5, 6), "ZYX", (3, 2, 1), affine=affine))
    (layer,) = open_layers(tmp_path / "a.nii")
    # napari's axes run down and to the right: to the feet, the back and the patient's left.
    assert_allclose(layer.data_to_world((1, 1, 1)), (-33, -22, -11))
    assert tuple(layer.scale) == (3, 2, 1)


def test_oblique_mask_selects_same_patient_region(tmp_path):
    def open_sphere(name, rotation_vector):
        affine = np.eye(4)
        affine[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
        affine[:3, 3] = affine[:3, :3] @ np.full(3, -20) + 100
        patient = np.indices((40, 40, 40))[::-1].T @ affine[:3, :3].T + affine[:3, 3]
        inside = np.linalg.norm(patient - [105, 95, 100], axis=-1).T < 9
        lb.write(tmp_path / name, lb.Picture(inside.astype("uint8"), "ZYX", affine=affine))
        return open_layers(tmp_path / name)[0]

    image, labels = open_sphere("scan.nii", (0.3, 0, 0.1)), open_sphere("mask.nii", (0, -0.2, 0))
    mask = layer_mask(labels, image)
    assert (mask & (image.data > 0)).sum() > 0.85 * (mask | (image.data > 0)).sum()


@pytest.mark.parametrize(
    ("name", "content", "expected_type"),
    [
        ("a.nii", "flagged", Labels),
        ("nuclei_labels.tif", "regions", Labels),
        ("seg.nii", "float regions", Labels),
        ("phantom.tif", "regions", Image),
        ("brain_masked.nii", "noise", Image),
    ],
)
def test_reader_opens_label_images_as_labels(tmp_path, make_noise, name, content, expected_type):
    data = (
        make_noise(3, 24, 32)
        if content == "noise"
        else make_noise(3, 3, 4).repeat(8, 1).repeat(8, 2)
    )
    data = data.astype("float32") if "float" in content else data
    lb.write(tmp_path / name, lb.Picture(data, "ZYX", is_labels=content == "flagged"))
    (layer,) = open_layers(tmp_path / name)
    assert type(layer) is expected_type
    assert_array_equal(layer.data, data)


def test_reader_applies_channel_colors(tmp_path, make_noise):
    colors = "#ff0000", "#3366cc", "#ffffff"
    lb.write(tmp_path / "a.ome.tif", lb.Picture(make_noise(3, 9, 9), "CYX", channel_colours=colors))
    color_ranges = [
        layer.colormap.map([0.0, 1])[:, :3] for layer in open_layers(tmp_path / "a.ome.tif")
    ]
    assert_allclose(
        color_ranges, [[(0, 0, 0), end] for end in [(1, 0, 0), (0.2, 0.4, 0.8), (1, 1, 1)]]
    )


def test_reader_declines_directories_without_images(tmp_path, make_noise, save_dicom):
    zarr = pytest.importorskip("zarr")
    zarr.create_group(tmp_path / "table.zarr").create_array("counts", shape=(5,), dtype="i8")
    report = save_dicom(tmp_path / "reports" / "a.dcm", make_noise(8, 8))
    del report.PixelData, report.Rows
    report.SOPClassUID = report.file_meta.MediaStorageSOPClassUID = "1.2.840.10008.5.1.4.1.1.88.11"
    report.save_as(tmp_path / "reports" / "a.dcm")
    (tmp_path / "tiffs").mkdir()
    lb.write(tmp_path / "tiffs" / "a.tif", make_noise(8, 8))
    for directory in ("table.zarr", "reports", "tiffs"):
        assert get_reader(str(tmp_path / directory)) is None


def test_reader_tiles_plate_wells_with_labels(tmp_path, make_noise):
    zarr = pytest.importorskip("zarr")

    def write_multiscales(group, data):
        group.create_array("0", shape=data.shape, dtype=data.dtype)[...] = data
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [0.5, 0.5]}]}
        group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [level]}]

    root = zarr.create_group(tmp_path / "plate.zarr", zarr_format=2)
    wells = {"A/1": (0, 0), "A/2": (0, 1), "B/1": (1, 0)}
    root.attrs["plate"] = {
        "rows": [{"name": "A"}, {"name": "B"}],
        "columns": [{"name": "1"}, {"name": "2"}],
        "wells": [{"path": p, "rowIndex": r, "columnIndex": c} for p, (r, c) in wells.items()],
    }
    for name in wells:
        field = root.create_group(name, attributes={"well": {"images": [{"path": "0"}]}})
        write_multiscales(field := field.create_group("0"), make_noise(16, 20))
        labels = field.create_group("labels", attributes={"labels": ["cells"]})
        write_multiscales(
            labels.create_group("cells", attributes={"image-label": {}}), make_noise(16, 20) // 999
        )
    layers = open_layers(tmp_path / "plate.zarr")
    assert list(map(type, layers)) == [Image, Labels] * 3
    corners = np.array([layer.translate for layer in layers])
    assert_array_equal(corners[::2], corners[1::2])
    assert_array_equal(corners[::2] >= (8, 10), list(wells.values()))


def test_reader_puts_channel_before_long_name(tmp_path, make_noise):
    name = "2026-03-14 mouse 7 cortex left"
    lb.write(
        tmp_path / f"{name}.tif", lb.Picture(make_noise(2, 9, 9), "CYX", channel_names=("A", "B"))
    )
    assert [layer.name for layer in open_layers(tmp_path / f"{name}.tif")] == [
        f"A: {name}",
        f"B: {name}",
    ]


def test_reader_opens_corpus_files(corpus):
    paths = [path for path in find_images(corpus / "files") if get_reader(str(path))]
    assert len(paths) == 15
    for path in paths:
        image = lb.read(path)
        layers = open_layers(path)
        assert len(layers) == image.size("C")
        assert layers[0].scale[layers[0].metadata["axes"].index("X")] == image.step("X")
