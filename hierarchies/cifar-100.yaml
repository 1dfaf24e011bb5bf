# CIFAR-100 (Krizhevsky, 2009) from the Hugging Face Hub, with sampled superclasses and classes held out.
version: 1
name: cifar-100
source: {kind: hub, dataset: uoft-cs/cifar100, image: img, labels: [coarse_label, fine_label]}
levels: [superclass, class]
holdout:
  superclass: {sample: 3}
  class: {sample: 10}
tuning:
  superclass: {sample: 1}
  class: {sample: 4}
holdout_images: test
val_fraction: 0.1
seed: 0
