"""A frozen, pretrained image network as a descriptor."""

import os
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._utils.optional_imports import import_optional
from .descriptors import Descriptor

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_IMAGE_CHUNK_SIZE = 16


class PretrainedDescriptor(Descriptor):
    """Describe images by the pooled output of a frozen network, at unit length.

    Three channels are read as colours. Any other number are read as grey images, one by one,
    and their descriptions are joined. Needs the extra ``pretrained``.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        A name on the Hugging Face hub, or a directory that ``save_pretrained`` wrote. Images
        are normalised as its preprocessor specifies, or else as for ImageNet. If the checkpoint
        has no pooler, the class token is used; if it lacks any other weight, it is refused.
        Only safetensors weights are read, and no code is run from the model's files.
    size : int, default=224
        The side in pixels to which images are resized.
    """

    ndim = 4

    def __init__(self, model: str | os.PathLike = "facebook/dinov2-small", size: int = 224) -> None:
        super().__init__()
        self.model = os.fspath(model)
        self.size = size

    def extra_repr(self) -> str:
        return f"{self.model!r}, size={self.size}"

    def forward(self, x: Tensor) -> Tensor:
        images = x if x.shape[1] == 3 else x.flatten(0, 1)[:, None]
        network = _load_network(self.model, self.size, x.device)
        pooled = torch.cat([network(chunk) for chunk in images.split(_IMAGE_CHUNK_SIZE)])
        return F.normalize(pooled).reshape(len(x), -1)


class _FrozenNetwork(nn.Module):
    """Resize and normalise images, and pool the output of a ``transformers`` vision model."""

    def __init__(self, model: str, size: int) -> None:
        super().__init__()
        transformers = import_optional("transformers", "pretrained")
        network, report = transformers.AutoModel.from_pretrained(
            model, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        # NaN replaces the random values of missing weights, so that any use of them is detected.
        for name, weight in network.state_dict().items():
            if name in report["missing_keys"] and weight.is_floating_point():
                weight.fill_(torch.nan)
        if hasattr(network.config, "mask_ratio"):  # MAE would drop random patches.
            network.config.mask_ratio = 0.0
        self.network = getattr(network, "vision_model", network).float().eval()  # as in CLIP
        try:
            settings = transformers.ImageProcessingMixin.get_image_processor_dict(model)[0]
        except OSError:
            settings = {}
        self.mean = settings.get("image_mean", _IMAGENET_MEAN)
        self.std = settings.get("image_std", _IMAGENET_STD)
        self.size = size

        try:
            output = self._run_network(torch.zeros(1, 3, size, size))
        except (RuntimeError, TypeError, ValueError) as error:
            message = f"model={model!r} cannot encode images alone at size={size}: {error}"
            raise ValueError(message) from error
        pooled = output.get("pooler_output")
        self.has_pooler = pooled is not None and bool(pooled.isfinite().all())
        if not self._pool_output(output).isfinite().all():
            missing = ", ".join(sorted(report["missing_keys"])[:3])
            raise ValueError(f"The checkpoint of model={model!r} lacks weights such as {missing}.")

    def forward(self, images: Tensor) -> Tensor:
        return self._pool_output(self._run_network(images))

    def _run_network(self, images: Tensor) -> Any:
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        pixels = (F.interpolate(images, self.size, mode="bilinear", antialias=True) - mean) / std
        if not hasattr(self.network.config, "mask_ratio"):
            return self.network(pixel_values=pixels)
        # MAE sorts its patches by `noise`, which is random unless it is given.
        order = torch.arange((self.size // self.network.config.patch_size) ** 2).to(pixels)
        return self.network(pixel_values=pixels, noise=order.expand(len(pixels), -1))

    def _pool_output(self, output: Any) -> Tensor:
        """Return the pooler's output, or else the class token or the mean feature map."""
        if self.has_pooler:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.flatten(2).mean(2)


@lru_cache(maxsize=2)
def _load_network(model: str, size: int, device: torch.device) -> nn.Module:
    """Load a network once, outside the descriptor, so that clones and pickles stay small."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        return _FrozenNetwork(model, size).to(device).requires_grad_(False)
