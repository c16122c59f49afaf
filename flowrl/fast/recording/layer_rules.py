"""Convolutions and layer normalisation as calls of the C kernels.

A convolution is a matrix product whose rows are the pixels of its output, and whose inner axis is
the taps of its filters. The kernel finds both through tables of places, so nothing is unfolded.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.fast.native.with_torch import takes_product
from flowrl.fast.recording.binding import Calls, call, copy, require, view


class _Windows:
    """Where the filters meet an image [rows, channels, height, width], which may need a border."""

    def __init__(self, result: Tensor, weight: Tensor, *options: Any) -> None:
        stride, padding, dilation, transposed, _, groups = options
        require(result.dim() in (3, 4) and result.numel() and not transposed and groups == 1)
        require(takes_product(result.numel() * weight[0].numel()))
        self.stride, self.padding, self.dilation = (
            [neutral, *option * (result.dim() - 2)][: result.dim() - 1][-2:]
            for option, neutral in ((stride, 1), (padding, 0), (dilation, 1))
        )
        self.result, self.weight = _planes(result), _planes(weight).permute(0, 2, 3, 1)
        self.filters, self.taps = len(weight), weight[0].numel()

    def bordered(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        """The image; or a larger one of zeros, and the part of that which the image fills."""
        image = _planes(image)
        if not any(self.padding):
            return image, None
        (down, across), (rows, channels, height, width) = self.padding, image.shape
        layout = torch.channels_last if image.stride(1) == 1 else torch.contiguous_format
        shape = rows, channels, height + 2 * down, width + 2 * across
        whole = torch.empty(shape, dtype=image.dtype, device="cpu", memory_format=layout).zero_()
        return whole, whole[:, :, down : down + height, across : across + width]

    def patches(self, image: Tensor) -> list[Any]:
        """Its memory, and the places of each window and of each tap."""
        row, channel, down, across = image.stride()
        rows, _, height, width = self.result.shape
        windows = _places(
            [rows, height, width], [row, down * self.stride[0], across * self.stride[1]]
        )
        steps = [down * self.dilation[0], across * self.dilation[1], channel]
        return [_memory(image), windows.reshape(rows, -1), _places(self.weight.shape[1:], steps)]

    def pixels(self) -> list[Any]:
        """The memory of the result, and the places of each of its pixels and channels."""
        result = self.result.permute(0, 2, 3, 1)
        places = _places(result.shape[:3], result.stride()[:3]).reshape(len(result), -1)
        return [_memory(result), places, _places([self.filters], result.stride()[3:])]

    def by_tap(self, matrix: Tensor) -> Tensor:
        """[taps, filters] in the shape of `weight`."""
        return matrix.T.view(self.weight.shape)


def _planes(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == 4 else tensor[:, :, None]


def _places(shape: Any, strides: Any) -> np.ndarray:
    return np.tensordot(strides, np.indices(shape), 1).ravel()


def _memory(tensor: Tensor) -> Tensor:
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided([last + 1], [1])


def _matrix(matrix: Tensor) -> list[Any]:
    rows, columns = matrix.shape
    return [matrix.view(-1), np.arange(rows) * columns, np.arange(columns)]


def convolution(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Calls:
    windows = _Windows(out, weight, *rest)
    image, inside = windows.bordered(x)
    filters = x.new_empty(windows.taps, windows.filters)
    calls = [] if inside is None else copy(inside, _planes(x))
    calls += copy(windows.by_tap(filters), windows.weight)
    factors = *windows.patches(image), *_matrix(filters)
    return calls + call("contract", *windows.pixels(), *factors, 0 if bias is None else bias)


def convolution_backward(
    outs: list[Any], grad: Tensor, x: Tensor, weight: Tensor, *rest: Any
) -> Calls:
    windows = _Windows(grad, weight, *rest[1:-1])
    calls = []
    if outs[0] is not None:
        # Sums are added a vector at a time only where a pixel's channels lie side by side.
        wanted = _planes(outs[0])
        turned = wanted.contiguous(memory_format=torch.channels_last)
        image, inside = windows.bordered(turned)
        filters = x.new_empty(windows.filters, windows.taps)
        calls += copy(image, 0) + copy(filters.view(windows.weight.shape), windows.weight)
        calls += call("contract_add", *windows.patches(image), *windows.pixels(), *_matrix(filters))
        calls += [] if inside is None else copy(turned, inside)
        calls += [] if turned is wanted else copy(wanted, turned)
    if outs[1] is not None:
        image, inside = windows.bordered(x)
        sums = x.new_empty(windows.taps, windows.filters)
        (memory, places, taps), (slopes, pixels, channels) = (
            windows.patches(image),
            windows.pixels(),
        )
        flat, rows, columns = _matrix(sums)
        operands = flat, rows[:, None], columns, memory, taps[:, None], places.ravel()
        calls += [] if inside is None else copy(inside, _planes(x))
        calls += call("contract", *operands, slopes, pixels.ravel(), channels, 0)
        calls += copy(_planes(outs[1]).permute(0, 2, 3, 1), windows.by_tap(sums))
    if outs[2] is not None:
        by_row = x.new_empty(len(grad), 1, windows.filters)
        calls += call("sum", by_row, view(grad, len(grad), windows.filters, -1).transpose(1, 2))
        calls += call("sum", outs[2], by_row[:, 0])
    return calls


def _rows(width: int, *tensors: Any) -> list[Tensor]:
    require(all(tensor is not None and tensor.is_contiguous() for tensor in tensors))
    require(width and all(tensor.numel() for tensor in tensors))
    return [tensor.view(-1, width) for tensor in tensors]


def layer_norm(
    outs: list[Tensor], x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> Calls:
    width = math.prod(shape)
    weight = x.new_ones(width) if weight is None else weight
    bias = x.new_zeros(width) if bias is None else bias
    out, x, weight, bias = _rows(width, outs[0], x, weight, bias)
    return call("layer_norm", out, *_rows(1, *outs[1:]), x, weight, bias, eps)


def layer_norm_backward(
    outs: list[Tensor | None], grad: Tensor, x: Tensor, shape: list[int], *rest: Any
) -> Calls:
    width, (mean, scale, weight, _, _) = math.prod(shape), rest
    weight = x.new_ones(width) if weight is None else weight
    inputs = [*_rows(width, grad, x), *_rows(1, mean, scale)]
    kernels = (
        ("layer_norm_backward", [*inputs, *_rows(width, weight)]),
        ("layer_norm_weight_backward", inputs),
        ("sum", inputs[:1]),
    )
    wanted = [(out, *pair) for out, pair in zip(outs, kernels, strict=True) if out is not None]
    return [c for out, name, given in wanted for c in call(name, *_rows(width, out), *given)]
