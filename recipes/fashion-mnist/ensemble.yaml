# Four independent members on Fashion-MNIST.
#   finegrain train fashion-mnist/ensemble --data /usr/share/datasets --out out/ensemble
version: 1
extends: baseline.yaml
method: {name: ensemble, members: 4}
