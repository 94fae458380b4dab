import io
import re
import sys
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from acclimate import AcclimateError
from acclimate.models.images.files import images_under
from acclimate.models.images.preprocessing import Preprocessing
from tests.helpers import shared
from tests.processes import FORKS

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
        (saved(Image.new("F", (4, 4), 51), "TIFF"), 51),
        (saved(Image.new("I", (4, 4), 51), "TIFF"), 51),
        (saved(Image.fromarray(np.full((4, 4), 9, np.uint16)), transparency=9), 255),
        (saved(Image.new("CMYK", (4, 4), (0, 0, 0, 55)), "TIFF"), 200),
    ],
    ids=["transparent", "16-bit", "float", "float to 255", "32-bit", "transparent 16-bit", "CMYK"],
)
def test_other_modes_become_their_plain_twin(file, grey):
    assert (PREPROCESSING.pixels(file) == grey).all()


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_tiffs_that_pillow_has_no_mode_for_give_their_plain_twin(planes):
    def pixels(samples, **options):
        file, laid_out = io.BytesIO(), samples if planes == "contig" else np.moveaxis(samples, -1, 0)
        tifffile.imwrite(file, laid_out, planarconfig=planes, **options)
        return PREPROCESSING.pixels(file.getvalue())

    twin = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    turned = [(0x0112, "H", 1, 3)]
    floats = twin[::-1, ::-1].astype(np.float32) / 255
    np.testing.assert_array_equal(pixels(floats, photometric="rgb", compression="zlib", extratags=turned), twin)
    inks = np.dstack([255 - twin, np.zeros((8, 16), np.uint8), np.full((8, 16), 255, np.uint8)])
    inks[0, :, 4], twin[0] = 0, 255
    np.testing.assert_array_equal(pixels(inks, photometric="separated", extrasamples=[2], compression="lzw"), twin)
    with pytest.raises(AcclimateError, match="kind of TIFF"):
        pixels(floats, photometric="rgb", compression="lerc")


def test_a_portrait_is_the_same_in_all_eight_orientations():
    first, *others = (PREPROCESSING.pixels(file).astype(int) for file in images_under(shared("formats/exif")))
    assert len(others) == 7 and np.abs(others - first).mean((1, 2, 3)).max() < 1


def test_a_10_bit_heic_ramp_runs_from_black_to_white():
    ramp = PREPROCESSING.pixels(shared("formats/heif/L_10__128x128.heif"))[:, 0, 0]
    np.testing.assert_allclose(ramp, np.arange(16, 256, 32), atol=6)


def test_a_white_level_scales_a_12_bit_image():
    file = saved(Image.fromarray(np.full((4, 4), 819, np.uint16)))
    assert (PREPROCESSING.model_copy(update={"white_level": 4095}).pixels(file) == 51).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_format_in_every_orientation_gives_its_plain_twin(format, orientation):
    upright = np.kron([[0, 60], [180, 255]], np.ones((32, 64))).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation = 1 if format in ("BMP", "GIF") else orientation  # those hold no EXIF
    lying = upright.T if orientation > 4 else upright
    axes = {1: (), 2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (0,), 7: (0, 1), 8: (1,)}[orientation]
    file = saved(Image.fromarray(np.flip(lying, axes)).convert("RGB"), format, exif=exif.tobytes(), quality=95)
    np.testing.assert_allclose(PREPROCESSING.pixels(file), PREPROCESSING.pixels(upright).astype(int), atol=6)


@given(st.binary(max_size=60))
@example(b"\x08\0\0\0\x02\0\x12\x01\x02\0\x02\0\0\0x\0\0\0\x69\x87\x04\0\x01\0\0\0\xff\xff\xff\x7f")
@pytest.mark.filterwarnings("ignore")
def test_broken_exif_is_passed_over(junk):
    for format, start in product(["JPEG", "PNG", "WEBP"], [b"Exif\0\0", b"Exif\0\0II*\0"]):
        image = Image.new("RGB", (8, 8), "grey")
        assert (
            PREPROCESSING.pixels(saved(image, format, exif=start + junk)) == PREPROCESSING.pixels(saved(image, format))
        ).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "not one of JPEG"),
        (saved(Image.new("RGB", (4, 4)), "PCX"), "not one of JPEG"),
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


def _peak_and_charge(file, results):
    def memory(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    charges, data = [], file.read_bytes()
    preprocessing = Preprocessing(height=8, width=8, mean=(0, 0, 0), std=(1, 1, 1))
    preprocessing.pixels(file.with_stem("small"))  # loads the decoder
    Path("/proc/self/clear_refs").write_text("5")  # the peak was inherited
    before = memory("VmRSS")
    preprocessing.pixels(data, "", lambda size: nullcontext(charges.append(size)))
    results.put((memory("VmHWM") - before, *charges))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's account of a process")
@pytest.mark.parametrize(
    ("mode", "suffix", "options"),
    [
        ("RGB", "png", {}),
        ("LA", "png", {}),
        ("I;16", "png", {"transparency": 0}),
        ("F", "tif", {"compression": "tiff_deflate", "strip_size": 10**9}),
        ("RGB", "jpg", {"progressive": True, "subsampling": 0}),
        ("RGBA", "webp", {"lossless": True, "method": 0, "quality": 0}),
    ],
)
def test_decoding_takes_no_more_memory_than_it_is_charged(mode, suffix, options, tmp_path):
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    for name, side in (("small", 16), ("large", 2000)):
        picture = Image.radial_gradient("L").resize((side, side))
        picture = (
            picture.convert(mode) if mode != "RGBA" else Image.merge(mode, [picture.rotate(9 * i) for i in range(4)])
        )
        picture.save(tmp_path / f"{name}.{suffix}", exif=turned, **options)
    FORKS.Process(target=_peak_and_charge, args=(tmp_path / f"large.{suffix}", results := FORKS.Queue())).start()
    peak, charge = results.get(timeout=60)
    assert charge / 4 < peak < charge + 3e6


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("channels", [3, 4])
def test_a_webp_has_the_pixels_that_pillow_gives(lossless, channels):
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, channels), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "WEBP", lossless=lossless, exif=turned)
    preprocessing = Preprocessing(height=40, width=30, mean=(0, 0, 0), std=(1, 1, 1))
    np.testing.assert_array_equal(preprocessing.pixels(file.getvalue()), preprocessing.pixels(Image.open(file)))
