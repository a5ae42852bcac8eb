"""One self-contained HTML page for a run, and its figures as PNG and PDF."""

from experiments.report.run_report import REPORT, write_report

__all__ = ["REPORT", "write_report"]
