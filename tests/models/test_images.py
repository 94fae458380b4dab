import io

import numpy as np
import pytest
from PIL import Image

from acclimate import AcclimateError
from acclimate.models.images import Preprocessing

PREPROCESSING = Preprocessing(height=8, width=16, mean=(0, 0, 0), std=(1, 1, 1))


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def test_paths_bytes_images_and_arrays_give_the_same_pixels(tmp_path):
    array = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    path = tmp_path / "image.png"
    Image.fromarray(array).save(path)
    for source in (path, str(path), path.read_bytes(), Image.fromarray(array), array):
        np.testing.assert_array_equal(PREPROCESSING.pixels(source), array)


def test_the_whole_image_is_kept():
    wide = np.zeros((10, 160, 3), np.uint8)
    wide[:, :20] = 255
    assert PREPROCESSING.pixels(wide)[0, [0, -1], 0].tolist() == [255, 0]


def test_exif_orientation_is_applied():
    upright = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise for viewing
    np.testing.assert_array_equal(PREPROCESSING.pixels(saved(Image.fromarray(np.rot90(upright)), exif=exif)), upright)


@pytest.mark.parametrize(
    ("file", "grey"),
    [
        (saved(Image.new("RGBA", (4, 4), (0, 0, 0, 0))), 255),
        (saved(Image.fromarray(np.full((4, 4), 100 * 257, np.uint16))), 100),
        (saved(Image.new("F", (4, 4), 0.2), "TIFF"), 51),
    ],
    ids=["transparent", "16-bit", "float"],
)
def test_other_modes_become_their_plain_twin(file, grey):
    assert (PREPROCESSING.pixels(file) == grey).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "not one of JPEG"),
        (saved(Image.new("RGB", (4, 4)), "PPM"), "not one of JPEG"),
        (saved(Image.effect_noise((64, 64), 50))[:-200], "truncated"),
        (saved(Image.new("1", (9000, 9000))), "limit of 80,000,000 pixels"),
        (np.zeros((4, 4, 3)), "must be uint8"),
        ("no-such-file.png", "No such file"),
    ],
    ids=["empty", "other format", "truncated", "huge", "float array", "missing"],
)
def test_an_unreadable_image_is_named_with_the_cause(source, cause):
    with pytest.raises(AcclimateError, match=f"Cannot read the photo: .*{cause}"):
        PREPROCESSING.pixels(source, "the photo")
