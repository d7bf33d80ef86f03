"""Text generated from the model: the status lines, error messages and Copy as Python."""

from dataclasses import replace
from pprint import pformat

from napari.layers import Image

from ..._model.prediction import PredictionEvidence
from ..._settings.advice import get_advice
from ..._settings.clip_limits import clip_limit_to_slope
from .overrides import NO_CHANNEL_OVERRIDES
from .plan import EnhancementPlan, SharingMode
from .references import REFERENCE_LABELS
from .results import is_result_outdated
from .session import Session
from .steps import PROCESSING_STEPS
from .teaching import get_base_name

NO_IMAGE_HINT = "Drop an image on napari, or try File > Open Sample > LB-CLAHE."
NO_CLAHE_HINT = "For local contrast, raise Strength above 1, or zoom in and follow the view."
CONTENT_TYPE_LABELS = {
    "general": "General image",
    "radiograph": "Radiograph",
    "ultrasound": "Ultrasound",
    "photograph": "Photograph of tissue",
    "ct": "CT",
    "pet": "PET or SPECT",
    "parameter_map": "Parameter map",
    "graphic": "Graphic",
}
# For each content type whose policy excludes CLAHE.
NO_CLAHE_REASONS = {
    "ct": "Equal densities must look alike. For one tissue, try a window under Adjust.",
    "pet": "Equal uptake must look alike, so that a lesion stands out from normal tissue.",
    "parameter_map": "The values are measurements, so equal values must look alike.",
    "graphic": "Flat areas have no detail to reveal, and CLAHE would shade them.",
}
AXIS_NAMES = {"C": "channels", "T": "time points", "Z": "slices"}
TIMES = "\u00d7"


def describe_error(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Open the image lazily, with dask or zarr."
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def describe_status(session: Session) -> tuple[str, str]:
    """Return the heading and the details for the current layer."""
    layer = session.current_layer
    if layer is None:
        return "No image yet", NO_IMAGE_HINT
    if layer in session.errors:
        return "Cannot enhance", describe_error(session.errors[layer])
    if layer not in session.predictions:
        return "Predicting…", f"Sampling the {'view' if session.is_following else 'layer'}."
    heading = _describe_origin(session, layer)
    channel = session.get_channel_settings(layer)
    clip_limit, reason = channel.clip_limit, NO_CLAHE_REASONS.get(channel.content_type)
    if clip_limit > 0:
        lines = [
            f"Clip limit {clip_limit:.3g}: largest slope {clip_limit_to_slope(clip_limit):.3g}",
            f"Tiles {session.get_tile_count(layer)}: each {_describe_tile_size(session, layer)}",
        ]
    elif heading == "Predicted":
        heading = "No CLAHE advised"
        lines = [reason or NO_CLAHE_HINT]
    else:
        lines = [reason or "Clip limit 0: no local contrast"]
    lines[:0] = _describe_content_type(session, layer, channel.content_type)
    lines[:0] = _describe_preference(session, layer)
    options = session.get_overrides(layer).options
    lines += [
        f"{label}: {source.name}"
        for name, label in REFERENCE_LABELS.items()
        if (source := getattr(options, name)) is not None
    ]
    if steps := [step.status_text for step in PROCESSING_STEPS if step.is_enabled(session, layer)]:
        lines.append(f"Also: {', '.join(steps)}.")
    if channel.output_gain < 1:
        lines.append(
            f"Dimmed to {channel.output_gain:.0%}, so that the channels' sum does not clip."
        )
    lines += get_advice([replace(channel, preference_weight=None)])  # That is described above.
    if any(is_result_outdated(session, item) for item in session.layers):
        lines.append("The result is outdated. Click Enhance to update it.")
    if session.follow_requested and not session.is_following:
        lines.append("The view is followed only while it is one flat plane.")
    if "C" in session.get_axes(layer):
        heading += f", channel {session.get_current_channel(layer)}"
    return heading, "\n".join(lines)


def describe_missing_map(evidence: PredictionEvidence) -> str:
    """Return why the model's quality map would mislead for this image; "" if it would not."""
    choice = evidence.choice
    if choice.surface is None:
        return "This model predicts its settings directly, and has no quality map."
    if not evidence.preprocessed.policy.clahe:
        return "No quality map: the model rates local contrast, which this content must not get."
    peak_slope = clip_limit_to_slope(choice.clip_limits[choice.surface.max(axis=1).argmax()])
    if evidence.model.is_for_display and clip_limit_to_slope(choice.clip_limit) < peak_slope**0.5:
        return (
            "No quality map: the clip limit is below the model's peak, as more would gain little "
            "or amplify noise, rare objects or a tile pattern."
        )
    return ""


def describe_sharing(plan: EnhancementPlan) -> str:
    """Return which of several selected layers share a prediction."""
    has_shared_group = any(len(group) > 1 for group in plan.groups)
    if len(plan.groups) == 1:
        return f"These {len(plan.layers)} layers share one prediction, so they stay comparable."
    if has_shared_group and plan.sharing_mode is SharingMode.SAME_CHANNEL:
        return (
            f"{len(plan.groups)} predictions for {len(plan.layers)} layers: the same channel of "
            "different images shares one, so it stays comparable."
        )
    if has_shared_group:
        return f"{len(plan.groups)} predictions: layers of different kinds cannot share one."
    reason = {
        SharingMode.SAME_CHANNEL: "they are different channels or kinds",
        SharingMode.ALL: "they are of different kinds",
        SharingMode.NONE: "you chose",
    }[plan.sharing_mode]
    return f"Each layer has its own prediction, as {reason}. Do not compare their brightness."


def describe_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Return text such as "3 channels, 5 slices", followed by the plane size."""
    lengths = dict(zip(axes, shape, strict=True))
    plane = f"{lengths['Y']} {TIMES} {lengths['X']}" + (" RGB" if "S" in axes else "")
    series = [
        f"{length} {AXIS_NAMES.get(axis, 'planes')}"
        for axis, length in zip(axes, shape, strict=True)
        if axis not in "YXS" and length > 1
    ]
    return ", ".join([*series, plane])


def build_python_snippet(session: Session, layer: Image, settings_path: str | None = None) -> str:
    """Return console code that reproduces Enhance. It embeds the settings, or loads their file."""
    imports = ["import napari_lbclahe as lb"]
    lines = [f"layer = viewer.layers[{layer.name!r}]"]
    keywords = f"axes={session.predictions[layer].request.image.axes!r}"
    if session.mask_layer is not None:
        imports.append("from napari_lbclahe.plugin.masks import layer_mask")
        lines.append(f"mask = layer_mask(viewer.layers[{session.mask_layer.name!r}], layer)")
        keywords += ", mask=mask"
    if settings_path is None:
        settings = pformat(session.get_settings(layer).to_dict(), width=84, sort_dicts=False)
        lines.append("settings = lb.Settings.from_dict(\n    " + settings.replace("\n", "\n    "))
        lines.append(")")
    else:
        lines.append(f"settings = lb.load_settings({settings_path!r})")
    data = "list(layer.data)" if layer.multiscale else "layer.data"
    lines.append(f"result = lb.apply({data}, settings, {keywords})")
    return "\n".join([*imports, "", *lines, ""])


def _describe_content_type(session: Session, layer: Image, content_type: str) -> list[str]:
    overrides, line = session.get_overrides(layer), f"Content: {CONTENT_TYPE_LABELS[content_type]}"
    if overrides.loaded_settings is not None:
        # Formats 1 and 2 store no content type, and load as "general".
        return [] if content_type == "general" else [line]
    return [f"{line} ({'detected' if overrides.options.content_type == 'auto' else 'chosen'})"]


def _describe_preference(session: Session, layer: Image) -> list[str]:
    overrides, model = session.get_overrides(layer), session.predictions[layer].evidence[0].model
    if overrides.is_taught:
        return [f"This is an example for {model.name}."]
    if model.preferences is None or overrides.loaded_settings is not None:
        return []
    weight, base_name = session.get_channel_settings(layer).preference_weight, get_base_name(model)
    if not weight:
        return [f"Unlike every example, so predicted by {base_name}."]
    if weight < 1:
        return [f"Partly like the examples: {weight:.0%} your preference, the rest {base_name}."]
    return ["Your preference is applied."]


def _describe_origin(session: Session, layer: Image) -> str:
    overrides, channel_index = session.get_overrides(layer), session.get_current_channel(layer)
    if overrides.get_channel(channel_index) != NO_CHANNEL_OVERRIDES:
        return "Set manually"
    if session.is_following:
        origin = "Predicted for the view"
    elif channel_index in overrides.viewport_settings:
        origin = "Kept from the view"
    elif overrides.is_taught:
        origin = "Taught"
    else:
        origin = "Loaded settings" if overrides.loaded_settings else "Predicted"
    strength = session.options.strength
    return origin if strength == 1 else f"{origin} {TIMES} {strength:g}"


def _describe_tile_size(session: Session, layer: Image) -> str:
    """Use the layer's length unit if its spatial axes share one, and otherwise pixels."""
    prediction, tiles = session.predictions[layer], session.get_channel_settings(layer).tiles
    image, axes = prediction.request.image, prediction.evidence[0].layout.spatial_axes
    units = {image.units[axis] for axis in axes}
    unit = units.pop() if len(units) == 1 else None
    if unit is None:
        sides = prediction.compute_tile_size(tiles)
    else:
        extents = (image.data.shape[axis] * image.spacing[axis] for axis in axes)
        sides = [extent / count for extent, count in zip(extents, tiles, strict=True)]
    numbers = (f"{side:.0f}" if side >= 10 else f"{side:.2g}" for side in sides)
    return f"{f' {TIMES} '.join(numbers)} {unit or 'pixels'}"
