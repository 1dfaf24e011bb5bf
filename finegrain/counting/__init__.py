"""From verdicts to the number of each class in each sample, with intervals."""
