# HDR: five shallow members on a frozen DINOv2 that disagree on hard training images.
#   finegrain train aircraft-sample/hdr --data DATA --out out/hdr
version: 1
hierarchy: aircraft-sample
model: {backbone: "hf:facebook/dinov2-small", image_size: [224, 224], freeze: all}
method: {name: hdr, members: 5, weight: 0.5}
train: {epochs: 30, lr: 1e-3, checkpoint: last}
seed: 0
