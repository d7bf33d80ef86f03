"""OME-Zarr, using only zarr: ngff-zarr needed twice the memory and a second to import."""

from ..._utils.imports import import_optional

import_optional("zarr", extra="zarr")
