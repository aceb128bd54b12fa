"""Windows of image files, against the arrays that GDAL, tifffile and Pillow wrote into them."""

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import zoo
from zoo_segmentation.data import ImageMaskOptions
from zoo_segmentation.data.scenes import Scene
from zoo_segmentation.rasters import tiff
from zoo_segmentation.sample import Window

PLACE = {"crs": "EPSG:32616", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 32}


def noise(shape, dtype):
    return (
        np.random.default_rng(0)
        .uniform(1, 120 if np.dtype(dtype).itemsize == 1 else 30_000, shape)
        .astype(dtype)
    )


def gdal_file(path, values, **profile):
    count, height, width = values.shape
    file = rasterio.open(path, "w", "GTiff", width, height, count, dtype=values.dtype, **PLACE | profile)
    file.write(values)
    return file


def read(path, **options):
    scene = Scene([path], ImageMaskOptions(**options))
    return scene.read(Window(0, 0, scene.height, scene.width))


def assert_windows_equal(path, values):
    scene, random = Scene([path], ImageMaskOptions()), np.random.default_rng(0)
    np.testing.assert_array_equal(read(path), values.astype(np.float32))
    for _ in range(10):
        top, left = (int(random.integers(side)) for side in values.shape[1:])
        window = Window(top, left, int(random.integers(scene.height - top)) + 1, min(scene.width - left, 19))
        np.testing.assert_array_equal(scene.read(window), values[:, *window.slices].astype(np.float32))


@pytest.mark.parametrize("bands", [1, 4, 13])
@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint8", {}),
        ("uint8", {"compress": "packbits", "blockysize": 7}),
        ("uint16", {"compress": "lzw", "predictor": 2}),
        ("uint16", {"nbits": 15, "blockysize": 9}),
        ("uint16", {"endianness": "big", "interleave": "band"}),
        ("int16", {"compress": "zstd", "interleave": "band", **TILED}),
        ("float32", {"compress": "deflate", "predictor": 3, **TILED}),
        ("float32", {"compress": "lerc", **TILED}),
        ("float64", {"bigtiff": "yes", **TILED}),
    ],
)
def test_geotiffs_read_as_gdal_wrote_them(tmp_path, bands, dtype, profile):
    values = noise((bands, 70, 45), dtype)
    with gdal_file(tmp_path / "a.tif", values, **profile) as file:
        file.build_overviews([2])
    assert_windows_equal(tmp_path / "a.tif", values)


def test_a_jpeg_geotiff_with_a_mask_of_its_own(tmp_path):
    ramps = np.stack([np.add.outer(np.arange(64), np.arange(64)) + 40 * band for band in range(3)])
    profile = TILED | {"compress": "jpeg", "photometric": "ycbcr"}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        gdal_file(tmp_path / "a.tif", ramps.astype("u1"), **profile) as file,
    ):
        file.write_mask(ramps[0] > 30)
    np.testing.assert_allclose(read(tmp_path / "a.tif"), np.where(ramps[0] > 30, ramps, np.nan), atol=8)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("form", ["bands first", "bands last", "dates", "page by page"])
def test_arrays_that_tifffile_saved_with_no_word_on_their_axes(tmp_path, form, compression):
    values, path = noise((10, 50, 40), "float32"), tmp_path / "a.tif"
    arrays = {"bands first": [values], "bands last": [values.transpose(1, 2, 0)], "page by page": values}
    for array in arrays.get(form, [values.reshape(2, 5, 50, 40)]):
        tifffile.imwrite(path, array, compression=compression, append=True)
    assert_windows_equal(path, values)
    assert Scene([path], ImageMaskOptions()).dates == (2 if form == "dates" else 1)


def test_a_window_decodes_only_the_tiles_under_it_and_those_once(tmp_path, monkeypatch):
    gdal_file(tmp_path / "a.tif", noise((2, 320, 320), "uint16"), compress="lzw", **TILED).close()
    decoded, decode = [], tiff._Page._segment
    monkeypatch.setattr(
        tiff._Page, "_segment", lambda page, index: decoded.append(index) or decode(page, index)
    )
    for _ in range(2):
        Scene([tmp_path / "a.tif"], ImageMaskOptions()).read(Window(40, 20, 30, 20))
    assert decoded == [21, 22, 41, 42]


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint16", 0), ("int16", -9999), ("float32", np.nan), ("float64", -1.7e308)]
)
def test_no_data_becomes_nan(tmp_path, dtype, nodata):
    values = noise((3, 64, 32), dtype)
    values[:, :32], values[1, 40, 5] = nodata, nodata
    gdal_file(tmp_path / "a.tif", values, nodata=nodata, sparse_ok=True, **TILED).close()
    missing = np.isnan(read(tmp_path / "a.tif"))
    assert missing[:, :32].all()
    assert missing[:, 32:].sum() == (nodata != 0)  # one band at 0 is only dark


def test_options_choose_bands_dates_and_no_data(tmp_path):
    values = noise((6, 8, 8), "uint16")
    values[:, 0], path = 0, tmp_path / "a.tif"
    gdal_file(path, values, nodata=0).close()
    np.testing.assert_array_equal(read(path, dates=2, bands=[3, 1], nodata="none"), values[[2, 0, 5, 3]])
    assert np.isnan(read(path, nodata=float(values[2, 3, 3]))[2, 3, 3])
    for options, words in [({"dates": 4}, "not 4 dates"), ({"bands": [7]}, "no band 7")]:
        with pytest.raises(zoo.SampleError, match=words):
            read(path, **options)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_pngs_keep_all_their_bits(tmp_path, bands, dtype):
    values = noise((bands, 30, 20), dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values.transpose(1, 2, 0).squeeze().copy()))
    assert_windows_equal(tmp_path / "a.png", values)


def test_photos_are_upright_and_clear_pixels_are_empty(tmp_path):
    values, exif = noise((30, 20, 4), "uint8"), Image.Exif()
    values[:5, :, 3], exif[0x0112] = 0, 6
    Image.fromarray(values).save(tmp_path / "a.png", exif=exif)
    expected = np.rot90(np.where(values[..., 3:], values[..., :3], np.nan), -1).transpose(2, 0, 1)
    np.testing.assert_array_equal(read(tmp_path / "a.png"), expected)


@pytest.mark.parametrize("profile", [{}, {"compress": "deflate"}])
@pytest.mark.parametrize("kept", [0, 6, 100, 3000])
def test_a_file_that_is_cut_short_is_named(tmp_path, profile, kept):
    gdal_file(path := tmp_path / "a.tif", noise((2, 64, 64), "uint16"), **profile).close()
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(zoo.SampleError, match=r"a\.tif"):
        read(path)


def test_a_real_float_scene_has_its_four_bands(real_data):
    path = real_data / "satellite" / "multispectral" / "ms1.tif"
    with rasterio.open(path) as file:
        assert file.count == 4
        assert_windows_equal(path, file.read())


def test_one_date_with_chosen_bands_is_not_taken_for_a_stack(tmp_path):
    gdal_file(tmp_path / "a.tif", noise((6, 8, 8), "uint16")).close()
    with pytest.raises(zoo.SampleError, match="takes 3 bands on 2 dates"):
        Scene([tmp_path / "a.tif"], ImageMaskOptions(bands=[4, 3, 2])).fit({"bands": 3, "dates": 2})
