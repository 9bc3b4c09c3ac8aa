"""Writes the files beside it with NumPy and Pillow. Run it in this folder."""

import pickle

import numpy as np
from PIL import Image

values = np.arange(24).reshape(2, 3, 4)
plain = values.astype("<f4")
np.save("plain.npy", plain)
np.save("fortran.npy", np.asfortranarray(plain))
np.save("big_endian.npy", values.astype(">f4"))
np.save("fortran_big_endian.npy", np.asfortranarray(values.astype(">f4")))
for version in (2, 3):
    with open(f"version{version}.npy", "wb") as file:
        np.lib.format.write_array(file, plain, version=(version, 0))
np.save("complex.npy", (values + 0.5j).astype("<c16"))
np.save("complex_big_endian.npy", (values + 0.5j).astype(">c16"))
np.save("bool.npy", np.array([True, False, True]))
np.save("half.npy", values.astype("<f2"))
np.save("scalar.npy", np.int64(-7))
np.save("empty.npy", np.zeros((0, 6), "<f4"))
np.save("objects.npy", np.array([{}, 1], object))
np.save("structured.npy", np.zeros(2, [("x", "<f4"), ("y", "u1")]))
np.save("text.npy", np.array(["a", "b"]))
np.save("rank9.npy", np.zeros((1,) * 9))
with open("pickle.npy", "wb") as file:
    pickle.dump([1, 2], file)
with open("zip.npy", "wb") as file:
    np.savez(file, a=plain)

# Each picture has a .npy of what Pillow reads from it.
noise = np.random.default_rng(1).integers(0, 256, (5, 7, 4), np.uint8)
rgb = Image.fromarray(noise[..., :3].copy())
for name, picture in {
    "rgb": rgb,
    "rgba": Image.fromarray(noise),
    "grey": rgb.convert("L"),
    "grey_alpha": Image.fromarray(noise).convert("LA"),
    "palette": rgb.quantize(8),
    "deep": Image.fromarray(noise[..., 0].astype(np.uint16) * 251),
}.items():
    picture.save(f"{name}.png")
    pixels = np.asarray(picture.convert("RGB") if name == "palette" else picture)
    np.save(f"{name}.npy", pixels)
Image.new("RGB", (48, 32), (200, 100, 50)).save("ORANGE.JPEG", quality=95, progressive=True)
rgb.resize((64, 64)).save("noise.jpg")
# Two rows of three flat blocks. Block n has the grey 20 n + 10.
blocks = (20 * np.arange(6, dtype=np.uint8) + 10).reshape(2, 3).repeat(8, 0).repeat(8, 1)
Image.fromarray(blocks).save("blocks.jpg", quality=95)

np.savez_compressed("model.npz", turned=np.asfortranarray(values.astype(">f4")), none=np.zeros(0))
