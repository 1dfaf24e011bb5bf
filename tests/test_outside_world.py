"""Other programs' formats, libraries and devices, as they really are."""

import errno
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from builders import faults_of, picture, write
from PIL import Image
from safetensors.torch import save_file

from finegrain._util import locks
from finegrain._util.cache import cached_rows
from finegrain._util.devices import memory_format, seeded, sent_to
from finegrain._util.errors import install_command
from finegrain._util.tables import read_table
from finegrain.data.pages import warn_of_further_pages
from finegrain.data.sources.camtrap_dp import CamtrapDP
from finegrain.models.backbones import huggingface
from finegrain.models.backbones.build import build_backbone
from finegrain.models.backbones.settings import BackboneSettings

IMAGES = torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def backbone(name, stored=None, **keys):
    settings = BackboneSettings.model_validate({"backbone": name, "image_size": [32, 48]} | keys)
    return build_backbone(settings, stored).eval()


@pytest.mark.parametrize("odd", [{3: '"Old mill'}, {3: '"Old mill', 9: 'pipe, 5"'}, {11: '"Old mill'}, {3: '"a" b'}])
def test_a_stray_quote_loses_no_row(tmp_path, odd):
    rows = [["path", "locality", "species"], *([f"{n}.jpg", odd.get(n, "here"), f"s{n}"] for n in range(12))]
    table = read_table(write(tmp_path / "a.txt", "\n".join(map("\t".join, rows))), ["path"])
    assert [row["species"] for _, row in table.rows] == [f"s{n}" for n in range(12)]
    if odd.get(3) == '"Old mill':
        commas = write(tmp_path / "a.csv", "\n".join(map(",".join, rows)))
        assert "a.csv:5: a quote opens here" in faults_of(read_table, commas, ["path"])


@pytest.mark.parametrize("mark", ",\t")
def test_a_quoted_cell_may_still_hold_lines_and_separators(tmp_path, mark):
    text = 'path|note|kind\na.jpg|"one|two\nthree ""x"""|k\nb.jpg||k\n'.replace("|", mark)
    rows = read_table(write(tmp_path / "a.txt", text), ["path"]).rows
    assert [row["note"] for _, row in rows] == [f'one{mark}two\nthree "x"', ""]


def test_on_mps_nothing_has_its_channels_last_and_no_copy_outlives_its_source(monkeypatch):
    source, pinned = torch.arange(6).view(2, 3).T, torch.zeros(3, 2, dtype=torch.long)
    monkeypatch.setattr(torch, "empty", lambda *_, pin_memory, **__: pin_memory and pinned)
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, non_blocking=False: (self is pinned, non_blocking))
    devices = map(torch.device, ("mps", "cuda"))
    found = [(memory_format(device), *sent_to(device, source)) for device in devices]
    assert found == [(torch.contiguous_format, False, False), (torch.channels_last, True, True)]
    assert torch.equal(pinned, source)


def test_tuned_weights_of_a_bf16_checkpoint_come_back_in_full():
    config = huggingface.library().ViTConfig(**SMALL, image_size=32, patch_size=16).to_dict() | {"dtype": "bfloat16"}
    tuned, loaded = (huggingface.from_config(config) for _ in range(2))
    for weight in tuned.parameters():
        weight.data.normal_()
    loaded.model.config.dtype = torch.bfloat16
    weights = loaded.from_checkpoint(tuned.to_checkpoint() | {"so that transformers reads them": torch.zeros(1)})
    assert all(torch.equal(weights[name], value) for name, value in tuned.model.state_dict().items())


def test_naflex_gives_the_features_of_its_own_processor(tmp_path):
    transformers = huggingface.library()
    config = transformers.Siglip2Config(
        vision_config=SMALL | {"num_patches": 16}, text_config=SMALL | {"vocab_size": 9}
    )
    (model := transformers.Siglip2Model(config).eval()).save_pretrained(tmp_path)
    (processor := transformers.Siglip2ImageProcessor(max_num_patches=6)).save_pretrained(tmp_path)
    image = picture(size=(48, 32), seed=0)
    given = processor(images=image, return_tensors="pt")
    assert given["spatial_shapes"].tolist() == [[2, 3]]
    expected = model.vision_model(given["pixel_values"], given["pixel_attention_mask"], given["spatial_shapes"])
    ours = backbone(f"hf:{tmp_path}")(torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 255)
    assert torch.allclose(ours, expected.pooler_output, atol=1e-4)


def test_timms_folder_loads_and_a_stored_one_needs_it_no_more(tmp_path):
    import timm

    model = timm.create_model("test_resnet", num_classes=5).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_resnet", "num_classes": 5, "pretrained_cfg": {"mean": [0] * 3, "std": [1] * 3}}
    write(tmp_path / "config.json", config)
    ours = backbone(f"local-dir:{tmp_path}")
    assert torch.allclose(ours(IMAGES), model.forward_head(model.forward_features(IMAGES), pre_logits=True), atol=1e-5)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    assert "loads no pickles" in faults_of(backbone, f"local-dir:{tmp_path}")
    backbone("hf-hub:gone/away", json.loads(json.dumps(ours.architecture()))).load_state_dict(ours.state_dict())


def test_an_open_clip_model_gives_its_own_image_features(tmp_path):
    import open_clip

    vision = {"image_size": [32, 48], "patch_size": 16, "layers": 1, "width": 16, "head_width": 8}
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": {"vocab_size": 9, "width": 8, "heads": 1, "layers": 1}}
    with seeded(0):
        model = open_clip.CLIP(**config).eval()
    save_file(model.state_dict(), tmp_path / "open_clip_model.safetensors")
    write(
        tmp_path / "open_clip_config.json", {"model_cfg": config, "preprocess_cfg": {"mean": [0] * 3, "std": [1] * 3}}
    )
    assert torch.allclose(backbone(f"local-dir:{tmp_path}")(IMAGES), model.encode_image(IMAGES), atol=1e-5)


def test_a_gated_model_says_where_access_is_granted(monkeypatch):
    def refuse(*_, **__):
        raise OSError(
            "You are trying to access a gated repo.\nMake sure to have access to it at https://hub.example/a/b."
        )

    monkeypatch.setattr(huggingface, "from_hub", refuse)
    assert "ask for access at https://hub.example/a/b, and" in faults_of(backbone, "hf:a/b")


def test_further_pages_of_a_tiff_are_named_but_a_preview_is_not(tmp_path, caplog):
    for name, size in {"stack.tif": (32, 32), "preview.tif": (8, 8)}.items():
        Image.new("L", (32, 32)).save(tmp_path / name, save_all=True, append_images=[Image.new("L", size)])
    warn_of_further_pages(sorted(tmp_path.iterdir()))
    assert "1 TIFF has several pages" in caplog.text and "stack.tif" in caplog.text


def test_camtrap_dp_in_its_real_layout(tmp_path, cli):
    media = ["mediaID,deploymentID,captureMethod,timestamp,filePath,filePublic,fileName,fileMediatype"]
    for number in range(8):
        path = f"https://camera.example/{number}" if number in (0, 7) else f"media/IMG{number}.JPG"
        media.append(
            f"m{number},d1,activityDetection,2020-05-30T04:0{number}:00+02:00,{path},true,IMG{number}.JPG,image/jpeg"
        )
    for number in range(7):
        picture(tmp_path / f"media/IMG{number}.JPG")
    seen = [
        ("", "e1", "event", "Anas platyrhynchos"),
        ("m0", "e1", "media", "Anas platyrhynchos"),
        ("m0", "e1", "media", "Anas platyrhynchos"),
        ("m1", "e1", "media", ""),
        ("m2", "e1", "media", "Anas platyrhynchos"),
        ("m2", "e1", "media", "Ardea cinerea"),
        ("m3", "e1", "media", "Aves"),
        ("", "e2", "event", "Rattus norvegicus"),
    ]
    spans = {"e1": "2020-05-30T02:00:00Z,2020-05-30T02:03:00Z", "e2": "2020-05-30T02:04:00Z,2020-05-30T02:05:00Z"}
    head = "observationID,deploymentID,mediaID,eventID,eventStart,eventEnd,observationLevel,scientificName"
    rows = (f"o{n},d1,{m},{event},{spans[event]},{level},{name}" for n, (m, event, level, name) in enumerate(seen))
    write(tmp_path / "media.csv", "\n".join(media))
    write(tmp_path / "observations.csv", "\n".join([head, *rows]))
    records = CamtrapDP(root=tmp_path).records(["species"])
    assert [record.dropped[:7] or (*record.lineage, record.group) for record in records] == [
        ("Anas platyrhynchos", "e1"), "no spec", "several", "known o",
        ("Rattus norvegicus", "e2"), ("Rattus norvegicus", "e2"), "no spec", "not dow",
    ]  # fmt: skip
    assert cli("init", write(tmp_path / "datapackage.json", {}), "--out", tmp_path / "mine")[0] == 0
    assert "kind: camtrap_dp" in (tmp_path / "mine/hierarchy.yaml").read_text()


def test_many_shards_stay_within_a_macs_file_handles(tmp_path):
    resource = pytest.importorskip("resource")
    keys, limits = list(map(str, range(300))), resource.getrlimit(resource.RLIMIT_NOFILE)
    caches = [cached_rows(tmp_path, keys, (), np.int64, list, "Counting", 1) for _ in range(3)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))
    try:
        assert all(rows.take(range(300)).tolist() == list(range(300)) for rows in caches)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_without_flock_the_lock_of_a_job_that_died_elsewhere_runs_out(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    elsewhere = (
        "import os, pathlib, socket; socket.gethostname = lambda: 'other'; from finegrain._util import locks\n"
        "locks._has_locks, locks.LEASE_SECONDS = lambda _: False, 0.5\n"
        f"with locks.using_cache(), locks.locked(pathlib.Path({str(tmp_path)!r})): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", elsewhere], check=True)
    with locks.locked(tmp_path, wait=False) as is_ours:
        assert not is_ours
    with locks.locked(tmp_path) as is_ours, locks.cache_to_itself():
        assert is_ours


def test_slurm_options_reach_sbatch_as_they_were_meant(tmp_path, monkeypatch):
    from finegrain._util.slurm import slurm_runner

    for name, script in (("srun", ""), ("sbatch", f'(cat "$1"; env) > {tmp_path}/sent; exit 1')):
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    for name in ("SLURM_CONF", "SBATCH_ACCOUNT", "SLURM_JOB_ID"):
        monkeypatch.setenv(name, "7")
    options = "account=2024_001,srun_args=--mpi=none -v,setup=module load cuda,additional_parameters.tmp=10G"
    faults_of(list, slurm_runner(options, tmp_path / "logs")([print]))
    sent = (tmp_path / "sent").read_text()
    wanted = (
        "--account=2024_001\n",
        " --mpi=none -v ",
        "\nmodule load cuda\n",
        "--tmp=10G",
        "SLURM_CONF=7",
        "SBATCH_ACCOUNT=7",
    )
    assert [part for part in wanted if part not in sent] == [] and "SLURM_JOB_ID=7" not in sent


def test_the_command_for_an_extra_names_its_packages():
    assert install_command("slurm") == 'pip install "submitit>=1.5"'
