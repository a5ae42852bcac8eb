import numpy as np

from data_pipelines import open_features
from data_pipelines.demo import demo_corpus


def test_the_demo_is_labelled_synthetic_and_its_features_show_held_out_nouns():
    corpus = demo_corpus()
    features = open_features(None, corpus)
    assert features.encoder["synthetic"] is True
    nouns = [[w for w, tag in zip(u.tokens, u.tags, strict=True) if tag == "noun"] for u in corpus.utterances]
    chosen = [number for number, words in enumerate(nouns) if len(words) == 1]
    words = np.array([nouns[number][0] for number in chosen])
    known = np.array([corpus.utterances[number].split == "train" for number in chosen])
    vectors = features.vectors[features.spans[chosen, 0], 0].astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = words[known][(vectors[~known] @ vectors[known].T).argmax(axis=1)]
    assert np.mean(nearest == words[~known]) > 0.8  # of 96 words
