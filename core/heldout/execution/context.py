"""The seed, workers and checkpoints of one run."""

from pathlib import Path
from typing import Self

import attrs

from heldout.execution.checkpoints import Checkpoints
from heldout.execution.cluster import ClusterStore
from heldout.execution.seeds import check_seed, derive_learner_seed
from heldout.execution.workers import resolve_worker_count


@attrs.frozen
class RunContext:
    """The settings that every stage of a run shares."""

    seed: int
    worker_count: int
    checkpoints: Checkpoints
    cluster_store: ClusterStore = attrs.field(factory=ClusterStore.start_run, init=False)

    @classmethod
    def create(cls, seed: int, n_jobs: int, output_directory: Path | None = None) -> Self:
        """Validate the user's `seed` and `n_jobs`."""
        check_seed(seed)
        return cls(seed, resolve_worker_count(n_jobs), Checkpoints(output_directory))

    @property
    def learner_seed(self) -> int:
        return derive_learner_seed(self.seed)
