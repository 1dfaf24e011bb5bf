# A frozen ResNet-18 on aircraft cropped to their boxes, over the same twenty hold-out draws.
#   finegrain run aircraft-sample/resnet18-draws --data DATA --out out/resnet18-draws
version: 1
extends: dinov2-draws.yaml
model: {backbone: resnet18, image_size: [224, 224]}
