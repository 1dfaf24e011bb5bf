"""`hf:` backbones against each model's own processor and forward pass. All are tiny, with random weights."""

import json

import numpy as np
import pytest
import torch
import transformers
from builders import faults_of, picture, tiny_recipe
from safetensors.torch import load_file, save_file

import finegrain
from finegrain.models.backbones.build import build_backbone
from finegrain.models.settings import ModelSettings

TINY = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 32}
VIT = TINY | {"image_size": 32, "patch_size": 8}
MODELS = {
    "ViTForImageClassification": ("ViT", VIT),
    "Dinov2Model": ("Bit", VIT),
    "DPTForDepthEstimation": ("DPT", VIT | {"backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [4] * 4}),
    "YolosForObjectDetection": ("Yolos", VIT | {"image_size": [32, 32], "num_detection_tokens": 2}),
    "ViTMAEModel": ("ViT", VIT),
    "SiglipVisionModel": ("Siglip", VIT),
    "MobileViTModel": (
        "MobileViT",
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
    ),
    "EfficientNetModel": (
        "EfficientNet",
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.3},
    ),
}


def saved(folder, name="Dinov2Model", seed=0, **changes):
    torch.manual_seed(seed)
    (processor, settings), kind = MODELS[name], getattr(transformers, name)
    model = kind(kind.config_class(**settings | changes)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": f"{processor}ImageProcessor"}))
    return model


def features(folder, image):
    backbone = build_backbone(ModelSettings(backbone=f"hf:{folder}", image_size=32)).eval()
    with torch.no_grad():
        return backbone(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)


@pytest.mark.parametrize("name", MODELS)
def test_features_are_those_of_the_models_own_processor_and_forward_pass(tmp_path, name):
    if name.startswith("DPT"):
        pytest.importorskip("transformers", "5", reason="it cannot write its own configuration of DPT")
    model, image = saved(tmp_path, name).base_model, picture(size=(32, 32), seed=0)
    model.config.mask_ratio = 0.0
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, do_resize=False, do_center_crop=False)
    with torch.no_grad():
        outputs = model(pixel_values=processor(images=image, return_tensors="pt").pixel_values)
    pooled = getattr(outputs, "pooler_output", None)
    expected, found = outputs.last_hidden_state[:, 0] if pooled is None else pooled, features(tmp_path, image)
    assert (found - expected).abs().max() < 1e-3 * expected.abs().max()
    assert torch.equal(found, features(tmp_path, image))


def test_a_processor_may_be_nested_and_weights_may_not_be_missing(tmp_path):
    pytest.importorskip("transformers", "5", reason="nested processors are newer")
    saved(tmp_path)
    image, own = picture(size=(32, 32), seed=0), tmp_path / "preprocessor_config.json"
    expected = features(tmp_path, image)
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": json.loads(own.read_text())}))
    own.unlink()
    assert torch.equal(features(tmp_path, image), expected)
    weights = tmp_path / "model.safetensors"
    save_file({f"other.{name}": t.clone() for name, t in load_file(weights).items()}, weights, {"format": "pt"})
    assert "would stay random" in faults_of(features, tmp_path, image)


def frozen(folder, backbone, out, **model):
    model = {"backbone": backbone, "image_size": 32, "freeze": "all"} | model
    return finegrain.train(tiny_recipe(folder, model=model, train={}, scores=["knn"]), folder / out)


def test_equal_weights_in_another_architecture_get_their_own_features(tmp_path):
    for name in ("gelu", "relu"):
        saved(tmp_path / name, hidden_act=name)
    for pair, pretrained in (
        ([f"hf:{tmp_path}/gelu", f"hf:{tmp_path}/relu"], True),
        (["resnet18", "resnetblur18"], False),
    ):
        first, second = (frozen(tmp_path, name, f"run-{name[-4:]}", pretrained=pretrained) for name in pair)
        assert not first.scores.knn.equals(second.scores.knn)


def test_weights_are_stored_as_the_hub_has_them_and_new_ones_make_another_run(tmp_path):
    saved(tmp_path / "model")
    run = frozen(tmp_path, f"hf:{tmp_path}/model", "run")
    stored = load_file(finegrain.export(run, tmp_path / "detector") / "model.safetensors")
    assert {f"backbone.net.model.{name}" for name in load_file(tmp_path / "model/model.safetensors")} <= stored.keys()
    assert run.info["versions"]["transformers"] == transformers.__version__
    saved(tmp_path / "model", seed=1)
    assert "another run" in faults_of(frozen, tmp_path, f"hf:{tmp_path}/model", "run")
