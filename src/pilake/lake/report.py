"""What a step did: the figures that are printed after a run and left in the lake for the Lake page."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from pilake.tax_ids import with_cpfs_masked

log = logging.getLogger("pilake")
MAX_WARNINGS = 50


@dataclass(frozen=True)
class CheckResult:
    name: str
    on_fail: str
    failed: int


@dataclass
class Report:
    """Counts and warnings for one table. It never holds a value from a row."""

    table: str
    read: int = 0
    written: int = 0
    rejected: int = 0
    rescued: int = 0
    seconds: float = 0.0
    changed: bool = False
    skipped: str = ""  # Why the table was left alone, if it was.
    counts: dict[str, int] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    on_progress: Callable[[float, float | None], None] | None = field(default=None, repr=False, compare=False)
    personal: bool = field(default=False, repr=False, compare=False)  # The table draws on personal data.

    def __str__(self) -> str:
        if self.skipped:
            return f"{self.table} is unchanged, and was skipped: {self.skipped}"
        figures = [f"{getattr(self, name):,} {name}" for name in ("read", "written", "rejected", "rescued")]
        figures += [f"{name}: {count:,}" for name, count in self.counts.items()]
        figures += [f"check {check.name} failed: {check.failed:,}" for check in self.checks if check.failed]
        return f"{self.table}{'' if self.changed else ' is unchanged'}: {', '.join(figures)} ({self.seconds:.1f} s)"

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a figure of this step's own, such as `documents` or `rows withheld`."""
        self.counts[name] = self.counts.get(name, 0) + amount

    def warn(self, message: str) -> None:
        message = with_cpfs_masked(message) if self.personal else message
        if message not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(message)
            log.warning("%s: %s", self.table, message)

    def progress(self, done: float, total: float | None = None) -> None:
        """Move the progress bar. The unit is the caller's own."""
        if self.on_progress:
            self.on_progress(done, total)
