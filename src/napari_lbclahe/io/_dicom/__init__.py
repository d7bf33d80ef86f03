"""DICOM files and series."""

from ..._utils.imports import import_optional

import_optional("pydicom", extra="medical")
