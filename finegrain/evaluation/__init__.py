"""One pass over the images, then every score."""
