"""Sets of pictures: reading their labels and boxes, and decoding them."""
