"""Selects the session's model, and fine-tunes it on the user's adjustments in the background."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
from napari.layers import Image

from ..._model import library
from .._model import teaching
from .._model.overrides import LayerOverrides
from .._model.teaching import DEFAULT_SELECTION, Example, ExampleRequest, ModelSelection
from .session import SessionController
from .tasks import LatestTaskExecutor, show_error


class TeachingController:
    """Owns `selection`, which is remembered across restarts."""

    def __init__(self, controller: SessionController) -> None:
        self._controller, self._session = controller, controller.session
        self._executor = LatestTaskExecutor()
        self.selection = DEFAULT_SELECTION
        try:
            self.selection = self._load_selection(library.read_selection())
        except (OSError, ValueError) as error:
            show_error(ValueError(f"Using Detail, as the last model cannot be loaded. {error}"))
        self._session.options = replace(self._session.options, model=self.selection.model)

    @property
    def is_busy(self) -> bool:
        return self._executor.is_busy

    @property
    def has_adjustments(self) -> bool:
        """Whether a selected layer has settings that the model has not been taught."""
        session = self._session
        return any(
            session.options.strength != 1 or (overrides.is_adjusted and not overrides.is_taught)
            for overrides in map(session.get_overrides, session.layers)
        )

    @property
    def can_teach(self) -> bool:
        session = self._session
        is_pending = self.is_busy or self._controller.is_busy or session.is_following
        return not is_pending and session.predictions.keys() >= set(session.layers)

    def select_model(self, source: str | Path) -> None:
        self.selection = self._load_selection(source)
        self._controller.set_model(self.selection.model)
        library.write_selection(source)

    def add_examples(self) -> None:
        """Add the selected layers as examples. They keep their effective settings."""
        session, selection = self._session, self.selection
        requests = {layer: self._build_request(layer) for layer in session.layers}
        previous_overrides = {layer: session.get_overrides(layer) for layer in requests}
        stored_overrides = {layer: session.stored_overrides[layer] for layer in requests}

        def build_overrides() -> dict[Image, LayerOverrides]:
            return {
                layer: LayerOverrides(
                    previous.axes, previous.options, requests[layer].settings, is_taught=True
                )
                for layer, previous in previous_overrides.items()
                if session.stored_overrides[layer] == stored_overrides[layer]  # Not edited since.
            }

        self._submit_edit(
            lambda: teaching.add_examples(selection, list(requests.values())), build_overrides
        )

    def remove_example(self, example: Example) -> None:
        selection = self.selection
        self._submit_edit(lambda: teaching.remove_example(selection, example))

    def rename_model(self, name: str, overwrite: bool = False) -> None:
        self._apply_edit(teaching.rename_model(self.selection, name, overwrite))

    def delete_model(self) -> None:
        self._apply_edit(teaching.delete_model(self.selection))

    def close(self) -> None:
        self._executor.cancel()

    def _load_selection(self, source: str | Path) -> ModelSelection:
        selection = teaching.load_selection(source)
        if selection.warning:
            show_error(ValueError(selection.warning))
        return selection

    def _build_request(self, layer: Image) -> ExampleRequest:
        session, prediction = self._session, self._session.predictions[layer]
        thumbnail = iio.imwrite("<bytes>", layer.thumbnail, extension=".png")
        return ExampleRequest(
            session.identify_channels(layer, prediction.request.image),
            session.get_settings(layer),
            prediction.mask,
            library.ExampleLabel(layer.name, str(layer.unique_id), thumbnail),
        )

    def _submit_edit(
        self,
        edit: Callable[[], ModelSelection],
        build_overrides: Callable[[], dict[Image, LayerOverrides] | None] = lambda: None,
    ) -> None:
        self._executor.submit(
            lambda _: edit(),
            lambda selection: self._apply_edit(selection, build_overrides()),
            self._on_edit_failed,
        )
        self._session.changed.emit()

    def _apply_edit(
        self, selection: ModelSelection, taught: dict[Image, LayerOverrides] | None = None
    ) -> None:
        self.selection, store = selection, self._session.stored_overrides
        layer_ids = {example.label.layer_id for example in selection.examples}
        for layer in store.get_layers():
            if store[layer].is_taught and str(layer.unique_id) not in layer_ids:
                store[layer] = replace(store[layer], is_taught=False)
        self._controller.update_model(selection.model, taught)
        library.write_selection(selection.source)

    def _on_edit_failed(self, error: BaseException) -> None:
        show_error(error)
        self._session.changed.emit()
