"""Checks that images of different modalities, whose values are unrelated, share no settings."""

from collections.abc import Set

from .._estimation.ct import AIR_HU
from .._image.stack import ImageStack
from .._settings.schema import Settings
from .preprocessing import PreprocessedChannel

# Nearly all of a CT slice is air or soft tissue; a plane that is mostly above this is not CT.
_MIN_BONE_HU = 200


def get_modality(stack: ImageStack) -> str:
    return "" if stack.picture is None else stack.picture.modality


def check_same_modality(modalities: Set[str]) -> None:
    """Raise ValueError for more than one declared modality. An empty name declares none."""
    if len(declared := sorted(modalities - {""})) > 1:
        raise ValueError(
            f"Images of different modalities cannot share settings; got {' and '.join(declared)}. "
            "Predict each modality separately."
        )


def check_settings_modality(settings: Settings, stack: ImageStack) -> None:
    has_ct_curve = any(c.content_type == "ct" and c.window.knots for c in settings.channels)
    check_same_modality({settings.modality or "CT" * has_ct_curve, get_modality(stack)})


def check_all_in_hounsfield_units(channel: PreprocessedChannel) -> None:
    """Raise ValueError if a batch got a CT curve, and one of its images cannot be CT."""
    window = channel.settings.window
    if channel.settings.content_type != "ct" or not window.knots or window.low != AIR_HU:
        return
    for values in (sample.sorted_values for sample in channel.samples):
        if len(values) and values[0] > AIR_HU / 2 and values[len(values) * 3 // 4] > _MIN_BONE_HU:
            raise ValueError(
                "Images of different modalities cannot share settings: some are CT, and one, with "
                f"values from {values[0]:g} to {values[-1]:g}, is not in Hounsfield units. Predict "
                "each modality separately, or pass content_type='ct'."
            )
