"""Forward-backward on one segment, in scaled probabilities: the kernel that Python calls."""

from typing import NamedTuple

import numpy as np

from emlab.chain.backward import Sums, sweep_backward
from emlab.chain.forward import GAVE_UP, log_likelihood_in, sweep_forward
from emlab.chain.operators import Moves, Operator
from emlab.chain.segments import Loaded
from emlab.chain.stitch import HIGH, LOW, Ends, leave_unsolved
from emlab.chain.tables import COUNT, FORWARD, Tables, compiled_tables_in, table_rows, tables_in
from emlab.chain.work import WORK_ARRAYS, Work, work_in, work_memory
from emlab.compute.arrays import Floats, reused, scratch
from emlab.compute.jit import inline, kernel, kernel_size, specialised
from emlab.compute.lanes import LANES, highest, load, lowest, store
from emlab.compute.processor import flush_subnormals, restore_subnormals, sized_vectors

# How a call ends.
SOLVED = 0
UNFINISHED = 1  # It gave up on a guess, or only the past was wanted. `stitch` will call again.
LOST = 2  # Invented paths may matter, in the columns that the table `lost` marks.

# The log-likelihood, the least P(state | the data before), the largest normaliser, and the ending.
Outcome = tuple[float, float, float, int]

_STRETCH = 63 * LANES  # Columns whose moves are counted together. An odd number of cache lines.
# For the stages that count nothing, by the number of axes of the operator's weights.
_NO_SUMS = {n: Sums(np.empty(0), np.empty((0,) * n), np.empty((0, _STRETCH))) for n in (1, 2)}


class Workspace(NamedTuple):
    """A thread's scratch memory for one segment."""

    memory: Floats
    tables: Tables  # The parts of `memory`.
    vectors: Floats  # For `Work`.
    arrivals: Floats  # For `Sums`.


@reused
def workspace(n_states: int, width: int) -> Workspace:
    memory = scratch("tables", table_rows(n_states), width)
    arrivals = scratch("arrivals", n_states, _STRETCH)
    return Workspace(memory, tables_in(memory), work_memory(n_states), arrivals)


def run(
    stage: int,
    floor: float,
    moves: Moves,
    loaded: Loaded,
    ends: Ends,
    space: Workspace,
    n_rows: int,
) -> tuple[Outcome, Floats, Floats]:
    """Fill the tables of one segment of data with `n_rows` in all. COUNT also gives Σγ_1 and Σξ."""
    n_states, operator = len(space.arrivals), moves.backward
    if stage == COUNT:
        sums = Sums(np.empty(n_states), np.empty(operator.weights.shape), space.arrivals)
    else:
        sums = _NO_SUMS[operator.weights.ndim]
    size = kernel_size(n_states, n_rows)
    outcome = solve(
        type(operator),
        size,
        stage,
        floor,
        moves.forward,
        operator,
        loaded,
        ends,
        space.memory,
        space.vectors,
        sums,
    )
    return outcome, sums.starts, sums.pairs


@specialised
@kernel
def solve(
    size: int,
    stage: int,
    floor: float,
    forward: Operator,
    backward: Operator,
    loaded: Loaded,
    ends: Ends,
    memory: Floats,
    spare: Floats,
    sums: Sums,
) -> Outcome:
    """Compiled anew for each `size`. The work is in `_solve`, which Numba analyses only once."""
    work = work_in(sized_vectors(spare, WORK_ARRAYS, size))
    before = flush_subnormals()
    outcome = _solve(stage, floor, forward, backward, loaded, ends, memory, work, sums)
    restore_subnormals(before)
    return outcome


@inline
def _solve(
    stage: int,
    floor: float,
    forward: Operator,
    backward: Operator,
    loaded: Loaded,
    ends: Ends,
    memory: Floats,
    work: Work,
    sums: Sums,
) -> Outcome:
    tables, ending = compiled_tables_in(memory), SOLVED
    forgetting, least = sweep_forward(forward, floor, loaded, ends, tables, work)
    for k in range(len(tables.alpha)):  # The filter at both edges, for the neighbours to compare.
        ends.past[LOW, k] = tables.alpha[k, ends.low] * tables.normaliser[0, ends.low]
        ends.past[HIGH, k] = tables.alpha[k, ends.high] * tables.normaliser[0, ends.high]
    last = loaded.weight.shape[1] - LANES
    for k in range(len(ends.lanes)):
        store(ends.lanes, k, 0, load(tables.alpha, k, last) * load(tables.normaliser, 0, last))
    log_likelihood, largest = log_likelihood_in(tables, loaded.weight)
    if forgetting == GAVE_UP:
        leave_unsolved(ends.past)
    if forgetting == GAVE_UP or ends.past_only:
        leave_unsolved(ends.future)
        ending = UNFINISHED
    elif stage > FORWARD:
        lost = sweep_backward(stage, backward, loaded, ends, tables, work, sums, forgetting)
        ending = LOST if lost else SOLVED
    return log_likelihood, lowest(least), highest(largest), ending
