import numpy as np
import pytest
import torch
from PIL import Image
from torch.fx.experimental.proxy_tensor import make_fx

from containers import Container, open_store
from containers.formats.memory import MemoryStore
from dataloader import Dataset, SeqDataLoader
from dataloader.transforms import (
    CenterCrop,
    ChannelsFirst,
    ColorJitter,
    Compose,
    RandomCrop,
    RandomFlip,
    Resize,
    ReverseChannels,
    ToFloat,
)
from tests.support import exact, write_frames

HEIGHT, WIDTH = 24, 36
K = np.array([[50, 0, 17.5], [0, 40, 11.0], [0, 0, 1]], np.float32)


def scene(*lead):
    """Two cameras in which every pixel tells where it was."""
    y, x = np.indices((HEIGHT, WIDTH))
    camera = {
        "rgb": np.dstack([4 * x, 4 * y, 0 * x + 99]).astype(np.uint8),
        "depth": (60000 + 100 * y + x).astype(np.uint16),
        "mask": (x % 3 * 100).astype(np.uint8),
        "intrinsics": K,
    }
    frame = Container(left=camera, right=camera, action=np.ones((4, 4), np.float32))
    return frame.map(lambda leaf: np.broadcast_to(leaf, (*lead, *leaf.shape)).copy())


def rng(seed=0):
    return np.random.default_rng(seed)


def assert_consistent(camera):
    """Of one frame: all pictures and the intrinsics agree on where each pixel came from."""
    y, x = np.divmod(camera.depth.astype(int) - 60000, 100)
    assert np.abs(camera.rgb[..., :2] / 4 - np.dstack([x, y])).max() <= 0.5
    assert (camera.mask == x % 3 * 100).all()
    rows, columns = np.indices(x.shape)
    points = np.dstack([columns, rows, np.ones(x.shape)]) @ (K @ np.linalg.inv(camera.intrinsics)).T
    assert np.abs(points[..., :2] - np.dstack([x, y])).max() <= 0.501


@pytest.mark.parametrize("lead", [(), (3,), (4, 3)], ids=["frame", "window", "batch"])
@pytest.mark.parametrize(
    ("transform", "size"),
    [
        (Resize((8, 12)), (8, 12)),
        (Resize((48, 108)), (48, 108)),
        (CenterCrop((10, 12)), (10, 12)),
        (RandomCrop(10), (10, 10)),
        (RandomCrop(10, per=["frame", "camera"]), (10, 10)),
        (RandomFlip(1), (HEIGHT, WIDTH)),
        (RandomFlip(per="frame"), (HEIGHT, WIDTH)),
        (Compose([RandomCrop((18, 30)), RandomFlip(), Resize((6, 10))]), (6, 10)),
    ],
)
def test_colour_depth_masks_and_intrinsics_move_together(transform, size, lead):
    moved = transform(given := scene(*lead), rng())
    assert given == scene(*lead) and (moved.action == given.action).all()
    assert moved.left.depth.shape == (*lead, *size) and moved.left.depth.dtype == np.uint16
    for place in np.ndindex(lead):
        assert_consistent(moved.left[place])
        assert_consistent(moved.right[place])


def test_four_numbers_of_intrinsics_move_as_the_matrix_does():
    given = scene(3).merge({"right/intrinsics": np.tile([50, 40, 17.5, 11], (3, 1))})
    moved = Compose([RandomCrop(20), RandomFlip(1), Resize(10)])(given, rng())
    matrix = moved.left.intrinsics[:, [0, 1, 0, 1], [0, 1, 2, 2]]
    np.testing.assert_allclose(moved.right.intrinsics, matrix, rtol=1e-6)


@pytest.mark.parametrize("per", ["window", "frame", "camera", ("frame", "camera")])
@pytest.mark.parametrize(
    "make", [lambda per: RandomCrop(8, per=per), lambda per: ColorJitter(0.5, per=per)]
)
def test_one_draw_serves_a_window_unless_per_says_otherwise(make, per):
    drawn = make(per)(scene(6, 5), rng())
    left, right = drawn.left.rgb, drawn.right.rgb
    assert (left != left[:1]).any()
    assert (left != left[:, :1]).any() == ("frame" in per)
    assert (left != right).any() == ("camera" in per)


def test_a_random_crop_reaches_every_corner():
    corners = RandomCrop((HEIGHT - 1, WIDTH - 2))(scene(100, 1), rng()).left.depth[:, 0, 0, 0]
    assert set(corners.tolist()) == {60000, 60001, 60002, 60100, 60101, 60102}


@pytest.mark.parametrize(
    "transform",
    [
        CenterCrop(9),
        RandomCrop(10),
        RandomCrop(10, per=["frame", "camera"]),
        RandomFlip(),
        ColorJitter(0.4, 0.4, 0.4, 0.1, per="frame"),
        ReverseChannels(),
        ChannelsFirst(),
        ToFloat([0.1, 0.2, 0.3], 0.5, depth_scale=0.001),
    ],
)
def test_tensors_get_what_arrays_get(transform, device):
    on_host = transform(scene(4, 3), rng()).flatten()
    on_device = transform(scene(4, 3).to(device), rng()).flatten()
    with torch.autocast(device, torch.bfloat16):  # a whole loop may run under it
        assert transform(scene(4, 3).to(device), rng()) == on_device
    for key, expected in on_host.items():
        assert on_device[key].device.type == device
        slack = 1 if isinstance(transform, ColorJitter) and "rgb" in key else 1e-5
        np.testing.assert_allclose(on_device[key].cpu().numpy(), expected, atol=slack, strict=True)


MOVES = [RandomCrop(8), RandomFlip(), ColorJitter(0.3, 0.3, 0.3, 0.1), ReverseChannels()]


def first_batch(device, steps):
    store = MemoryStore(scene(12), [12])
    with SeqDataLoader(store, 6, 2, device_transform=steps, device=device, num_workers=0) as loader:
        return next(iter(loader))


def test_a_loader_leaves_pictures_on_the_cpu_to_numpy():
    steps = [ToFloat(), *MOVES]  # torch would round the jitter differently
    assert exact([first_batch("cpu", steps)]) == exact([first_batch(None, steps)])


def test_but_not_those_that_have_gradients():
    gain = torch.ones((), requires_grad=True)
    steps = [lambda batch, _: {"rgb": batch.left.rgb * gain}, *MOVES]
    first_batch("cpu", steps).rgb.sum().backward()
    assert gain.grad > 0


def test_a_direct_call_can_be_traced():
    def moved(rgb):
        return Compose(MOVES)({"rgb": rgb}, rng()).rgb

    first, second = torch.rand(2, 2, 3, HEIGHT, WIDTH, 3)
    assert torch.equal(make_fx(moved)(first)(second), moved(second))


def test_jitter_scales_within_its_reach_and_leaves_depth_and_masks():
    given = scene(200, 1)
    drawn = ColorJitter(brightness=0.5)(given, rng())
    blues = drawn.left.rgb[:, 0, 0, 0, 2]
    assert 49 <= blues.min() < 55 and 143 < blues.max() <= 149
    assert (drawn.left.depth == given.left.depth).all() and (
        drawn.left.mask == given.left.mask
    ).all()
    assert ColorJitter()(given, rng()) == given


def test_saturation_and_hue_leave_grey_alone_and_contrast_keeps_the_mean():
    grey = {"rgb": np.tile(np.arange(100, 132, dtype=np.uint8)[:, None, None], (2, 1, 8, 3))}
    assert ColorJitter(saturation=1, hue=0.5)(grey, rng()) == grey
    stretched = ColorJitter(contrast=0.9)(grey, rng(1)).rgb
    assert stretched.mean() == pytest.approx(115.5, abs=0.5) and np.ptp(stretched) > 40


def test_channel_order_layout_and_floats():
    given = scene(2)
    result = Compose([ReverseChannels(), ToFloat(0.5, 0.5, depth_scale=0.001), ChannelsFirst()])(
        given
    )
    expected = given.left.rgb[..., ::-1].transpose(0, 3, 1, 2) / 127.5 - 1
    np.testing.assert_allclose(result.left.rgb, expected, atol=1e-6)
    np.testing.assert_allclose(result.left.depth, given.left.depth / 1000, rtol=1e-6)
    assert result.left.rgb.dtype == result.left.depth.dtype == np.float32
    assert (result.left.mask == given.left.mask).all()


def test_a_loader_runs_them_in_workers_and_batched_on_the_device(device):
    def batches(workers):
        with SeqDataLoader(
            MemoryStore(scene(12)),
            4,
            2,
            transform=[Resize((8, 12)), RandomFlip()],
            device_transform=[RandomCrop(8), ColorJitter(0.2), ToFloat(), ChannelsFirst()],
            device=device,
            num_workers=workers,
        ) as loader:
            return list(loader)

    assert exact(ours := batches(2)) == exact(batches(0))
    assert ours[0].left.rgb.shape == (4, 2, 3, 8, 8) and ours[0].left.depth.shape == (4, 2, 8, 8)


def test_a_fixed_resize_runs_before_the_cache(demo_data):
    options = {"keys": "obs/rgb", "sequences": [0], "shuffle": False, "num_workers": 0}
    with SeqDataLoader(demo_data, 100, 4, transform=Resize((30, 40)), **options) as loader:
        [early], _, stats = list(loader), list(loader), loader.stats()
    assert stats["frames_decoded"] == 48 and stats["cache_bytes"] < 48 * 30 * 40 * 3 * 1.2
    late = (
        Dataset.from_store(demo_data, keys="obs/rgb", sequences=[0]).window(4).map(Resize((30, 40)))
    )
    assert (early.obs.rgb == late.batch(100)[0].obs.rgb).all()


def test_scaled_jpeg_decoding_is_close_and_only_on_request(tmp_path):
    noise = rng().integers(0, 256, (8, 12, 3), np.uint8)
    Image.fromarray(noise).resize((384, 256), Image.BICUBIC).save(tmp_path / "a.jpg")
    store = open_store(write_frames(tmp_path / "containers", [{"rgb": "../a.jpg"}]))
    frames = Dataset.from_store(store)
    exact_, scaled = (frames.map(Resize((32, 48), approximate=on))[0].rgb for on in (False, True))
    assert (exact_ == Resize((32, 48))(frames[0]).rgb).all()
    assert 0 < np.abs(exact_.astype(int) - scaled).mean() < 8


def test_resizing_invents_no_depths():
    depth = rng().choice(np.array([0, 255, 256, 65535], np.uint16), (1, 30, 30))
    assert set(np.unique(Resize(17)({"depth": depth}).depth)) == {0, 255, 256, 65535}


@pytest.mark.parametrize(
    ("transform", "item", "message"),
    [
        (RandomCrop(30), scene(1), r"cannot crop \[30, 30\] from 'left/rgb'"),
        (RandomFlip(), {"action": np.ones((2, 7))}, "found no picture"),
        (RandomFlip(keys="lfet"), scene(1), "Did you mean 'left'"),
        (ColorJitter(0.1, keys="left/depth"), scene(1), "found no colour"),
        (RandomCrop(8, keys="left/rgb"), scene(1), "may describe 'left/rgb' or 'left/depth'"),
        (CenterCrop(8), scene(1).merge({"left/depth": np.ones((1, 9, 9))}), "differ in size"),
        (ToFloat([1, 2]), scene(1), "do not fit the channels"),
        (Resize(8), scene(1).to("cpu"), "pass it as transform="),
    ],
)
def test_what_would_go_wrong_is_refused(transform, item, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        transform(item, rng())


def test_float_colour_needs_its_range():
    given = {"img": np.full((2, 8, 8, 3), 51, np.float32), "rgb": np.full((2, 8, 8, 3), 51, "u1")}
    with pytest.raises(ValueError, match="'img' is float32 already.*float_max=255"):
        ToFloat()(given)
    result = ToFloat(float_max=255)(given)
    assert (result.img == np.float32(0.2)).all() and (result.rgb == result.img).all()


def test_depth_is_never_scaled_like_colour_nor_its_mask_like_depth():
    given = scene(1).left.merge({"depth_valid": np.ones((1, HEIGHT, WIDTH), bool)})
    with pytest.raises(ValueError, match="give ToFloat a depth_scale"):
        ToFloat(keys=["rgb", "depth"])(given)
    assert ToFloat(depth_scale=0.001)(given).depth_valid.dtype == bool


def test_pictures_stay_pictures_as_floats():
    channels = {"rgb": 3, "cam_ir": 1, "rgba": 4, "opposite": 3, "viewpoint": 3}
    given = {k: np.ones((1, 9 + n, 20, c), np.uint8) for n, (k, c) in enumerate(channels.items())}
    result = Compose([ToFloat(), Resize(8), ChannelsFirst()])(given)
    assert all(result[key].shape == (1, count, 8, 8) for key, count in channels.items())


def test_depth_does_not_move_without_colour_whose_channels_are_first():
    with pytest.raises(ValueError, match="RandomFlip needs channels last, but 'left/rgb'"):
        Compose([ChannelsFirst(), RandomFlip()])(scene(2), rng())


@pytest.mark.parametrize(
    ("colour", "channels", "depth"),
    [
        ("image", (), "depth"),
        ("image", (4,), "depth"),
        ("tracking_cam", (3,), "depth"),
        ("color/image_raw", (3,), "aligned_depth_to_color/image_raw"),
    ],
)
def test_floats_still_move_with_their_depth(colour, channels, depth):
    ramp = np.indices((1, 9, 20, *channels))[2].astype(np.uint8)
    given = {colour: ramp, depth: np.indices((1, 9, 20))[2].astype(np.uint16)}
    moved = Compose([ToFloat(), RandomFlip(1)])(given, rng())
    assert moved[depth].flat[0] == round(moved[colour].flat[0] * 255) == 19


@pytest.mark.parametrize(
    ("colour", "depth", "other"),
    [
        ("rgb1", "depth1", "rgb2"),
        ("cam_2/rgb", "cam_2/mask1", "cam_1/rgb"),
        ("wristCam_rgb", "wristcam_depth", "rgb"),
        ("raw/image", "raw/depth", "rect/image"),
        ("leftImage", "leftDepth", "rightImage"),
        ("robot0_cam1/color_raw", "robot0_cam1/depth", "robot1_cam0/color_raw"),
    ],
)
def test_usual_names_tell_the_camera(colour, depth, other):
    one = scene(20, 1).left
    given = {other: one.rgb, colour: one.rgb, depth: one.depth}
    moved = RandomCrop(8, per="camera")(given, rng())
    assert (moved[colour][..., 0] // 4 == moved[depth] % 100).all()
    assert (moved[colour] != moved[other]).any()


@pytest.mark.parametrize("turn", [(0, 1, 2), (1, 0, 2)])
def test_a_side_that_shrinks_is_averaged_while_the_other_grows(turn):
    line = np.zeros((8, 40, 3), np.uint8)
    line[:, 6] = 200
    size = [(16, 10)[axis] for axis in turn[:2]]
    resized = Resize(size)({"rgb": line.transpose(turn)}).rgb.transpose(turn)
    assert (resized[..., 0] == [0, 50, *[0] * 8]).all()


@pytest.mark.parametrize("lead", [(), (3,)], ids=["frames", "windows"])
def test_a_batch_of_a_users_items_gets_a_draw_for_each(lead):
    batches = Dataset.from_indexable([scene(*lead).left] * 8).batch(8)
    for each in (batches, batches.unbatch().batch(8)):
        corners = each.map(RandomCrop(8), random=True)[0].depth[..., 0, 0].reshape(8, -1)
        assert len(np.unique(corners)) > 1 and (corners == corners[:, :1]).all()


@pytest.mark.parametrize(("keys", "dtype"), [("a/ir", "f4"), ("*/ir", "f4"), ("a", "u2")])
def test_a_pattern_that_finds_no_colour_names_what_it_finds(keys, dtype):
    given = {"a/rgb": scene(1).left.rgb, "a/ir": scene(1).left.depth}
    assert ToFloat(keys=["a/rgb", keys])(given).a.ir.dtype == dtype


def test_the_size_of_a_mask_that_is_no_picture_makes_none():
    others = {"image_code": rng().random((1, 16, 10)), "token_mask": np.ones((1, 16, 10), bool)}
    assert (RandomFlip(1)(scene(1).merge(others), rng()).image_code == others["image_code"]).all()


def test_colours_under_a_name_of_depth_get_a_warning_until_they_are_renamed():
    picture = np.full((2, 8, 8, 3), 51, np.uint8)
    store = MemoryStore({"wrist/rgb": picture, "depth_camera/rgb": picture})
    options = {"transform": ToFloat(), "num_workers": 0}
    with pytest.warns(UserWarning, match="'depth_camera/rgb' for depth or a mask.*rename="):
        [batch] = SeqDataLoader(store, 2, **options)
    assert batch.depth_camera.rgb.dtype == np.uint8
    [batch] = SeqDataLoader(store, 2, rename={"depth_camera": "front"}, **options)
    assert (batch.front.rgb == np.float32(0.2)).all()
