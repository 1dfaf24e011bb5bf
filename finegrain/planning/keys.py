"""What identifies a run: all that decides its weights, and nothing else."""

from typing import Any

from finegrain.config.settings import Settings
from finegrain.models.backbones import huggingface
from finegrain.planning.recipe import Recipe
from finegrain.runtime.hashing import digest
from finegrain.runtime.user_code import code_digest, released_code_digest, users_classes

_RELEASED_SETTINGS = """
    active alpha augment average backbone balance batch_size beta branch broken budget checkpoint classes clip_norm
    config crop dataset discount doubt embedding ensemble_weight epochs file floor freeze gamma gaussian_process
    group group_pattern grouping groups head hidden image image_size kind labels layer_norm length_scale lr
    mask_share md5 mean_field_factor members milestones min_lr missing mix momentum name optimizer orthogonal
    outliers_per_image pairs passes penalty per_class precision prediction preset pretrained projection
    random_features rate resize revision ridge rules samples scale_features schedule search_batches spectral_bound
    splits subject threshold url warmup weight weight_decay
""".split()  # noqa: SIM905
_ROUNDING = ("workers", "compile", "trackers")
"""These change nothing, or only the rounding."""


def settings_key(recipe: Recipe, has_init: bool) -> str:
    """Settings at their defaults stay out, so that a release can add some."""
    model, train, method = recipe.model, recipe.train, recipe.method
    idle = {
        "momentum": train.optimizer != "sgd",
        "milestones": train.schedule != "step",
        "min_lr": train.schedule != "cosine",
        "checkpoint": train.epochs == 1,
        "batch_size": train.fits_at_once,
        "clip_norm": train.fits_at_once,
        "precision": train.precision == "fp32",  # What `auto` comes to depends on the device, and is checked apart.
        "resize": model.stored_size == model.image_size,
        "freeze": model.freeze == "none",
        "pretrained": has_init,
        "inference": model.freeze != "all",
    }
    left_out = [*_ROUNDING, *(name for name, is_idle in idle.items() if is_idle)]
    names = [name.removeprefix("timm/") for name in model.names]
    backbone = " ".join(
        huggingface.files_digest(name[3:], model.pretrained and not has_init) if name.startswith("hf:") else name
        for name in names
    )
    return digest(
        [backbone, model.head.name, _changed(model.head), _changed(model, "backbone", "head", *left_out)],
        [method.name, _changed(method, *method.idle_settings(model)), code_digest(method)],
        _changed(train, *left_out),
        recipe.outliers and recipe.outliers.source.banner,
    )


def _changed(settings: Settings, *left_out: str) -> dict[str, Any]:
    """A user's own class counts in full, as its defaults are theirs to edit."""
    return settings.model_dump(mode="json", exclude=set(left_out), exclude_defaults=not users_classes(settings))


def released_settings_key(recipe: Recipe, chooses_on_val: bool, init: str | None) -> str:
    """As run format 1 has it. This must never change."""
    model, outliers = _as_released(recipe.model), recipe.outliers
    model["head"] = model["head"] if isinstance(model["head"], str) else _as_released(recipe.model.head)
    return digest(
        [
            model,
            _as_released(recipe.method),
            _as_released(recipe.train, *_ROUNDING),
            released_code_digest(recipe.method),
        ],
        [_as_released(outliers.source, "root"), outliers.exclude] if outliers else None,
        recipe.detector.calibration if chooses_on_val else None,
        init,
    )


def _as_released(settings: Settings, *left_out: str) -> dict[str, Any]:
    changed = _changed(settings)
    return {
        key: value for key, value in settings.dump(*left_out).items() if key in _RELEASED_SETTINGS or key in changed
    }
