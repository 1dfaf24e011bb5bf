"""Features with a known truth: Gaussian classes in a tree."""

import numpy as np


class World:
    """`kinship` is how far apart the makers lie, beside the models of one maker."""

    def __init__(self, makers=10, models=5, width=96, kinship=1.0, apart=0.6, seed=0):
        self.rng = np.random.default_rng(seed)
        tops = kinship * self.rng.normal(size=(makers, width))
        self.means = {
            (f"maker{a:02}", f"model{a:02}-{b}"): tops[a] + apart * self.rng.normal(size=width)
            for a in range(makers)
            for b in range(models)
        }
        self.orphans = [leaf for leaf in self.means if leaf[0] == "maker00"]
        self.siblings = [leaf for leaf in self.means if leaf[1].endswith("-0") and leaf not in self.orphans]
        self.known = [leaf for leaf in self.means if leaf not in self.orphans + self.siblings]

    def draw(self, leaves, count, burst=1, alike=0.0):
        """Features, lineages and groups. The frames of a burst share the part `alike` of their noise."""
        lineages = [leaf for leaf in leaves for _ in range(count * burst)]
        groups, means = np.arange(len(lineages)) // burst, np.array([self.means[leaf] for leaf in lineages])
        shared, own = self.rng.normal(size=(2, *means.shape))
        return (means + alike**0.5 * shared[groups] + (1 - alike) ** 0.5 * own).astype(np.float32), lineages, groups


class Classes:
    """Gaussian classes with no tree. The frames of a burst share the part `alike` of their noise."""

    def __init__(self, count, width, apart, seed=0, alike=0.0):
        self.rng, self.count, self.alike = np.random.default_rng(seed), count, alike
        self.means = apart * self.rng.normal(size=(count + 60, width))

    def _rows(self, labels, frames=1):
        centres = self.means[labels] + self.alike**0.5 * self.rng.normal(size=self.means[labels].shape)
        centres = centres.repeat(frames, 0)
        spreads = (1 - self.alike) ** 0.5 * np.exp(0.1 * self.rng.normal(size=(len(centres), 1)))
        return (centres + spreads * self.rng.normal(size=centres.shape)).astype(np.float32)

    def draw(self, objects, frames=1):
        labels = np.repeat(np.arange(self.count), objects)
        return self._rows(labels, frames), labels.repeat(frames)

    def unknown(self, classes=60, each=20, first=0):
        return self._rows(np.arange(self.count + first, self.count + first + classes).repeat(each))
