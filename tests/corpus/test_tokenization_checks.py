import io
import itertools
import json
import pickle
import random
import re
import uuid

import numpy as np
import pandas as pd
import pytest

from fastcbow import Corpus, Vectors

LANGUAGES = {
    "Chinese": "我们 今天 喜欢 图书馆 读书 公园 散步 天气 朋友 苹果",
    "Japanese": "私 は 猫 が 好き です 今日 学校 に 行きます",
    "Thai": "ฉัน ชอบ กิน ข้าว วันนี้ อากาศ ดี มาก โรงเรียน เพื่อน",
    "Lao": "ຂ້ອຍ ມັກ ກິນ ເຂົ້າ ມື້ນີ້ ອາກາດ ດີ ຫຼາຍ ໂຮງຮຽນ ໝູ່",
    "Khmer": "ខ្ញុំ ចូលចិត្ត ញ៉ាំ បាយ ថ្ងៃនេះ ល្អ ណាស់ សាលា មិត្ត ផ្ទះ",
}
MODULES = {"re": re, "json": json}
PRODUCTS = [f"p{number}" for number in range(30)]
ENGLISH = "the a cat dog sat ran on under mat tree".split()


def sample_sentences(words, count=200, sizes=(2, 6)):
    rng = random.Random(0)
    return [rng.choices(words, k=rng.randint(*sizes)) for _ in range(count)]


def open_lines(lines):
    return io.StringIO("\n".join(lines))


def get_error_message(source, **options):
    with pytest.raises(ValueError) as caught:
        Corpus(source, **options)
    return str(caught.value)


def parse_suggested_tokenizer(message):
    """The first tokenizer that a message offers."""
    return eval(re.search(r'tokenizer=("\w+"|lambda .*?\)(?=\)(\. |, or \[)))', message)[1], MODULES)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("repeats", [1, 50])
def test_clauses_are_rejected_and_their_words_are_not(assert_corpus_equals, language, repeats):
    clauses = sample_sentences(LANGUAGES[language].split(), 200 // repeats, (5, 8)) * repeats
    joined = list(map("".join, clauses))
    lines = [f"{a} {b}" for a, b in zip(joined[::2], joined[1::2], strict=True)]
    messages = [
        get_error_message(open_lines(lines)),
        get_error_message(lines, tokenizer="words"),
        get_error_message(lines),
    ]
    for message in messages + [get_error_message(map(str.split, lines)) for _ in range(repeats == 1)]:
        assert f"are {language} that is not split" in message
        assert ("jieba" in message) == (language == "Chinese")
    assert 'pass tokenizer="whitespace"' in messages[0]
    assert_corpus_equals(Corpus(open_lines(lines), tokenizer="whitespace"), map(str.split, lines))
    for source in (open_lines(map(" ".join, clauses)), clauses):
        assert_corpus_equals(Corpus(source), clauses)


@pytest.mark.parametrize("delimiter", [",", ";", "|", ", ", "、"])
@pytest.mark.parametrize("sizes", [(1, 4), (3, 3), (2, 2)])
@pytest.mark.parametrize("form", [list, pd.Series, open_lines])
def test_cells_are_rejected_with_a_call_that_splits_them(assert_corpus_equals, delimiter, sizes, form):
    baskets = sample_sentences(PRODUCTS, sizes=sizes)
    cells = list(map(delimiter.join, baskets))
    message = get_error_message(form(cells))
    assert f"joined by {delimiter[0]!r}" in message or (" " in delimiter and "spaces" in message)
    assert_corpus_equals(Corpus(form(cells), tokenizer=parse_suggested_tokenizer(message)), baskets)


@pytest.mark.parametrize("form", [list, open_lines])
def test_cells_of_names_are_split_only_between_the_names(assert_corpus_equals, form):
    baskets = sample_sentences(["whole milk", "yogurt", "rolls/buns", "soda", "root vegetables", "t-shirt"])
    cells = list(map(",".join, baskets))
    message = get_error_message(form(cells))
    assert_corpus_equals(Corpus(form(cells), tokenizer=parse_suggested_tokenizer(message)), baskets)
    assert form is list or 'pass tokenizer="words"' in message


@pytest.mark.parametrize("tokenizer", [None, "words", "jieba"])
@pytest.mark.parametrize(
    "template", ["<page><text>{}</text></page>", "<p class='x'>\n{}\n</p>", '<doc id="1">\n{}\n</doc>']
)
@pytest.mark.parametrize("length", [5, 100])
def test_markup_is_rejected_with_a_call_that_drops_it(
    assert_corpus_equals, write_file, tokenizer, template, length
):
    sentences = sample_sentences(ENGLISH, 50, (length, length))
    path = write_file("\n".join(template.format(" ".join(words)) for words in sentences), "dump.xml")
    message = get_error_message(path, tokenizer=tokenizer)
    assert "dump.xml: the tokens hold XML or HTML tags" in message
    assert_corpus_equals(Corpus(path, tokenizer=parse_suggested_tokenizer(message)), sentences)
    assert len(Corpus(path, tokenizer="whitespace")) == len(path.read_text().split())


@pytest.mark.parametrize(
    "templates",
    [
        ["{}"] * 9 + ['{} <a href="http://t.co/a">link</a> &amp;'],
        ['<doc id="1" url="https://example.org/?curid=1" title="A cat">', "{}", "{}", "</doc>"],
        ["<S> {} </S>"],
        ["{0} <e1>cat</e1> {0} <e2>dog</e2>"],
    ],
    ids=["tweets", "wikiextractor", "markers", "entities"],
)
def test_prose_with_some_tags_is_read(assert_corpus_equals, templates):
    sentences = sample_sentences(ENGLISH, sizes=(12, 20))
    lines = [form.format(" ".join(words)) for form, words in zip(itertools.cycle(templates), sentences)]
    for source in (open_lines(lines), map(str.split, lines)):
        assert_corpus_equals(Corpus(source), map(str.split, lines))


@pytest.mark.parametrize(
    "text",
    [
        "Hello, world! Yes, no, maybe.",
        "我们 在 中华人民共和国 读书 中国科学院 的 " * 9,
        "▁アプリケーション ▁を ▁コンピューター ▁で ▁使う " * 9,
        "བོད་ སྐད་ཡིག་ སློབ་གྲྭ་ཆེན་མོ་ ཡིན " * 20,
    ],
    ids=["commas", "chinese", "pieces", "tibetan"],
)
def test_split_text_is_read(assert_corpus_equals, text):
    for source in (text.split(), open_lines([text])):
        assert_corpus_equals(Corpus(source), [text.split()])


@pytest.mark.parametrize("delimiter", [">", "->", "/", ":", "+"])
@pytest.mark.parametrize("form", [list, open_lines])
def test_steps_are_rejected_with_a_call_that_splits_them(assert_corpus_equals, delimiter, form):
    paths = list(map(delimiter.join, sample_sentences(PRODUCTS)))
    assert_corpus_equals(
        Corpus(form(paths), tokenizer=parse_suggested_tokenizer(get_error_message(form(paths)))),
        sample_sentences(PRODUCTS),
    )


def test_printed_lists_are_rejected_with_a_call_that_splits_them(assert_corpus_equals):
    lines = list(map(repr, sample_sentences(PRODUCTS)))
    assert_corpus_equals(
        Corpus(open_lines(lines), tokenizer=parse_suggested_tokenizer(get_error_message(open_lines(lines)))),
        sample_sentences(PRODUCTS),
    )


@pytest.mark.parametrize(("name", "cause"), [("v.txt", "file of vectors"), ("v.bin", "not utf-8 text")])
def test_vectors_are_no_corpus(tmp_path, name, cause):
    Vectors(PRODUCTS, np.random.default_rng(0).normal(size=(30, 20))).save(tmp_path / name)
    assert cause in get_error_message(tmp_path)


def test_a_corpus_pickled_without_its_items_has_a_row_for_each_sentence():
    corpus = Corpus([["a", "b"], [], ["a"]])
    del corpus._non_empty_mask
    assert pickle.loads(pickle.dumps(corpus)).bag_of_words().toarray().tolist() == [[1, 1], [1, 0]]


def test_documents_split_into_sentences_are_rejected_with_two_workarounds(assert_corpus_equals):
    sentences = [f"{' '.join(words)}." for words in sample_sentences(ENGLISH, sizes=(6, 9))]
    documents = [sentences[index : index + 4] for index in range(0, 200, 4)]
    calls = re.findall(r"Corpus\(.*?tokenizer=.*?\)", get_error_message(documents))
    tokenized, preserved = (eval(call, {"Corpus": Corpus, "sentences": documents}) for call in calls)
    assert set(tokenized.words) == set(ENGLISH)
    assert_corpus_equals(preserved, documents)


@pytest.mark.parametrize("line", ["p3,p9,p1\n", "ฉันชอบกินข้าววันนี้อากาศดีมาก ", "<a>b</a>\n"])
def test_an_endless_untokenized_stream_is_rejected_early(line):
    class Endless:
        reads = itertools.count()

        def read(self, size):
            assert next(self.reads) < 2
            return line * (size // len(line))

    assert "the tokens" in get_error_message(Endless())


@pytest.mark.parametrize("order", [list, lambda baskets: sorted(baskets, key=len)])
@pytest.mark.parametrize("count", [7, 70_000])
def test_baskets_of_mostly_one_product_are_read(order, count):
    baskets = [[f"blue mug {index % 900}"] + ["red cup"] * (index % 7 == 0) for index in range(count)]
    assert len(Corpus(order(baskets))) == count * 8 // 7


@pytest.mark.parametrize(
    "words",
    [
        [str(uuid.UUID(int=random.Random(seed).getrandbits(128))) for seed in range(5000)],
        [f"https://example.org/map/@{index},{index % 9},17z?a=1&b=2;c" for index in range(5000)],
        [f"{word}|{tag}" for word in ENGLISH for tag in ("NOUN", "VERB")],
        [f"{x},{y}" for x in range(9) for y in range(9)],
        [f"{index * 7919:,}" for index in range(5000)],
        [f"w{index}|l{index}|{'NV'[index % 2]}" for index in range(5000)],
        "epäjärjestelmällisyydellänsäkään evlerinizdekilerden 감사드리겠습니다 வந்திருக்கிறார்கள்".split(),
        ["<s>", "</s>", "<unk>", "<br", "/>", "said,", "1,000", *ENGLISH],
    ],
    ids=["uuids", "urls", "tagged", "grid", "numbers", "factored", "agglutinative", "marks"],
)
def test_long_and_odd_words_are_read(assert_corpus_equals, words):
    sentences = sample_sentences(words)
    for source in (sentences, open_lines(map(" ".join, sentences))):
        assert_corpus_equals(Corpus(source), sentences)


@pytest.mark.parametrize(
    "tokens", [["new york", "is", "big"], ["duck|NOUN", "dog|NOUN", "run|VERB"], ["中华人民共和国", "成立"]]
)
def test_a_run_of_words_may_have_some_splittable_tokens(assert_corpus_equals, tokens):
    assert_corpus_equals(Corpus(tokens), [tokens])


def test_a_table_that_is_opened_on_purpose_is_plain_text(write_file):
    with open(write_file("user,item,time\n" + "1,2,3\n" * 9, "log.csv")) as file:
        assert len(Corpus(file)) == 10


def test_jieba_is_advised_for_a_token_past_the_limit_only_if_it_is_chinese():
    assert "jieba" in get_error_message(open_lines(["我爱吃苹果" * 30_000]))
    assert "jieba" not in get_error_message(open_lines(["x" * 150_000]))


def test_real_logs_and_questions_are_read(data):
    paths = [path for path in (data / "logs").iterdir() if "user" in pd.read_csv(path, nrows=0)]
    assert paths  # the directory also has item catalogs, which have no users
    for path in paths:
        sessions = pd.read_csv(path, dtype=str, nrows=20_000).groupby("user")["item"].agg(list)
        assert len(Corpus(open_lines(map(" ".join, sessions)))) >= len(Corpus(sessions)) == 20_000
    texts = pd.read_csv(data / "banking77.csv.xz")["text"]
    assert len(Corpus(texts.str.split())) == len(Corpus(open_lines(texts)))


def test_rows_of_a_label_and_a_text_are_rejected_but_walks_among_long_titles_are_not(assert_corpus_equals):
    texts = list(map(" ".join, sample_sentences(ENGLISH, sizes=(5, 9))))
    assert "labels" in get_error_message(
        [["spam" if index % 3 else "ham", text] for index, text in enumerate(texts)]
    )
    walks = [texts[index : index + 4] for index in range(0, 200, 4)]
    assert_corpus_equals(Corpus(walks), walks)


@pytest.mark.parametrize("form", [list, open_lines])
def test_dna_is_rejected_with_a_call_that_splits_it(form):
    reads = list(map("".join, sample_sentences("ACGT", sizes=(60, 80))))
    assert set(
        map(
            len,
            Corpus(form(reads), tokenizer=parse_suggested_tokenizer(get_error_message(form(reads)))).words,
        )
    ) == {6}


@pytest.mark.parametrize("tokenizer", [None, "words"])
@pytest.mark.parametrize("gap", ["", " "])
def test_json_lines_under_another_name_are_rejected_with_a_call_that_reads_them(
    assert_corpus_equals, write_file, tokenizer, gap
):
    sentences = sample_sentences(ENGLISH, sizes=(30, 90))
    path = write_file(
        "".join(f'{{"id":{gap}1,{gap}"text":{gap}"{" ".join(words)}"}}\n' for words in sentences)
    )
    assert_corpus_equals(
        Corpus(path, tokenizer=parse_suggested_tokenizer(get_error_message(path, tokenizer=tokenizer))),
        sentences,
    )
