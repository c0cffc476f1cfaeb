import struct

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms

from edgekit import DataError, Preprocessing
from edgekit.bundle import Axis, TensorSpec
from edgekit.data import preprocess, read_image, resolve_preprocessing, synthetic_inputs
from tests.support.bundles import STEPS
from tests.support.pictures import noise

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ESSENTIALS = {"fit": "stretch", "color": "rgb", "scale": 1}


def raw_steps(height, width, **fields):
    return Preprocessing(**ESSENTIALS | {"height": height, "width": width, "layout": "nhwc"} | fields)


def image_spec(*shape, dtype="float32"):
    return [TensorSpec(name="image", dtype=dtype, shape=shape)]


@pytest.mark.parametrize("size", [(64, 64), (101, 150), (333, 97), (20, 31)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_centre_crop_is_torchvisions(size, interpolation):
    image = Image.fromarray(noise(*size))
    resize = transforms.Resize(64, transforms.InterpolationMode(interpolation))
    rest = transforms.CenterCrop(56), transforms.ToTensor(), transforms.Normalize(MEAN, STD)
    fields = {"fit": "crop", "crop_fraction": 0.875, "scale": 1 / 255, "mean": MEAN, "std": STD}
    steps = raw_steps(56, 56, layout="nchw", interpolation=interpolation, **fields)
    expected = transforms.Compose([resize, *rest])(image)[None]
    np.testing.assert_allclose(preprocess(image, steps), expected, atol=1e-5)


def test_a_letterbox_centres_the_picture():
    frame = noise(4, 8)
    result = preprocess(frame, raw_steps(8, 8, fit="letterbox"), order="rgb", dtype="uint8")
    np.testing.assert_array_equal(result[0], np.pad(frame, [(2, 2), (0, 0), (0, 0)], constant_values=114))


def test_every_form_of_a_picture_gives_the_same_input(tmp_path):
    rgb, steps = noise(6, 9), raw_steps(6, 9)
    Image.fromarray(rgb).save(tmp_path / "a.png")
    bgra = np.dstack([rgb[..., ::-1], np.zeros((6, 9), np.uint8)])
    for picture in (rgb[..., ::-1], bgra, Image.fromarray(rgb), tmp_path / "a.png", str(tmp_path / "a.png")):
        np.testing.assert_array_equal(preprocess(picture, steps)[0], rgb)
    np.testing.assert_array_equal(preprocess(bgra, raw_steps(6, 9, color="bgr"))[0], rgb[..., ::-1])


def test_grey_is_luma_and_a_grey_frame_fills_three_channels():
    rgb = noise(6, 9)
    grey = preprocess(rgb, raw_steps(6, 9, color="gray"), order="rgb")
    np.testing.assert_allclose(grey[0, ..., 0], rgb @ [0.299, 0.587, 0.114], atol=0.51)
    np.testing.assert_array_equal(preprocess(rgb[..., 0], raw_steps(6, 9))[0], rgb[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "not NoneType"),
        (np.zeros((4, 4, 3), np.float32), r"float32 \[4, 4, 3\], expected uint8"),
        (np.zeros((3, 8, 8), np.uint8), r"\[3, 8, 8\], expected uint8"),
        (np.zeros((0, 8, 3), np.uint8), "empty"),
    ],
)
def test_a_wrong_frame_is_named(frame, message):
    with pytest.raises(DataError, match=message):
        preprocess(frame, STEPS)


def test_a_sliver_is_refused_before_it_fills_the_memory():
    with pytest.raises(DataError, match="too long and thin"):
        preprocess(noise(1, 60_000), raw_steps(224, 224, fit="crop"))


def test_a_photograph_is_turned_upright(tmp_path):
    pixels, exif = noise(4, 6), Image.Exif()
    exif[0x0112] = 6  # Orientation: a quarter turn clockwise.
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.rot90(pixels, -1))


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_pillows(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(4, 6)).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(image))


def test_a_mistyped_tag_does_not_stop_the_turn(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(noise(4, 6)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (4, 6)


@pytest.mark.parametrize("exif", [b"Exif\0\0not a tag", b"Exif\0\0II*\0"])
def test_damaged_tags_leave_the_picture_as_it_is(tmp_path, exif):
    pixels = noise(4, 6)
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), pixels)


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("RGBA", "a.PNG"), ("CMYK", "a.JPG")])
def test_other_colour_modes_are_read_as_rgb(tmp_path, mode, name):
    Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode).save(tmp_path / name)
    np.testing.assert_allclose(np.asarray(read_image(tmp_path / name))[0, 0], [204, 51, 0], atol=2)


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert np.asarray(read_image(tmp_path / "a.png"))[0, :, 0].tolist() == [0, 100, 255]


@pytest.mark.parametrize(("shape", "layout"), [((1, 3, 24, 32), "nchw"), ((Axis(), 24, 32, 3), "nhwc")])
def test_the_input_gives_the_size_and_layout(shape, layout):
    assert resolve_preprocessing(ESSENTIALS, None, image_spec(*shape)) == raw_steps(24, 32, layout=layout)


def test_given_fields_replace_the_models_own():
    inputs = image_spec(*STEPS.shape)
    assert resolve_preprocessing(None, STEPS, inputs) == STEPS
    assert resolve_preprocessing({"color": "bgr"}, STEPS, inputs) == STEPS.model_copy(update={"color": "bgr"})
    assert resolve_preprocessing(None, None, inputs) is None


@pytest.mark.parametrize(
    ("given", "shape", "message"),
    [
        ({"fit": "crop"}, (1, 3, 8, 8), "also give --color, --scale"),
        (ESSENTIALS, (1, 3, Axis(), Axis()), "also give --size"),
        (ESSENTIALS | {"mean": (0, 0)}, (1, 3, 8, 8), "mean has 2 values"),
        (ESSENTIALS | {"std": (0,)}, (1, 3, 8, 8), "std.0: .*greater than 0"),
        (ESSENTIALS, (1, 1, 8, 8), r"gives the shape \[1, 3, 8, 8\]"),
    ],
)
def test_preprocessing_is_never_guessed(given, shape, message):
    with pytest.raises(DataError, match=message):
        resolve_preprocessing(given, None, image_spec(*shape))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64", "bool"])
@pytest.mark.parametrize(
    "shape", [(), (2, 5), (0, 3, 8, 8), (2, 3, 16, 24), (1, 16, 24, 1), (1, 1, 8, 20_000)]
)
def test_synthetic_inputs_fit_and_repeat(shape, dtype):
    first, again = (synthetic_inputs(image_spec(*shape, dtype=dtype), seed=3)["image"] for _ in range(2))
    assert (first.shape, first.dtype) == (shape, dtype)
    np.testing.assert_array_equal(first, again)


def test_synthetic_pictures_are_not_white_noise():
    plane = synthetic_inputs(image_spec(1, 3, 64, 64))["image"][0, 0]
    assert np.corrcoef(plane[1:].ravel(), plane[:-1].ravel())[0, 1] > 0.5
