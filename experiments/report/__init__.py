"""One self-contained HTML page, made of the analyses' sections, and its figures as PNG and PDF."""

from jaxchild.runs.folder import REPORT

__all__ = ["REPORT"]
