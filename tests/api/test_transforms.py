"""enhance_each and Enhancer."""

import multiprocessing
import pickle
import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data
from synthetic import make_texture

import napari_lbclahe as lb
from napari_lbclahe import _transforms
from napari_lbclahe._utils import parallel

FUNDUS = data.retina()[::8, ::8]
requires_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(),
    reason="the fork start method is unavailable",
)


def make_batch(count):
    return np.stack([make_texture((70, 90), seed, top=500 * (seed + 1)) for seed in range(count)])


def test_enhance_each_matches_enhance_for_mixed_list():
    images = [
        data.coins(),
        FUNDUS,
        make_texture((6, 50, 60)),
        make_texture((40, 40), dtype=np.float32),
    ]
    for image, result in zip(images, lb.enhance_each(iter(images), strength=1.3), strict=True):
        assert_array_equal(result, lb.enhance(image, strength=1.3), strict=True)


def test_enhance_each_uses_picture_axes_and_sets_settings():
    picture = lb.Picture(make_batch(3), "TYX")
    (result,) = lb.enhance_each([picture])
    assert result.settings == lb.predict(picture)
    assert_array_equal(result.data, lb.enhance(picture).data)


@pytest.mark.parametrize("count", [1, 3, 4, 5, 9])
def test_batch_items_are_enhanced_independently(count):
    batch = make_batch(count)
    expected = np.stack([lb.enhance(image) for image in batch])
    assert_array_equal(lb.enhance_each(batch), expected, strict=True)
    assert_array_equal(lb.enhance_each(batch[:, None]), expected[:, None])
    assert_array_equal(lb.enhance_each(batch[..., None]), expected[..., None])
    assert_array_equal(lb.Enhancer()(batch[:, None]), expected[:, None])


def test_transforms_treat_three_leading_planes_as_rgb():
    channel_first, expected = FUNDUS.transpose(2, 0, 1), lb.enhance(FUNDUS).transpose(2, 0, 1)
    assert_array_equal(lb.Enhancer()(channel_first), expected)
    for count in (2, 5):
        assert_array_equal(lb.enhance_each(np.stack([channel_first] * count))[1], expected)
        assert_array_equal(lb.Enhancer()(np.stack([channel_first] * count))[1], expected)
    assert lb.predict(channel_first).axes == "CYX"
    assert_array_equal(lb.enhance_each([channel_first], axes="CYX")[0], lb.enhance(channel_first))


@pytest.mark.parametrize("count", [2, 5, 13])
def test_transforms_accept_trailing_channel_axis(count):
    image = make_batch(count).transpose(1, 2, 0)
    assert_array_equal(lb.Enhancer()(image), lb.enhance(image, axes="YXC"))
    assert_array_equal(lb.enhance_each(image[None])[0], lb.enhance(image, axes="YXC"))


def test_enhance_each_preserves_container_type():
    batch = make_batch(3)
    lazy = lb.enhance_each(da.from_array(batch, chunks=(1, 40, 40)))
    assert_array_equal(lazy.compute(), lb.enhance_each(batch))
    assert_array_equal(lb.enhance_each(np.ma.masked_less(batch, 200)).mask, batch < 200)
    empty = lb.enhance_each(batch[:0], dtype="float32")
    assert (empty.shape, empty.dtype) == ((0, 70, 90), np.float32)
    assert lb.enhance_each([]) == []


def test_enhance_each_reads_lazy_batch_on_demand():
    reads = []

    def read_block(block):
        reads.append(block.shape)
        return block

    batch = da.from_array(make_batch(3), chunks=(1, -1, -1))
    lazy = lb.enhance_each(batch.map_blocks(read_block, meta=batch._meta))
    reads.clear()
    lazy[1].compute()
    assert reads == [(1, 70, 90)]


def test_enhance_each_pairs_masks_with_images():
    batch, masks = make_batch(2), np.zeros((2, 70, 90), bool)
    masks[0, :40], masks[1, :, 30:] = True, True
    assert_array_equal(lb.enhance_each(batch, masks=masks)[1], lb.enhance(batch[1], mask=masks[1]))
    assert_array_equal(
        lb.enhance_each(batch, mask=masks[0])[1], lb.enhance(batch[1], mask=masks[0])
    )
    with pytest.raises(ValueError, match="1 masks for 2 images"):
        lb.enhance_each(batch, masks=masks[:1])


@pytest.mark.parametrize("images", [data.coins(), FUNDUS, "a.tif", {"image": FUNDUS}, 3])
def test_enhance_each_rejects_non_batch(images):
    with pytest.raises((TypeError, ValueError), match=r"batch|list or an array"):
        lb.enhance_each(images)


def test_enhance_each_error_includes_image_index():
    with pytest.raises(ValueError, match="index 1"):
        lb.enhance_each([data.coins(), np.zeros((0, 5))])


def test_enhancer_pickles_after_model_file_is_deleted(tmp_path):
    lb.load_model("natural").save(path := tmp_path / "own.npz")
    transform = lb.Enhancer(model=path, strength=1.5, dtype=np.float32)
    path.unlink()
    expected = lb.enhance(FUNDUS, model="natural", strength=1.5, dtype="float32")
    assert_array_equal(pickle.loads(pickle.dumps(transform))(FUNDUS), expected)


@pytest.mark.parametrize(
    "options",
    [{"strength": (2, 1)}, {"strength": (-1, 1)}, {"strength": "1"}, {"strength": (0, 1, 2)},
     {"flatten": 2}, {"model": "none"}, {"dtype": "int8"}],
)  # fmt: skip
def test_enhancer_validates_options_in_constructor(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        lb.Enhancer(**options)


def test_enhancer_call_ignores_context_and_rejects_options():
    assert_array_equal(lb.Enhancer()(FUNDUS, shape=FUNDUS.shape), lb.enhance(FUNDUS))
    with pytest.raises(TypeError, match="strength"):
        lb.Enhancer()(FUNDUS, strength=2)


def get_strength_and_thread_count(image, options, mask):
    """Replace `enhance_image`, to record how it is called."""
    return options.strength, parallel.get_thread_count()


def run_worker(transform, queue):
    _transforms.enhance_image, parallel._get_process_thread_count = (
        get_strength_and_thread_count,
        lambda: 8,
    )
    queue.put([transform(FUNDUS) for _ in range(3)])


def collect_worker_calls(transform, worker_count):
    """Return the (strength, thread count) of each call in `worker_count` forked workers."""
    context = multiprocessing.get_context("fork")
    queue, calls = context.SimpleQueue(), []
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for _ in range(worker_count):
            worker = context.Process(target=run_worker, args=(transform, queue))
            worker.start()
            worker.join()
            assert worker.exitcode == 0
            calls += queue.get()
    return calls


@requires_fork
def test_forked_workers_use_one_thread_and_distinct_seeded_strengths():
    first, repeated, other = (
        collect_worker_calls(lb.Enhancer(strength=(0.5, 1.5), seed=seed), 4) for seed in (0, 0, 1)
    )
    assert first == repeated
    assert len(set(first + other)) == 24
    assert all(0.5 <= strength <= 1.5 and thread_count == 1 for strength, thread_count in first)


def test_pickled_enhancer_reseeds_only_in_another_process(monkeypatch):
    def sample_strengths():
        transform = lb.Enhancer(strength=(0, 2), seed=3)
        copies = [pickle.dumps(transform) for _ in range(3)]
        with monkeypatch.context() as patch:
            patch.setattr(_transforms, "enhance_image", get_strength_and_thread_count)
            assert pickle.loads(copies[0])(FUNDUS) == transform(FUNDUS)
            patch.setattr("os.getpid", lambda: -1)
            return [pickle.loads(copy)(FUNDUS) for copy in copies]

    assert sample_strengths() == sample_strengths()
    assert len(set(sample_strengths())) == 3


def test_enhancer_with_fixed_strength_pickles_deterministically():
    assert pickle.dumps(lb.Enhancer(strength=2)) == pickle.dumps(lb.Enhancer(strength=2))
