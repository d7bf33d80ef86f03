"""Conversion between napari layers and `Picture`, and queries on layers. No Qt is imported."""
