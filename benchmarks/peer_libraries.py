"""Time the API against OpenCV, scikit-image and N4. Peers use clip limit 0.01 and 8 x 8 tiles."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import dask.array as da
import numpy as np
import SimpleITK as sitk
from cases import Case
from inputs import add_shading_and_noise, load_image, load_images, make_series
from numpy.typing import NDArray
from skimage.exposure import equalize_adapthist
from timing import Comparison, time_interleaved

import napari_lbclahe as lb
from napari_lbclahe._settings.clip_limits import clip_limit_to_slope

SLOPE = clip_limit_to_slope(0.01)
SIZES = (480, 530), (1000, 1100), (2000, 2200), (3900, 4100)


def run_opencv(image: NDArray, tiles: int = 8) -> NDArray:
    return cv2.createCLAHE(SLOPE, (tiles, tiles)).apply(image)


def run_opencv_lab(image: NDArray) -> NDArray:
    lightness, a, b = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2LAB))
    return cv2.cvtColor(cv2.merge([run_opencv(lightness), a, b]), cv2.COLOR_LAB2RGB)


def run_opencv_loop(series: NDArray) -> NDArray:
    result, clahe = np.empty_like(series), cv2.createCLAHE(SLOPE, (8, 8))
    for plane, out in zip(series, result, strict=True):
        clahe.apply(plane, out)
    return result


def run_skimage(image: NDArray) -> NDArray:
    return equalize_adapthist(image, clip_limit=SLOPE / 256)


def run_opencv_pipeline(image: NDArray) -> NDArray:
    """Run flat-field correction, CLAHE on the denoised signal, and noise add-back in OpenCV."""
    pixels = image.astype(np.float32)
    small = cv2.GaussianBlur(cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_AREA), (0, 0), 6)
    corrected = cv2.divide(pixels, cv2.resize(small + 1, pixels.shape[::-1]))
    levels = cv2.normalize(corrected, None, 0, np.iinfo(image.dtype).max, cv2.NORM_MINMAX)
    signal = cv2.GaussianBlur(levels, (7, 7), 1.2)
    depth = cv2.CV_8U if image.itemsize == 1 else cv2.CV_16U
    return cv2.add(
        run_opencv(signal.astype(image.dtype)), cv2.subtract(levels, signal), dtype=depth
    )


def run_n4_and_skimage(image: NDArray) -> NDArray:
    """Run two-level N4 on a copy of about 128 px, as is usual, and then scikit-image's CLAHE."""
    full_size = sitk.GetImageFromArray(image.astype(np.float32) + 1)
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([50, 50])
    n4.Execute(sitk.Shrink(full_size, [max(len(image) // 128, 1)] * 2))
    corrected = sitk.GetArrayFromImage(full_size / sitk.Exp(n4.GetLogBiasFieldAsImage(full_size)))
    return run_skimage(corrected / corrected.max())


PEER_NAMES = {
    run_opencv_pipeline: "OpenCV, same three jobs",
    run_n4_and_skimage: "N4, scikit-image",
    run_opencv: "OpenCV",
    run_opencv_lab: "OpenCV, Lab",
    run_opencv_loop: "OpenCV, loop",
    run_skimage: "scikit-image",
}


def compare_speed(
    workload: str,
    images: list[NDArray],
    our_function: Callable[[NDArray], object],
    peer_function: Callable[..., object] = run_opencv,
    **peer_options: int,
) -> Comparison:
    """Return each function's median time, averaged over `images`."""
    if not images:
        raise RuntimeError(f"{workload}: images is empty, because no corpus image qualifies.")
    times = [
        time_interleaved(
            partial(our_function, image),
            partial(peer_function, image, **peer_options),
            seconds=1 / len(images),
        )
        for image in images
    ]
    our_seconds, peer_seconds = np.mean(times, axis=0)
    return Comparison(workload, our_seconds, PEER_NAMES[peer_function], peer_seconds, len(images))


def select_unflattened_images(images: list[NDArray]) -> list[NDArray]:
    """Return the images for which CLAHE is predicted, without flat-field correction."""
    predictions = map(lb.predict, images)
    return [
        image
        for image, settings in zip(images, predictions, strict=True)
        if settings.clip_limit > 0 and not settings.flatten
    ]


def enhance_lazily(image: NDArray) -> NDArray:
    return lb.enhance(da.from_array(image, 1024, name=False)).compute()


def compare_main_workloads() -> Iterator[Comparison]:
    fixed = partial(lb.clahe, clip_limit=0.01, tiles=8, window="full")
    with_corrections = partial(lb.enhance, flatten=1, hold_noise=True)
    for pixel_type in "uint8", "uint16":
        for shape in SIZES:
            workload = f"{pixel_type}, {shape[0]} x {shape[1]}"
            yield compare_speed(f"`clahe`, {workload}", load_images(pixel_type, *shape), fixed)
    for pixel_type in "uint8", "uint16":
        for shape in SIZES:
            workload = f"`enhance`, {pixel_type}, {shape[0]} x {shape[1]}"
            yield compare_speed(
                workload, select_unflattened_images(load_images(pixel_type, *shape)), lb.enhance
            )
    for pixel_type in "uint8", "uint16":
        for shape in SIZES[2:]:
            workload = f"`enhance`, both steps, {pixel_type}, {shape[0]} x {shape[1]}"
            images = [add_shading_and_noise(image) for image in load_images(pixel_type, *shape)[:2]]
            yield compare_speed(workload, images, with_corrections)
            yield compare_speed(workload, images, with_corrections, run_opencv_pipeline)
            if (pixel_type, shape) == ("uint16", SIZES[2]):
                yield compare_speed(workload, images, with_corrections, run_n4_and_skimage)
    for pixel_type, shape in ("uint8", SIZES[0]), ("uint16", SIZES[2]), ("float32", SIZES[2]):
        workload = f"`enhance`, {pixel_type}, {shape[0]} x {shape[1]}"
        yield compare_speed(
            workload,
            select_unflattened_images(load_images(pixel_type, *shape)),
            lb.enhance,
            run_skimage,
        )
    large = select_unflattened_images(load_images("uint16", *SIZES[3]))
    yield compare_speed("`enhance`, dask, uint16, 3900 x 4100", large, enhance_lazily)
    crops = [
        image[y : y + 230, x : x + 250]
        for image in load_images("uint8", 1000, 1000)
        for y in (200, 500)
        for x in (0, 250, 500, 750)
    ]
    yield compare_speed(
        "`enhance_each`, uint8, 32 x 230 x 250", [np.array(crops)], lb.enhance_each, run_opencv_loop
    )
    yield compare_speed(
        "`enhance`, RGB, 3000 x 4000", [load_image("rgb", 3000, 4000)], lb.enhance, run_opencv_lab
    )
    yield compare_speed(
        "`enhance`, series, 200 x 1000 x 1000",
        [make_series(200, 1000)],
        lb.enhance,
        run_opencv_loop,
    )
    volume = partial(lb.enhance, volumetric=True)
    yield compare_speed(
        "`enhance`, volume, 120 x 500 x 500", [make_series(120, 500)], volume, run_skimage
    )


def compare_case(case: Case) -> Comparison:
    """Compare `case` with OpenCV on `case.peer_input`."""
    if case.tiles:
        fixed = partial(lb.clahe, clip_limit=0.01, tiles=case.tiles)
        return compare_speed(case.name, [case.peer_input], fixed, tiles=case.tiles)

    def enhance_case(_: NDArray) -> object:
        result = lb.enhance(case.data, model=case.model, mask=case.mask)
        return result.compute() if isinstance(result, da.Array) else result

    return compare_speed(
        case.name,
        [case.peer_input],
        enhance_case,
        run_opencv if case.peer_input.ndim == 2 else run_opencv_lab,
    )
