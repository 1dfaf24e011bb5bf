"""A class or node is its path of names, since names repeat within and across levels."""

Lineage = tuple[str, ...]
"""Names from the top of the tree down."""
UNCONFIRMED = "only a machine has predicted the label, and nobody has validated it"
IRRELEVANT = "irrelevant"
"""The name of the folder and of the column for junk; and why such a record is `dropped`."""
VERDICTS = ("known", "novel", "foreign")
LABEL_COLUMNS = ("id", "set", "role", "lineage", "prediction", "predicted_lineage")
"""In a table of scores, the columns that hold none."""


def path_of(node: Lineage) -> str:
    return "/".join(node)


def ancestry(node: Lineage) -> list[Lineage]:
    """From the root, which is the empty path, down to the node itself."""
    return [node[:depth] for depth in range(len(node) + 1)]


def shared_depth(first: Lineage, second: Lineage) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))


def tree_distance(first: Lineage, second: Lineage) -> int:
    return len(first) + len(second) - 2 * shared_depth(first, second)


def padded(node: Lineage, depth: int) -> Lineage:
    """A leaf that ends early repeats its name down to the last level."""
    return node + node[-1:] * (depth - len(node))


def default_levels(depth: int) -> list[str]:
    return [*(f"level{number}" for number in range(1, depth)), "class"]
