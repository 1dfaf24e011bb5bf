# A frozen DINOv2 on aircraft cropped to their boxes, over twenty hold-out draws.
#   finegrain run aircraft-sample/dinov2-draws --data DATA --out out/dinov2-draws
version: 1
extends: dinov2.yaml
hierarchy: aircraft-sample-draws
model: {image_size: [168, 448]}
draws: 20
