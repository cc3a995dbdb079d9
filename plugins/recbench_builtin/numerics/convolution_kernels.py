"""ConvNCF's convolutions on the CPU, in blocks of pairs whose feature maps stay in cache.

With a map's positions in Z-order, the four inputs of a position are adjacent rows, so a layer is one matrix
product. The first layer never forms the outer product. In the backward pass, gradients overwrite the feature
maps. A tap is one of the four positions of the 2 x 2 convolution kernel.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.core import cgutils

from recbench import Array
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import (
    ACCUMULATOR_REGISTER_COUNT,
    VECTOR_BYTES,
    allocate_aligned,
    define_intrinsic,
    emit_load,
    emit_multiply_add,
    emit_offset,
    emit_select_if_positive,
    emit_splat,
    emit_store,
    get_vector_type,
    jit_inline,
    load,
    select_if_positive,
    splat,
    splat_constant,
    store,
)

_LANE_COUNT = VECTOR_BYTES // 4
# The tile of a matrix product that is accumulated in registers.
_TILE_ROWS, _TILE_COLUMNS = (8 if ACCUMULATOR_REGISTER_COUNT >= 16 else 4), 2 * _LANE_COUNT
_FIRST_LAYER_ROWS = 2048  # first-layer rows per block of pairs
_CHUNK_ROWS = 32  # rows whose products are accumulated while they are in the L1 cache


def _define_tile_product(epilogue: Callable[..., Any], *, has_bias: bool = False) -> Any:
    """Define an intrinsic that stores `epilogue(a @ b, operand)` in the tile of `out` at (top, left).

    The product sums `length` terms from `first_term` on. The operand is the tile's previous value, or
    `b[length]` if `has_bias`.
    """

    def emit(
        builder: Any, out: Any, a: Any, b: Any, top: Any, left: Any, first_term: Any, length: Any
    ) -> None:
        rows = [emit_offset(builder, top, row) for row in range(_TILE_ROWS)]
        columns = [emit_offset(builder, left, column) for column in range(0, _TILE_COLUMNS, _LANE_COUNT)]
        zero = get_vector_type(out.data.type.pointee)(None)
        accumulators = [[cgutils.alloca_once_value(builder, zero) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, length) as loop:
            inner = builder.add(first_term, loop.index)
            vectors = [emit_load(builder, b, inner, column) for column in columns]
            for row, row_accumulators in zip(rows, accumulators, strict=True):
                scalar = emit_splat(builder, a, row, inner)
                for vector, accumulator in zip(vectors, row_accumulators, strict=True):
                    builder.store(
                        emit_multiply_add(builder, builder.load(accumulator), scalar, vector), accumulator
                    )
        for row, row_accumulators in zip(rows, accumulators, strict=True):
            for column, accumulator in zip(columns, row_accumulators, strict=True):
                operand = emit_load(builder, *((b, length) if has_bias else (out, row)), column)
                emit_store(builder, out, row, column, epilogue(builder, builder.load(accumulator), operand))

    return define_intrinsic(emit)


def _emit_biased_relu(builder: Any, total: Any, bias: Any) -> Any:
    preactivation = builder.fadd(total, bias)
    return emit_select_if_positive(builder, preactivation, preactivation)


_forward_tile = _define_tile_product(_emit_biased_relu, has_bias=True)
_backpropagate_tile = _define_tile_product(emit_select_if_positive)
_accumulate_tile = _define_tile_product(lambda builder, total, old: builder.fadd(old, total))


@jit_inline
def _compute_first_layer(
    p: Array, q: Array, pair: int, weights: Array, z_order: Array, maps: Array, top: int
) -> None:
    """Write one pair's first feature maps from row `top` on. `weights` holds the four taps, then the bias."""
    for column in range(0, maps.shape[1], _LANE_COUNT):
        bias = load(weights, 4, column)
        for x in range(len(z_order)):
            upper, lower = splat(p, pair, 2 * x), splat(p, pair, 2 * x + 1)
            left = upper * load(weights, 0, column) + lower * load(weights, 2, column)
            right = upper * load(weights, 1, column) + lower * load(weights, 3, column)
            for y in range(len(z_order)):
                total = bias + left * splat(q, pair, 2 * y) + right * splat(q, pair, 2 * y + 1)
                store(maps, top + z_order[x, y], column, select_if_positive(total, total))


@jit_inline
def _contract_gradient(
    maps: Array, top: int, z_order: Array, vectors: Array, pair: int, contracted: Array
) -> None:
    """Set `contracted[2x + b]` to the sum over y of `maps[top + z_order[x, y]] * vectors[pair, 2y + b]`."""
    for low_column in range(0, maps.shape[1], _TILE_COLUMNS):
        high_column = low_column + _LANE_COUNT
        for x in range(len(z_order)):
            even_low = even_high = odd_low = odd_high = splat_constant(maps, 0.0)
            for y in range(len(z_order)):
                even, odd = splat(vectors, pair, 2 * y), splat(vectors, pair, 2 * y + 1)
                grad_low = load(maps, top + z_order[x, y], low_column)
                grad_high = load(maps, top + z_order[x, y], high_column)
                even_low, even_high = even_low + even * grad_low, even_high + even * grad_high
                odd_low, odd_high = odd_low + odd * grad_low, odd_high + odd * grad_high
            store(contracted, 2 * x, low_column, even_low)
            store(contracted, 2 * x, high_column, even_high)
            store(contracted, 2 * x + 1, low_column, odd_low)
            store(contracted, 2 * x + 1, high_column, odd_high)


@jit_inline
def _add_rows(maps: Array, top: int, row_count: int, totals: Array, row: int) -> None:
    """Add the sum of `maps[top : top + row_count]` to `totals[row]`."""
    for low_column in range(0, maps.shape[1], _TILE_COLUMNS):
        sum_low = sum_high = splat_constant(maps, 0.0)
        for map_row in range(top, top + row_count):
            sum_low = sum_low + load(maps, map_row, low_column)
            sum_high = sum_high + load(maps, map_row, low_column + _LANE_COUNT)
        store(totals, row, low_column, load(totals, row, low_column) + sum_low)
        store(totals, row, low_column + _LANE_COUNT, load(totals, row, low_column + _LANE_COUNT) + sum_high)


@kernel
def _compute_feature_maps(
    p: Array, q: Array, first_pair: int, pair_count: int, network: tuple[Array, ...]
) -> None:
    """Fill the feature maps of all layers for `pair_count` pairs from `first_pair` on."""
    first_weights, weights, z_order, layer_offsets, layer_row_counts, maps = network
    channel_count = maps.shape[1]
    for index_in_block in range(pair_count):
        _compute_first_layer(
            p, q, first_pair + index_in_block, first_weights, z_order, maps, index_in_block * z_order.size
        )
    for layer in range(len(weights)):
        inputs = maps[layer_offsets[layer] :].reshape(-1, 4 * channel_count)
        outputs = maps[layer_offsets[layer + 1] :]
        taps = weights[layer]
        for top in range(0, layer_row_counts[layer + 1], _TILE_ROWS):
            for left in range(0, channel_count, _TILE_COLUMNS):
                _forward_tile(outputs, inputs, taps, top, left, 0, 4 * channel_count)


@kernel
def _compute_features(
    p: Array, q: Array, network: tuple[Array, ...], block_size: int, features: Array
) -> None:
    layer_offsets, maps = network[3], network[5]
    for first_pair in range(0, len(p), block_size):
        pair_count = min(block_size, len(p) - first_pair)
        _compute_feature_maps(p, q, first_pair, pair_count, network)
        for index_in_block in range(pair_count):
            for channel in range(features.shape[1]):
                features[first_pair + index_in_block, channel] = maps[
                    layer_offsets[-1] + index_in_block, channel
                ]


@kernel
def _compute_gradients(
    p: Array,
    q: Array,
    network: tuple[Array, ...],
    block_size: int,
    grad_output: Array,
    workspace: tuple[Array, ...],
) -> None:
    first_weights, weights, z_order, layer_offsets, layer_row_counts, maps = network
    transposed_weights, contracted, grad_p, grad_q, grad_first_weights, grad_weights = workspace
    channel_count = maps.shape[1]
    for first_pair in range(0, len(p), block_size):
        pair_count = min(block_size, len(p) - first_pair)
        _compute_feature_maps(p, q, first_pair, pair_count, network)
        for index_in_block in range(layer_row_counts[-1]):
            for channel in range(channel_count):
                is_active = (
                    index_in_block < pair_count
                    and channel < grad_output.shape[1]
                    and maps[layer_offsets[-1] + index_in_block, channel] > 0
                )
                maps[layer_offsets[-1] + index_in_block, channel] = (
                    grad_output[first_pair + index_in_block, channel] if is_active else 0
                )

        for layer in range(len(weights) - 1, -1, -1):
            inputs = maps[layer_offsets[layer] :].reshape(-1, 4 * channel_count)
            outputs = maps[layer_offsets[layer + 1] :]
            transposed_inputs, grad_taps, taps = inputs.T, grad_weights[layer], transposed_weights[layer]
            for start in range(0, layer_row_counts[layer + 1], _CHUNK_ROWS):
                length = min(_CHUNK_ROWS, layer_row_counts[layer + 1] - start)
                _add_rows(outputs, start, length, grad_taps, 4 * channel_count)
                for top in range(0, 4 * channel_count, _TILE_ROWS):
                    for left in range(0, channel_count, _TILE_COLUMNS):
                        _accumulate_tile(grad_taps, transposed_inputs, outputs, top, left, start, length)
                for left in range(0, 4 * channel_count, _TILE_COLUMNS):
                    for top in range(start, start + length, _TILE_ROWS):
                        _backpropagate_tile(inputs, outputs, taps, top, left, 0, channel_count)

        for index_in_block in range(pair_count):
            pair, top = first_pair + index_in_block, index_in_block * z_order.size
            _add_rows(maps, top, z_order.size, grad_first_weights, 4)
            _contract_gradient(maps, top, z_order, q, pair, contracted[0])
            _contract_gradient(maps, top, z_order.T, p, pair, contracted[1])
            for factor in range(p.shape[1]):
                parity, window_start = factor % 2, factor - factor % 2
                p_total = q_total = np.float32(0)
                for other_parity in range(2):
                    tap, transposed_tap = 2 * parity + other_parity, 2 * other_parity + parity
                    row = window_start + other_parity
                    for channel in range(channel_count):
                        p_total += first_weights[tap, channel] * contracted[0, row, channel]
                        q_total += first_weights[transposed_tap, channel] * contracted[1, row, channel]
                    for column in range(0, channel_count, _LANE_COUNT):
                        term = splat(p, pair, factor) * load(contracted[0], row, column)
                        store(grad_first_weights, tap, column, load(grad_first_weights, tap, column) + term)
                grad_p[pair, factor], grad_q[pair, factor] = p_total, q_total


@cache
def _get_layout(layer_count: int) -> tuple[int, Array, Array, Array, int]:
    """Return the pairs per block, the Z-order, each layer's first row and row count, and the total rows."""
    interleaved_bits = sum(
        (np.arange(2**layer_count) >> bit & 1) << 2 * bit for bit in range(layer_count + 1)
    )
    z_order = np.add.outer(2 * interleaved_bits, interleaved_bits)
    block_size = max(_FIRST_LAYER_ROWS // z_order.size, 1)
    layer_row_counts = block_size * 4 ** np.arange(layer_count, -1, -1)
    layer_row_counts += -layer_row_counts % _TILE_ROWS
    ends = np.cumsum(np.maximum(layer_row_counts, 4 * np.append(layer_row_counts[1:], 0)))
    return block_size, z_order, np.append(0, ends[:-1]), layer_row_counts, int(ends[-1])


class ConvolutionTower:
    """The forward and backward passes of the convolutional layers, for fixed weights.

    The last row of each layer's weights is its bias.

    Args:
        first_layer: Weights of shape (4 + 1, channels).
        later_layers: Weights of shape (layers, 4 * channels + 1, channels).
    """

    def __init__(self, first_layer: Array, later_layers: Array) -> None:
        layer_count, self._channel_count = len(later_layers), first_layer.shape[1]
        width = self._channel_count + -self._channel_count % _TILE_COLUMNS
        # The row indices of a layer's taps and bias after the channels are padded.
        self._weight_rows = np.append(
            width * np.arange(4)[:, None] + np.arange(self._channel_count), 4 * width
        )
        first_weights = allocate_aligned((5, width), np.float32)
        weights = allocate_aligned((layer_count, 4 * width + 1, width), np.float32)
        first_weights[:, : self._channel_count] = first_layer
        weights[:, self._weight_rows, : self._channel_count] = later_layers

        self._block_size, z_order, layer_offsets, layer_row_counts, row_count = _get_layout(layer_count)
        maps = allocate_aligned((row_count, width), np.float32)
        self._network = first_weights, weights, z_order, layer_offsets, layer_row_counts, maps

    def compute_features(self, p: Array, q: Array) -> Array:
        """Return the last layer's channels for each pair of rows of `p` and `q`."""
        features = np.empty((len(p), self._channel_count), np.float32)
        _compute_features(p, q, self._network, self._block_size, features)
        return features

    def compute_gradients(self, p: Array, q: Array, grad_output: Array) -> tuple[Array, ...]:
        """Return the gradients of `p`, `q`, `first_layer` and `later_layers` from that of the features."""
        first_weights, weights = self._network[:2]
        layer_count, _, width = weights.shape
        transposed_weights, contracted, grad_first_weights, grad_weights = (
            allocate_aligned(shape, np.float32)
            for shape in (
                (layer_count, width, 4 * width),
                (2, p.shape[1], width),
                first_weights.shape,
                weights.shape,
            )
        )
        transposed_weights[:] = weights[:, :-1].transpose(0, 2, 1)
        grad_p, grad_q = np.empty_like(p), np.empty_like(q)
        workspace = transposed_weights, contracted, grad_p, grad_q, grad_first_weights, grad_weights
        _compute_gradients(p, q, self._network, self._block_size, grad_output, workspace)
        return (
            grad_p,
            grad_q,
            grad_first_weights[:, : self._channel_count],
            grad_weights[:, self._weight_rows, : self._channel_count],
        )
