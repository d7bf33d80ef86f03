"""Timings of the widget in a real viewer: preview latency, and Enhance versus the function.

A timing runs from the control's change until the layer holds the new pixels, and "on screen" until
the canvas has drawn them. "Napari alone" is the same action without the widget's work.

As a script, it times Follow the view, which needs a screen of at least 2700 x 1400.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from cases import Case
from inputs import load_image
from numpy.typing import NDArray

import napari_lbclahe as lb

Times = tuple[float, float]  # Median seconds until the pixels are ready, and until they are drawn.


class TimedViewer:
    """A viewer with the widget open. Each action must lead to a call of `record_completion`."""

    def __init__(self, repeats: int) -> None:
        os.environ["NAPARI_CONFIG"] = ""  # Neither read nor change the user's preferences.
        os.environ["LBCLAHE_MODEL_DIRECTORY"] = tempfile.mkdtemp()
        import napari

        from napari_lbclahe.plugin._demo import open_widget

        self.viewer = napari.Viewer()
        self.widget = open_widget(self.viewer)
        self._repeats = repeats
        self._completion_times: list[float] = []
        self._frames: list[bool] = []
        self._canvas = self.viewer.window._qt_viewer.canvas.native
        self._canvas.frameSwapped.connect(lambda: self._frames.append(True))

    def record_completion(self, *_: Any) -> None:
        self._completion_times.append(time.perf_counter())

    def measure_action(
        self, action: Callable[[int], object], clean_up: Callable[[], object] = list
    ) -> Times:
        ready_seconds, drawn_seconds = [], []
        for iteration in range(self._repeats + 1):  # The first iteration is a warm-up.
            self.wait_until_idle()
            self._draw_canvas()
            self._completion_times.clear()
            start = time.perf_counter()
            action(iteration)
            self._wait_while(lambda: not self._completion_times)
            self._draw_canvas()
            ready_seconds.append(self._completion_times[0] - start)
            drawn_seconds.append(time.perf_counter() - start)
            clean_up()
        return statistics.median(ready_seconds[1:]), statistics.median(drawn_seconds[1:])

    def measure_enhance(self) -> Times:
        def click_enhance(_: int) -> None:
            self.widget.enhance_button.native.click()
            self.widget.run.finished.connect(self.record_completion)

        def remove_result() -> None:
            (result,) = (layer for layer in self.viewer.layers if "lbclahe" in layer.metadata)
            self.viewer.layers.remove(result)

        return self.measure_action(click_enhance, remove_result)

    def measure_preview(self, action: Callable[[int], object]) -> Times:
        self.widget.preview.rendered.connect(self.record_completion)
        times = self.measure_action(action)
        self.widget.preview.rendered.disconnect(self.record_completion)
        return times

    def measure_following(self, action: Callable[[int], object]) -> Times:
        """Time `action` with painting disabled until the new pixels are ready.

        With software OpenGL, painting the old pixels would delay the new ones.
        """

        def run_without_painting(iteration: int) -> None:
            self._canvas.window().setUpdatesEnabled(False)
            action(iteration)

        return self.measure_preview(run_without_painting)

    def move_strength(self, iteration: int) -> None:
        self.widget.strength.slider.setValue(21 + iteration % 9)

    def resize_canvas(self, width: int, height: int) -> None:
        self._canvas.setFixedSize(width, height)
        self._canvas.window().resize(width + 700, height + 200)
        self._draw_canvas()

    def wait_until_idle(self) -> None:
        self._wait_while(lambda: self.widget.is_busy or self.widget.warm_up_executor.is_busy)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        from qtpy.QtCore import QEventLoop
        from qtpy.QtWidgets import QApplication

        while condition():
            QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)

    def _draw_canvas(self) -> None:
        self._frames.clear()
        self._canvas.window().setUpdatesEnabled(True)
        self._canvas.update()
        self._wait_while(lambda: not self._frames)


def time_actions(plane: NDArray) -> dict[str, Times]:
    """Time each widget action on `plane`, and napari's own part of it."""
    timed_viewer = TimedViewer(repeats=15)
    viewer, times = timed_viewer.viewer, {}

    def move_dims_slider(iteration: int) -> None:
        viewer.dims.set_current_step(0, iteration % 2)

    viewer.add_image(plane)
    times["The function"] = timed_viewer.measure_action(
        lambda _: timed_viewer.record_completion(lb.enhance(plane))
    )
    times["Napari alone, adding a layer"] = timed_viewer.measure_action(
        lambda _: timed_viewer.record_completion(viewer.add_image(plane)),
        clean_up=viewer.layers.pop,
    )
    times["Enhance"] = timed_viewer.measure_enhance()
    viewer.layers.clear()
    viewer.add_image(np.stack([np.roll(plane, 99 * shift, axis=1) for shift in range(8)]))
    times["Napari alone, dims slider"] = timed_viewer.measure_action(
        lambda iteration: timed_viewer.record_completion(move_dims_slider(iteration))
    )
    times["Preview, strength slider"] = timed_viewer.measure_preview(timed_viewer.move_strength)
    viewer.dims.set_current_step(0, 5)
    times["Preview, dims slider"] = timed_viewer.measure_preview(move_dims_slider)
    viewer.close()
    return times


def time_following(large_plane: NDArray) -> dict[str, Times]:
    """Time Follow the view on a 1920 x 1080 canvas at zoom 1."""

    timed_viewer = TimedViewer(repeats=25)
    viewer, camera, times = timed_viewer.viewer, timed_viewer.viewer.scene.camera, {}
    timed_viewer.resize_canvas(1920, 1080)
    frames = np.stack([large_plane, np.roll(large_plane, 99, axis=1)])

    def pan_camera(iteration: int) -> None:
        camera.center = 0, 2048, 1500 + 40 * iteration

    def show_data(data: Any, **options: Any) -> Any:
        viewer.layers.clear()
        timed_viewer.wait_until_idle()
        layers = viewer.add_image(data, **options)
        camera.center, camera.zoom = (0, 2048, 2048), 1
        timed_viewer.widget.follow_checkbox.value = True
        return layers

    layer = show_data(frames, metadata={"axes": "TYX"})
    for name, action in {
        "pan": pan_camera,
        "dims slider": lambda iteration: viewer.dims.set_current_step(
            0, 1 - viewer.dims.current_step[0]
        ),
        "new data": lambda iteration: setattr(layer, "data", frames[:: (-1) ** iteration]),
        "zoom": lambda iteration: setattr(camera, "zoom", 1.1 ** (iteration % 7 - 3)),
    }.items():
        times[f"Follow the view, {name}"] = timed_viewer.measure_following(action)
    show_data(np.stack([large_plane, large_plane[::-1], large_plane.T]), channel_axis=0)
    times["Follow the view, pan on 3 channels"] = timed_viewer.measure_following(pan_camera)
    viewer.close()
    return times


def time_case(case: Case) -> tuple[float, float]:
    """Return the seconds until the pixels of Enhance, and of the preview, are ready."""
    timed_viewer = TimedViewer(repeats=7)
    controller = timed_viewer.widget.controller
    timed_viewer.viewer.add_image(case.data)
    controller.set_model(case.model)
    if case.mask is not None:
        controller.set_mask_layer(timed_viewer.viewer.add_labels(case.mask.view(np.uint8)))
    timed_viewer.wait_until_idle()
    if case.tiles:
        controller.set_overrides(clip_limit=0.01, tile_count=case.tiles)
    timed_viewer.widget.preview.set_enabled(False)
    enhance, preview = (
        timed_viewer.measure_enhance(),
        timed_viewer.measure_preview(timed_viewer.move_strength),
    )
    timed_viewer.viewer.close()
    return enhance[0], preview[0]


if __name__ == "__main__":
    print("| Milliseconds | Pixels ready | On screen |\n|---|---|---|")
    for name, (ready_seconds, drawn_seconds) in time_following(load_image("uint16", 4096)).items():
        print(f"| {name} | {ready_seconds * 1e3:.0f} | {drawn_seconds * 1e3:.0f} |")
