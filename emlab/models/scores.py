"""The log-likelihood of each sequence by itself."""

import numpy as np

from emlab.chain.logspace import row_max
from emlab.compute.arrays import Floats
from emlab.models.inference import Inference
from emlab.models.prepared import Prepared


def scores_by_sequence(model: Inference, prepared: Prepared) -> Floats:
    """Each is times any weight. A mixture that was given no sequences has one for each row."""
    by_row, data = _by_row(model, prepared.without("weights")), prepared.data
    if prepared.weights is not None:
        weights = prepared.by_row(prepared.weights)
        by_row = np.where(weights > 0, by_row, 0.0) * weights
    if not prepared.has_neighbours and data.n_sequences == 1:
        return np.asarray(data.present(by_row, fill=0.0))
    sequences = np.repeat(np.arange(data.n_sequences), data.lengths)
    return np.bincount(sequences, by_row, data.n_sequences).astype(np.float64)


def _by_row(model: Inference, data: Prepared) -> Floats:
    """log P(o_t | the rows before it). The fast filter has that, unless the chain has ends."""
    is_plain = data.has_neighbours and model.chain(data).ends is None
    if is_plain and (found := model.fast_filter(data)):
        return row_max(data.log_density(model.emission)) - np.log(found[1][:, 0])
    return model.lattice(data).log_scales
