"""The advice in the widget's status."""

import numpy as np
import pytest
from mosaics import make_tile_grid
from synthetic import make_cells


@pytest.mark.parametrize("falloff", [0, 0.4])
def test_status_advises_only_on_mosaic(viewer, widget, wait_until_idle, falloff):
    grid = make_tile_grid((600, 640), (7, 8), falloff, np.random.default_rng(2))
    grid.shading[170:430] = np.roll(grid.shading[170:430], 20, axis=1)  # No profile fits this.
    viewer.add_image((make_cells((600, 640)) + 400) * grid.shading)
    wait_until_idle()
    assert ("before stitching" in widget.status_panel.details_label.text()) == (falloff > 0)
