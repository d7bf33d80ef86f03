"""The `detail` objective: the whole result, scored against a linear stretch of the input.

All quantities are in levels of 0-255. Saved models do not depend on these weights.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .._model.bands import Plane, apply_gaussian_blur, compute_valid_fractions, measure_bands
from .._settings.clip_limits import clip_limit_to_slope
from .._settings.schema import MAX_BINS

WEIGHTS = {
    "detail": 1.0,  # Gain in structure of 1.2 to 5 pixels, in e-folds.
    "amplified_noise": -0.35,
    "harshness": -0.24,
    "lost_detail": -0.3,
    "object_growth": -0.25,
    "crushed_shadows": -0.6,
    "slope": -0.5,  # Steep LUTs amplify artifacts that no term sees.
}
_INVISIBLE_RMS = 2.0
_MAX_DETAIL = 0.7  # In e-folds. The benefit of more detail saturates toward this.
_TOLERATED_GROWTH = 1.15
_MILD_SLOPE = 2.1  # Any equalization makes objects grow a little; only steeper LUTs are penalized.
_STEEP_SLOPE = 2.8  # Beyond this, even a clean image gets uneven tones and false colors.
_BLOTCH_VISIBILITY = 0.2
_HARSH_RMS = 20.0
_VISIBLE_NOISE_SIGMA = 8.0
# White noise of unit variance has these energies in the noise band and in the structure band.
_NOISE_BAND_ENERGY, _STRUCTURE_BAND_ENERGY = 0.83, 0.046
_MAX_SPARSE_AREA = 0.045


class DetailScore:
    """Scores enhanced versions of one plane.

    `reference` is the input under a linear stretch, and `valid` is NaN where pixels are excluded.
    `noise_sigma` is the white noise in `reference`. `brightness` is a color image's own intensity.
    `bins` is the number of gray levels that the input has.
    """

    def __init__(
        self,
        reference: Plane,
        valid: Plane,
        noise_sigma: float,
        brightness: Plane | None = None,
        bins: int = MAX_BINS,
    ) -> None:
        area = compute_valid_fractions(valid)
        self._area = area / max(float(area.sum()), 1e-9)
        structure, noise, _ = measure_bands(reference)
        self._rms, self._noise_energy = np.sqrt(structure), noise + 0.05
        # Fine texture is no noise beyond the level that the quiet parts of the image show.
        self._noise_variance = np.minimum(noise / _NOISE_BAND_ENERGY, noise_sigma**2)
        leakage = _STRUCTURE_BAND_ENERGY * self._noise_variance
        self._signal_fraction = np.clip(1 - 1.5 * leakage / (structure + 1e-6), 0, 1)
        # Strong structure masks the noise on it.
        self._noise_threshold = _VISIBLE_NOISE_SIGMA**2 + structure * self._signal_fraction
        self._is_lit = None if brightness is None else brightness > 60
        # With few gray levels, an object's edge moves in visible steps at any slope.
        self._log_mild_slope = math.log1p((_MILD_SLOPE - 1) * (bins / MAX_BINS) ** 2)
        self._objects = _SparseObjects(reference)

    def compute_terms(self, result: Plane, clip_limit: float) -> NDArray[np.float64]:
        """Return the unweighted terms, in the order of `WEIGHTS`."""
        structure, noise, _ = measure_bands(result)
        rms, log_slope = np.sqrt(structure), math.log(clip_limit_to_slope(clip_limit))
        gain = np.log((rms + _INVISIBLE_RMS) / (self._rms + _INVISIBLE_RMS))
        # Noise that leaks into the structure band shows as blotches.
        noise_gain = (noise / self._noise_energy + _BLOTCH_VISIBILITY * np.exp(2 * gain)) / (
            1 + _BLOTCH_VISIBILITY
        )
        noise_variance = self._noise_variance * noise_gain
        visible = self._area * self._rms * (self._rms > 1.5 * _INVISIBLE_RMS)
        lost = np.clip(-gain / 0.5, 0, 1)
        mean_gain = float((self._area * gain * (0.5 + 0.5 * self._signal_fraction)).sum())
        return np.array(
            [
                _MAX_DETAIL * -math.expm1(-mean_gain / _MAX_DETAIL),
                (self._area * np.log1p(noise_variance / self._noise_threshold)).sum(),
                (self._area * np.square(np.maximum(rms / _HARSH_RMS - 1, 0))).sum(),
                (visible * lost).sum() / max(visible.sum(), 1e-9),
                self._objects.measure_growth(result) * max(log_slope - self._log_mild_slope, 0),
                0 if self._is_lit is None else np.mean(self._is_lit & (result < 40)),
                max(log_slope - math.log(_STEEP_SLOPE), 0) ** 2,
            ]
        )

    def compute_score(self, result: Plane, clip_limit: float) -> float:
        return float(self.compute_terms(result, clip_limit) @ list(WEIGHTS.values()))


class _SparseObjects:
    """The rare bright or dark objects of an image, such as lesions or bands, if it has any."""

    def __init__(self, reference: Plane) -> None:
        smooth = apply_gaussian_blur(reference, 1.0)
        low, median, high = np.percentile(smooth[::2, ::2], [0.1, 50, 99.9])
        self._sign = 1 if high - median >= median - low else -1
        peak = high if self._sign > 0 else low
        is_object = self._sign * smooth > self._sign * (median + peak) / 2
        self._count = int(is_object.sum())
        self._weight = max(1 - (self._count / smooth.size / _MAX_SPARSE_AREA) ** 2, 0)
        if not self._count or not self._weight:
            self._weight = 0
            return
        perimeter = np.count_nonzero(is_object & ~ndimage.binary_erosion(is_object))
        radius = 2 + 3 * self._count // perimeter
        self._is_near = ndimage.maximum_filter(is_object, 2 * radius + 1)
        self._is_peak = self._sign * smooth >= self._sign * peak

    def measure_growth(self, result: Plane) -> float:
        """Return the log of the growth of the area above half maximum, past a tolerance."""
        if not self._weight:
            return 0.0
        smooth = self._sign * apply_gaussian_blur(result, 1.0)
        threshold = (np.median(smooth[::4, ::4]) + np.median(smooth[self._is_peak])) / 2
        count = np.count_nonzero(smooth[self._is_near] > threshold)
        return self._weight * math.log(max(count / self._count / _TOLERATED_GROWTH, 1))
