# Fashion-MNIST (Xiao et al., 2017) from its official IDX files: a real set that trains from scratch on a CPU.
# The tree is model-labelled. Debian's package dataset-fashion-mnist installs under /usr/share/datasets.
version: 1
name: fashion-mnist
source:
  kind: idx
  root: fashion-mnist
  classes: [T-shirt, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
levels: [department, class]
tree:
  Tops: [T-shirt, Pullover, Coat, Shirt]
  Long garments: [Trouser, Dress]
  Footwear: [Sandal, Sneaker, Ankle boot]
  Bags: [Bag]
holdout:
  department: [Bags]
  class: [Shirt, Sneaker]
holdout_images: test
# Remove this line to train on all 5,940 images of each class.
train_per_class: 500
val_fraction: 0.01
seed: 0
