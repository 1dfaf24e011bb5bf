"""`discover` and `calibrate` on known classes whose pictures are blurred and recoloured, as by another camera.

    python benchmarks/new_site.py DATA birds-sample

The detector is that of the first draw of `fit.py`. Some changed pictures calibrate it, and the others test it.
"""

import argparse

import numpy as np
from embedded import pictures_of
from fit import divided
from PIL import Image, ImageFilter

from finegrain.detector.first_fit import fit_pictures
from finegrain.detector.options import fit_options

LABELLED = 150
_SEPIA = (0.39, 0.77, 0.19, 0, 0.35, 0.69, 0.17, 0, 0.27, 0.53, 0.13, 0)


def changed(pixels: np.ndarray) -> Image.Image:
    picture = Image.fromarray(pixels).convert("RGB")
    return picture.filter(ImageFilter.GaussianBlur(max(picture.size) / 150)).convert("RGB", _SEPIA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("hierarchy")
    arguments = parser.parse_args()
    pictures = pictures_of(arguments.data, arguments.hierarchy)
    is_held, is_test = divided(pictures.table, 0, fixed_test=True)
    detector = fit_pictures(pictures[~is_held & ~is_test], fit_options("quick", [], thumbnails=False))
    site = pictures[np.random.default_rng(0).permutation(np.flatnonzero(~is_held & is_test))]
    features, lineages = detector.embed(list(map(changed, site.pixels(None)))), site.table.lineage.tolist()
    found = detector.discover(features)
    print("discover:", found.attrs, found.groupby("cluster").cluster_note.first().tolist())
    calibrated = detector.calibrate(features[:LABELLED], lineages[:LABELLED])
    print(calibrated.changes)
    for name, judge in {"Before": detector, "After": calibrated}.items():
        verdicts = judge.predict(features[LABELLED:])
        is_right = verdicts.nearest == [lineage[-1] for lineage in lineages[LABELLED:]]
        print(
            f"{name}, of {len(verdicts)} other pictures: {(verdicts.verdict == 'known').mean():.1%} accepted, "
            f"{is_right.mean():.1%} named rightly"
        )


if __name__ == "__main__":
    main()
