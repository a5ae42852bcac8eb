"""What the papers report for their own data, and the choices that the poster leaves open."""

from experiments.analysis_tools.blocks import Table
from jaxchild.config import Config

PUBLISHED = Table(
    "Wang et al. (2023), on SAYCam-S. The Zorro row, RSA and two cloze figures are from the authors' saved "
    "outputs.",
    ("", "unigram", "bigram", "CBOW", "LSTM", "captioning LSTM", "BabyBERTa"),
    [
        ("validation perplexity", "–", "–", "22.20 (pseudo)", "24.80", "22.10", "–"),
        ("cloze % (majority 64.84)", "–", "–", "91.20", "97.95", "97.83", "–"),
        ("robustness set %", "–", "–", "90.35", "97.44", "97.42", "–"),
        ("Zorro %, the paper's protocol", "52.6", "68.4", "64.6", "71.5", "71.9", "86.1"),
        ("RSA with the LSTM, on nouns and verbs", "–", "–", "0.71", "–", "0.82", "–"),
    ],
)
CAVEAT = (
    "These are context, not targets. They come from another child, with another vocabulary (2,350 words), "
    "other tags and so other clozes and pairs. BabyBERTa was trained on AO-CHILDES, the input of many "
    "children."
)
CHOICES = Table(
    "The poster gives the units, the batch, the initial weights, the numbers of examples and updates, and "
    "cross-entropy through time. These choices are ours.",
    ("choice", "the presets"),
    [
        ("activation and output", "tanh, and a softmax; the state starts at zero for each sequence"),
        ("optimiser", "Adam, or Muon for questions; cosine decay; the gradient's norm clipped at 1"),
        (
            "weights kept",
            "those of the epoch with the lowest validation loss, which has no withheld question",
        ),
        ("test items", "set aside by a hash before sampling, so that short ones are tested too"),
        ("grammar", "our rules over 31 of the poster's words, and sentences of at most 11 words"),
        ("word prediction", "all of its sizes"),
        ("the bigram objection", "our templates and word lists"),
    ],
    2,
)


def follows_the_poster(config: Config) -> bool:
    return bool(config.architecture.open_choices)
