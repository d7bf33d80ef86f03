"""Layers > Filter > Enhance contrast: enhances the selected images with the default options."""

import napari
from qtpy.QtWidgets import QApplication, QProgressDialog

from ._controllers.enhancement import EnhancementRun
from ._controllers.tasks import show_error, show_info
from ._layers.derived import get_source_layer, get_source_layers
from ._layers.napari_internals import unwrap_viewer
from ._model.descriptions import describe_sharing
from ._model.plan import EnhancementPlan


def enhance_selected(viewer: napari.Viewer) -> None:
    viewer = unwrap_viewer(viewer)
    selected = {get_source_layer(viewer, layer) for layer in viewer.layers.selection}
    plan = EnhancementPlan(viewer)
    plan.group_layers([layer for layer in get_source_layers(viewer) if layer in selected])
    if not plan.layers:
        show_error(ValueError("Select the image layer to enhance."))
        return
    if len(plan.layers) > 1:
        show_info(describe_sharing(plan))
    requests = plan.build_group_requests()
    run = EnhancementRun(viewer, requests, plan.get_overrides, gain_groups=plan.gain_groups)
    dialog = QProgressDialog("Enhancing contrast…", "Cancel", 0, 100, QApplication.activeWindow())
    dialog.setWindowTitle("LB-CLAHE")
    dialog.setMinimumDuration(500)
    dialog.setValue(0)
    dialog.canceled.connect(lambda: run.cancel())
    run.progressed.connect(lambda fraction: dialog.setValue(int(99 * fraction)))
    run.finished.connect(lambda: dialog.deleteLater())
    dialog.destroyed.connect(lambda: _abort_run(run))
    run.start()


def _abort_run(run: EnhancementRun) -> None:
    """Cancel `run` without calling back into its dialog, which Qt has destroyed."""
    run.finished.disconnect()
    run.cancel()
