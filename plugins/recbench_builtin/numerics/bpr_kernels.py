"""Gradient steps on the summed BPR loss, over (user, positive, negative) triples of rows of one table.

A triple's margin is `user . (positive - negative)` and its loss is `softplus(-margin)`. The L2 penalty is
`reg` times a row's squared norm, for every occurrence of the row. With `adv_weight`, the loss is added again
at rows that are perturbed by `eps` along their gradient. The perturbation is treated as a constant.
`weights`, if not None, has a float32 for each triple, which multiplies its losses and its penalty.
"""

import numpy as np

from recbench import Array
from recbench_builtin.numerics.custom_loss import add_triple_gradients
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import (
    VECTOR_BYTES,
    load_unaligned,
    multiply_add,
    multiply_subtract,
    prefetch,
    splat,
    store_unaligned,
)

_FLOATS_PER_CACHE_LINE = 16
_TRIPLES_PER_BLOCK = 16
_LANE_COUNT = VECTOR_BYTES // 4
# A table up to this size stays in cache, and needs no prefetching.
_MAX_CACHED_FLOATS = 2**16
# In triples. It is unsigned, because unsigned indices skip the test for a negative one.
_MAX_GROUP_SIZE = np.uint64(16)
# The rows of the table in which `run_sgd_steps` holds one column for each triple of a group.
_GROUP_FIELD_COUNT = 9
_MARGIN, _P_DOT_P, _D_DOT_D, _RATE, _SLOPE, _CROSS_RATE, _D_RATE, _USER_DECAY, _ITEM_DECAY = range(9)
_TAG_SLOT_COUNT = 4096
_TAG_SLOT_MASK = np.uint32(_TAG_SLOT_COUNT - 1)
# A plain Python number would turn the arithmetic around it into float64.
_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
_MIN_SQUARED_NORM = np.float32(1e-12)


def allocate_table(row_count: int, dim: int, fill_value: float = 0.0) -> Array:
    """Return a float32 table whose rows are padded to whole cache lines. Training keeps zero padding."""
    width = dim + -dim % _FLOATS_PER_CACHE_LINE
    buffer = np.full(row_count * width + _FLOATS_PER_CACHE_LINE, fill_value, dtype=np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % _FLOATS_PER_CACHE_LINE
    return buffer[start : start + row_count * width].reshape(row_count, width)


def get_cache_line_offsets(table: Array) -> tuple[int, ...]:
    """Return the first column of each cache line of a row.

    Numba knows a tuple's length at compile time, so a kernel that takes this tuple can unroll its loops.
    """
    return tuple(range(0, table.shape[1], _FLOATS_PER_CACHE_LINE))


@kernel
def compute_negative_sigmoid(margin: np.float32) -> np.float32:
    """Return sigmoid(-margin) to within 1e-6, without the cost of calling exp."""
    # exp(x) is the 32nd power of exp(x / 32), for which a short series is enough.
    x = min(max(margin, np.float32(-32)), np.float32(32)) * np.float32(1 / 32)
    power = _ONE + x * (_ONE + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))))
    for _ in range(5):
        power *= power
    return _ONE / (_ONE + power)


@kernel
def compute_perturbation_scale(squared_norm: np.float32, eps: np.float32) -> np.float32:
    """Return the factor that scales a gradient of this squared norm to the length `eps`."""
    return np.float32(eps / np.sqrt(max(squared_norm, _MIN_SQUARED_NORM)))


@kernel
def run_sgd_steps(
    table: Array,
    triples: Array,
    margins: Array,
    lr: np.float32,
    reg: np.float32,
    eps: np.float32,
    adv_weight: np.float32,
    cache_line_offsets: tuple[int, ...],
    weights: Array | None = None,
) -> None:
    """Do what `run_batch_steps` does for plain SGD with a batch size of 1, several times as fast.

    With p the user's row and d = positive - negative, every perturbation and gradient is a linear combination
    of p and d. `cache_line_offsets` is `get_cache_line_offsets(table)`.

    One step is a long chain of dependent instructions. Consecutive triples that share no row are independent,
    so each of the three phases of a step is done for a whole group of them, with the same result.
    """
    dim, triple_count = len(cache_line_offsets) * _FLOATS_PER_CACHE_LINE, np.uint64(len(triples))
    group_tags, tag = np.zeros(_TAG_SLOT_COUNT, np.uint16), np.uint16(0)
    group = np.zeros((_GROUP_FIELD_COUNT, np.int64(_MAX_GROUP_SIZE)), np.float32)
    start = np.uint64(0)
    while start < triple_count:
        tag, size = np.uint16(tag + 1), np.uint64(0)
        for index in range(start, min(start + _MAX_GROUP_SIZE, triple_count)):
            user, positive, negative = triples[index, 0], triples[index, 1], triples[index, 2]
            # Rows that share a slot, or a tag that has wrapped around, only end a group early.
            a, b, c = user & _TAG_SLOT_MASK, positive & _TAG_SLOT_MASK, negative & _TAG_SLOT_MASK
            if (group_tags[a] == tag or group_tags[b] == tag or group_tags[c] == tag) and size:
                break
            group_tags[a] = group_tags[b] = group_tags[c] = tag
            margin = p_dot_p = d_dot_d = _ZERO
            if adv_weight:
                for column in range(dim):
                    p, d = table[user, column], table[positive, column] - table[negative, column]
                    margin += p * d
                    p_dot_p += p * p
                    d_dot_d += d * d
                group[_P_DOT_P, size], group[_D_DOT_D, size] = p_dot_p, d_dot_d
            else:
                for column in range(dim):
                    margin += table[user, column] * (table[positive, column] - table[negative, column])
            margins[index] = group[_MARGIN, size] = margin
            if weights is not None:
                group[_RATE, size] = lr * weights[index]
            size += np.uint64(1)

        # p gains `cross_rate * d`, and the positive item gains `cross_rate * p - d_rate * d`.
        for member in range(_MAX_GROUP_SIZE):
            rate = lr if weights is None else group[_RATE, member]
            group[_SLOPE, member] = slope = compute_negative_sigmoid(group[_MARGIN, member])
            group[_CROSS_RATE, member] = rate * slope
            group[_USER_DECAY, member] = group[_ITEM_DECAY, member] = _ONE - _TWO * rate * reg
        if adv_weight:
            for member in range(_MAX_GROUP_SIZE):
                rate = lr if weights is None else group[_RATE, member]
                margin, slope = group[_MARGIN, member], group[_SLOPE, member]
                p_dot_p, d_dot_d = group[_P_DOT_P, member], group[_D_DOT_D, member]
                # The perturbations turn p into p - p_shift * d, and d into d - d_shift * p.
                p_shift = slope * compute_perturbation_scale(slope * slope * d_dot_d, eps)
                d_shift = _TWO * slope * compute_perturbation_scale(slope * slope * p_dot_p, eps)
                perturbed_margin = margin * (_ONE + p_shift * d_shift) - d_shift * p_dot_p - p_shift * d_dot_d
                adversarial_rate = rate * adv_weight * compute_negative_sigmoid(perturbed_margin)
                group[_CROSS_RATE, member] += adversarial_rate
                group[_USER_DECAY, member] -= adversarial_rate * d_shift
                group[_D_RATE, member] = adversarial_rate * p_shift

        for member in range(size):
            triple = start + member
            if table.size > _MAX_CACHED_FLOATS and triple + _MAX_GROUP_SIZE < triple_count:
                for column in range(0, dim, _FLOATS_PER_CACHE_LINE):
                    for role in range(3):
                        prefetch(table, triples[triple + _MAX_GROUP_SIZE, role], column)
            user_row, positive_row = np.int64(triples[triple, 0]), np.int64(triples[triple, 1])
            negative_row = np.int64(triples[triple, 2])
            cross_rate, d_rate = splat(group, _CROSS_RATE, member), splat(group, _D_RATE, member)
            user_decay, item_decay = splat(group, _USER_DECAY, member), splat(group, _ITEM_DECAY, member)
            for column in range(0, dim, _LANE_COUNT):
                p_vector = load_unaligned(table, user_row, column)
                q_positive = load_unaligned(table, positive_row, column)
                q_negative = load_unaligned(table, negative_row, column)
                d_vector = q_positive - q_negative
                step = multiply_subtract(cross_rate, p_vector, d_rate * d_vector)
                p_vector = multiply_add(cross_rate, d_vector, user_decay * p_vector)
                store_unaligned(table, user_row, column, p_vector)
                store_unaligned(table, positive_row, column, multiply_add(item_decay, q_positive, step))
                store_unaligned(table, negative_row, column, multiply_subtract(item_decay, q_negative, step))
        start += size


@kernel
def add_bpr_gradient(
    rows: Array,
    triples: Array,
    scale: np.float32,
    margins: Array,
    gradient: Array,
    weights: Array | None = None,
    first_index: int = 0,
) -> None:
    """Add `scale` times the gradient of the summed loss to `gradient`, and fill `margins`.

    The weights of `triples` start at `weights[first_index]`.
    """
    dim, block_size = rows.shape[1], _TRIPLES_PER_BLOCK
    # A block's rows are still in cache when the second loop reads them.
    for start in range(0, len(triples), block_size):
        stop = min(start + block_size, len(triples))
        for index in range(start, stop):
            user, positive, negative = triples[index, 0], triples[index, 1], triples[index, 2]
            margin = _ZERO
            for column in range(dim):
                margin += rows[user, column] * (rows[positive, column] - rows[negative, column])
            margins[index] = margin
        for index in range(start, stop):
            if rows.size > _MAX_CACHED_FLOATS and index + block_size < len(triples):
                for column in range(0, dim, _FLOATS_PER_CACHE_LINE):
                    for role in range(3):
                        prefetch(rows, triples[index + block_size, role], column)
                        prefetch(gradient, triples[index + block_size, role], column)
            user, positive, negative = triples[index, 0], triples[index, 1], triples[index, 2]
            slope = scale * compute_negative_sigmoid(margins[index])
            if weights is not None:
                slope *= weights[first_index + index]
            for column in range(dim):
                gradient[user, column] -= slope * (rows[positive, column] - rows[negative, column])
            for column in range(dim):
                gradient[positive, column] -= slope * rows[user, column]
            for column in range(dim):
                gradient[negative, column] += slope * rows[user, column]


@kernel
def perturb_rows(rows: Array, gradient: Array, eps: np.float32) -> None:
    """Move each row a distance of `eps` along its gradient, in place."""
    for row in range(len(rows)):
        squared_norm = _ZERO
        for column in range(rows.shape[1]):
            squared_norm += gradient[row, column] * gradient[row, column]
        scale = compute_perturbation_scale(squared_norm, eps)
        for column in range(rows.shape[1]):
            rows[row, column] += scale * gradient[row, column]


@kernel
def _assign_slots(
    triples: Array, occurrence_counts: Array, slots: Array, slot_rows: Array, slot_triples: Array
) -> int:
    """Assign a slot to each distinct row of a batch, count its occurrences, and return the slot count.

    `slots` maps rows to slots and `slot_rows` slots to rows. `slot_triples` receives `triples` as slots.
    """
    slot_count = 0
    for index in range(len(triples)):
        for member in range(3):
            row = triples[index, member]
            is_new = occurrence_counts[row] == 0
            slot_rows[slot_count] = row  # an unconditional write avoids an unpredictable branch
            slots[row] = slot_count if is_new else slots[row]
            slot_count += is_new
            occurrence_counts[row] += 1
            slot_triples[index, member] = slots[row]
    return slot_count


@kernel
def _update_rows(
    table: Array,
    slot_rows: Array,
    slot_triples: Array,
    occurrence_counts: Array,
    gradient: Array,
    lr: np.float32,
    reg: np.float32,
    accumulators: Array,
    weights: Array | None,
    first_index: int,
) -> None:
    """Add the penalty to each slot's gradient and take its step. Zero `gradient` and `occurrence_counts`."""
    if weights is not None:
        slot_weights = np.zeros(len(slot_rows), np.float32)
        for index in range(len(slot_triples)):
            for member in range(3):
                slot_weights[slot_triples[index, member]] += weights[first_index + index]
    for slot in range(len(slot_rows)):
        row = slot_rows[slot]
        penalty = _TWO * reg * np.float32(occurrence_counts[row])
        if weights is not None:
            penalty = _TWO * reg * slot_weights[slot]
        occurrence_counts[row] = 0
        for column in range(table.shape[1]):
            step = gradient[slot, column] + penalty * table[row, column]
            gradient[slot, column] = _ZERO
            if len(accumulators):
                accumulators[row, column] += step * step
                step /= np.sqrt(accumulators[row, column])
            table[row, column] -= lr * step


@kernel
def run_batch_steps(
    table: Array,
    triples: Array,
    margins: Array,
    lr: np.float32,
    reg: np.float32,
    eps: np.float32,
    adv_weight: np.float32,
    batch_size: int,
    accumulators: Array,
    batch_rows: Array,
    gradient: Array,
    weights: Array | None,
) -> None:
    """Take one step per batch: Adagrad, or plain SGD if `accumulators` is empty.

    `triples` holds complete batches, and `margins` receives each margin before its step. `batch_rows` and
    `gradient` are zeroed scratch tables that are large enough for a batch's distinct rows.
    """
    dim = table.shape[1]
    occurrence_counts, slots = np.zeros(len(table), np.uint32), np.zeros(len(table), np.uint32)
    slot_rows, slot_triples = np.zeros(len(batch_rows) + 1, np.uint32), np.empty((batch_size, 3), np.uint32)
    perturbed_margins = np.empty(batch_size, np.float32)
    for start in range(0, len(triples), batch_size):
        slot_count = _assign_slots(
            triples[start : start + batch_size], occurrence_counts, slots, slot_rows, slot_triples
        )
        for slot in range(slot_count):
            row = slot_rows[slot]
            for column in range(dim):
                batch_rows[slot, column] = table[row, column]
        add_bpr_gradient(
            batch_rows, slot_triples, _ONE, margins[start : start + batch_size], gradient, weights, start
        )
        if adv_weight:
            perturb_rows(batch_rows[:slot_count], gradient, eps)
            add_bpr_gradient(
                batch_rows, slot_triples, adv_weight, perturbed_margins, gradient, weights, start
            )
        _update_rows(
            table,
            slot_rows[:slot_count],
            slot_triples,
            occurrence_counts,
            gradient,
            lr,
            reg,
            accumulators,
            weights,
            start,
        )


@kernel
def run_custom_step(
    table: Array,
    triples: Array,
    triple_gradients: tuple[Array, ...],
    lr: np.float32,
    reg: np.float32,
    accumulators: Array,
    gradient: Array,
    occurrence_counts: Array,
    slots: Array,
    weights: Array | None,
) -> None:
    """Take the step of `run_batch_steps` for one batch, with `triple_gradients` in place of BPR's.

    `occurrence_counts` and `slots` are zeroed uint32 scratch arrays with an element for each row of `table`.
    """
    slot_rows, slot_triples = np.empty(triples.size, np.uint32), np.empty(triples.shape, np.uint32)
    slot_count = _assign_slots(triples, occurrence_counts, slots, slot_rows, slot_triples)
    add_triple_gradients(triple_gradients, slot_triples, _ONE, weights, gradient)
    _update_rows(
        table,
        slot_rows[:slot_count],
        slot_triples,
        occurrence_counts,
        gradient,
        lr,
        reg,
        accumulators,
        weights,
        0,
    )
