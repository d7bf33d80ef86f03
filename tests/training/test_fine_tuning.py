import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from skimage import data
from synthetic import compute_abs_difference, make_cells, make_correlated_noise

import napari_lbclahe as lb

SHAPE = (160, 200)


def make_field(seed):
    """Return cells at a gain and an offset that vary with `seed`."""
    rng = np.random.default_rng(seed)
    return (make_cells(SHAPE, 10 * seed) * rng.uniform(1, 8) + rng.uniform(0, 3000)).astype("u2")


def make_texture(seed):
    noise = make_correlated_noise(SHAPE, seed, 0.1)
    return (5000 + (300 + 50 * seed) * (make_correlated_noise(SHAPE, seed, 1) + noise)).astype("u2")


def choose_settings(image, black=0.3, slope=5, **options):
    """Choose a window by a form that is none of the learner's rules."""
    values = np.sort(image, None).astype(float)
    dark, bright = values[: len(values) // 2].mean(), values[-len(values) // 30 :].mean()
    settings = lb.predict(image, window=(dark + black * (bright - dark), bright), **options)
    channel = replace(settings.channels[0], clip_limit=(slope - 1) / 255, tiles=(4, 5))
    return replace(settings, channels=(channel,))


def measure_error(model, images, choose=choose_settings):
    pairs = ((lb.enhance(image, model=model), lb.apply(image, choose(image))) for image in images)
    return np.mean([compute_abs_difference(*pair).mean() for pair in pairs])


FIELDS = [make_field(seed) for seed in range(16)]
EXAMPLES = [(image, choose_settings(image)) for image in FIELDS]


@pytest.fixture(scope="module")
def model():
    return lb.fine_tune_model(EXAMPLES[:3])


def test_error_falls_with_example_count(model):
    default = measure_error("detail", FIELDS[10:])
    one, ten = (measure_error(lb.fine_tune_model(EXAMPLES[:n]), FIELDS[10:]) for n in (1, 10))
    assert ten < measure_error(model, FIELDS[10:]) < default / 5
    assert one < default / 2
    record = model.metadata["fine_tuning"]
    assert record["base_error"] == pytest.approx(default, rel=0.3)
    assert record["leave_one_out_error"] < default / 4


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("gain", "offset"), [(1, 32768), (1e-6, 0), (1e4, -1e9)])
def test_preference_is_invariant_to_gain_and_offset(count, gain, offset):
    images = [make_cells(SHAPE, 10 * seed) + 0.0 for seed in range(4)]
    tuned = lb.fine_tune_model((image, choose_settings(image)) for image in images[:count])
    results = (lb.enhance(image, model=tuned) for image in (images[3], gain * images[3] + offset))
    assert compute_abs_difference(*results).mean() < 0.5


def test_fixed_window_is_learned_from_varied_exposures():
    tuned = lb.fine_tune_model((a, lb.predict(a, window=(900, 8000))) for a in FIELDS[:4])
    assert tuple(lb.predict(FIELDS[9], model=tuned).window) == pytest.approx((900, 8000), abs=20)


def test_saved_model_predicts_equally_and_holds_no_names(tmp_path):
    pictures = [
        lb.Picture(a[None], "CYX", channel_names=("Secret",), name="Secret") for a in FIELDS
    ]
    tuned = lb.fine_tune_model(zip(pictures[:3], [e[1] for e in EXAMPLES], strict=False))
    tuned.save(tmp_path / "model.npz")
    assert lb.predict(pictures[5], model=tmp_path / "model.npz") == lb.predict(
        pictures[5], model=tuned
    )
    text = json.dumps(tuned.metadata)
    assert "Secret" not in text and len(text) < 30_000


@pytest.mark.parametrize("slope", [1, 1.5, 4, 7.5])
def test_one_example_is_reproduced(slope):
    settings = choose_settings(FIELDS[0], slope=slope)
    result = lb.enhance(FIELDS[0], model=lb.fine_tune_model([(FIELDS[0], settings)]))
    assert compute_abs_difference(result, lb.apply(FIELDS[0], settings)).mean() < 2


def test_example_is_summarized_within_its_mask():
    mask = np.indices(SHAPE)[1] < 120
    image = np.where(mask, FIELDS[0], FIELDS[0] * 4)
    settings = lb.predict(image, mask=mask)
    tuned = lb.fine_tune_model([(image, settings, mask)])
    assert lb.predict(image, mask=mask, model=tuned).window == settings.window


def test_examples_accumulate_on_tuned_base(model):
    stepwise = lb.fine_tune_model(EXAMPLES[2:3], lb.fine_tune_model(EXAMPLES[:2]))
    assert stepwise.hash == model.hash


def test_unchanged_examples_change_no_result():
    tuned = lb.fine_tune_model([(image, lb.predict(image)) for image in FIELDS[:3]])
    for image in FIELDS[5:8]:
        assert lb.predict(image, model=tuned).window == lb.predict(image).window
        assert (
            compute_abs_difference(lb.enhance(image, model=tuned), lb.enhance(image)).mean() < 0.5
        )


@pytest.mark.parametrize("image", [make_texture(0), data.astronaut(), np.zeros(SHAPE), data.page()])
def test_unlike_image_gets_base_settings_and_says_so(model, image):
    settings = lb.predict(image, model=model)
    assert settings.channels[0] == replace(lb.predict(image).channels[0], preference_weight=0.0)
    assert "unlike its examples" in settings.describe()


def test_fallback_is_gradual(model):
    other = 1000 * make_correlated_noise(SHAPE, 1, 0.8)
    images = [FIELDS[5] + share * other for share in np.geomspace(0.03, 10, 70)]
    weights = [lb.predict(image, model=model).channels[0].preference_weight for image in images]
    assert (weights[0], weights[-1]) == (1, 0)
    results = [lb.enhance(image, model=model) for image in images]
    assert np.abs(np.diff(weights)).max() < 0.15
    total = compute_abs_difference(results[40], lb.enhance(images[40])).mean()
    steps = map(compute_abs_difference, results, results[1:], strict=False)
    assert max(map(np.mean, steps)) < total / 3


def test_two_kinds_of_image_keep_two_preferences():
    def choose_soft(image):
        return choose_settings(image, black=-1.5, slope=1.5)

    textures = [make_texture(seed) for seed in range(6)]
    tuned = lb.fine_tune_model(EXAMPLES[:3] + [(a, choose_soft(a)) for a in textures[:3]])
    assert measure_error(tuned, FIELDS[10:]) < 4
    assert measure_error(tuned, textures[3:], choose_soft) < 4


def test_channels_are_learned_apart():
    def make_example(index):
        planes = FIELDS[index : index + 2]
        channels = [
            choose_settings(*pair).channels[0] for pair in zip(planes, (0.4, -0.4), strict=True)
        ]
        return np.stack(planes), replace(lb.predict(np.stack(planes)), channels=channels)

    tuned, (image, settings) = lb.fine_tune_model(map(make_example, (0, 2, 4))), make_example(8)
    assert (
        compute_abs_difference(lb.enhance(image, model=tuned), lb.apply(image, settings)).mean() < 4
    )


@pytest.mark.parametrize("count", [2, 4])
def test_contradictory_examples_warn_and_give_middle_course(count):
    blacks = [0.5, -0.8] * (count // 2)
    with pytest.warns(UserWarning, match="Contradictory examples"):
        tuned = lb.fine_tune_model(
            (a, choose_settings(a, b)) for a, b in zip(FIELDS, blacks, strict=False)
        )
    for image in FIELDS[8:]:
        lowest, highest = (choose_settings(image, black).window.low for black in (-1, 0.7))
        assert lowest < lb.predict(image, model=tuned).window.low < highest


def test_steps_are_learned_and_options_override_them():
    options = {"flatten": 1, "hold_noise": False}
    tuned = lb.fine_tune_model([(a, choose_settings(a, **options)) for a in FIELDS[:2]])
    settings = lb.predict(FIELDS[5], model=tuned)
    assert (settings.flatten, settings.hold_noise, settings.tiles) == (1, False, (4, 5))
    settings = lb.predict(FIELDS[5], model=tuned, flatten=0, hold_noise=True, window=(0, 9000))
    assert (settings.flatten, settings.hold_noise, *settings.window) == (0, True, 0, 9000)
    assert settings.clip_limit == pytest.approx(4 / 255, rel=0.1)


@pytest.mark.parametrize(
    "make_reference",
    [
        lambda image: lb.apply(image, choose_settings(image), dtype="uint8"),
        lambda image: np.dstack(
            [(255 * ((image - image.min()) / np.ptp(image)) ** 0.5)] * 3
        ).astype("u1"),
    ],
)
def test_reference_images_are_fitted(make_reference):
    with warnings.catch_warnings(action="error"):
        tuned = lb.fine_tune_model([(image, make_reference(image)) for image in FIELDS[:3]])
    for image in FIELDS[8:11]:
        expected = np.atleast_3d(make_reference(image))[..., 0]
        assert compute_abs_difference(lb.enhance(image, model=tuned), expected).mean() < 5


@pytest.mark.parametrize("base", ["natural", "paper"])
def test_other_base_models_and_color_images_are_supported(base):
    images = [data.chelsea()[:150], data.chelsea()[75:225], data.chelsea()[150:]]
    examples = [(a, lb.predict(a, model=base, window=(60, 170))) for a in images[::2]]
    settings = lb.predict(images[1], model=lb.fine_tune_model(examples, base))
    assert tuple(settings.window) == pytest.approx((60, 170), abs=12)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([], "at least one"),
        ([FIELDS[0]], "Example 1: expected"),
        ([EXAMPLES[0], (FIELDS[1], FIELDS[1][:50])], "Example 2: the reference has shape"),
        ([(FIELDS[0], ~lb.enhance(FIELDS[0]))], "not inverted"),
        ([(np.stack(FIELDS[:2]), EXAMPLES[0][1])], "channel"),
    ],
)
def test_invalid_examples_are_rejected(examples, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lb.fine_tune_model(examples)


@pytest.mark.parametrize("change", [{"window_rules": [[1]]}, {"descriptors": []}, {"channel": 3}])
def test_corrupt_preferences_are_rejected(tmp_path, model, change):
    corrupt = lb.Model(model.metadata, model.forests)
    corrupt.metadata["preferences"][0].update(change)
    corrupt.save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="corrupt"):
        lb.load_model(tmp_path / "model.npz")
