"""`LayerOverrides`: everything that the user has set on one layer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

from napari.layers import Image

from ..._settings.options import EnhancementOptions
from ..._settings.schema import ChannelSettings, Settings, Window
from .._layers.axes import get_base_level

# A value of `EnhancementOptions.window` that is resolved from the layer before each prediction.
CONTRAST_LIMITS = "contrast limits"
DEFAULT_OPTIONS = EnhancementOptions()


@dataclass(frozen=True)
class ChannelOverrides:
    """Values that replace the predicted ones in one channel. None keeps the prediction."""

    clip_limit: float | None = None
    tile_count: float | None = None
    manual_window: Window | None = None


NO_CHANNEL_OVERRIDES = ChannelOverrides()
CHANNEL_FIELDS = frozenset(item.name for item in fields(ChannelOverrides))
OPTION_FIELDS = frozenset(item.name for item in fields(EnhancementOptions)) - {"axes"}


@dataclass(frozen=True)
class LayerOverrides:
    """The user's changes to one layer's settings, in the order in which they are applied.

    Attributes
    ----------
    axes, options
        Inputs of the prediction. The plan supplies the model, the strength and `volumetric`.
    loaded_settings
        Settings from a file or another layer, which replace the prediction.
    viewport_settings
        By channel index, settings kept from Follow the view, which replace the prediction.
    exclude_margins
        False disables this predicted step, for which `EnhancementOptions` has no field.
    channels
        By channel index, individual values that replace those from above.
    is_taught
        Whether `loaded_settings` are those of the layer's example, and nothing has changed since.
    """

    axes: str | None = None
    options: EnhancementOptions = DEFAULT_OPTIONS
    loaded_settings: Settings | None = None
    viewport_settings: Mapping[int, ChannelSettings] = field(default_factory=dict)
    exclude_margins: bool = True
    channels: Mapping[int, ChannelOverrides] = field(default_factory=dict)
    is_taught: bool = False

    @property
    def is_adjusted(self) -> bool:
        """Whether anything other than `axes` is overridden."""
        return (
            self.affects_prediction
            or bool(self.viewport_settings)
            or not self.exclude_margins
            or any(channel != NO_CHANNEL_OVERRIDES for channel in self.channels.values())
        )

    @property
    def affects_prediction(self) -> bool:
        return self.loaded_settings is not None or self.options != DEFAULT_OPTIONS

    def get_channel(self, channel_index: int) -> ChannelOverrides:
        return self.channels.get(channel_index, NO_CHANNEL_OVERRIDES)

    def with_values(self, channel_index: int, **values: Any) -> Self:
        """Return a copy with fields of `EnhancementOptions`, `ChannelOverrides` or this class set.

        An option asks for a new prediction, so it discards whatever would hide its effect.
        """
        overrides = replace(self, is_taught=False)
        for name, value in values.items():
            change = {name: value}
            if name in CHANNEL_FIELDS:
                channel = replace(overrides.get_channel(channel_index), **change)
                change = {"channels": {**overrides.channels, channel_index: channel}}
            elif name in OPTION_FIELDS:
                overrides = overrides.without_stored_settings()
                if name in ("window", "content_type"):
                    overrides = overrides.without_channel_value("manual_window")
                if name == "content_type":
                    overrides = overrides.without_channel_value("clip_limit")
                change = {"options": replace(overrides.options, **change)}
            overrides = replace(overrides, **change)
        return overrides

    def without_stored_settings(self) -> Self:
        return replace(self, loaded_settings=None, viewport_settings={}, is_taught=False)

    def without_channel_value(self, name: str) -> Self:
        """Return a copy in which the field `name` of every channel is None."""
        change: dict[str, Any] = {name: None}
        channels = {index: replace(channel, **change) for index, channel in self.channels.items()}
        return replace(self, channels=channels)


class OverridesStore:
    """The overrides of each layer. They expire when its data changes shape or dtype."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[Image, tuple[Any, LayerOverrides]] = WeakKeyDictionary()

    def __getitem__(self, layer: Image) -> LayerOverrides:
        signature, overrides = self._entries.get(layer, (None, LayerOverrides()))
        return overrides if signature == _get_data_signature(layer) else LayerOverrides()

    def __setitem__(self, layer: Image, overrides: LayerOverrides) -> None:
        self._entries[layer] = _get_data_signature(layer), overrides

    def get_layers(self) -> list[Image]:
        return list(self._entries)


def _get_data_signature(layer: Image) -> Any:
    data = get_base_level(layer)
    return data.shape, data.dtype
