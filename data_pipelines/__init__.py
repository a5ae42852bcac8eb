"""From transcripts to a prepared corpus, and from videos or images to its features."""

from data_pipelines.opening import open_corpus, open_features
from data_pipelines.public import public_credit, public_data
from data_pipelines.srn import generate_corpus, open_task
from data_pipelines.summary import summary_text
from jaxchild.data.tokenizer import paper_tokenizer, tokenizer_for

__all__ = [
    "generate_corpus",
    "open_corpus",
    "open_features",
    "open_task",
    "paper_tokenizer",
    "public_credit",
    "public_data",
    "summary_text",
    "tokenizer_for",
]
