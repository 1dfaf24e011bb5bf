# The same detector on one small frozen backbone in 8 bits, for a laptop.
# It needs the extra `transformers`, and downloads DINOv2-small (88 MB). The extra `onnx` makes it faster still.
version: 1
extends: best.yaml
model: {backbone: "hf:facebook/dinov2-small", inference: int8}
