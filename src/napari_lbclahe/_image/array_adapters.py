"""Adapters for the supported array types: numpy, dask, zarr, xarray, and torch or MONAI tensors.

The first half detects and converts arrays. The second half handles tensors and infers their axes.
"""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .axes import UNKNOWN_AXIS
from .dtypes import FLOAT32, UINT8, Array, DType, resolve_output_dtype

_LETTERS_BY_DIMENSION_NAME = {letter.lower(): letter for letter in "TCZYXS"}
_LETTERS_BY_DIMENSION_NAME |= {
    "time": "T",
    "channel": "C",
    "channels": "C",
    "band": "C",
    "rgb": "S",
    "rgba": "S",
}


class ArrayLike(Protocol):
    """An array of numpy, dask, zarr, xarray, torch or a library like them."""

    @property
    def shape(self) -> Sequence[Any]: ...

    @property
    def dtype(self) -> Any: ...


def is_lazy(array: Any) -> bool:
    """Return whether `array` is chunked and read on demand, like a dask or zarr array."""
    return getattr(array, "chunks", None) is not None


def get_named_axes(image: Any) -> str | None:
    """Return axis letters from xarray or Zarr dimension names; None unless they include Y and X."""
    names = [str(name).lower() for name in _get_dimension_names(image)]
    letters = [_LETTERS_BY_DIMENSION_NAME.get(name, UNKNOWN_AXIS) for name in names]
    if not letters.count("Y") == letters.count("X") == 1:
        return None
    axes = "".join(letter if letters.count(letter) == 1 else UNKNOWN_AXIS for letter in letters)
    # "c" is also the usual name for the samples of an RGB image.
    is_rgb = axes.endswith("YXC") and image.shape[-1] in (3, 4) and image.dtype == np.uint8
    return axes.replace("C", "S") if is_rgb and not hasattr(image, "dims") else axes


def _get_dimension_names(image: Any) -> Sequence[Any]:
    if hasattr(image, "dims"):
        return image.dims
    if not hasattr(image, "store_path"):
        return ()
    # Zarr 2 has no field for them, so xarray stores them as an attribute.
    names = getattr(image.metadata, "dimension_names", None)
    return names or image.attrs.get("_ARRAY_DIMENSIONS", ())


def as_array(image: Any) -> Any:
    """Return a numpy array, or a dask array if `image` is lazy, without copying pixels."""
    if isinstance(image, np.ndarray):
        return image if np.ma.isMaskedArray(image) else np.asarray(image)
    if is_tensor(image):
        return from_tensor(image)
    if is_lazy(image):
        return as_dask(image)
    array = np.asarray(image)
    if array.ndim == 0 and array.dtype.kind in "OU":
        raise TypeError(
            f"image must be an array; got {type(image).__name__}. For a file, pass read(path)."
        )
    return array


def as_dask(array: Any) -> Any:
    import dask.array as da

    if hasattr(array, "dims"):  # xarray wraps a dask array.
        array = array.data
    if not isinstance(array, da.Array):
        # name=False gives a random name, which avoids hashing the pixels.
        return da.from_array(array, chunks=getattr(array, "chunks", "auto"), name=False)
    # Slicing can leave zero-length chunks.
    if array.size > 0 and any(0 in lengths for lengths in array.chunks):
        return array.rechunk([tuple(filter(None, lengths)) for lengths in array.chunks])
    return array


def compute_arrays(arrays: Any) -> Any:
    """Return nested lists of arrays, with all lazy arrays computed in one dask call."""
    if not _contains_lazy_array(arrays):
        return arrays
    import dask

    return dask.compute(arrays)[0]


def _contains_lazy_array(value: Any) -> bool:
    return (
        any(map(_contains_lazy_array, value)) if isinstance(value, list | tuple) else is_lazy(value)
    )


def is_masked(array: Any) -> bool:
    """Return whether `array` is a numpy masked array, or a dask array with masked chunks."""
    if not is_lazy(array):
        return np.ma.isMaskedArray(array)
    from .._utils.dask_internals import has_masked_chunks

    return has_masked_chunks(array)


def is_tensor(image: Any) -> bool:
    return isinstance(image, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_tensor(tensor: Any) -> Array:
    """Convert to numpy. Copies only from another device, or from a float narrower than 32 bits."""
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return np.asarray(tensor.numpy())


def to_tensor_like(source: Any, values: Array) -> Any:
    """Return `values` as a tensor with the class, device and metadata of `source`."""
    result = sys.modules["torch"].from_numpy(values).to(source.device)
    result = result.as_subclass(type(source.detach()))  # A detached Parameter is a plain tensor.
    return result.copy_meta_from(source) if hasattr(source, "copy_meta_from") else result


def resolve_tensor_dtype(requested: Any, input_dtype: DType) -> DType:
    """Return the output dtype for a tensor. torch barely supports uint16, so it is no default."""
    if requested is None:
        return UINT8 if input_dtype == UINT8 else FLOAT32
    is_torch_dtype = str(requested).startswith("torch.")
    return resolve_output_dtype(
        str(requested).removeprefix("torch.") if is_torch_dtype else requested, input_dtype
    )


def get_tensor_spacing(tensor: Any) -> tuple[float, ...] | None:
    """Return the spacing along each axis of a MONAI volume, from its affine; otherwise None."""
    first_axis = _find_first_volume_axis(tensor)
    if first_axis is None:
        return None
    steps = np.linalg.norm(from_tensor(tensor.affine)[:3, :3], axis=0)
    spacing = [1.0] * len(tensor.shape)
    spacing[first_axis : first_axis + 3] = (float(step) or 1.0 for step in steps)
    return tuple(spacing)


def infer_tensor_axes(tensor: Any) -> str:
    """Infer channel-first axes. A MONAI volume keeps its file's order, often with Z last."""
    shape, spacing = tuple(tensor.shape), get_tensor_spacing(tensor)
    first_axis = _find_first_volume_axis(tensor)
    if (
        spacing is None
        or first_axis is None
        or (first_axis and shape[1] == 3 and len(set(spacing)) == 1)
    ):
        return infer_channel_first_axes(tensor)
    z_axis = max(
        range(3), key=lambda i: (round(spacing[first_axis + i], 3), -shape[first_axis + i], i)
    )
    spatial = "YX"[:z_axis] + "Z" + "YX"[z_axis:]
    return "C" + spatial if first_axis else spatial + "C" * (len(shape) - 3)


def _find_first_volume_axis(tensor: Any) -> int | None:
    """Return the index of a MONAI volume's first spatial axis; None for any other tensor."""
    shape = tuple(tensor.shape)
    if len(shape) not in (3, 4) or not hasattr(tensor, "affine") or tensor.is_batch:
        return None
    # LoadImage adds no channel axis, and leaves a file's own last. Adding or moving that axis
    # does not update the metadata, so the shape must show whether it was done.
    channel_axis = tensor.meta.get("original_channel_dim")
    file_shape = tuple(map(int, tensor.meta.get("spatial_shape", shape[:3])))
    if len(shape) == 4:
        return 0 if channel_axis == -1 and shape[:3] == file_shape != shape[1:] else 1
    has_no_channels = channel_axis == "no_channel" or channel_axis != channel_axis  # NaN
    is_one_channel = shape[0] == 1 and ("spatial_shape" not in tensor.meta or shape != file_shape)
    return 0 if has_no_channels and len(file_shape) == 3 and not is_one_channel else None


def infer_channel_first_axes(image: Any) -> str:
    """Infer the axes of an image in the channel-first layout of neural networks.

    Channels and batch items are both enhanced independently, so the first axis is C in either case.
    """
    shape = tuple(image.shape)
    if len(shape) <= 2:
        return "YX"
    if len(shape) <= 4 and (shape[-3] == 3 or (shape[-3] == 4 and _is_opaque(image[..., 3, :, :]))):
        return "CSYX"[-len(shape) :]
    # An image width of 1, 3 or 4 is implausible, so the last axis holds color samples.
    if len(shape) <= 4 and shape[-1] in (1, 3, 4) and shape[-3] > 4:
        return "CYXS"[-len(shape) :]
    if len(shape) == 3:
        return "CYX"
    if len(shape) == 4 and (shape[1] == 1 or not getattr(image, "is_batch", False)):
        return "CZYX"
    if len(shape) == 5 and shape[1] == 1:
        return "CQZYX"
    raise ValueError(
        f"A tensor of shape {shape} is not a single channel-first image. For a batch use "
        "enhance_each; otherwise pass axes."
    )


def _is_opaque(plane: Any) -> bool:
    """Return whether `plane` is a fully opaque alpha plane, rather than a fourth channel."""
    return bool((plane == 1).all() or (plane == 255).all())
