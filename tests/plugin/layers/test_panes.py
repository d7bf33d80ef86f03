"""Grouping single-channel layers into specimens."""

from itertools import permutations

import numpy as np
import pytest
from napari.layers import Image

from napari_lbclahe.plugin._layers.panes import group_layers_by_specimen


def create_layer(name, **options):
    colormap = "blue" if name.endswith("DAPI") else "green"
    return Image(np.zeros((8, 8), np.uint8), name=name, **{"colormap": colormap} | options)


@pytest.mark.parametrize("blending", ["additive", "translucent"])
def test_channels_join_their_specimen_in_any_order(blending):
    names = ["ctl DAPI", "ctl GFP", "trt DAPI", "trt GFP"]
    layers = [create_layer(name, blending=blending) for name in names]
    for order in permutations(layers):
        groups = group_layers_by_specimen(order)
        assert sorted(sorted(layer.name for layer in group) for group in groups) == [
            names[:2],
            names[2:],
        ]


@pytest.mark.parametrize(
    ("options", "group_count"),
    [
        ({}, 1),
        ({"blending": "translucent"}, 2),
        ({"scale": (5, 5)}, 2),
        ({"translate": (0, 150)}, 2),
        ({"units": ("nm", "nm")}, 2),
    ],
)
def test_only_coincident_overlays_are_merged(options, group_count):
    layers = [
        create_layer("nuclei", colormap="gray"),
        create_layer("membranes", **{"blending": "additive"} | options),
    ]
    assert len(group_layers_by_specimen(layers)) == group_count
