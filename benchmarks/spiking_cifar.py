"""The CIFAR-10 ResNet-20 of He et al. 2016, as a model for `edgekit export`. It takes uint8 RGB pictures."""

from pathlib import Path
from typing import Annotated

import torch
import typer
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

import edgekit
from edgekit.bundle import open_bundle
from edgekit.files import write_atomically


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.added = (outputs - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        skip = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added)) if self.added else x
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + skip).relu()


class ResNet20(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(inputs, width), Block(width, width), Block(width, width))
            for inputs, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
        x = ((images.float() / 255 - mean) / std).permute(0, 3, 1, 2)
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())))
        return self.linear(x.mean((2, 3)))


def main(
    weights: Annotated[Path, typer.Argument(help="From akamaster/pytorch_resnet_cifar10, as safetensors.")],
    output: Annotated[Path, typer.Argument(help="The ONNX file to write.")],
) -> None:
    module, bundle = ResNet20(), output.with_suffix(".edgekit")
    module.load_state_dict(load_file(weights))
    edgekit.export_model(module, bundle, example_inputs=torch.zeros(1, 32, 32, 3, dtype=torch.uint8))
    with write_atomically(output) as file:
        file.write(open_bundle(bundle).model_bytes())


if __name__ == "__main__":
    typer.run(main)
