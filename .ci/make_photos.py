"""Fill a folder with two classes of small pictures, for the README's audit command."""

import random
import sys
from pathlib import Path

generator = random.Random(0)
for name, channel in (("red", 0), ("blue", 2)):
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True)
    for index in range(15):
        pixels = bytearray(generator.randbytes(16 * 16 * 3))
        pixels[channel::3] = b"\xff" * 16 * 16
        (folder / f"{index}.ppm").write_bytes(b"P6 16 16 255\n" + pixels)
