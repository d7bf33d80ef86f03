"""Resumable batch processing: input discovery, settings, output naming and the settings table."""

from .options import BatchOptions
from .runner import BatchSummary, enhance_files
from .table import JobResult

__all__ = ["BatchOptions", "BatchSummary", "JobResult", "enhance_files"]
