"""Reading and writing image files, with their axes and calibration."""

from .._image.picture import Picture
from ._api import read, read_all, write
from ._registry import find_images

__all__ = ["Picture", "find_images", "read", "read_all", "write"]
