"""From text to lists."""

from collections import Counter, defaultdict

from benchmarks.inputs import DATA, generate_documents
from benchmarks.measure import measure_cli, measure_peer, print_header, print_row
from recsys_spark.ingest.text.analysis import TextAnalyzer
from recsys_spark.ingest.text.words import split_into_words


def measure_against_spark_ml() -> None:
    """`run --model tfidf`, end-to-end process time, compared with the peers"""
    items, directory = DATA / "citeulike-t/items.parquet", DATA / "citeulike-t/random"
    print_header("Input", "Ours", "Memory", "Spark ML", "Its memory", "Ours is faster by")
    cost = measure_cli("run", "--model", "tfidf", "--ratings", directory / "train.parquet", "--items", items)
    peer_cost = measure_peer("spark_tfidf", directory / "train.parquet", items)
    print_row("citeulike-t/random", *cost.cells, *peer_cost.cells, f"{peer_cost.seconds / cost.seconds:.2f}")


def measure_growth() -> None:
    """`run --model tfidf` on generated documents, for 5,000 readers"""
    print_header("Documents", "Time", "Memory")
    for count in (50_000, 500_000):
        ratings, items = generate_documents(count)
        print_row(f"{count:,}", *measure_cli("run", "--model", "tfidf", "--ratings", ratings, "--items", items).cells)


def measure_hungarian() -> None:
    """how often two different forms of one lemma get one term"""
    forms = defaultdict(set)
    for line in (DATA / "hungarian/sentences.tsv").read_text().splitlines()[1:]:
        _, text, lemmas = line.split("\t")
        words, lemma_words = split_into_words(text), split_into_words(lemmas)
        if len(words) == len(lemma_words):
            for word, lemma in zip(words, lemma_words, strict=True):
                forms[lemma].add(word)
    pairs = sum(len(words) * (len(words) - 1) for words in forms.values()) // 2
    print_header("`language`", "Pairs of forms", "That meet")
    for language in ("none", "hungarian"):
        stem_words = TextAnalyzer(language).stem_words
        sizes = [size for lemma_forms in forms.values() for size in Counter(stem_words(list(lemma_forms))).values()]
        print_row(language, f"{pairs:,}", f"{sum(size * (size - 1) for size in sizes) / 2 / pairs:.1%}")


PARTS = [measure_against_spark_ml, measure_growth, measure_hungarian]
