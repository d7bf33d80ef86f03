"""Every threshold of the estimators, with its unit and its reason.

Estimators read these as attributes of this module, so that a test can change one. A pair is a ramp:
an effect starts at the first value and is complete at the second.
"""

# Outliers

# Pixels. A smaller sample is not tested for outliers or classified, as its statistics are noise.
MIN_PIXEL_COUNT = 1000
# Distinct values. With more, the quantization is invisible, and the data counts as continuous.
MAX_QUANTIZED_VALUES = 512
# Position of the median in the signal range. Above it, the background is not black.
MAX_DARK_MEDIAN = 0.25
# Signal ranges by which the peak of a small spot may exceed the signal. Noise needs only one.
MAX_PEAK_RANGES = 2.0
# A histogram spike has this multiple of the previous value's pixels, as a tail only decreases, plus
# this number of pixels, for sampling error.
MIN_SPIKE_RATIO = 3.0
MIN_SPIKE_COUNT = 8
# Excess probability that a value neighbors itself. A fill covers areas, and clipped noise does not.
MIN_FILL_ADJACENCY = 0.7

# Synthetic images

# Distinct values, and fraction of the pixels at an edge. Acquired images have more, from noise.
MAX_SYNTHETIC_VALUES = 64
MAX_SYNTHETIC_EDGE_FRACTION = 0.4
# Fraction of the pixels at an edge, above which faint constant areas are JPEG's blocks.
MIN_BLOCKY_EDGE_FRACTION = 0.04
# Fraction of the edges that are next to another edge. Sparse noise has more than filled shapes.
MAX_ISOLATED_EDGE_FRACTION = 0.15
# Quantization steps across the typical edge of a thin line. Sparse noise takes fewer.
MIN_LINE_STEPS = 6.0
# Mean checkerboard response, as a fraction of the data range. A computed ramp has less.
MIN_TEXTURE = 5e-4
# Fraction of the pixels by which one value exceeds the two adjacent ones. It is then a uniform
# area, as in a segmented or padded image, in which CLAHE would draw false shading.
PLATEAU_RAMP = 0.03, 0.1
# Its distance from black or white, as a fraction of the output range. There, all LUTs agree.
PLATEAU_LEVEL_RAMP = 0.06, 0.15

# Margins

# Pixels. A smaller plane has too few lines to tell a margin from content.
MIN_MARGIN_PLANE_SIDE = 48
# Fraction of the height or width, per side, so that a third always remains.
MAX_MARGIN_FRACTION = 0.33
# Fractions of the pixels that equal their neighbor: at least, in a margin's outer lines, and at
# most, in an image that is not a graphic as a whole.
FLAT_FRACTIONS = 0.3, 0.9
# That fraction in one line, plus the fraction that differs from the next line. Content gives 1.
MIN_MARGIN_SCORE = 1.35
# Multiple of the content's differences that a margin's edge exceeds, as anatomy fades gradually.
MIN_MARGIN_EDGE_RATIO = 2.0
# Fraction of the line along which the edge is seen. Text and dark content hide the rest.
MIN_MARGIN_EDGE_COVERAGE = 0.6
# Differences within a margin, as a fraction of its edge's and of the content's. JPEG leaves some.
MAX_MARGIN_ROUGHNESS = 0.1

# Annotations

# Fraction of the value range within which a block's peak is the annotation's, despite antialiasing.
ANNOTATION_TOLERANCE = 0.08
# Fraction of a block's range by which its signal may fall short of that peak. Hot pixels exceed it.
MAX_ANNOTATION_PEAK_DEPTH = 0.5
# Distance of an annotation from the signal, as a fraction of the signal range. The dark gap is
# larger because anatomy often fades into a black background.
MIN_BRIGHT_GAP = 0.1
MIN_DARK_GAP = 0.25
# 8-bit levels by which JPEG varies a constant black or white.
MAX_JPEG_ERROR = 5.0
# Fraction of the blocks. More suggests hot pixels, or the black around a fundus.
MAX_ANNOTATION_AREA = 0.1
# Fraction of the pixels between the annotation's value and the signal. A saturated object has more.
MAX_FRINGE_FRACTION = 0.015
# Quantile of a block that is the annotation's background. The minimum would include JPEG's ringing.
ANNOTATION_BASE_QUANTILE = 0.05
# Fraction of the annotation's contrast between adjacent pixels. Optics blur real edges to less.
MIN_ANNOTATION_EDGE_HEIGHT = 0.6
# Fraction of that contrast that the brightest pixels span, and the fraction of them that have the
# annotation's value. An imaged object has noise.
ANNOTATION_PLATEAU_HEIGHT = 0.15
MIN_SOLID_FRACTION = 0.25

# Mosaics

# The seams' power over the noise along either axis, and the harmonic mean of both, from which the
# pattern is fitted. One ordinary image in 200 gets that far.
MIN_SEAM_SCORE = 10.0
MIN_MOSAIC_SCORE = 17.0
# That mean, plus a score per e-fold by which the fit's power exceeds the bands' disagreement on it.
# Ordinary images reach 20.6.
MIN_MOSAIC_EVIDENCE = 21.0
MOSAIC_AGREEMENT_SCORE = 1.5
# Of the fitted power, along the weaker axis.
MIN_TILE_AXIS_FRACTION = 0.01
# With less evidence, or along one axis alone, the seams must be sharp steps: a log likelihood ratio
# per pixel of seam, of which ordinary images reach 0.16. One in 70 reaches the score.
MIN_SINGLE_AXIS_SCORE = 18.0
MIN_SEAM_SHARPNESS = 0.25
# Of the fitted profile's slopes, which the image must show in the middle of its tiles.
MIN_TILE_SLOPE_FRACTION = 0.35
# Pixels. Shorter periods belong to the specimen.
MIN_TILE_SIDE = 40.0
# A tile's long side over its short side. Camera sensors are at most 16:9.
MAX_TILE_ASPECT = 1.8
# Power that still repeats after the correction, over the power removed. Objects on a grid are no
# sum of two profiles, and leave more.
MAX_REMAINING_TILE_POWER = 0.04
# So do tiles with dark corners. But wells are the image's main content, as a fraction of its
# variance, and roughly evenly spaced cells score up to 43.
MAX_REPEATING_TILE_FRACTION = 0.3
MIN_CERTAIN_MOSAIC_SCORE = 44.0
# Correlation of the specimen with a shifted copy, in a montage of one scene. Mosaics reach 0.15.
MAX_MOSAIC_SELF_CORRELATION = 0.24
# Multiple of the power that independent tiles share by chance, which does not count as repeating.
CHANCE_POWER_FACTOR = 2.0
# Fraction of a tile by which a seam is moved in one step.
MAX_SEAM_SHIFT = 0.08
# The result's estimated tile pattern over that of a linear stretch, which limits the clip limit.
MAX_TILE_PATTERN_RATIO = 0.8
# Fraction of the tile pattern left after correction, from which the user is advised.
MIN_REPORTED_TILE_RESIDUAL = 0.25

# Tone curve

# Fractions of the pixels, from either end. The linear range ends at the mean of the values between
# them, which varies less from sample to sample than one quantile does.
LINEAR_RANGE_BAND = 0.0005, 0.003
# Fraction of the pixels at either end that counts as rare, and the multiple of the range of the
# other pixels by which the rare ones may extend the linear range.
RARE_PIXEL_FRACTION = 0.01
MAX_RARE_RANGE_WIDTHS = 5.0
# Fraction of the output range that a tail gets per e-fold of its length, and at most. Rare values
# keep their order and texture, and the rest keeps three quarters of its contrast.
TAIL_FRACTION_PER_E_FOLD = 0.1
MAX_TAIL_FRACTION = 0.25
# Fraction of the output range in a tail, from which it must keep a LUT slope, and that slope.
TAIL_PROTECTION_RAMP = 0.08, 0.2
MIN_TAIL_SLOPE = 0.25
# Factor on the tail fractions if all else is noise, which needs no contrast.
EMPTY_TAIL_FACTOR = 3.0
# Fraction of the output range that both tails may then take, so that the linear part keeps a slope.
MAX_EMPTY_TAILS_FRACTION = 0.75
# Fraction of the output range above the signal maximum, which understates the peaks of small spots.
PEAK_FRACTION = 0.01
# Fraction of the output range, and multiple of the sampled range, reserved for planes not read.
UNSAMPLED_FRACTION = 0.025
UNSAMPLED_RANGES = 1.5
# Position of the median in the range. Below it, the background is the camera's floor, and unread
# planes cannot be darker.
DARK_BACKGROUND_RAMP = 0.35, 0.47
# Noise standard deviations by which single pixels may exceed the signal range, unless they are hot.
MAX_NOISE_OVERSHOOT = 4.0
# Noise standard deviations that the range spans at least: without structure, so that noise stays
# dark, and with structure, so that noise does not fill the range.
MIN_RANGE_SIGMAS_EMPTY = 40.0
MIN_RANGE_SIGMAS_STRUCTURED = 16.0
# Quantization steps that the range spans at least. One photon is not white.
MIN_RANGE_STEPS_STRUCTURED = 3.0
# Quantization steps. A value this close to the signal is clipped noise or a black background.
MAX_BACKGROUND_GAP_STEPS = 2.5
# Fraction of the pixels at either end that is left out of the bulk, which rare objects cannot move.
BULK_TAIL_FRACTION = 0.12
# Bulk widths beyond the bulk at which a parameter map's fits count as divergent (Tukey's fence).
MAP_FENCE_WIDTHS = 1.5
# Multiple of the median uptake in the body that is white in PET: about SUV 6, as clinics show it.
PET_WHITE_MEDIANS = 8.0
# Fraction of the output range at either end that looks clipped, and the fraction of the foreground
# that a file's VOI curve must show between those ends.
VOI_CLIPPED_FRACTION = 0.05
MIN_VOI_COVERAGE = 0.4

# Color

# Mean of saturation * (1 - saturation). It is 0 for gray and for one fluorophore, which must look
# as their gray image does, and above the ramp even for a pale stain.
COLOR_WEIGHT_RAMP = 0.001, 0.006
# Exponent of the intensity reduction that keeps saturated highlights in gamut. Under 1, the
# brightest colors lose some chroma, and the image keeps its brightness.
COLOR_HEADROOM_EXPONENT = 0.6

# Noise and structure

# Quantile of the blocks' variances that is attributed to noise alone. The others hold texture.
NOISE_QUANTILE = 0.3
# Fraction of the window that the dark blocks' level counts as at least, as black may be clipped.
MIN_SHOT_NOISE_LEVEL = 10 / 255
# Fraction of the dark blocks' variance that remains at black, as every sensor has read noise.
MIN_READ_NOISE_FRACTION = 0.1
# Fraction of the pixels that is clipped at either end, so that rare objects do not count.
STRUCTURE_CLIP_FRACTION = 0.02
# Multiple of the minimum range for noise. A wider linear range holds objects.
OBJECT_RANGE_RAMP = 2.0, 3.5
# Fraction of the pixels in a saturated background, and its distance from the other values as a
# fraction of their range. A fill value is further away.
MIN_WHITE_FRACTION = 0.1
MAX_WHITE_GAP = 0.2
# Fraction of the variance that lies between the blocks of a 16 x 16 grid. Noise, camera banding and
# JPEG blocks leave less.
COARSE_VARIANCE_RAMP = 0.17, 0.3
# Quantization steps. JPEG turns noise of up to this range into blocks, which look like structure.
MAX_BLOCKY_NOISE_STEPS = 32.0
# Energy after binning, as a multiple of the energy before it. White noise gives 1.
ENERGY_RATIO_RAMP = 1.05, 1.15
# That energy is reduced by this number over the root of the bin count: about two standard errors.
ENERGY_CONFIDENCE_MARGIN = 5.0
# Total variance over the noise variance. Sensor banding gives less, and a grating more.
MAX_BANDING_VARIANCE_RATIO = 2.5
# Differences at every eighth column, as a multiple of the others, that reveal JPEG's blocks.
JPEG_BLOCKING_RATIO = 1.12
# The energy ratio that noise can reach in such an image, as JPEG discards the fine energy.
JPEG_ENERGY_RATIO = 200.0

# Content type

# Fraction of the pixels in a constant fill, inside the value range or outside it, that marks a map.
MIN_MAP_FILL_FRACTION = 0.05
# Zeros in a signed map, as a multiple of the pixels at the next value. Rounded noise has fewer.
MIN_MAP_ZERO_RATIO = 10.0
# Length of the bright tail, in bulk widths, above which a map's fits may have diverged.
MIN_DIVERGENT_TAIL_WIDTHS = 10.0
# Mean relative difference between neighbors in that tail. Optics blur real objects to less.
MIN_DIVERGENT_ROUGHNESS = 0.55
# Excess probability that a set pixel has a set neighbor in one direction. Photon events have none.
MIN_BINARY_ADJACENCY = 0.15
# Red over green, and blue over red, in the brighter pixels of tissue under white light. A slide's
# background is neutral, and a fluorophore leaves blue unlit.
MIN_TISSUE_RED_RATIO = 1.1
MIN_TISSUE_BLUE_RATIO = 0.08

# CT

# Fractions of the pixels from which a material is present: air or soft tissue, and fat or a skull,
# which are weaker evidence.
MIN_CT_TRACE_FRACTION = 0.01
MIN_CT_TISSUE_FRACTION = 0.03
# Fraction of a material's pixels in its narrow core. Uncalibrated images have broader peaks.
MIN_CT_CORE_FRACTION = 0.5
# Pixels of soft tissue over those on either flank, of air over those below it, and of fat over
# those of water. Other signed data has one peak with smooth tails.
MIN_CT_PEAK_RATIO = 3.0
MIN_CT_AIR_RATIO = 8.0
MIN_CT_FAT_RATIO = 1.5
# Pixels of brain, fat and lung over those of soft tissue. A head has much brain and little fat.
HEAD_BRAIN_RAMP = 0.4, 0.6
HEAD_FAT_RAMP = 0.25, 0.12
CHEST_LUNG_RAMP = 0.12, 0.3
# Least and greatest width of a file's window in HU. Others are placeholders or a detector's range.
CT_WINDOW_WIDTHS = 20.0, 2600.0
# Fraction of the tissue within a file's window. With less, it was meant for other data.
MIN_CT_WINDOW_COVERAGE = 0.15

# Optional steps

# Output of the illumination forest, a probability. A ramp, so that no small change switches it.
FLATTEN_RAMP = 0.33, 0.58
# Score advantage of limiting noise, in smallest visible gains. A ramp, so that nothing switches.
HOLD_RAMP = 0.5, 9.0
# The fraction of the noise that is limited, up to and from these standard deviations, as fractions
# of the window. Limiting all of a faint noise would look blurred, as fine texture goes with it.
HOLD_FRACTIONS = 0.64, 0.95
HOLD_NOISE_RAMP = 0.015, 0.09

# Illumination field

# Blocks, of 256. Fewer cannot tell a smooth surface from the specimen.
MIN_VALID_SHADING_BLOCKS = 24
# Brightest over dimmest. Anything darker counts as unlit, and division would only raise its noise.
MAX_ILLUMINATION_RATIO = 8.0
# Fraction of the fitted log range that the field may exceed it by, where it is extrapolated.
MAX_FIELD_OVERSHOOT = 0.3
# Fraction of the blocks whose shortest interval of levels is the background: for the surface, and
# for the dark level. Objects may cover the rest.
BACKGROUND_FRACTION = 0.25
DARK_BACKGROUND_FRACTION = 0.4
# Weight of the background's level relative to differences, whose errors accumulate with distance.
LEVEL_WEIGHT = 5.0
# Loss of weight per unit of log residual. Large residuals come from large objects, and correlate.
CORRELATION_PENALTY = 30.0

# Dark level

# Data ranges by which noise may take the darkest pixels below a camera's usual dark level.
PEDESTAL_TOLERANCE = 0.1
# Data ranges below the data. Nearer, the log diverges; further, division equals subtraction.
MIN_DARK_LEVEL_DISTANCE = 0.02
MAX_DARK_LEVEL_DISTANCE = 30.0
# Fraction of the dimmest background that the dark level may take, which bounds the gain.
MAX_DARK_FRACTION = 0.7
# Natural log units by which texture may fall more than the level without implying a camera offset.
TEXTURE_RATIO_TOLERANCE = 0.8
# The log ratio of texture is at least slope times that of the illumination, less an offset, as
# (offset, slope). Shot noise has a slope of 0.5. A smaller ratio implies additive light.
MIN_TEXTURE_RESPONSE = 0.2, 0.4
# Fraction of the shading that always counts as multiplicative, which keeps the dark level finite.
MIN_MULTIPLICATIVE_FRACTION = 0.1

# Series

# Fraction of the sampled range that another plane must exceed it by to be sampled. Noise does less.
MISSED_RANGE_FRACTION = 0.15
# Signal ranges outside the signal, beyond which a constant area is a fill value and no background.
PLANE_FILL_DISTANCE = 0.1
# Fraction of the cells in each of the two tails whose means give a contrast robust to specks.
PLANE_TAIL_FRACTION = 0.02
# Fraction of the planes that have more contrast than the reference, so that a flash is not chosen.
REFERENCE_PLANE_RANK = 0.1
# Contrast over that of noise, and signal over the reference's. An empty plane is left unchanged.
CONTRAST_TO_NOISE_RAMP = 1.6, 2.6
RELATIVE_SIGNAL_RAMP = 0.06, 0.12

# Shared settings

# Images from which a batch gives its own dark level.
MIN_BATCH_IMAGES = 4
# Fraction of the pixels, furthest from the background, whose mean distance measures the objects.
BATCH_OBJECT_FRACTION = 0.03
# That distance in noise standard deviations. Noise alone does not scale with the illumination.
BATCH_OBJECT_RAMP = 3.0, 5.0
# Correlation of successive images. Frames of one scene are no independent evidence.
SAME_SCENE_RAMP = 0.3, 0.6
# Prior odds that the dark level is above the default, from a camera offset, and below it.
DARK_LEVEL_ODDS = 0.667, 0.00167
# Standard deviation of a batch's log field over its residual scale, which confirms illumination.
BATCH_SMOOTHNESS_RAMP = 3.0, 6.0
# Standard errors by which objects dim with the background, which confirms it as illumination.
CONFIRMATION_RAMP = 3.0, 6.0
# Slope of a plane's log gradients on those of a shared field, plus its standard error. Above
# the ramp the whole field applies, so that the images of a batch are treated alike.
FIELD_SLOPE_RAMP = 0.2, 0.8
# Roughness of a margin, relative to the content next to it, above which it is specimen too.
MAX_SHARED_MARGIN_ROUGHNESS = 0.4
# Standard error of that slope, up to which a smaller image that shows the field is a resized copy.
MAX_RESIZED_SLOPE_ERROR = 0.2
# Log of the brightness error up to which a crop may get a field of its own, and is not refused.
MAX_CROP_LOG_GAIN = 0.06

# Compositing

# Fraction of the pixels on which channels that are shown additively may clip.
MAX_COMPOSITE_CLIPPING = 0.01


def evaluate_ramp(value: float, ramp: tuple[float, float]) -> float:
    """Return 0 at ``ramp[0]`` and 1 at ``ramp[1]``, linear in between and constant beyond."""
    return min(max((value - ramp[0]) / (ramp[1] - ramp[0]), 0.0), 1.0)
