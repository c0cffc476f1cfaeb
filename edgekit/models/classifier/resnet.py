"""The ResNets for small pictures of He et al. (2016), whose shortcuts have no weights."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


class SmallResNet(nn.Module):
    """Its parameters have the names that published CIFAR-10 weights use.

    It pools where it could slice or take a mean, whose gradients lose a channels-last layout and so are slow.
    """

    def __init__(
        self, classes: int, blocks: Sequence[int] = (3, 3, 3), width: int = 16, channels: int = 3
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(channels, width), nn.BatchNorm2d(width)
        self.layer1 = _stage(width, width, blocks[0])
        self.layer2 = _stage(width, 2 * width, blocks[1])
        self.layer3 = _stage(2 * width, 4 * width, blocks[2])
        self.linear = nn.Linear(4 * width, classes)

    def forward(self, image: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(image)).relu_())))
        scores: Tensor = self.linear(functional.avg_pool2d(x, x.shape[2:]).flatten(1))
        return scores


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._growth = outputs - inputs
        self.conv1 = _convolution(inputs, outputs, 2 if self._growth else 1)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _convolution(outputs, outputs), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self._growth:
            x = functional.pad(
                functional.max_pool2d(x, 1, 2), [0, 0, 0, 0, self._growth // 2, self._growth // 2]
            )
        return (change + x).relu_()


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def _stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(*(_Block(outputs if index else inputs, outputs) for index in range(blocks)))
