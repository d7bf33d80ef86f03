"""The metadata that links a layer to the file that it was read from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from napari.layers import Layer

from ..._image.picture import Picture
from ...io._provenance import get_dicom_source
from .axes import get_base_level
from .geometry import FloatArray

PROVENANCE_KEY = "lbclahe_file"

# By image ID and object ID: the arrays read from DICOM, and their results. Any other array in such
# a layer may be flipped, or of another patient.
_dicom_arrays: WeakValueDictionary[tuple[str, int], Any] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Provenance:
    """Stored in the metadata of each layer that our reader creates, and of its results.

    Attributes
    ----------
    paths
        The files or directory that were opened.
    image_id
        An identifier that the channels of one image share.
    header
        The file's metadata, as a `Picture` with one placeholder pixel per channel.
    channel
        The index of the layer's channel.
    initial_geometry
        The shape, scale and translation with which the layer was created.
    to_patient
        `PatientOrientation.to_patient`, if the image has a patient affine.
    """

    paths: tuple[Path, ...]
    image_id: str
    header: Picture = field(repr=False)
    channel: int
    initial_geometry: tuple[tuple[float, ...], ...] = field(repr=False)
    to_patient: FloatArray | None = field(default=None, repr=False)

    @property
    def channel_name(self) -> str:
        return self.header.channel_names[self.channel] if self.header.channel_names else ""


def get_provenance(layer: Layer) -> Provenance | None:
    provenance = layer.metadata.get(PROVENANCE_KEY)
    return provenance if isinstance(provenance, Provenance) else None


def register_dicom_data(provenance: Provenance | None, data: Any) -> None:
    if provenance is not None and get_dicom_source(provenance.header):
        _dicom_arrays[provenance.image_id, id(data)] = data


def has_dicom_data(layer: Layer) -> bool:
    """Return whether the data of `layer` is as read from DICOM, or a result of such data."""
    provenance, data = get_provenance(layer), get_base_level(layer)
    return provenance is not None and (provenance.image_id, id(data)) in _dicom_arrays


def get_patient_transform(layer: Layer) -> FloatArray | None:
    """Return the matrix from world to patient coordinates, if `layer` has one."""
    provenance = get_provenance(layer)
    return None if provenance is None else provenance.to_patient


def get_channel_index(layer: Layer) -> int:
    """Return the index of the layer's channel in its file; 0 if it is unknown."""
    provenance = get_provenance(layer)
    return 0 if provenance is None else provenance.channel
