"""Array aliases used across the package."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
# Row numbers and group labels, as the engine takes them.
Codes: TypeAlias = NDArray[np.uint32]
