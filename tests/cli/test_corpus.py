from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from jaxmoments.cli.corpus import read_corpus, read_words
from jaxmoments.cli.options import InputError, Source

BAGS = [{"goal": 2, "café": 1}, {"vote": 1, "café": 1, "don't": 1}, {"goal": 1, "vote": 1}]
LINES = ["Goal, goal! Café", "“Vote” - cafe\u0301 don't", "goal vote."]
WORDS = ["goal", "café", "vote", "don't"]
COUNTS = [[bag.get(word, 0) for word in WORDS] for bag in BAGS]


def read_bags(name, content=None, vocabulary=None, **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    corpus = read_corpus(Source(Path(name), **options))
    counts, words = corpus.counts, read_words(corpus, vocabulary)
    return [{word: n for word, n in zip(words, row, strict=True) if n} for row in counts.toarray()]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("lines.txt", "\n".join(LINES), {}),
        ("lines", "\r\n\r\n".join(LINES).encode("utf-16"), {}),
        ("labelled.tsv", "".join(f"{line}\ttrain\tnews\n" for line in LINES), {}),
        ("named.csv", "id,Text\n" + "".join(f'7,"{line}"\n' for line in LINES), {}),
        ("named.csv", "id;Text\n" + "".join(f"7;{line}\n" for line in LINES), {"columns": ["text"]}),
        ("titled.csv", "Three notes,\n,\nid,text\n" + "".join(f'7,"{line}"\n' for line in LINES), {}),
        ("counts.csv", "\n".join(",".join(map(str, row)) for row in [WORDS, *COUNTS]), {}),
        ("counts.txt", "# " + "\n".join(" ".join(map(str, row)) for row in [WORDS, *COUNTS]), {}),
        ("counts.csv", "\n".join(",".join(map(str, ["a doc", *row, "news"])) for row in [WORDS, *COUNTS]), {}),
        ("series.csv", ",0\n" + "".join(f'{i},"{line}"\n' for i, line in enumerate(LINES)), {}),
        ("survey.csv", "Doc ID,Review text\n" + "".join(f'7,"{line}"\n' for line in LINES), {}),
        ("survey.csv", "My three notes\n\nText\n" + "".join(f'"{line}"\n' for line in LINES), {}),
        ("alone.tsv", "\n".join(LINES), {}),
        ("curly.txt", "\n".join(LINES).replace("'", "’"), {}),
    ],
)
def test_forms(name, content, options):
    assert read_bags(name, content, **options) == BAGS


def test_matrix_market(directory):
    scipy.io.mmwrite("counts.mtx", scipy.sparse.coo_array(np.array(COUNTS)))
    (vocabulary := directory / "words.txt").write_text("\n".join(WORDS), "utf-8")
    assert read_bags("counts.mtx", vocabulary=vocabulary) == BAGS
    vocabulary.write_text("goal\n")
    with pytest.raises(InputError, match="--vocabulary lists 1 words"):
        read_bags("counts.mtx", vocabulary=vocabulary)


def test_detected_encoding_is_reported(directory):
    (directory / "lines.txt").write_bytes("the naïve größe café straße\nstraße größe naïve the bank\n".encode("cp1252"))
    source = Source(directory / "lines.txt")
    assert read_corpus(source).words[:4] == ["the", "naïve", "größe", "café"]
    assert source.notes[0].startswith("The encoding is taken as")


def test_header_option_skips_title(directory):
    (directory / "lines.txt").write_text("Our notes\n\n" + "\n".join(LINES), "utf-8")
    assert read_bags("lines.txt", header=1) == BAGS


def test_documents_keep_their_rows(directory):
    (directory / "lines.txt").write_text("a b\n\n...\nb c\n")
    source = Source(directory / "lines.txt")
    assert read_corpus(source).rows.tolist() == [1, 4]
    assert source.notes == ["Rows skipped as a title, header, comment or empty: 2, 3.", "Read 2 rows of text."]


BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", "", "no words"),
        ("empty.csv", "", "no words"),
        ("ragged.tsv", "a b\tx\nc d\te f\tx\n", "Row 1 does not have 3 cells"),
        ("share.txt", BANNER + "2 3 2\n1 1 2\n2 3 0.5\n", "0.5 is not a count"),
        ("cut.mtx", BANNER.replace("real", "integer") + "2 3 1\n1 1 2.5\n", "2.5 is not a count"),
        ("comma.mtx", BANNER + "2 3 1\n1 1 2,5\n", "'1 1 2,5' is not an entry"),
        ("spaced.mtx", BANNER + "% A remark\n2 3 1\n1 1 2 500", "'1 1 2 500' is not an entry"),
        ("joined.mtx", BANNER + "2 3 1\n1 2.3\n", "Matrix Market"),
        ("dittos.tsv", '"a b\tx\nc d"\tx\n', "quotation mark"),
        ("short.mtx", BANNER + "2 3 2\n1 1 2\n", "cannot be read as Matrix Market"),
        ("vast.mtx", BANNER + "2000000000 3 1\n1 1 2\n", "declares"),
        ("bare.mtx", "1 1 2\n", "cannot be read as Matrix Market"),
    ],
)
def test_invalid_corpus_raises(name, content, message):
    with pytest.raises(InputError, match=message):
        read_bags(name, content)
