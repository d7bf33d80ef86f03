"""The napari plugin: the only part of the package that imports napari or Qt.

Imports point up this list:
- `_layers`: conversion between napari layers and `Picture`, and layer geometry.
- `_model`: state, predictions and preview rendering. It imports no Qt.
- `_controllers`: event handling and background tasks that update the model and the viewer.
- `_qt`: widgets, which display the model and call the controllers.
- The modules in this directory: the entry points that `napari.yaml` declares.
"""

import napari

MIN_NAPARI_VERSION = (0, 10)


def check_napari_version(version: str) -> None:
    """Raise ImportError if `version` is below `MIN_NAPARI_VERSION`."""
    release = version.split(".")[:2]
    if all(map(str.isdigit, release)) and tuple(map(int, release)) < MIN_NAPARI_VERSION:
        raise ImportError(
            f"LB-CLAHE needs napari 0.10 or later, and this is {version}. "
            "Upgrade it with: pip install --upgrade napari"
        )


check_napari_version(napari.__version__)
