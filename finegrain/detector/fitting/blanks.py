"""Pictures of nothing, which every detector of pictures is taught to call foreign."""

from itertools import product

import numpy as np
from PIL import Image

from finegrain.sources.given import GivenPictures


def blank_pictures() -> GivenPictures:
    """Plain greys and colours; and noise that is faint or strong, fine or coarse, grey or coloured."""
    colours = [(grey,) * 3 for grey in range(0, 256, 51)] + list(product((40, 210), repeat=3))[1:-1]
    pictures, rng = [Image.new("RGB", (64, 64), colour) for colour in colours], np.random.default_rng(0)
    for side, channels, (low, high) in product((48, 224), (1, 3), ((0, 256), (0, 24), (112, 144), (232, 256))):
        noise = rng.integers(low, high, (side, side, channels), dtype=np.uint8)
        pictures.append(Image.fromarray(np.broadcast_to(noise, (side, side, 3))))
    return GivenPictures(pictures=pictures)
