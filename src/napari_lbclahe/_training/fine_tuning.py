"""Fine-tuning: a model that follows the user's corrections of a base model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .._estimation.plane_selection import sample_channels
from .._image.picture import Picture
from .._image.stack import ImageLike, ImageStack, build_stacks, get_shape
from .._model.image_summary import ChannelKey
from .._model.model import Model, load_model
from .._model.preferences import encode_preferences
from .._model.references import attach_references, get_references
from .._model.reuse import check_settings_compatible, infer_axes_from_settings
from .._model.serialization import PREFERENCES_KEY
from .._settings.options import EnhancementOptions
from .._settings.schema import Settings
from .corrections import Correction, build_correction, decode_correction, encode_correction
from .preference_fitting import cross_validate, fit_clusters
from .reference_fitting import fit_reference

MAX_CORRECTIONS = 2000  # Examples times channels.
MIN_VALIDATION_EXAMPLES = 3
_RECORD_KEY = "fine_tuning"


def fine_tune_model(
    examples: Iterable[Sequence[ImageLike | Settings]],
    base: str | PathLike[str] | Model = "detail",
    *,
    name: str | None = None,
    axes: str | None = None,
) -> Model:
    """Learn a preference from a few images whose enhancement you have corrected.

    Parameters
    ----------
    examples : iterable of (image, settings) or (image, reference)
        Each image with the `Settings` that you chose for it, or with the same image as you enhanced
        it in any program. A third item is the image's `mask`. They are read one at a time.
    base : str, path or Model
        The model to start from. If it is fine-tuned, `examples` are added to its own.
    name : str, optional
        The name that predictions record.
    axes : str, optional
        Of each image, as in `enhance`.

    Returns
    -------
    Model
        For the `model` keyword of `enhance`; ``save`` writes it. It holds intensity statistics,
        and no pixels or file names. From three examples on, ``metadata["fine_tuning"]`` has the
        ``"leave_one_out_error"`` and the ``"base_error"``, in levels of 255.

    Warns
    -----
    UserWarning
        If similar images were corrected in contradictory ways. The model then averages them.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> image = data.coins()
    >>> model = lb.fine_tune_model([(image, lb.predict(image, window=(90, 220)))])
    >>> round(lb.predict(image * 10.0 + 500, model=model).window.low, -2)
    1400.0
    """
    model, count = load_model(base), 0
    corrections = get_corrections(model)
    first_index = count_examples(corrections)
    for count, example in enumerate(examples, start=1):
        try:
            if not (isinstance(example, tuple | list) and len(example) in (2, 3)):
                raise TypeError(
                    f"expected (image, settings or reference); got {type(example).__name__}"
                )
            image, choice, *mask = example
            corrections += summarize_example(
                image, choice, model, first_index + count - 1, axes, *mask
            )
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"Example {first_index + count}: {str(error).rstrip('.')}."
            ) from error
        if len(corrections) > MAX_CORRECTIONS:
            raise ValueError(f"examples may have {MAX_CORRECTIONS} channels in total; got more.")
    if not count:
        raise ValueError("examples must contain at least one image; got none.")
    tuned = fit_tuned_model(corrections, model, name)
    if message := describe_contradictions(tuned):
        warnings.warn(message, stacklevel=2)
    return tuned


def summarize_example(
    image: Any,
    choice: Any,
    model: Model,
    example_index: int,
    axes: str | None = None,
    mask: Any = None,
) -> list[Correction]:
    """Return a `Correction` for each channel of `image`. `choice` is settings or a reference."""
    if isinstance(choice, Settings):
        stacks = build_stacks(image, axes or infer_axes_from_settings(image, choice), mask)
        check_settings_compatible(choice, stacks[0])
        stacks, first = attach_references(stacks, get_references(choice)), choice.channels[0]
        options = EnhancementOptions(even_series=first.even_series, flat_field=first.flat_field)
    else:
        stacks, options = build_stacks(image, axes, mask), EnhancementOptions()
        reference = _build_reference_stack(choice, stacks[0])
    samples, corrections = sample_channels(stacks, model.sampling, options.even_series), []
    for index, sample in enumerate(samples):
        if isinstance(choice, Settings):
            chosen = choice.channels[index]
        else:
            middle = index, *(length // 2 for length in stacks[0].layout.series_shape)
            planes = (np.asarray(stack.get_pixels(middle)) for stack in (stacks[0], reference))
            chosen = fit_reference(next(planes), next(planes), sample, options, model)
        key = ChannelKey.from_channel(stacks[0].picture, index, len(samples))
        corrections.append(build_correction(example_index, key, sample, chosen, options, model))
    return corrections


def _build_reference_stack(reference: Any, image: ImageStack) -> ImageStack:
    """Return `reference` in the layout of `image`. A gray image's may have been saved as RGB."""
    axes, shape = image.layout.axes, get_shape(reference)
    if isinstance(reference, Picture) and shape != image.layout.shape:
        reference = reference.arranged(axes + "S" * ("S" in reference.axes and "S" not in axes))
        shape = get_shape(reference)
    is_rgb_copy = "S" not in axes and shape[:-1] == image.layout.shape and shape[-1] in (3, 4)
    if shape != image.layout.shape and not is_rgb_copy:
        raise ValueError(f"the reference has shape {shape}, and the image {image.layout.shape}")
    return build_stacks(reference, axes + "S" * is_rgb_copy)[0]


def fit_tuned_model(
    corrections: Sequence[Correction], base: Model, name: str | None = None
) -> Model:
    """Return `base` with the preferences that `corrections` show, in place of any that it had."""
    indices = {
        index: new for new, index in enumerate(sorted({c.example_index for c in corrections}))
    }
    corrections = [replace(c, example_index=indices[c.example_index]) for c in corrections]
    with _get_thread_controller().limit(limits=1):  # Threads slow these small products severalfold.
        clusters = fit_clusters(corrections)
        results = cross_validate(clusters)
    record: dict[str, Any] = {
        "base": base.metadata.get(_RECORD_KEY, {}).get("base", base.name),
        "example_count": len(indices),
        "contradictions": sorted({c.example_index for c, _, conflicts in results if conflicts}),
        "corrections": list(map(encode_correction, corrections)),
    }
    if len(indices) >= MIN_VALIDATION_EXAMPLES:
        errors = np.mean(
            [(error, correction.base_error) for correction, error, _ in results], axis=0
        )
        record["leave_one_out_error"], record["base_error"] = errors.round(1).tolist()
    metadata = {
        **base.metadata,
        "name": name or (base.name if base.preferences else f"{base.name} fine-tuned"),
        PREFERENCES_KEY: encode_preferences([cluster.preference for cluster in clusters]),
        _RECORD_KEY: record,
    }
    return Model(metadata, base.forests)


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()  # It inspects every loaded library, which is slow.


def remove_preferences(model: Model) -> Model:
    """Return the base of a fine-tuned `model`, under the name of `model`."""
    metadata = {k: v for k, v in model.metadata.items() if k not in (PREFERENCES_KEY, _RECORD_KEY)}
    return Model(metadata, model.forests)


def get_corrections(model: Model) -> list[Correction]:
    """Return the corrections that `model` was fine-tuned on, if any."""
    try:
        stored = model.metadata.get(_RECORD_KEY, {}).get("corrections", ())
        return list(map(decode_correction, stored))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The examples of model {model.name!r} are corrupt: {error}") from error


def count_examples(corrections: Sequence[Correction]) -> int:
    return len({correction.example_index for correction in corrections})


def describe_contradictions(model: Model) -> str:
    """Return a message if examples of a fine-tuned `model` contradict others; otherwise ""."""
    numbers = ", ".join(str(index + 1) for index in model.metadata[_RECORD_KEY]["contradictions"])
    return numbers and (
        f"Contradictory examples ({numbers}): similar images were corrected in different ways, so "
        "the model averages them. Remove an example, or correct it again."
    )


def describe_fine_tuning(model: Model) -> str:
    """Return the number of examples and the leave-one-out error of a fine-tuned `model`."""
    record = model.metadata[_RECORD_KEY]
    text = f"Learned from {record['example_count']} example{'s' * (record['example_count'] > 1)}."
    if "leave_one_out_error" not in record:
        return f"{text} With {MIN_VALIDATION_EXAMPLES} or more, its error can be estimated."
    return (
        f"{text} Leave-one-out error: {record['leave_one_out_error']:.1f} levels, against "
        f"{record['base_error']:.1f} for {record['base']}."
    )
