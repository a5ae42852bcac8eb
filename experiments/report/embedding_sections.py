"""The report's section on embeddings."""

from experiments.analysis.summary import number, p_value
from experiments.analysis.tidy import grouped, mean_and_sd, where
from experiments.report.page import Block, Section, Table
from experiments.report.sections import Show, Tables

# What each word set shows, and the paper's figures of its clusters and of its heatmap.
_SETS = {
    "nouns_and_verbs": ("nouns and verbs", "Figures 8 and 10", " (the paper's Figures 17 to 19)"),
    "word_classes": ("four word classes", "Figures 12 to 14", " (the paper's Figures 20 to 22)"),
    "semantic": ("nouns by meaning", "Figures 9 and 11", ""),
}


def embeddings_section(tables: Tables, show: Show) -> Section:
    blocks: list[Block] = []
    scores = grouped(tables["cluster_scores"], "set")
    if scores:
        blocks += [
            "Each set holds the corpus's commonest words of its kinds. The cluster score is the mean "
            "silhouette by cosine distance: above zero, words lie nearer their own kind than the nearest "
            "other kind. It is set against 999 shuffles of the labels, so 0.001 is the smallest p. Trust "
            "it over the pictures: t-SNE can show clumps in noise, and the distances between its clumps "
            "mean little.",
            _score_table(tables),
        ]
    for name in scores:
        subject, clusters, heatmaps = _SETS[name]
        blocks.append(show(f"clusters-{name}", f"Input embeddings of {subject} (the paper's {clusters})."))
        if name == "semantic":
            blocks.append(show("animacy", "The same map, coloured by rated animacy (the paper's Figure 15)."))
        blocks.append(show(f"heatmap-{name}", f"Cosine similarities of {subject}{heatmaps}."))
    if tables["neighbours"]:
        seed = tables["neighbours"][0]["seed"]
        rows = [
            [word, *(f"{row['neighbour']} {row['cosine']:.2f}" for row in nearest)]
            for word, nearest in grouped(where(tables["neighbours"], seed=seed), "word").items()
        ]
        header = ["word", *map(str, range(1, len(rows[0])))]
        blocks.append(Table(f"Nearest neighbours by cosine, seed {seed}.", header, rows, 6, folded=True))
    return Section("Embeddings", blocks)


def _score_table(tables: Tables) -> Table:
    agreement = {row["set"]: row["rsa"] for row in tables["seed_agreement"]}
    rows = [
        [
            name.replace("_", " "),
            str(seeds[0]["words"]),
            str(seeds[0]["labels"]),
            *(mean_and_sd(seeds, column, 3, 1) for column in ("silhouette", "shuffled_mean", "shuffled_95")),
            p_value(max(row["p"] for row in seeds)),
            number(agreement[name]),
        ]
        for name, seeds in grouped(tables["cluster_scores"], "set").items()
    ]
    header = ["word set", "words", "kinds", "cluster score", "shuffled: mean", "shuffled: 95th percentile"]
    return Table(
        "Is there structure? Means over seeds (SD).", [*header, "largest p", "RSA between seeds"], rows
    )
