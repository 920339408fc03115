import pytest
import timm
import torch

from octdl.networks.backbones import BackboneClassifier
from octdl.networks.resnet import StripResNet


def parameter_count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_resnet_has_the_papers_parameters_and_shapes():
    network = StripResNet(2)
    layers = [parameter_count(layer) for layer in network.features]
    assert layers == [40, 0, 920, 3_632, 14_432, 57_536, 73_856, 0]
    assert parameter_count(network) == 150_545
    assert parameter_count(StripResNet(2, separable=True)) == 21_925
    assert network.features(torch.zeros(1, 1, 256, 128)).shape == (1, 128, 16, 8)


@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.parametrize("class_count", [2, 4])
def test_resnet_trains_channels_last_on_odd_sizes(class_count, separable):
    network = StripResNet(class_count, separable=separable).to(memory_format=torch.channels_last)
    logits = network(torch.rand(3, 1, 45, 27))
    assert logits.shape == (3, class_count)
    logits.sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def test_xception_has_the_papers_parameters_and_input_range():
    network = BackboneClassifier(timm.create_model("legacy_xception", num_classes=0), 2, (299, 299))
    assert parameter_count(network) == 20_811_050
    seen = []
    network.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        network(torch.linspace(0, 1, 299).expand(1, 1, 299, 299))
        assert network.backbone.forward_features(seen[0]).shape == (1, 2048, 10, 10)
    assert (seen[0].shape[1], seen[0].min(), seen[0].max()) == (3, -1, 1)
