"""Parsing the calibration, channels and embedded metadata of each TIFF dialect."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..._image import units
from ..._image.colors import WHITE
from .._channels import format_hex_color
from .._embedded_metadata import EmbeddedMetadata

_Calibration = dict[str, tuple[Any, Any]]
# ImageJ's default colors for a composite without LUTs.
_IMAGEJ_COLORS = ("#ff0000", "#00ff00", "#0000ff", WHITE, "#00ffff", "#ff00ff", "#ffff00")
_SMARTSEM_REFERENCE_WIDTH = 1024
_TIFFFILE_IMAGEJ_VERSION = "1.11a"  # Written by tifffile, whose composites have no chosen colors.


@dataclass
class Description:
    """The metadata of one series, independent of the dialect."""

    calibration: _Calibration = field(default_factory=dict)
    channel_names: list[str] = field(default_factory=list)
    channel_colors: list[str] = field(default_factory=list)
    origin_pixel: dict[str, float] = field(default_factory=dict)  # The index of position 0.
    name: str = ""
    embedded_metadata: EmbeddedMetadata | None = None


def describe_series(tiff: Any) -> list[Description]:
    """Return a description of each series of an open `tifffile.TiffFile`."""
    all_series = tiff.series
    series_kind = all_series[0].kind if all_series else None
    if series_kind == "imagej":
        return [_parse_imagej(tiff.imagej_metadata, series.keyframe) for series in all_series]
    if series_kind in ("ome", "mmstack") and tiff.ome_metadata:
        images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
        if len(images) == len(all_series):
            return [_parse_ome(image) for image in images]
        by_name = {image.get("Name"): image for image in images}
        if images:
            return [_parse_ome(by_name.get(series.name, images[0])) for series in all_series]
    descriptions = [_parse_baseline_tags(series.keyframe) for series in all_series]
    if series_kind == "shaped":
        for description, metadata in zip(descriptions, tiff.shaped_metadata, strict=False):
            description.embedded_metadata = EmbeddedMetadata.from_attributes(metadata)
    elif vendor := next((name for name in _VENDOR_PARSERS if getattr(tiff, f"is_{name}")), None):
        try:
            descriptions[0] = _VENDOR_PARSERS[vendor](tiff)
        except (ValueError, TypeError, ElementTree.ParseError) as error:
            message = f"the vendor metadata is corrupt, so there is no pixel size: {error}"
            warnings.warn(f"{tiff.filehandle.path}: {message}", stacklevel=2)
            descriptions[0] = Description()
    return descriptions


def _parse_baseline_tags(page: Any) -> Description:
    colors = [] if page.colormap is None else [_get_lut_color(page.colormap)]
    return Description(_parse_resolution(page), channel_colors=colors)


def _get_lut_color(lut: Any) -> str:
    """Return the end color of a LUT that is a linear ramp from black; white for any other."""
    lut = np.asarray(lut, float).reshape(3, -1)
    lut = lut // 256 if lut.max() > 255 else lut
    is_linear = np.abs(lut - np.linspace(0, lut[:, -1], lut.shape[1], axis=1)).max() <= 4
    return format_hex_color(lut[:, -1]) if is_linear else WHITE


def _parse_resolution(page: Any) -> _Calibration:
    units_per_inch = {2: 1.0, 3: 2.54, 4: 25.4, 5: 25_400.0}.get(page.resolutionunit, 0.0)
    y, x = _get_pixels_per_unit(page)
    return dict(units.convert_dpi_to_spacing(y * units_per_inch, x * units_per_inch))


def _get_pixels_per_unit(page: Any) -> tuple[float, float]:
    y, x = (page.tags.valueof(name, (1, 1)) for name in ("YResolution", "XResolution"))
    return y[1] and y[0] / y[1], x[1] and x[0] / x[1]


def _parse_ome(image: ElementTree.Element) -> Description:
    pixels = next(image.iterfind("{*}Pixels"))
    calibration = {
        axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    }
    calibration["T"] = (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    channels = pixels.findall("{*}Channel")
    return Description(
        calibration,
        [channel.get("Name", "") for channel in channels],
        # A color is RGBA packed into a signed 32-bit integer.
        [f"#{int(channel.get('Color', -1)) >> 8 & 0xFFFFFF:06x}" for channel in channels],
        name=image.get("Name", ""),
        embedded_metadata=EmbeddedMetadata.from_json(image.findtext("{*}Description")),
    )


def _parse_imagej(metadata: dict[str, Any], page: Any) -> Description:
    description = _parse_baseline_tags(page)
    unit = metadata.get("unit")
    y, x = _get_pixels_per_unit(page)
    # ImageJ takes the print size of any file that it opens for a calibration in inches.
    is_print_resolution = (
        units.normalize_unit(unit) == "in" and x <= units.MAX_PRINT_DPI and abs(x - round(x)) < 0.01
    )
    if unit is None or is_print_resolution:
        description.calibration["Z"] = (metadata.get("spacing"), None)
    else:
        description.calibration = {
            "Z": (abs(metadata.get("spacing", 1.0)), metadata.get("zunit", unit)),
            "Y": (y and 1 / y, metadata.get("yunit", unit)),
            "X": (x and 1 / x, unit),
        }
    description.calibration["T"] = (metadata.get("finterval"), metadata.get("tunit", "s"))
    description.origin_pixel = {axis: metadata.get(f"{axis.lower()}origin", 0) for axis in "ZYX"}
    # ImageJ labels planes, not channels. Labels that repeat with the channels are their names.
    labels, channel_count = metadata.get("Labels"), metadata.get("channels", 1)
    if isinstance(labels, list) and labels == labels[:channel_count] * (
        len(labels) // channel_count
    ):
        description.channel_names = [label.partition("\n")[0] for label in labels[:channel_count]]
    is_composite = channel_count > 1 and metadata.get("mode") in ("composite", "color")
    if "LUTs" in metadata:
        description.channel_colors = list(
            map(_get_lut_color, np.reshape(metadata["LUTs"], (-1, 3, 256)))
        )
    elif is_composite and metadata.get("ImageJ") != _TIFFFILE_IMAGEJ_VERSION:
        description.channel_colors = list(_IMAGEJ_COLORS[:channel_count])
    description.embedded_metadata = EmbeddedMetadata.from_json(metadata.get("Info"))
    return description


def _make_plane_calibration(y: Any, x: Any, unit: str, factor: float = 1.0) -> _Calibration:
    return {"Y": (y and float(y) * factor, unit), "X": (x and float(x) * factor, unit)}


def _parse_zeiss_lsm(tiff: Any) -> Description:
    info = tiff.lsm_metadata
    calibration: _Calibration = {axis: (info[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "ZYX"}
    calibration["T"] = (info.get("TimeIntervall"), "s")
    channels = info.get("ChannelColors", {})
    colors = list(map(format_hex_color, channels.get("Colors", [])))
    return Description(calibration, channels.get("ColorNames", []), colors)


def _parse_aperio(tiff: Any) -> Description:
    fields = (part.partition("=") for part in tiff.pages.first.description.split("|"))
    size = next((value for name, _, value in fields if name.strip() == "MPP"), None)
    return Description(_make_plane_calibration(size, size, "µm"))


def _parse_akoya(tiff: Any) -> Description:
    description = _parse_baseline_tags(tiff.pages.first)
    for page in tiff.series[0]:
        channel = ElementTree.fromstring(page.aspage().description)
        description.channel_names.append(
            channel.findtext("Biomarker") or channel.findtext("Name", "")
        )
        rgb = channel.findtext("Color") or "255,255,255"
        description.channel_colors.append(format_hex_color(list(map(int, rgb.split(",")))))
    return description


def _parse_metamorph_stack(tiff: Any) -> Description:
    info = tiff.stk_metadata
    if not info.get("SpatialCalibration"):
        return Description()
    unit = info.get("CalibrationUnits")
    calibration = _make_plane_calibration(info.get("YCalibration"), info.get("XCalibration"), unit)
    return Description(calibration | {"Z": (abs(np.median(info.get("ZDistance", 0))), unit)})


def _parse_metamorph_series(tiff: Any) -> Description:
    info = tiff.metaseries_metadata.get("PlaneInfo", {})
    state, *size = (info.get(f"spatial-calibration-{k}") for k in ("state", "y", "x", "units"))
    return Description(_make_plane_calibration(*size) if state else {})


def _parse_fei(tiff: Any) -> Description:
    scan = tiff.fei_metadata.get("Scan", {})
    return Description(
        _make_plane_calibration(scan.get("PixelHeight"), scan.get("PixelWidth"), "nm", 1e9)
    )


def _parse_zeiss_sem(tiff: Any) -> Description:
    # AP_PIXEL_SIZE, which is all that older files have, refers to a fixed image width.
    factors = {
        "ap_image_pixel_size": 1.0,
        "ap_pixel_size": _SMARTSEM_REFERENCE_WIDTH / tiff.pages.first.imagewidth,
    }
    for key, factor in factors.items():
        match tiff.sem_metadata.get(key):
            case (_, size, unit):
                return Description(_make_plane_calibration(size, size, unit, factor))
    return Description()


# By `is_*` flag. An electron microscope's resolution tag is a print size, so it is never used.
_VENDOR_PARSERS: dict[str, Callable[[Any], Description]] = {
    "lsm": _parse_zeiss_lsm,
    "svs": _parse_aperio,
    "qpi": _parse_akoya,
    "stk": _parse_metamorph_stack,
    "metaseries": _parse_metamorph_series,
    "fei": _parse_fei,
    "sem": _parse_zeiss_sem,
}
