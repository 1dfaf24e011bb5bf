# DUQ from its name alone, beside the baseline, on small pictures.
#   finegrain run aircraft-sample-duq --data DATA --out out/duq
version: 1
hierarchy: aircraft-sample
model: {backbone: resnet18, image_size: [48, 64]}
train: {epochs: 12}
grid: {method: [baseline, duq]}
