"""The figures that Wang, Vong, Kim and Lake (2023) report for SAYCam's child S."""

from experiments.report.page import Table

WANG = "Wang, Vong, Kim and Lake (2023), Finding Structure in One Child's Linguistic Experience"
FRANK = "Frank et al., Question Formation, Neural Networks and the Poverty of the Stimulus"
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
