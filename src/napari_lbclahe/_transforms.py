"""Preprocessing for neural networks: batch enhancement, and a transform for data loaders."""

import multiprocessing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._image.array_adapters import (
    ArrayLike,
    as_array,
    get_named_axes,
    infer_channel_first_axes,
    is_tensor,
    resolve_tensor_dtype,
    to_tensor_like,
)
from ._image.axes import guess_axes
from ._image.dtypes import FLOAT32, UINT8, resolve_output_dtype
from ._image.stack import ImageLike
from ._model.model import BUNDLED_MODELS, load_model
from ._operations import enhance_image
from ._settings.options import EnhancementOptions, Flatten, HoldNoise, PerChannelWindowOption
from ._utils.parallel import ProgressCallback, disable_threading, parallel_map
from ._utils.rng import ForkSafeRng
from ._utils.validation import check_numbers
from .api import ModelOption, enhance

# A last axis up to this length is treated as channels, as in albumentations and Keras.
MAX_TRAILING_CHANNELS = 16


def enhance_each[Batch: ArrayLike | Iterable[ImageLike]](
    images: Batch,
    *,
    model: ModelOption = "detail",
    strength: float = 1.0,
    window: PerChannelWindowOption | None = None,
    flatten: Flatten = "auto",
    hold_noise: HoldNoise = "auto",
    even_series: bool | str = False,
    flat_field: ImageLike | None = None,
    dark_frame: ImageLike | None = None,
    content_type: str = "auto",
    volumetric: bool = False,
    spacing: Sequence[float] | None = None,
    axes: str | None = None,
    mask: ImageLike | None = None,
    masks: ArrayLike | Iterable[ImageLike | None] | None = None,
    dtype: DTypeLike | None = None,
    progress: ProgressCallback = None,
) -> Batch:
    """Enhance many images independently and in parallel.

    Parameters
    ----------
    images : list, or array or tensor of shape (batch, ..., Y, X[, S])
        A list may mix shapes, dtypes, tensors and Pictures.
    model, strength, window, flatten, hold_noise, even_series, content_type, dtype, progress
        Enhancement options, as in `enhance`.
    flat_field, dark_frame
        Reference images for all of `images`, as in `enhance`.
    volumetric, spacing, axes, mask
        Layout and mask of each image, as in `enhance`. They exclude the batch axis.
    masks : list, array or tensor, optional
        One mask per image. Mutually exclusive with `mask`, which applies to all images.

    Returns
    -------
    list, array or tensor
        An array or a tensor if `images` is one, and otherwise a list.

    See Also
    --------
    predict_together : One set of settings, for images that must stay comparable.

    Notes
    -----
    An array of shape (3, Y, X) is treated as channel-first RGB here, whereas `enhance` treats it as
    three channels. Pass ``axes="CYX"`` for channels. In (Y, X, 2), and (Y, X, 5) to (Y, X, 16), the
    last axis is channels.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> import numpy as np
    >>> from skimage import data
    >>> [result.shape for result in lb.enhance_each([data.moon(), data.coins()])]
    [(512, 512), (303, 384)]
    >>> batch = np.stack([data.moon(), data.camera()])[:, None]
    >>> bool((lb.enhance_each(batch)[1, 0] == lb.enhance(data.camera())).all())
    True
    """
    options = EnhancementOptions(
        model=load_model(model),
        strength=strength,
        window=window,
        flatten=flatten,
        hold_noise=hold_noise,
        even_series=even_series,
        flat_field=flat_field,
        dark_frame=dark_frame,
        content_type=content_type,
        volumetric=volumetric,
        spacing=spacing,
        dtype=dtype,
    )
    items = _split_batch(images, "images")
    shape: Sequence[int] = getattr(images, "shape", ())
    if axes is None and len(shape) == 3 and shape[2] in (3, 4):
        raise ValueError(
            f"images must be a batch; got shape {tuple(shape)}, which is one RGB(A) image. "
            "Use enhance for one image."
        )
    if mask is not None and masks is not None:
        raise ValueError("Pass either mask (for all images) or masks (one per image), not both.")
    item_masks = [mask] * len(items) if masks is None else _split_batch(masks, "masks")
    if len(item_masks) != len(items):
        raise ValueError(
            f"masks must match images; got {len(item_masks)} masks for {len(items)} images."
        )

    def enhance_item(index: int) -> Any:
        image = items[index]
        try:
            item_axes = _infer_network_axes(image, allow_batch=False) if axes is None else axes
            return enhance_image(image, replace(options, axes=item_axes), item_masks[index])
        except (TypeError, ValueError) as error:
            error.add_note(f"Raised for the image at index {index}.")
            raise

    results: Any = parallel_map(enhance_item, range(len(items)), progress)
    return _stack_results(results, images, dtype) if shape else results


@dataclass(frozen=True, kw_only=True, eq=False)
class Enhancer:
    """`enhance` as a transform for data loaders and pipelines. Call it on an image.

    It is picklable, and uses one thread in a worker process. The constructor loads the model and
    the kernels, so workers that are forked afterwards inherit them.

    Parameters
    ----------
    strength : float or (low, high)
        As in `enhance`, or a range from which each call samples uniformly, for augmentation.
    seed : int, optional
        Makes the sampled strengths reproducible. They still differ between workers and epochs.
    model, window, flatten, hold_noise, even_series, flat_field, dark_frame, content_type, dtype
        Enhancement options, as in `enhance`.
    volumetric, spacing, axes
        The layout of each image, as in `enhance_each`. An array of shape
        (batch, 1 or 3, Y, X) is a batch, as such a tensor is.

    Examples
    --------
    >>> import pickle
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> transform = pickle.loads(pickle.dumps(lb.Enhancer(dtype="float32")))
    >>> transform(data.moon()).dtype.name
    'float32'
    >>> augment = lb.Enhancer(strength=(0.5, 1.5), seed=0)
    >>> bool((augment(data.moon()) == augment(data.moon())).all())
    False
    """

    model: ModelOption = "detail"
    strength: float | Sequence[float] = 1.0
    seed: int | None = None
    window: PerChannelWindowOption | None = None
    flatten: Flatten = "auto"
    hold_noise: HoldNoise = "auto"
    even_series: bool | str = False
    flat_field: ImageLike | None = None
    dark_frame: ImageLike | None = None
    content_type: str = "auto"
    volumetric: bool = False
    spacing: Sequence[float] | None = None
    axes: str | None = None
    dtype: DTypeLike | None = None
    _rng: ForkSafeRng | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        # Validate now, so that an invalid option does not first raise in a worker process.
        low, high = self._get_strength_range()
        self._build_options(low, self.axes)
        model = load_model(self.model)
        self.__dict__.update(
            # A bundled model is pickled by name, and loaded once per process.
            model=self.model if self.model in BUNDLED_MODELS else model,
            dtype=None if self.dtype is None else resolve_tensor_dtype(self.dtype, FLOAT32).name,
            # Without an RNG the pickle is deterministic, which dataset caches rely on.
            _rng=ForkSafeRng(self.seed) if low < high else None,
        )
        _warm_up_kernels()

    def __call__[Image: ImageLike](
        self, image: Image, mask: ImageLike | None = None, **context: Any
    ) -> Image:
        """Enhance one image. `context` is ignored: albumentations passes some to every function."""
        if misplaced := {option.name for option in fields(self) if option.init} & context.keys():
            raise TypeError(f"Pass {min(misplaced)} to the Enhancer constructor, not to the call.")
        low, high = self._get_strength_range()
        strength = self._rng.sample_uniform(low, high) if self._rng else low
        axes = _infer_network_axes(image, allow_batch=True) if self.axes is None else self.axes
        is_worker = multiprocessing.parent_process() is not None
        with disable_threading() if is_worker else nullcontext():
            return enhance_image(image, self._build_options(strength, axes), mask)

    def _build_options(self, strength: float, axes: str | None) -> EnhancementOptions:
        arguments = {
            option.name: getattr(self, option.name) for option in fields(EnhancementOptions)
        }
        arguments.update(strength=strength, axes=axes)
        return EnhancementOptions(**arguments)

    def _get_strength_range(self) -> tuple[float, float]:
        bounds = self.strength if np.ndim(self.strength) else (self.strength, self.strength)
        low, high = check_numbers("strength", bounds, 2)
        if low > high:
            raise ValueError(
                f"strength must be (low, high) with low <= high; got {self.strength!r}."
            )
        return low, high


def _infer_network_axes(image: Any, allow_batch: bool) -> str | None:
    """Infer the axes of a plain array in a network's layout. None defers to `enhance`.

    With `allow_batch`, shape (batch, 1 or 3, Y, X) is recognized too.
    """
    if is_tensor(image) or get_named_axes(image):
        return None
    shape = tuple(getattr(image, "shape", ()))
    if (
        len(shape) == 3
        and shape[2] not in (1, 3, 4)
        and shape[2] <= MAX_TRAILING_CHANNELS < min(shape[:2])
    ):
        return "YXC"
    is_color = len(shape) == 3 and shape[0] == 3
    is_batch = allow_batch and len(shape) == 4 and shape[1] in (1, 3)
    if (is_color or is_batch) and guess_axes(shape).endswith("YX"):
        return infer_channel_first_axes(image)
    return None


def _split_batch(batch: Any, parameter_name: str) -> list[Any]:
    """Return the items of an iterable, or the slices along an array's first axis."""
    if hasattr(batch, "shape"):
        if len(batch.shape) < 3:
            raise ValueError(
                f"{parameter_name} must have a batch axis before Y and X; got shape "
                f"{tuple(batch.shape)}."
            )
        if is_tensor(batch):
            batch = batch.cpu()  # One transfer from the GPU is faster than one per image.
        elif not get_named_axes(batch):
            batch = as_array(batch)  # Indexing a zarr array directly would read it eagerly.
        return [batch[index] for index in range(batch.shape[0])]
    if isinstance(batch, str | Mapping) or not isinstance(batch, Iterable):
        raise TypeError(f"{parameter_name} must be a list or an array; got {type(batch).__name__}.")
    return list(batch)


def _stack_results(results: list[Any], batch: Any, dtype: Any) -> Any:
    """Stack `results` into one array of the same container type as `batch`."""
    if not results:
        resolve_dtype = resolve_tensor_dtype if is_tensor(batch) else resolve_output_dtype
        stacked = np.empty(batch.shape, resolve_dtype(dtype, as_array(batch).dtype))
    else:
        stack = np.ma.stack if np.ma.isMaskedArray(results[0]) else np.stack
        stacked = stack([as_array(result) for result in results])
    return to_tensor_like(batch, np.asarray(stacked)) if is_tensor(batch) else stacked


@cache
def _warm_up_kernels() -> None:
    """Load the kernels for the dtypes that data loaders yield, with and without corrections."""
    noise = np.random.default_rng(0).random((96, 96, 3))
    rgb = 60 * noise + np.linspace(40, 180, 96)[:, None]
    for image in (rgb.astype(UINT8), (rgb / 255).astype(FLOAT32)):
        for variant in (image, image[..., 0]):
            enhance(variant, strength=2, flatten=0, hold_noise=False)
            enhance(variant, strength=2, flatten=1, hold_noise=True)
