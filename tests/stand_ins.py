"""Generated images in the layouts of the whole datasets."""

from itertools import product

import numpy as np
from builders import ROOT, photo_folder, picture, write
from PIL import Image

from finegrain._util.yaml import read_document
from finegrain.data.sources.ship_rs_imagenet import NAMES, TYPES


def ship_object(lineage, box):
    ids = "".join(f"<level_{d + 1}>{NAMES[d].index(name) + 1}</level_{d + 1}>" for d, name in enumerate(lineage))
    corners = "".join(f"<{c}>{v}</{c}>" for c, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object><name>{lineage[-1]}</name><level_0>1</level_0>{ids}<bndbox>{corners}</bndbox></object>"


def write_ships(data):
    """Twelve scenes with every type, one with no object, and one with no annotations."""
    voc = data / "ShipRSImageNet_V1/VOC_Format"
    (voc / "JPEGImages").mkdir(parents=True)
    for scene in range(13):
        noise = np.random.default_rng(scene).integers(256, size=(60, 500, 3), dtype=np.uint8)
        Image.fromarray(noise).save(voc / f"JPEGImages/{scene:06}.bmp")
        objects = (ship_object(kind, (10 * n, 0, 10 * n + 10, 60)) for n, kind in enumerate(TYPES) if scene < 12)
        write(voc / f"Annotations/{scene:06}.xml", f"<annotation>{''.join(objects)}</annotation>")
    write(voc / "ImageSets/train.txt", "".join(f"{n:06}.bmp\n" for n in [*range(9), 12]) + "1372__920_920.bmp\n")
    write(voc / "ImageSets/val.txt", "".join(f"{n:06}.bmp\n" for n in range(9, 12)))
    return voc


def write_aircraft(data):
    tree, folder = (
        read_document(ROOT / "hierarchies/fgvc-aircraft.yaml").data["tree"],
        data / "fgvc-aircraft-2013b/data",
    )
    leaves = [(maker, family, name) for maker in tree for family, names in tree[maker].items() for name in names]
    for place, part in enumerate(("train", "val", "test")):
        ids = [f"{1000 * place + number:07}" for number in range(len(leaves))]
        for depth, level in enumerate(("manufacturer", "family", "variant")):
            lines = (f"{key} {leaf[depth]}\n" for key, leaf in zip(ids, leaves, strict=True))
            write(folder / f"images_{level}_{part}.txt", "".join(lines))
        for key in ids:
            picture(folder / f"images/{key}.jpg", (64, 64))
    photo_folder(data / "stanford-dogs/Images", [("n02085620-Chihuahua",)])


def write_faces(data):
    names = ["Eyeglasses", "Male", "Mustache", "Smiling", "Bald", "Black_Hair", "Blond_Hair", "Brown_Hair"]
    kinds = [(*flags, *(n == hair for n in range(4))) for flags in product((0, 1), repeat=4) for hair in range(5)]
    faces = {f"{number:06}.jpg": face for number, face in enumerate(product(range(3), kinds))}
    rows = "".join(f"{file} {' '.join('1' if has else '-1' for has in kind)}\n" for file, (_, kind) in faces.items())
    write(data / "celeba/list_attr_celeba.txt", f"{len(faces)}\n{' '.join(names)}\n{rows}")
    write(data / "celeba/list_eval_partition.txt", "".join(f"{file} {face[0]}\n" for file, face in faces.items()))
    write(data / "celeba/identity_CelebA.txt", "".join(f"{file} {number}\n" for number, file in enumerate(faces)))
    for file in faces:
        picture(data / "celeba/img_align_celeba" / file)
    photo_folder(data / "food-101/images", [("pizza",)])


def write_whole_datasets(data):
    write_aircraft(data), write_ships(data), write_faces(data)
    photo_folder(data / "imagenet/train", [("n01440764",), ("n02690373",)])


def tiny_backbones(folder):
    """A SigLIP with its text tower and a DINOv2, with random weights."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    small = {"num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 32}
    vision, words = (
        small | {"image_size": 32, "patch_size": 8},
        ["?", "a", "photo", "of", "plank", "swift", "delta", "moth", "100", "200", *"abc"],
    )
    text = small | {"hidden_size": 24, "vocab_size": len(words), "max_position_embeddings": 8}
    config = transformers.SiglipConfig(text_config=text, vision_config=vision | {"hidden_size": 24})
    transformers.SiglipModel(config).save_pretrained(folder / "siglip")
    transformers.Dinov2Model(transformers.Dinov2Config(**vision, hidden_size=16)).save_pretrained(folder / "dinov2")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.Digits()])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?").save_pretrained(folder / "siglip")
    for name, kind in (("siglip", "Siglip"), ("dinov2", "Bit")):
        write(folder / name / "preprocessor_config.json", {"image_processor_type": f"{kind}ImageProcessor"})
    return folder / "siglip", folder / "dinov2"
