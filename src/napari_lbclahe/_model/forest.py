"""Regression forests stored as flat arrays, so that prediction does not need scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.jit import jit_kernel

LEAF = -1
# No trained forest comes near this magnitude, and below it no prediction can overflow.
_MAX_MAGNITUDE = np.float32(1e30)

# The dtype and number of dimensions of each attribute of `Forest`.
_ARRAY_SPECS = {
    "roots": (np.int32, 1),
    "feature": (np.int16, 1),
    "threshold": (np.float32, 1),
    "target": (np.int32, 1),
    "leaves": (np.float32, 2),
    "basis": (np.float64, 2),
    "linear": (np.float64, 2),
    "offset": (np.float64, 1),
}


@dataclass(frozen=True, eq=False)
class Forest:
    """Concatenated regression trees, each in depth-first order and starting at a node in `roots`.

    A split sends inputs with ``inputs[feature] <= threshold`` to the next node, and the others to
    node `target`. In a leaf, `feature` is `LEAF` and `target` is a row of `leaves`.

    The prediction is ``mean leaf @ basis + inputs @ linear + offset``. The low-rank `basis` lets a
    leaf encode a whole score surface in a few coefficients, and `linear` models trends that trees
    could only approximate in steps.
    """

    roots: NDArray[np.int32]
    feature: NDArray[np.int16]
    threshold: NDArray[np.float32]
    target: NDArray[np.int32]
    leaves: NDArray[np.float32]
    basis: NDArray[np.float64]
    linear: NDArray[np.float64]
    offset: NDArray[np.float64]

    def __post_init__(self) -> None:
        # The arrays may come from an untrusted file, and the kernel does no bounds checking.
        for name, (dtype, ndim) in _ARRAY_SPECS.items():
            object.__setattr__(self, name, _convert_array(name, getattr(self, name), dtype, ndim))
        self._check_sizes()
        self._check_indices()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Forest:
        """Build a forest from arrays that are keyed by attribute name."""
        return cls(**arrays)

    def predict(self, inputs: ArrayLike) -> NDArray[np.float64]:
        """Map (samples, inputs) to (samples, outputs)."""
        rows = np.array(inputs, dtype=np.float32, order="C")
        if rows.ndim != 2 or rows.shape[1] != len(self.linear):
            raise ValueError(
                f"inputs must have rows of {len(self.linear)} features; got shape {rows.shape}."
            )
        outputs = np.empty((len(rows), len(self.offset)))
        trees = self.roots, self.feature, self.threshold, self.target
        _predict_rows(rows, *trees, self.leaves, self.basis, self.linear, self.offset, outputs)
        return outputs

    def _check_sizes(self) -> None:
        if not (
            len(self.feature) == len(self.threshold) == len(self.target) >= len(self.roots)
            and self.leaves.shape[1] == len(self.basis)
            and self.basis.shape[1] == self.linear.shape[1] == len(self.offset)
        ):
            shapes = {name: getattr(self, name).shape for name in _ARRAY_SPECS}
            raise ValueError(f"the forest's array shapes are inconsistent: {shapes}")

    def _check_indices(self) -> None:
        starts = self.roots.astype(np.int64)
        sizes = np.diff(starts, append=len(self.feature))
        if starts[0] != 0 or sizes.min() < 1:
            raise ValueError("the forest's roots are out of order or out of bounds")
        if self.feature.min() < LEAF or self.feature.max() >= len(self.linear):
            raise ValueError(
                f"the forest's feature indices must be in [{LEAF}, {len(self.linear)}); "
                f"got {self.feature.min()} to {self.feature.max()}"
            )
        # Every target lies ahead and within the same tree, so traversal always terminates.
        is_leaf = self.feature == LEAF
        min_target = np.where(is_leaf, 0, np.arange(len(is_leaf)) + 2)
        target_stop = np.where(is_leaf, len(self.leaves), np.repeat(starts + sizes, sizes))
        if np.any((self.target < min_target) | (self.target >= target_stop)):
            raise ValueError("a node's target index loops back or is out of bounds")


def _convert_array(name: str, array: NDArray[Any], dtype: type, ndim: int) -> NDArray[Any]:
    """Validate `array`, and return a C-contiguous copy with the given `dtype`."""
    if not np.can_cast(array.dtype, dtype) or array.ndim != ndim or array.size == 0:
        raise ValueError(
            f"the forest's {name} must be a non-empty {ndim}D {np.dtype(dtype)} array; "
            f"got {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind == "f" and not np.all(np.abs(array) <= _MAX_MAGNITUDE):
        raise ValueError(f"the forest's {name} array is not finite or exceeds {_MAX_MAGNITUDE:g}")
    return np.array(array, dtype=dtype, order="C")


@jit_kernel
def _predict_rows(
    rows: NDArray[np.float32],
    roots: NDArray[np.int32],
    feature: NDArray[np.int16],
    threshold: NDArray[np.float32],
    target: NDArray[np.int32],
    leaves: NDArray[np.float32],
    basis: NDArray[np.float64],
    linear: NDArray[np.float64],
    offset: NDArray[np.float64],
    outputs: NDArray[np.float64],
) -> None:
    """The trees advance in lockstep and without branches, so that memory latencies overlap."""
    nodes = np.empty(len(roots), np.uint32)
    for row in range(rows.shape[0]):
        for tree in range(len(roots)):
            nodes[tree] = roots[tree]
        any_active = True
        while any_active:
            any_active = False
            for tree in range(len(roots)):
                node = nodes[tree]
                is_split = feature[node] != LEAF
                is_right = not rows[row, np.uint32(feature[node] * is_split)] <= threshold[node]
                nodes[tree] = node + is_split * (1 + is_right * (target[node] - node - 1))
                any_active |= is_split
        result = outputs[row]
        for output in range(len(result)):
            result[output] = offset[output]
        for component in range(len(basis)):
            total = 0.0
            for node in nodes:
                total += leaves[target[node], component]
            for output in range(len(result)):
                result[output] += total / len(roots) * basis[component, output]
        for index in range(len(linear)):
            for output in range(len(result)):
                result[output] += rows[row, index] * linear[index, output]
