"""The public functions: their signatures and documentation. `_operations` implements them."""

from collections.abc import Iterable, Sequence
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._image.dtypes import Array
from ._image.stack import ImageLike
from ._model.model import Model
from ._model.paper_features import compute_paper_features, convert_to_gray
from ._model.prediction import PredictionEvidence
from ._operations import apply_fixed_clahe, apply_settings, enhance_image, explain_images
from ._settings.options import EnhancementOptions, Flatten, HoldNoise, PerChannelWindowOption
from ._settings.schema import Settings
from ._utils.parallel import ProgressCallback

type ModelOption = str | PathLike[str] | Model


def enhance[Image: ImageLike](
    image: Image,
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
    dtype: DTypeLike | None = None,
    progress: ProgressCallback = None,
) -> Image:
    """Predict the settings for an image, and apply them.

    Parameters
    ----------
    image : array, Picture or list of arrays, shape (..., Y, X[, S])
        Integers or real numbers in a numpy, dask or zarr array, a tensor, a `Picture`, or a
        pyramid's levels, largest first. It is not modified.
    model : str, path or Model
        ``"detail"``, ``"natural"``, ``"paper"``, a model, or the path of one.
    strength : float
        Scales the predicted enhancement: 1 applies it as predicted, and 0 applies only the window.
        Values above 1 add contrast, even if the predicted clip limit is 0.
    window : str, (low, high) or Window, optional
        The intensity range that maps to the output range: ``"auto"``; ``"full"`` for the dtype's
        range, or [0, 1] for floats; ``"file"`` for the window stored in a `Picture`; a CT preset,
        ``"brain"``, ``"soft-tissue"``, ``"lung"`` or ``"bone"``; ``(low, high)``; or a
        ``settings.window``. Pass one for all channels, or a list with one per channel. None uses
        the model's default.
    flatten : "auto" or float
        Flat-field (shading) correction: the fraction of the estimated uneven illumination to
        remove, in [0, 1]. With "auto", the model decides.
    hold_noise : "auto" or bool
        Limit noise amplification: apply CLAHE to the denoised signal only, and add the noise back
        at the window's gain. With "auto", the model decides.
    even_series : bool or str
        Bleach correction (per-plane normalization): match the brightness and contrast of all planes
        of a series, or only along the given axes: ``"T"`` keeps the depth profile of TZYX data. It
        reads every plane. It is never automatic, because the change may be the effect under study.
    flat_field, dark_frame : array or Picture, optional
        An image of a uniform specimen, and one without light, from the same camera: one plane for
        all channels or one for each. Repeated exposures are averaged. They correct every pixel, and
        are stored in the settings. With a `flat_field`, ``flatten="auto"`` estimates nothing.
    content_type : str
        What the image shows, which selects the tone curve and the automatic steps: ``"general"``,
        ``"radiograph"``, ``"ultrasound"``, ``"photograph"``, ``"ct"``, ``"pet"``,
        ``"parameter_map"`` or ``"graphic"``. "auto" takes it from the file, or else the pixels.
    volumetric : bool
        Use 3D tiles, instead of processing each plane independently.
    spacing : sequence of float, optional
        The voxel size, ``(z, y, x)`` or one number for each axis. It keeps 3D tiles near cubic.
        None uses the spacing of a `Picture` or MONAI tensor, and otherwise 1.
    axes : str, optional
        A letter for each axis, such as ``"TCZYX"``: C is channels, S is RGB(A) samples, and any
        other except Y and X is a series. None uses the axes of a `Picture`, or infers them from the
        shape. A tensor is treated as channel-first, and as RGB if it has three channels.
    mask : array or Picture, optional
        Non-zero at the pixels to measure and enhance. Only the window is applied to the others. It
        has the shape of the image, of one volume or of one plane.
    dtype : {None, uint8, uint16, float32}
        The output dtype. None gives uint8 for 8-bit input, uint16 for 16-bit integers, and float32
        in [0, 1] otherwise. A tensor gives float32 unless it is uint8.
    progress : callable, optional
        Called periodically with the completed fraction, for data in memory. Raise an exception in
        it to cancel.

    Returns
    -------
    array, Picture or list of arrays
        The same shape and container type as `image`. Lazy input gives a dask array, and a `Picture`
        has its ``settings`` set. A tensor keeps its device and MONAI metadata, and has no gradient.

    See Also
    --------
    predict, apply : The two stages separately, for images that must stay comparable.
    enhance_each : Many images, each with its own settings.

    Notes
    -----
    Enhancing changes intensities, so measure on the original.

    References
    ----------
    Campos et al. (2019), EURASIP Journal on Image and Video Processing 2019:59.
    doi:10.1186/s13640-019-0445-4

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> enhanced = lb.enhance(data.moon())
    >>> enhanced.shape, enhanced.dtype.name
    ((512, 512), 'uint8')
    >>> bool(enhanced.std() > 1.3 * data.moon().std())
    True
    >>> lb.enhance(lb.Picture(data.moon(), "YX"), flatten=0).settings.model
    'detail'
    """
    options = EnhancementOptions(
        model=model,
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
        axes=axes,
        dtype=dtype,
    )
    return enhance_image(image, options, mask, progress)


def predict(
    image: ImageLike,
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
) -> Settings:
    """Predict the settings of each channel, without applying them.

    Parameters
    ----------
    image : array, Picture or list of arrays, shape (..., Y, X[, S])
        An array in memory is analyzed in full. For a lazy array, up to eight planes are read; for a
        pyramid, a low-resolution level.
    model, strength, window, flatten, hold_noise, even_series, flat_field, dark_frame, content_type
        Enhancement options, as in `enhance`.
    volumetric, spacing, axes, mask
        Input layout and mask, as in `enhance`.

    Returns
    -------
    Settings
        Input for `apply`. ``save`` writes them to a file, and ``describe`` returns a methods text.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> settings = lb.predict(data.moon())
    >>> 0 < settings.clip_limit < 1, len(settings.tiles)
    (True, 2)
    """
    options = EnhancementOptions(
        model=model,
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
        axes=axes,
    )
    return explain_images([(image, axes)], options, mask)[0]


def apply[Image: ImageLike](
    image: Image,
    settings: Settings,
    *,
    axes: str | None = None,
    mask: ImageLike | None = None,
    dtype: DTypeLike | None = None,
    progress: ProgressCallback = None,
    fit_now: bool = False,
) -> Image:
    """Enhance an image with given settings, so that images stay comparable.

    Parameters
    ----------
    image : array, Picture or list of arrays, shape (..., Y, X[, S])
        Of any size, with the settings' number of channels.
    settings : Settings
        From `predict`, `predict_together` or `load_settings`.
    axes : str, optional
        None uses the axes of a `Picture`, then those of `settings` if they match the shape, and
        otherwise infers them from the shape.
    mask, dtype, progress
        As in `enhance`.
    fit_now : bool
        For lazy input: compute the tile lookup tables now, in one pass that reports to `progress`.
        Each output chunk then reads only its own region, which suits browsing a large volume.

    Returns
    -------
    array, Picture or list of arrays
        As from `enhance`.

    Notes
    -----
    An estimated illumination field or a data bar applies only to planes that show it. For planes
    of another shape both are estimated again, except that a field cannot be located in a crop,
    which raises ValueError. So does another modality. The gains for `even_series` are always
    estimated from `image`.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> control, treated = data.coins(), data.coins() // 2
    >>> settings = lb.predict(control)
    >>> bool(lb.apply(treated, settings).mean() < lb.apply(control, settings).mean())
    True
    """
    return apply_settings(image, settings, axes, mask, dtype, progress, fit_now)


def clahe[Image: ImageLike](
    image: Image,
    clip_limit: float = 0.01,
    tiles: int | Sequence[int] = 8,
    *,
    window: PerChannelWindowOption = "auto",
    flatten: Flatten = 0.0,
    hold_noise: HoldNoise = False,
    even_series: bool | str = False,
    flat_field: ImageLike | None = None,
    dark_frame: ImageLike | None = None,
    content_type: str = "auto",
    volumetric: bool = False,
    spacing: Sequence[float] | None = None,
    axes: str | None = None,
    mask: ImageLike | None = None,
    dtype: DTypeLike | None = None,
    progress: ProgressCallback = None,
) -> Image:
    """Apply CLAHE with a given clip limit and tile grid.

    Parameters
    ----------
    image : array, Picture or list of arrays, shape (..., Y, X[, S])
        As in `enhance`.
    clip_limit : float
        From 0 (only the window is applied) to 1 (unclipped), as in MATLAB. The maximum slope is
        ``1 + 255 * clip_limit``.
    tiles : int or sequence of int
        Tiles along Y and X: one count for both, or ``(y, x)``. In a volume they set the size of
        near-cubic tiles, or give ``(z, y, x)``.
    window, flat_field, dark_frame, volumetric, spacing, axes, mask, dtype, progress
        As in `enhance`.
    flatten, hold_noise, even_series
        As in `enhance`, but disabled by default. With "auto", the ``detail`` model decides.
    content_type
        As in `enhance`. It selects the automatic window, and the steps that "auto" may enable.

    Returns
    -------
    array, Picture or list of arrays
        As from `enhance`.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> lb.clahe(data.moon(), clip_limit=0.01, tiles=(4, 8), dtype="float32").dtype.name
    'float32'
    >>> bool((lb.clahe(data.moon(), 0, window="full") == data.moon()).all())
    True
    """
    options = EnhancementOptions(
        window=window,
        flatten=flatten,
        hold_noise=hold_noise,
        even_series=even_series,
        flat_field=flat_field,
        dark_frame=dark_frame,
        content_type=content_type,
        volumetric=volumetric,
        spacing=spacing,
        axes=axes,
        dtype=dtype,
    )
    return apply_fixed_clahe(image, clip_limit, tiles, options, mask, progress)


def features(image: ArrayLike) -> Array:
    """Compute the paper's 28 features of a whole image.

    Parameters
    ----------
    image : array of uint8, shape (Y, X[, S])
        Grayscale, RGB or RGBA.

    Returns
    -------
    array of float64, shape (28,)
        In the paper's order, starting with the mean.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> round(float(lb.features(data.moon())[0]), 1)
    112.2
    """
    image = np.asarray(image)
    is_color = image.ndim == 3 and image.shape[2] in (3, 4)
    if image.dtype != np.uint8:
        raise TypeError(f"image must have dtype uint8; got {image.dtype.name}.")
    if not (image.ndim == 2 or is_color) or image.size == 0:
        raise ValueError(
            f"image must be one non-empty grayscale or RGB(A) plane; got shape {image.shape}."
        )
    return compute_paper_features(convert_to_gray(image))


def explain(
    image: ImageLike,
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
) -> tuple[Settings, tuple[PredictionEvidence, ...]]:
    """Predict the settings, and return the model's inputs and outputs for each channel too.

    The parameters are those of `predict`.

    Returns
    -------
    settings : Settings
        As from `predict`.
    evidence : tuple
        One entry for each channel, with the sampled ``values``, the 28 ``features``, and the
        model's ``choice`` with its predicted quality over clip limits and tile counts.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> settings, (evidence,) = lb.explain(data.moon())
    >>> evidence.features.shape
    (28,)
    """
    options = EnhancementOptions(
        model=model,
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
        axes=axes,
    )
    settings, evidence = explain_images([(image, axes)], options, mask)
    return settings, tuple(channel.release_image() for channel in evidence)


def predict_together(
    images: Iterable[ImageLike | tuple[ImageLike, str | None]],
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
    mask: ImageLike | None = None,
) -> Settings:
    """Predict one set of settings for images that will be compared.

    Parameters
    ----------
    images : iterable of arrays, Pictures or (image, axes) pairs
        They must have the same dtype, channel count and modality. They are read one at a time, so a
        generator keeps memory use low. Images of one shape give one flat field and dark level.
    model, strength, window, flatten, hold_noise, even_series, flat_field, dark_frame, content_type
        Enhancement options, as in `enhance`.
    volumetric, spacing, mask
        Layout and mask of each image, as in `enhance`.

    Returns
    -------
    Settings
        For `apply`.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> control, treated = data.coins(), data.coins() // 2
    >>> settings = lb.predict_together([control, treated])
    >>> bool(lb.apply(treated, settings).mean() < lb.apply(control, settings).mean())
    True
    """
    options = EnhancementOptions(
        model=model,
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
    )
    return explain_images(images, options, mask)[0]
