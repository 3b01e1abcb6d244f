"""The sizes and times at which daskpca changes its way of working.

None changes an explained variance that ``tol`` covers by more than that. Some do change what is
only estimated: imputed values, a bootstrap's intervals, MCA's fractions, and the points of a plot.
Tests lower them, to reach the paths of large jobs with small data.
"""

import math
from dataclasses import dataclass

MIB = 2**20


@dataclass(slots=True)
class Thresholds:
    """The thresholds. The whole process shares the one instance, ``thresholds``."""

    # Parts of a matrix
    strip_bytes: int = 16 * MIB
    """Stored chunks are joined along the samples until a strip of all features is this large."""
    most_strip_bytes: float = math.inf
    """A larger strip is read in slices, however much memory there is."""
    most_block_bytes: int = 128 * MIB
    """The largest block of lines that an exchange turns at once."""
    most_tile_rows: int = 2**19
    threaded_values: int = 2**21
    """A smaller array in memory is not split, because threads would cost more than they gain."""

    # Tasks. They stay short, so that the bar moves and a lost worker costs little.
    task_bytes: int = 256 * MIB
    task_chunks: int = 256
    waiting_bytes: int = 32 * MIB
    """How much input may wait for one task, where Dask's tasks make its chunks."""
    graph_bytes: int = MIB // 2
    """A larger operand goes to the workers directly, and not inside the graph."""

    # Fetching from a distant store
    request_bytes: int = 8 * MIB
    """The chunks of one file share a request until that is this large."""
    ahead_bytes: int = 128 * MIB
    """How much each thread fetches before it needs it, where there is memory for that."""

    # Solvers. Up to the ``few_`` sizes, a direct solver is affordable.
    few_features: int = 4096
    few_features_on_gpu: int = 16384
    few_on_one_side: int = 1024
    few_samples: int = 2048
    """MCA is solved directly up to this many samples, or ``few_on_one_side`` features."""
    small_factor_values: int = 2**22
    float32_values: float = 2e7
    """From this many values, products are made in float32 where that suffices."""
    compiled_multiplications: float = 1e8
    """A sparse product of this many multiplications is worth the time that numba takes to load."""
    least_patience: int = 10
    """An iteration that ``auto`` chose gets this many passes, as long as it expects to end soon."""
    basis_bytes: int = 400 * MIB
    """Lanczos restarts when its basis is this large."""

    filled_in_float32_values: float = 2e6
    """From this many values, EM fills gaps in float32 where that suffices."""
    rows_with_kept_coordinates: int = 2**14
    """Up to so many samples, or as many as features, EM keeps their coordinates between passes."""

    resampled_rows: int = 50_000
    """A bootstrap draws from at most this many samples, and scales their spread to all."""

    # Memory
    interpreter_bytes: float = 280e6
    """The memory of Python with the libraries loaded."""
    import_bytes: float = 20e6
    """The memory of the further libraries that a process loads for its first job."""
    most_kept_bytes: float = math.inf
    """A larger matrix is not kept at all."""
    reserved_share: float = 0.1
    """Nothing more is kept once less than this share of the machine's memory is free."""
    kept_for_scores_bytes: int = 256 * MIB
    """Data that is kept only to be read once more goes to disk beyond this."""
    unreturned_bytes: float = 96e6
    """How much of the memory that one thread has freed the allocator may hold on to."""

    # Waiting
    slow_seconds: float = 2.0
    """A progress bar appears after this long."""
    retry_seconds: float = 0.1
    """The wait before a read is tried again. Each further wait is five times as long."""
    stall_seconds: float = 15.0
    """A web server's reply that is silent for so long is asked for again."""
    connect_seconds: float = 5.0
    idle_seconds: float = 1.0
    """A worker that has had no task for so long gives back the memory that its tasks freed."""
    patience_seconds: float = 60.0
    """How long to wait for a silent scheduler, or a task that is stuck in a read or a write."""

    # Checkpoints
    checkpoint_seconds: tuple[float, float] = (1.5, 15.0)
    """The time between a checkpoint's writes: at first, and at the most."""
    unwritten_bytes: int = 64 * MIB
    """Finished passes wait for the next write, until they hold this much."""

    # Plots
    plotted_samples: int = 50_000
    plotted_pixels: int = 8_000_000
    """A larger map is thinned to some of its rows and columns, and a map of scores more so."""


thresholds = Thresholds()
