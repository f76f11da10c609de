import io
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import PIL.Image
import pytest

import fedopt
from fedopt import InputError
from fedopt.data import DataSettings
from fedopt.data.clients import join
from fedopt.tasks.classification import Classification
from tests.data import files
from tests.data.files import IMAGES, LABELS, picture, write
from tests.support import FIXTURES, timeless

GREY = picture(IMAGES[0])


def load(contents, path="d", **flags):
    for name, content in contents.items():
        write(f"d/{name}", content)
    return Classification(**flags).load(DataSettings(path))


def three_of_each(*folders, content=GREY):
    return {f"{folder}/{number}.png": content for folder in folders for number in range(3)}


def test_images_train_exactly_as_the_same_arrays_do():
    folder = FIXTURES / "inputs/image-folder/by-client"
    paths = sorted(folder.glob("*/*/*.png"))
    x = np.array([PIL.Image.open(io.BytesIO(path.read_bytes())) for path in paths])
    np.savez("d.npz", x=x, y=[p.parts[-2] for p in paths], client=[p.parts[-3] for p in paths])
    images, arrays = (
        timeless(fedopt.run(task="classification", data_path=path, total_rounds=3).metrics)
        for path in (folder, "d.npz")
    )
    assert images.equals(arrays) and images["test/accuracy"].iloc[-1] > 0.5


@pytest.mark.parametrize(
    "form", ["{s}/{c}/{y}", "{c}/{s}/{y}", "{c}/{y}/{s}", "top/seg_{s}/images/{c}/{y}"]
)
def test_splits_at_any_level(form):
    folders = [form.format(s=s, c=c, y=y) for s in ("train", "test") for c in "ab" for y in "pq"]
    data = load(three_of_each(*folders[:-1]))
    assert files.labels_of(data.train, "y") == {c: [0, 0, 0, 1, 1, 1] for c in "ab"}
    assert files.labels_of(data.test, "y") == {"a": [0, 0, 0, 1, 1, 1], "b": [0, 0, 0]}


def test_a_class_may_be_called_train_and_spellings_are_merged(caplog):
    data = load(three_of_each("a/train", "a/bus", "b/Bus", "c/bus") | {"a/bus/x.xml": b"\0"})
    assert (data.class_names, data.train.ids) == (["bus", "train"], ["a", "b", "c"])
    assert "'Bus' as 'bus'" in caplog.text and "x.xml" in caplog.text


def test_the_fingerprint_follows_pixels_and_labels_but_not_the_place():
    contents = three_of_each("p", "q")
    first = load(contents).fingerprint
    archive = files.zipped({f"top/{name}": content for name, content in contents.items()})
    assert load({}, str(write("d.zip", archive))).fingerprint == first
    second = load({"p/0.png": picture(IMAGES[1])}).fingerprint
    shutil.move("d/p/2.png", "d/q/-.png")
    assert len({first, second, load({}).fingerprint}) == 3


def test_photographs_are_upright_cropped_and_in_one_mode():
    wide = np.zeros((100, 300, 3), np.uint8)
    wide[:50, 90:210] = 255, 0, 0
    (exif := PIL.Image.Exif())[0x0112] = 3  # Upside down.
    contents = {
        "p/0.JPG": picture(wide, "JPEG", exif=exif, quality=100),
        "p/1.png": picture(np.zeros((7, 9, 4), np.uint8)),
        "q/0.bmp": picture(np.full((5, 5), 9, np.uint8), "BMP"),
    }
    images = load(contents, image_size=8).images
    turned, clear, grey = images.pixels(np.arange(3))
    np.testing.assert_allclose(turned[[0, -1]], [[[0, 0, 0]] * 8, [[255, 0, 0]] * 8], atol=3)
    assert (clear == 255).all() and (grey == 9).all() and grey.shape == (8, 8, 3)
    assert images.original(0).size == (300, 100) and load({}).images.shape == (32, 32, 3)


def test_sixteen_bits_are_kept():
    deep = IMAGES[1, :3].astype(np.uint16) * 1001
    data = load(three_of_each("p", "q", content=picture(deep)))
    assert data.images.pixels(np.array([4]))[0, :, :, 0].tolist() == deep.tolist()


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(
    ("orientation", "upright"),
    [(3, [[5, 4, 3], [2, 1, 0]]), (6, [[3, 0], [4, 1], [5, 2]]), (8, [[2, 5], [1, 4], [0, 3]])],
)
def test_a_tiff_is_turned_upright(compression, orientation, upright):
    stored = np.arange(6, dtype=np.uint8).reshape(2, 3)
    tiff = picture(stored, "TIFF", tiffinfo={0x0112: orientation}, compression=compression)
    images = load({f"{y}/{n}.tif": tiff for y in "pq" for n in range(3)}).images
    assert images.pixels(np.array([0]))[0, :, :, 0].tolist() == upright
    assert np.asarray(images.original(0)).tolist() == upright


def deep_colour_png():
    """One pixel with 16 bits in each of three channels, which Pillow cannot write."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    head = b"IHDR" + struct.pack(">IIBB3x", 1, 1, 16, 2)
    pixels = b"IDAT" + zlib.compress(struct.pack(">x3H", 0, 500, 1000))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (head, pixels, b"IEND")))


def pages(count):
    more = [PIL.Image.fromarray(page) for page in IMAGES[1:count]]
    return picture(IMAGES[0], "TIFF", save_all=True, append_images=more)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("deep.png", deep_colour_png(), "several channels of more than 8 bits"),
        ("deep.ppm", b"P6 1 1 65535 " + bytes(6), "several channels of more than 8 bits"),
        ("stack.tif", pages(5), "5 pages"),
    ],
    ids=["png", "ppm", "pages"],
)
def test_an_image_is_refused_if_a_part_would_be_lost(name, content, message):
    with pytest.raises(InputError, match=f"{name} has {message}"):
        load(three_of_each("p", "q") | {f"p/{name}": content})


def test_previews_beside_arrays_are_not_the_data():
    data = load(three_of_each("a", "b") | {"z/d.npz": files.npz(x=IMAGES, y=LABELS)})
    assert "x" in data.train[0]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"p/bad.png": b"<html>"}, r"bad\.png is cut short or damaged \(it is no image"),
        ({"p/bad.png": GREY[:-30]}, r"bad\.png is cut short"),
        ({"p/bad.png": b"version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"p/more/bad.png": GREY}, "at different depths"),
        ({"p/bad.png": picture(IMAGES[0].astype(np.uint16))}, "more than 8 bits"),
    ],
)
def test_an_unfit_image_is_named_before_training(contents, message):
    with pytest.raises(InputError, match=message):
        Classification().preprocessor(load(three_of_each("p", "q") | contents))


def test_images_need_two_classes_and_the_size_flag_needs_images():
    with pytest.raises(InputError, match="1 classes of images"):
        load(three_of_each("p"))
    with pytest.raises(InputError, match="--classification_image_size is set"):
        load({"d.npz": files.npz(x=IMAGES, y=LABELS)}, image_size=8)


def test_pixels_are_not_held_and_come_in_order():
    contents = {
        f"{'pq'[n % 2]}/{n:03}.png": picture(np.full((4, 4, 3), n, np.uint8)) for n in range(250)
    }
    task = Classification(image_size=128, scaling="none")
    tracemalloc.start()
    try:
        data = load(contents, image_size=128)
        examples = task.preprocessor(data)
        examples({name: values[:1] for name, values in data.train[0].items()}, None)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 250 * 128 * 128 * 3 / 4
    x, y = examples(records := join(data.test), None)
    assert x[:, -1].tolist() == [int(data.images.path(n).stem) for n in records["image"]]
    assert (x[:, 0] % 2 == y).all()
