import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skdimred.nn import (
    ImageDescriptor,
    MixedPrecision,
    PretrainedDescriptor,
    SeriesDescriptor,
    SpectrogramDescriptor,
    networks,
    pretrained,
)


def make_blob(frequency, time):
    rows, columns = torch.arange(140.0)[:, None], torch.arange(170.0)
    return torch.exp(-(((rows - frequency) / 8) ** 2) - ((columns - time) / 5) ** 2)[None, None]


def test_spectrograms_keep_frequency_but_not_time():
    here, later, higher = SpectrogramDescriptor()(
        torch.cat([make_blob(70, 60), make_blob(70, 111), make_blob(40, 60)])
    )
    assert (here - later).norm() < 0.1 * (here - higher).norm()


@given(st.integers(1, 3), st.integers(1, 110), st.integers(1, 110), st.booleans())
def test_any_size_of_blank_or_noisy_sample_is_described(channels, height, width, blank):
    images = torch.rand(2, channels, height, width, generator=torch.manual_seed(0)) * (not blank)
    assert ImageDescriptor()(images).isfinite().all()
    assert SpectrogramDescriptor()(images).isfinite().all()
    assert SeriesDescriptor()(images[:, :, 0]).isfinite().all()


@pytest.mark.parametrize(("native", "training"), [(True, True), (True, False), (False, True)])
def test_bfloat16_is_for_training_on_hardware_that_has_it(monkeypatch, native, training):
    monkeypatch.setattr(networks, "has_bfloat16", lambda device: native)
    convolution, seen = torch.nn.Conv2d(3, 2, 3), []
    convolution.register_forward_hook(lambda _, inputs, output: seen.extend([*inputs, output]))
    output = MixedPrecision(convolution).train(training)(torch.rand(2, 3, 5, 5))
    assert seen[0].is_contiguous(memory_format=torch.channels_last)
    assert (seen[1].dtype == torch.bfloat16) == (native and training)
    assert output.dtype == torch.float32


def test_pretrained_network_from_a_directory_describes_each_view(tmp_path):
    transformers = pytest.importorskip("transformers", reason="needs the extra 'pretrained'")
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[6], depths=[1], layer_type="basic"
    )
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    descriptor, views = PretrainedDescriptor(tmp_path, size=32), torch.rand(3, 4, 20, 24)
    described = descriptor(views)
    assert described.shape == (3, 24)
    torch.testing.assert_close(described[:, 6:12], descriptor(views[:, 1:2]))
    assert not described.requires_grad


def save_tiny_vision_model(kind, directory):
    transformers = pytest.importorskip("transformers", reason="needs the extra 'pretrained'")
    layers = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
    }
    vision = layers | {"image_size": 16, "patch_size": 4}
    if kind == "classifier":
        network = transformers.ViTForImageClassification(transformers.ViTConfig(**vision))
    elif kind == "mae":
        network = transformers.ViTMAEModel(transformers.ViTMAEConfig(**vision))
    else:
        config = transformers.CLIPConfig(text_config=layers, vision_config=vision)
        network = transformers.CLIPModel(config)
    network.save_pretrained(directory)


@pytest.mark.parametrize("kind", ["classifier", "mae", "clip"])
def test_pretrained_output_is_independent_of_the_random_state(kind, tmp_path):
    save_tiny_vision_model(kind, tmp_path)
    images, outputs = torch.rand(2, 3, 16, 16), []
    for seed in 0, 1:
        pretrained._load_network.cache_clear()
        torch.manual_seed(seed)
        outputs.append(PretrainedDescriptor(tmp_path, size=16)(images))
    assert torch.equal(*outputs)
    assert not torch.allclose(*outputs[0])


def test_pretrained_checkpoint_with_missing_layers_raises(tmp_path):
    save_tiny_vision_model("classifier", tmp_path)
    with pytest.raises(ValueError, match="size=32"):
        PretrainedDescriptor(tmp_path, size=32)(torch.rand(1, 3, 16, 16))
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(ValueError, match="lacks weights"):
        PretrainedDescriptor(tmp_path, size=16)(torch.rand(1, 3, 16, 16))
