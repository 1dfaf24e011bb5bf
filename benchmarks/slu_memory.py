"""The peak memory of SLU's fit at ranks 10 and 100, over all of VAN-tiny's parameters, on random images.

Each fit runs in its own process, since a process's peak only ever rises.
"""

import os
import resource
import subprocess
import sys

SKETCH_SIZE = 115_000
"""With rank 100, this is a memory of 3p."""


def peak_of_fit(rank: int) -> float:
    import torch

    from finegrain.models.build import Blueprint
    from finegrain.models.settings import ModelSettings
    from finegrain.scores.curvature.linearised import Linearised
    from finegrain.scores.curvature.scores import SketchedLanczos

    torch.manual_seed(0)
    settings = ModelSettings.model_validate({"backbone": "van_tiny", "image_size": 32})
    network = Blueprint(settings, [(str(label),) for label in range(37)]).classifier()
    score = SketchedLanczos(parameters="all", rank=rank, sketch_size=SKETCH_SIZE)
    state = score.fit_curvature(Linearised(network, "all"), [torch.rand(8, 3, 32, 32)])
    print(f"Rank {rank}: {len(state['basis'])} directions kept", file=sys.stderr)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


if __name__ == "__main__":
    if sys.argv[1:]:
        print(peak_of_fit(int(sys.argv[1])))
    else:
        # glibc is told to hand freed vectors back, so that the peak is of memory in use.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
        low, high = (
            float(subprocess.check_output([sys.executable, __file__, rank], env=environment)) for rank in ("10", "100")
        )
        stored = 4 * 100 * SKETCH_SIZE / 1e6
        print(f"Peak {low:.0f} MB at rank 10 and {high:.0f} MB at rank 100, whose sketch is {stored:.0f} MB")
        print(f"Growth: {(high - low) / stored:.2f} times the stored sketch")
