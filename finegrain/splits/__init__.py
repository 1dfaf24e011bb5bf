"""From a hierarchy to an audited table of training, known and held-out images."""
