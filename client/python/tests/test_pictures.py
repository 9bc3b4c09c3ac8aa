"""Pictures to RGB and BGR, and what publish_copy takes."""

import numpy as np
import pytest

import tensorbroker as tb

ORANGE = (230, 120, 30)
# Its Y, U and V in the limited range.
BT601, BT709 = {"Y": 138, "U": 72, "V": 183}, {"Y": 134, "U": 77, "V": 180}
PLANAR = ["NV12", "NV21", "NV16", "NV61", "NV24", "I420", "YV12", "I422", "Y444", "P010"]
PACKED = ["YUYV", "UYVY", "YVYU"]
CHANNELS = ["RGB", "BGR", "RGBA", "BGRA", "ARGB", "ABGR", "RGBX", "BGRX", "XRGB", "XBGR"]
MOSAICS = [square + bits for square in ("RGGB", "GRBG", "GBRG", "BGGR") for bits in ("8", "16")]


def orange(client, format, width, height):
    picture = client.create_set(tb.Layout.for_image(format, width, height, row_alignment=64))
    levels = (BT709 if height > 576 else BT601) | dict(zip("RGBAX", (*ORANGE, 9, 9), strict=True))
    scale = 256 if picture[0].dtype == "uint16" else 1
    for plane in picture:
        array = np.asarray(plane)
        if format in PLANAR:
            array[...] = np.squeeze([levels[each] * scale for each in plane.name])
        elif format in PACKED:
            array[:, 0::2], array[:, 1::2] = np.reshape([levels[each] for each in format], (2, 2))
        elif format in CHANNELS:
            array[...] = [levels[each] for each in format]
        else:
            for place, colour in enumerate(format[:4]):
                array[place // 2 :: 2, place % 2 :: 2] = levels[colour] * scale
    return picture


@pytest.mark.parametrize(("width", "height"), [(37, 21), (64, 600)])
@pytest.mark.parametrize("format", PLANAR + PACKED + CHANNELS + MOSAICS)
def test_each_format_converts(client, format, width, height):
    picture = orange(client, format, width, height)
    rgb = picture.to_rgb()
    assert (rgb.shape, rgb.dtype) == ((height, width, 3), np.uint8)
    assert np.abs(rgb - np.array(ORANGE)).max() <= (7 if format in PLANAR + PACKED else 0)
    assert np.array_equal(picture.to_bgr(), rgb[..., ::-1])


@pytest.mark.parametrize("format", ["NV12", "I420", "YUYV", "BGRA", "GRAY16", "RGB565"])
def test_a_crop_has_the_colours_of_its_picture(client, format):
    picture = client.create_set(tb.Layout.for_image(format, 64, 600))
    np.asarray(picture.buffers()[0])[:] = np.random.default_rng(1).integers(
        0, 256, picture.layout.nbytes
    )
    assert np.array_equal(picture.crop((10, 6, 20, 30)).to_rgb(), picture.to_rgb()[6:36, 10:30])


def test_what_is_no_picture_says_so(client):
    with pytest.raises(ValueError, match="not a picture"):
        client.clone({"a": [[1]]}).to_rgb()
    with pytest.raises(TypeError, match="to_rgb"):
        np.asarray(orange(client, "NV12", 4, 4))


@pytest.mark.parametrize("format", ["NV12", "NV21", "I420", "YV12"])
def test_publish_copy_takes_opencvs_one_array(client, format):
    publisher = client.create_stream("s", tb.Layout.for_image(format, 6, 6, row_alignment=16))
    subscriber, stacked = client.subscribe("s"), np.arange(54, dtype=np.uint8).reshape(9, 6)
    for _ in range(2):
        publisher.publish_copy(stacked)
        planes = [np.ravel(each) for each in subscriber.receive(0)]
        assert np.concatenate(planes).tolist() == list(range(54))


def test_publish_copy_takes_lists_of_any_length_and_metadata(client):
    publisher = client.create_stream("s", tb.TensorSpec([4, 2], np.float32))
    subscriber = client.subscribe("s")
    metadata = tb.FrameMetadata((tb.RegionOfInterest("cat", tb.Rectangle(1, 2, 3, 4)),))
    for count in [0, 1, 4, 9, *range(100)] * 2:
        boxes = [[index, 0.5] for index in range(count)]
        publisher.publish_copy(boxes, metadata=metadata if count % 2 else None)
        frame = subscriber.receive(0)
        assert (np.asarray(frame).tolist(), frame.shape) == (boxes, (count, 2))
        assert frame.metadata.regions == (metadata.regions if count % 2 else ())


def test_an_empty_list_fits_several_tensors_and_no_list_is_rounded(client):
    layout = [tb.TensorSpec([9, 4], "float32", "boxes"), tb.TensorSpec([9], "uint8", "ids")]
    publisher, subscriber = client.create_stream("s", layout), client.subscribe("s")
    for nothing in [], {"boxes": [], "ids": []}:
        publisher.publish_copy(nothing)
        assert [each.shape for each in subscriber.receive(0)] == [(0, 4), (0,)]
    for side, id in (1, 1.5), (1, 256), (1e300, 1):
        with pytest.raises(ValueError, match="the stream carries"):
            publisher.publish_copy({"boxes": [[0, 0, side, side]], "ids": [id]})


def test_an_array_that_has_been_seen_before_still_follows_its_strides_and_the_layout(client):
    grid = np.arange(9, dtype=np.int16).reshape(3, 3)
    publisher, subscriber = client.create_stream("s", tb.layout_of(grid)), client.subscribe("s")
    for array in [grid, grid.T, grid.astype(">i2")] * 2:
        publisher.publish_copy(array)
        assert np.array_equal(subscriber.receive(0), array)
    publisher.set_layout(tb.TensorSpec([3, 3], "uint16"))
    with pytest.raises(ValueError, match="the stream carries uint16"):
        publisher.publish_copy(grid)
