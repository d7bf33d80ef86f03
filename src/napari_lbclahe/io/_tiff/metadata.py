"""Opening a TIFF with its OME metadata, which may be stored in or refer to other files."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from .. import _registry as formats


def open_tiff(path: Path) -> Any:
    """Return a `tifffile.TiffFile` with the OME metadata that describes `path`."""
    # Read as OME-TIFF, a Micro-Manager stack has a series for each position.
    tiff = tifffile.TiffFile(path, is_mmstack=False)
    try:
        source, options = _resolve_source(tiff, path)
    except BaseException:
        tiff.close()
        raise
    if source is None:
        return tiff
    tiff.close()
    options.setdefault("is_mmstack", False)
    return tifffile.TiffFile(source, **options)


def _resolve_source(tiff: Any, path: Path) -> tuple[Path | None, dict[str, Any]]:
    """Return the path and `TiffFile` options to reopen; no path if `tiff` is correct as it is."""
    if (name := get_metadata_file_name(tiff)) and (metadata_path := path.parent / name).is_file():
        if formats.detect_format(metadata_path) is formats.TIFF:
            return metadata_path, {}
        return path, {"omexml": metadata_path.read_text("utf-8-sig")}
    if "FileName" not in (xml := tiff.ome_metadata or "") or f'FileName="{path.name}"' in xml:
        return None, {}
    root = ElementTree.fromstring(xml)
    names = _get_file_names(root)
    has_matching_uuid = any(
        element.text == root.get("UUID") for element in _find_uuid_elements(root)
    )
    if not names or path.name in names or has_matching_uuid:
        return None, {}
    if len(names) > 1:  # A renamed member of a set. Micro-Manager's index may still locate it.
        return (path, {"is_mmstack": None}) if tiff.is_micromanager else (None, {})
    if root.get("UUID") and (path.parent / names.pop()).is_file():
        return None, {}
    # The file was renamed, and its TiffData elements still refer to the old name.
    for tiff_data in root.iterfind(".//{*}TiffData"):
        del tiff_data[:]
    return path, {"omexml": ElementTree.tostring(root, encoding="unicode")}


def get_metadata_file_name(tiff: Any) -> str | None:
    """Return the name of the file that holds the metadata of a BinaryOnly OME-TIFF, or None."""
    if "BinaryOnly" not in (xml := tiff.ome_metadata or ""):  # Avoids parsing a long header.
        return None
    element = ElementTree.fromstring(xml).find("{*}BinaryOnly")
    return None if element is None else element.get("MetadataFile")


def find_linked_files(path: Path) -> set[str]:
    """Return the names of the files that store the planes of an OME-TIFF."""
    with open_tiff(path) as tiff:
        return _get_file_names(ElementTree.fromstring(tiff.ome_metadata or "<OME/>"))


def _find_uuid_elements(root: ElementTree.Element) -> list[ElementTree.Element]:
    return root.findall(".//{*}TiffData/{*}UUID")


def _get_file_names(root: ElementTree.Element) -> set[str]:
    return {name for element in _find_uuid_elements(root) if (name := element.get("FileName"))}
